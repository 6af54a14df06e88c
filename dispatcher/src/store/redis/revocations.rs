//! Revocations that survive a rollback of Redis, by a restored snapshot or a failover.
//!
//! Each replica copies them to its memory and to `state_dir`, and writes back those that Redis has
//! lost. A revocation is forgotten only if Redis and every replica lose it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Script};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use toolshed_mcp::digest;

use super::{Redis, Unavailable};
use crate::clock::wall_clock_ms;
use crate::store::state_dir;
use crate::throttle::Throttle;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A poll reads from this long before the newest known revocation, since replicas' clocks differ.
const MAX_CLOCK_SKEW_MS: u64 = 60_000;
/// How long after a reconnection lookups wait for the other replicas to write back what they know.
const WRITE_BACK_PERIOD: Duration = Duration::from_secs(1);
const ENTRIES_PER_WRITE: usize = 500;

static REVOKE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("revoke.lua")));

/// For each name, the Unix time in milliseconds of its latest revocation.
type Entries = HashMap<String, u64>;

pub(crate) struct Revocations {
    shared: Arc<Shared>,
    _sync_task: AbortOnDropHandle<()>,
}

struct Shared {
    redis: Redis,
    key: String,
    path: PathBuf,
    retention: Option<Duration>,
    entries: Mutex<Entries>,
    /// Held while the file is written, so that an older copy never replaces a newer one.
    file_lock: tokio::sync::Mutex<()>,
    warnings: Throttle,
}

impl Revocations {
    /// `kind` names the set. Its entries are kept for `retention`, or for ever.
    pub(crate) fn new(
        redis: &Redis,
        kind: &str,
        state_dir: &Path,
        retention: Option<Duration>,
    ) -> Self {
        let key = redis.key(&format!("revoked:{kind}"));
        let path = state_dir.join(format!("revoked-{kind}-{:.12}.json", digest::of_parts([&key])));
        let stored = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let shared = Arc::new(Shared {
            redis: redis.clone(),
            key,
            path,
            retention,
            entries: Mutex::new(stored.unwrap_or_default()),
            file_lock: tokio::sync::Mutex::default(),
            warnings: Throttle::default(),
        });
        let sync_task = AbortOnDropHandle::new(tokio::spawn(shared.clone().sync_continuously()));
        Self { shared, _sync_task: sync_task }
    }

    /// On an error, the revocation holds on this replica and reaches Redis with a later poll.
    pub(crate) async fn add(&self, name: &str, time_ms: u64) -> Result<(), Unavailable> {
        let entry = (name.to_owned(), time_ms);
        self.shared.merge([entry.clone()]).await;
        self.shared.write_to_redis(&[entry]).await
    }

    /// The time of the latest revocation of `name` that Redis or this replica knows.
    pub(crate) async fn get_time_ms(&self, name: &str) -> Result<Option<u64>, Unavailable> {
        let Shared { redis, key, .. } = &*self.shared;
        let read_score = || redis.query::<Option<f64>>(Cmd::zscore(key, name));
        let mut score = read_score().await?;
        let write_back_end = redis.0.link.get_reconnect_time().map(|time| time + WRITE_BACK_PERIOD);
        if let Some(end) = write_back_end.filter(|end| Instant::now() < *end) {
            sleep_until(end).await;
            score = read_score().await?;
        }
        Ok(score.map(|score| score as u64).max(self.get_cached_time_ms(name)))
    }

    /// As `get_time_ms`, with no round trip, so it may miss another replica's latest revocation.
    pub(crate) fn get_cached_time_ms(&self, name: &str) -> Option<u64> {
        self.shared.entries.lock().get(name).copied()
    }
}

impl Shared {
    async fn sync_continuously(self: Arc<Self>) {
        let mut connection_changes = self.redis.0.link.subscribe();
        let mut needs_full_sync = true;
        loop {
            needs_full_sync = self.sync(needs_full_sync).await.is_err();
            needs_full_sync |= timeout(POLL_INTERVAL, connection_changes.changed()).await.is_ok();
        }
    }

    async fn sync(&self, is_full: bool) -> Result<(), Unavailable> {
        let newest_ms = self.entries.lock().values().max().copied().unwrap_or_default();
        let since_ms = if is_full { 0 } else { newest_ms.saturating_sub(MAX_CLOCK_SKEW_MS) };
        let since_ms = since_ms.max(self.get_oldest_retained_ms());
        let range = Cmd::zrangebyscore_withscores(&self.key, since_ms, "+inf");
        let scores: Vec<(String, f64)> = self.redis.query(range).await?;
        let remote: Entries =
            scores.into_iter().map(|(name, score)| (name, score as u64)).collect();
        let missing: Vec<_> = (self.entries.lock().iter())
            .filter(|(name, time_ms)| **time_ms >= since_ms && remote.get(*name) < Some(time_ms))
            .map(|(name, time_ms)| (name.clone(), *time_ms))
            .collect();
        for batch in missing.chunks(ENTRIES_PER_WRITE) {
            self.write_to_redis(batch).await?;
        }
        self.merge(remote).await;
        Ok(())
    }

    async fn write_to_redis(&self, entries: &[(String, u64)]) -> Result<(), Unavailable> {
        let retention_ms = self.retention.unwrap_or_default().as_millis() as u64;
        let arguments = (retention_ms, self.get_oldest_retained_ms(), entries);
        self.redis.run(REVOKE.key(&self.key).arg(arguments)).await
    }

    /// Adds entries to this replica's copy, and saves the copy if any of them is new.
    async fn merge(&self, additions: impl IntoIterator<Item = (String, u64)>) {
        let mut has_changed = false;
        for (name, time_ms) in additions {
            let mut entries = self.entries.lock();
            let known_ms = entries.entry(name).or_default();
            has_changed |= *known_ms < time_ms;
            *known_ms = time_ms.max(*known_ms);
        }
        if has_changed {
            self.save_to_file().await;
        }
    }

    async fn save_to_file(&self) {
        let _guard = self.file_lock.lock().await;
        let oldest_ms = self.get_oldest_retained_ms();
        self.entries.lock().retain(|_, time_ms| *time_ms >= oldest_ms);
        let json = serde_json::to_vec(&*self.entries.lock()).unwrap_or_default();
        let path = self.path.clone();
        let saved = tokio::task::spawn_blocking(move || state_dir::replace(&path, &json)).await;
        if let Ok(Err(error)) = saved
            && self.warnings.pass().is_some()
        {
            tracing::warn!("this replica keeps its copy of revocations only in memory: {error}");
        }
    }

    fn get_oldest_retained_ms(&self) -> u64 {
        let get_start =
            |retention: Duration| wall_clock_ms().saturating_sub(retention.as_millis() as u64);
        self.retention.map_or(0, get_start)
    }
}
