//! A pool's background task: recording use in the store, and deleting evicted sessions upstream.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Pool;
use super::entry::Entry;
use crate::clock::uptime;
use crate::store::redis::Unavailable;
use crate::store::sessions::{Eviction, EvictionPolicy, Row};
use crate::upstream::mcp::link::{AuthHeader, Link, Session};

/// How often the store is told of a session that is in use.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than any gap between two syncs of a session that has a call in flight.
const MIN_IDLE: Duration = Duration::from_secs(3);
/// Lets the uses of many sessions share one write.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const TOUCH_BATCH: usize = 256;
pub(super) const CONCURRENT_DELETES: usize = 16;

impl Pool {
    pub(super) async fn maintain(self: Arc<Self>) {
        loop {
            let has_sessions = self.run_round().await != Ok(0);
            if has_sessions || !self.cache.lock().entries.is_empty() {
                sleep(BATCH_DELAY).await;
                let _ = timeout(SYNC_INTERVAL, self.maintenance_due.notified()).await;
            } else {
                self.maintenance_due.notified().await;
            }
        }
    }

    pub(super) async fn delete_all(&self) {
        let entries: Vec<_> = self.cache.lock().entries.iter().map(|(_, it)| it.clone()).collect();
        for entry in entries {
            if let Some((_, record)) = entry.get_row() {
                self.delete_upstream(record, Some(entry)).await;
            }
        }
    }

    /// The gateway's own credential if the provider has one, or else the caller's latest.
    pub(super) async fn get_auth(&self, entry: Option<Arc<Entry>>) -> Option<AuthHeader> {
        let callers = entry.map(|entry| entry.state.lock().auth.clone());
        let own = Box::pin(self.endpoint.load_full().credentials.current()).await.ok();
        match own.map(|credential| credential.header.clone()) {
            Some(Some(header)) => Some(Some(header)),
            own => callers.or(own),
        }
    }

    /// Returns how many sessions stay open.
    async fn run_round(self: &Arc<Self>) -> Result<usize, Unavailable> {
        let sessions = self.endpoint.load().provider.sessions;
        let policy = EvictionPolicy {
            idle_timeout: sessions.idle_timeout + SYNC_INTERVAL,
            max_sessions: sessions.max_sessions,
            min_idle: MIN_IDLE,
        };
        let expired = self.trim_cache(policy);
        self.sync_uses().await?;
        for entry in expired {
            // The replica that evicted it may not have had the caller's credential.
            if let Some((key, record)) = entry.get_row()
                && self.store.get(&key).await?.as_ref() != Some(&record)
            {
                self.spawn_delete(record, Some(entry));
            }
        }
        loop {
            let Eviction { evicted, open_count } = self.store.evict(policy).await?;
            if evicted.is_empty() {
                return Ok(open_count);
            }
            for (key, record) in evicted {
                let entry = self.cache.lock().entries.peek(&key).cloned();
                entry.as_ref().inspect(|entry| entry.forget(&record));
                self.spawn_delete(record, entry);
            }
        }
    }

    /// Removes the entries that this replica has not used since well before the idle timeout, and
    /// those far beyond the bound.
    fn trim_cache(&self, policy: EvictionPolicy) -> Vec<Arc<Entry>> {
        let (mut cache, mut expired) = (self.cache.lock(), Vec::new());
        while let Some((_, oldest)) = cache.entries.peek_lru() {
            let idle = uptime().saturating_sub(oldest.state.lock().used_at);
            let is_surplus = cache.entries.len() > policy.max_sessions.saturating_mul(2);
            let max_idle = if is_surplus { Duration::ZERO } else { policy.idle_timeout };
            if idle < max_idle + 2 * MIN_IDLE {
                break;
            }
            expired.extend(cache.entries.pop_lru().map(|(_, entry)| entry));
        }
        expired
    }

    async fn sync_uses(self: &Arc<Self>) -> Result<(), Unavailable> {
        let entries = self.take_unsynced();
        for entry in entries.iter().filter(|entry| entry.state.lock().is_unstored) {
            let Some(row) = entry.get_row() else { continue };
            // The caller has been told of a new session, so that one replaces the stored one.
            let replaced = self.store.get(&entry.key).await?.filter(|stored| *stored != row.1);
            self.store.compare_and_swap(row, replaced.clone()).await?;
            entry.state.lock().is_unstored = false;
            replaced.into_iter().for_each(|record| self.spawn_delete(record, Some(entry.clone())));
        }
        for batch in entries.chunks(TOUCH_BATCH) {
            let rows: Vec<Row> = batch.iter().filter_map(|entry| entry.get_row()).collect();
            for (key, record) in self.store.touch(rows).await? {
                let stale = batch.iter().find(|entry| entry.key == key);
                if let Some(entry) = stale {
                    entry.forget(&record);
                    self.spawn_delete(record, Some(entry.clone()));
                }
            }
        }
        Ok(())
    }

    /// An entry stays queued while it has a call in flight, or has yet to be stored.
    fn take_unsynced(&self) -> Vec<Arc<Entry>> {
        let (mut cache, now) = (self.cache.lock(), uptime());
        let entries = std::mem::take(&mut cache.unsynced);
        for entry in &entries {
            let mut state = entry.state.lock();
            if state.active_calls > 0 {
                state.used_at = now;
                cache.entries.promote(&entry.key);
            }
            if state.active_calls > 0 || state.is_unstored {
                cache.unsynced.push(entry.clone());
            } else {
                state.next_sync = Some(now + SYNC_INTERVAL);
            }
        }
        entries
    }

    /// Deleting waits for the provider, which must not delay the recording of uses.
    fn spawn_delete(self: &Arc<Self>, record: String, entry: Option<Arc<Entry>>) {
        let pool = self.clone();
        tokio::spawn(async move {
            let _permit = pool.delete_permits.acquire().await;
            Box::pin(pool.delete_upstream(record, entry)).await;
        });
    }

    async fn delete_upstream(&self, record: String, entry: Option<Arc<Entry>>) {
        if let Some(session) = Session::decode(&record)
            && let Some(auth) = self.get_auth(entry).await
        {
            let endpoint = self.endpoint.load_full();
            Link { endpoint: &endpoint, auth: &auth, session: &session }.delete_session().await;
        }
    }
}
