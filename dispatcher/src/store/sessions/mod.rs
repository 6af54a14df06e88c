//! Where upstream session ids are kept, so that a session outlives the replica that opened it.

mod local;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use local::LocalTable;
use parking_lot::Mutex;
use redis::{Script, ScriptInvocation};

use crate::clock::wall_clock_ms;
use crate::store::redis::{Redis, Unavailable};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sessions.lua")));

/// How long an evicted session is remembered, so that its caller can be told of the reset.
const ENDED_RETENTION: Duration = Duration::from_secs(86_400);
/// The record of an evicted session.
const ENDED: &str = "";
/// The most sessions that one `evict` removes, so that a Redis script stays short.
const EVICTION_BATCH: usize = 64;

/// A caller's key, and the record of its session.
pub(crate) type Row = (String, String);

/// The sessions of one provider.
pub(crate) enum SessionStore {
    Redis { redis: Redis, keys: [String; 3] },
    Local(Arc<Mutex<LocalTable>>),
}

#[derive(Clone, Copy)]
pub(crate) struct EvictionPolicy {
    pub(crate) idle_timeout: Duration,
    pub(crate) max_sessions: usize,
    /// A session used more recently than this may have a call in flight, so it is never evicted.
    pub(crate) min_idle: Duration,
}

pub(crate) struct Eviction {
    pub(crate) evicted: Vec<Row>,
    pub(crate) open_count: usize,
}

impl SessionStore {
    pub(crate) fn in_redis(redis: &Redis, pool_id: &str) -> Self {
        let keys =
            ["", ":open", ":ended"].map(|end| redis.key(&format!("sessions:{pool_id}{end}")));
        Self::Redis { redis: redis.clone(), keys }
    }

    /// Without a `directory`, sessions are kept in memory alone.
    pub(crate) fn in_process(directory: Option<PathBuf>) -> Self {
        Self::Local(Arc::new(Mutex::new(LocalTable::new(directory))))
    }

    /// The record under `key`. That of an evicted session is empty.
    pub(crate) async fn get(&self, key: &str) -> Result<Option<String>, Unavailable> {
        match self {
            Self::Redis { redis, keys } => redis.run(build_script(keys, "get").arg(key)).await,
            Self::Local(table) => {
                let key = key.to_owned();
                run_blocking(table, move |table, _| table.get(&key)).await
            }
        }
    }

    /// Stores `row` unless its key has an open session other than `expected`, which is returned.
    pub(crate) async fn compare_and_swap(
        &self,
        row: Row,
        expected: Option<String>,
    ) -> Result<Option<String>, Unavailable> {
        match self {
            Self::Redis { redis, keys } => {
                redis.run(build_script(keys, "swap").arg(row).arg(expected)).await
            }
            Self::Local(table) => {
                run_blocking(table, move |table, now_ms| table.swap(row, expected, now_ms)).await
            }
        }
    }

    /// Marks sessions as just used, and restores any that the store has lost. Returns the rows
    /// that were evicted or replaced.
    pub(crate) async fn touch(&self, rows: Vec<Row>) -> Result<Vec<Row>, Unavailable> {
        match self {
            Self::Redis { redis, keys } => redis.run(build_script(keys, "touch").arg(rows)).await,
            Self::Local(table) => {
                run_blocking(table, move |table, now_ms| table.touch(rows, now_ms)).await
            }
        }
    }

    /// Ends the sessions that `policy` does not keep. Each is returned to exactly one replica.
    pub(crate) async fn evict(&self, policy: EvictionPolicy) -> Result<Eviction, Unavailable> {
        match self {
            Self::Redis { redis, keys } => {
                let [idle_ms, min_idle_ms] =
                    [policy.idle_timeout, policy.min_idle].map(|time| time.as_millis() as u64);
                let arguments = (idle_ms, min_idle_ms, policy.max_sessions, EVICTION_BATCH);
                let (open_count, evicted) =
                    redis.run(build_script(keys, "evict").arg(arguments)).await?;
                Ok(Eviction { evicted, open_count })
            }
            Self::Local(table) => {
                run_blocking(table, move |table, now_ms| table.evict(policy, now_ms)).await
            }
        }
    }

    /// At most `count` open sessions, most recently used first.
    pub(crate) async fn list_recent(&self, count: usize) -> Result<Vec<Row>, Unavailable> {
        match self {
            Self::Redis { redis, keys } => redis.run(build_script(keys, "list").arg(count)).await,
            Self::Local(table) => {
                run_blocking(table, move |table, _| table.list_recent(count)).await
            }
        }
    }
}

fn build_script(keys: &[String; 3], action: &str) -> ScriptInvocation<'static> {
    let mut script = SCRIPT.key(keys);
    script.arg(action).arg(ENDED_RETENTION.as_millis() as u64);
    script
}

/// The table reads and writes files, which must not hold up a thread that serves calls.
async fn run_blocking<T: Send + 'static>(
    table: &Arc<Mutex<LocalTable>>,
    operation: impl FnOnce(&mut LocalTable, u64) -> T + Send + 'static,
) -> Result<T, Unavailable> {
    let table = table.clone();
    let task = tokio::task::spawn_blocking(move || {
        let mut table = table.lock();
        table.load_once();
        operation(&mut table, wall_clock_ms())
    });
    task.await.or(Err(Unavailable))
}
