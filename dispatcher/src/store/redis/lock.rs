//! A lock that all replicas share, for changes that people make.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;

use super::{Redis, Unavailable, retry};
use crate::random;

/// Longer than any holder needs. It frees the lock of a replica that was killed.
const TTL: Duration = Duration::from_secs(15);

static LOCK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lock.lua")));

struct Lock {
    redis: Redis,
    key: String,
    holder: String,
}

impl Redis {
    /// Runs `work` while holding the lock `name`, so only after Redis has accepted a write.
    pub(crate) async fn run_locked<T>(
        &self,
        name: &str,
        work: impl Future<Output = T>,
    ) -> Result<T, Unavailable> {
        let key = self.key(&format!("lock:{name}"));
        let lock = Lock { redis: self.clone(), key, holder: random::hex::<16>() };
        let outcome = match retry(|| lock.run_action("acquire")).await {
            Ok(()) => Ok(work.await),
            Err(Unavailable) => Err(Unavailable),
        };
        // Also after a failure, since Redis may still run an attempt that has timed out.
        if lock.run_action("release").await.is_err() {
            tokio::spawn(async move { retry(|| lock.run_action("release")).await });
        }
        outcome
    }
}

impl Lock {
    async fn run_action(&self, action: &str) -> Result<(), Unavailable> {
        let arguments = (action, &self.holder, TTL.as_millis() as u64);
        let succeeded: bool = self.redis.run(LOCK.key(&self.key).arg(arguments)).await?;
        succeeded.then_some(()).ok_or(Unavailable)
    }
}
