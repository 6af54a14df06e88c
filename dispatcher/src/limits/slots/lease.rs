//! Slots that all replicas share. Each is a short lease in Redis, so a killed replica's slots return.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolshed_policy::caller::CallerId;
use toolshed_policy::refusal::Refusal;

use super::queue::RESERVATION_TIME;
use super::{Wait, busy};
use crate::limits::budget::Unspent;
use crate::store::redis::{Redis, Unavailable};

const TERM: Duration = Duration::from_secs(4);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(25);
/// Replies of `lease.lua`.
const GRANTED: u8 = 1;
const BELOW_SHARE: u8 = 2;

static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));

pub(super) struct Lease {
    redis: Redis,
    keys: [String; 4],
    id: u64,
    caller: String,
    limit: u32,
}

impl Lease {
    pub(super) fn new(redis: &Redis, provider: &str, caller: CallerId, limit: u32) -> Self {
        let id = u64::from_ne_bytes(crate::random::bytes());
        let keys = ["", &format!(":caller:{caller}"), ":contenders", ":next"]
            .map(|suffix| redis.key(&format!("slots:{provider}{suffix}")));
        Self { redis: redis.clone(), keys, id, caller: caller.to_string(), limit }
    }

    /// Holds the lease until the guard drops. A task of its own does the talking, so that the lease
    /// is given back even if the call is cancelled while Redis is granting it.
    pub(super) async fn take(self, wait: Wait) -> Result<DropGuard, Refusal> {
        let (call_ended, (tell, told)) = (CancellationToken::new(), oneshot::channel());
        let guard = call_ended.clone().drop_guard();
        tokio::spawn(async move {
            let granted = self.acquire(wait, &call_ended).await;
            let _ = tell.send(granted);
            if granted == Ok(true) {
                while timeout(RENEW_EVERY, call_ended.cancelled()).await.is_err() {
                    let _ = self.ask("renew").await;
                }
                let _ = self.ask("release").await;
            }
        });
        match told.await {
            Ok(Ok(true)) => Ok(guard),
            Ok(Ok(false)) => Err(busy()),
            Ok(Err(Unavailable)) | Err(_) => Err(Unspent::Unavailable.into()),
        }
    }

    async fn acquire(
        &self,
        wait: Wait,
        call_ended: &CancellationToken,
    ) -> Result<bool, Unavailable> {
        loop {
            let reply = self.ask("take").await?;
            let deadline = wait.get_deadline(reply == BELOW_SHARE);
            if reply == GRANTED
                || Instant::now() + ASK_EVERY > deadline
                || call_ended.is_cancelled()
            {
                return Ok(reply == GRANTED);
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn ask(&self, action: &str) -> Result<u8, Unavailable> {
        let [term, contention_time, reservation_time] =
            [TERM, RESERVATION_TIME, ASK_EVERY * 4].map(|time| time.as_millis() as u64);
        let arguments =
            (action, self.id, term, self.limit, &self.caller, contention_time, reservation_time);
        self.redis.run(LEASE.key(&self.keys).arg(arguments)).await
    }
}
