//! Upstream sessions: one for each provider and caller, so that no caller sees another's state.
//!
//! The store says which session is a caller's. Each replica caches that, so a warm call does no I/O.

mod checkout;
mod entry;
mod listener;
mod maintenance;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
pub(super) use checkout::Checkout;
use entry::Entry;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use toolshed_config::settings::Settings;
use toolshed_registry::model::Transport;

use super::link::{Endpoint, Session};
use crate::store::redis::Redis;
use crate::store::sessions::SessionStore;
use crate::upstream::Upstream;
use crate::upstream::mcp::session_scope::{get_deployment_id, get_pool_id};

/// Every provider's pool. A pool outlives reloads, so that its sessions are still evicted.
pub struct SessionPools {
    deployment_id: String,
    registry_path: PathBuf,
    redis: Option<Redis>,
    directory: PathBuf,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
}

pub(in crate::upstream) struct Pool {
    endpoint: ArcSwap<Endpoint>,
    store: SessionStore,
    cache: Mutex<Cache>,
    maintenance_due: Notify,
    delete_permits: Semaphore,
    stream_permits: Arc<Semaphore>,
    /// The provider has sent a request on a session's own stream, so every session needs one.
    uses_streams: AtomicBool,
}

struct Cache {
    kind: ProviderKind,
    /// By caller key, in order of use.
    entries: LruCache<String, Arc<Entry>>,
    /// Entries whose use the store has yet to be told of.
    unsynced: Vec<Arc<Entry>>,
}

/// What the latest handshake showed.
enum ProviderKind {
    Unknown,
    /// It issues no session id, so all callers share what was agreed.
    Stateless(Arc<Session>),
    Stateful,
}

impl SessionPools {
    pub(crate) fn new(settings: &Settings, redis: Option<Redis>) -> Self {
        Self {
            deployment_id: get_deployment_id(settings),
            registry_path: settings.registry.to_path_buf(),
            redis,
            directory: settings.state_dir.join("sessions"),
            pools: Mutex::default(),
        }
    }

    /// Takes over the sessions that an earlier run stored for `upstream`.
    pub(crate) fn resume(&self, upstream: &Upstream) {
        if upstream.provider.transport == Transport::Mcp {
            tokio::spawn(self.get_pool(upstream).clone().resume_streams());
        }
    }

    /// Deletes upstream the sessions that no later run can resume.
    pub async fn close_transient(&self) {
        let pools: Vec<_> = self.pools.lock().values().cloned().collect();
        for pool in pools.iter().filter(|pool| is_transient(&pool.endpoint.load())) {
            pool.delete_all().await;
        }
    }

    pub(super) fn get_pool<'u>(&self, upstream: &'u Upstream) -> &'u Arc<Pool> {
        upstream.session_pool.get_or_init(|| {
            let endpoint = upstream.get_mcp_endpoint().clone();
            let pool_id = get_pool_id(&self.deployment_id, &upstream.provider, &self.registry_path);
            let mut pools = self.pools.lock();
            let pool = pools.entry(pool_id).or_insert_with_key(|pool_id| {
                let stateless = upstream.stateless_session.get().cloned();
                let kind = stateless.map_or(ProviderKind::Unknown, ProviderKind::Stateless);
                Pool::start(endpoint.clone(), self.open_store(pool_id, &endpoint), kind)
            });
            pool.endpoint.store(endpoint);
            pool.clone()
        })
    }

    fn open_store(&self, pool_id: &str, endpoint: &Endpoint) -> SessionStore {
        match &self.redis {
            _ if is_transient(endpoint) => SessionStore::in_process(None),
            Some(redis) => SessionStore::in_redis(redis, pool_id),
            None => SessionStore::in_process(Some(self.directory.join(pool_id))),
        }
    }
}

/// A profile's sessions belong to one `toolshed run`, and must never pass to another.
fn is_transient(endpoint: &Endpoint) -> bool {
    endpoint.provider.provenance.is_some()
}

impl Pool {
    fn start(endpoint: Arc<Endpoint>, store: SessionStore, kind: ProviderKind) -> Arc<Self> {
        let (entries, unsynced) = (LruCache::unbounded(), Vec::new());
        let pool = Arc::new(Self {
            endpoint: ArcSwap::new(endpoint),
            store,
            cache: Mutex::new(Cache { kind, entries, unsynced }),
            maintenance_due: Notify::new(),
            delete_permits: Semaphore::new(maintenance::CONCURRENT_DELETES),
            stream_permits: Arc::new(Semaphore::new(listener::MAX_UNUSED_STREAMS)),
            uses_streams: AtomicBool::new(false),
        });
        tokio::spawn(pool.clone().maintain());
        pool
    }
}

impl Cache {
    fn get_or_insert(&mut self, key: &str) -> Arc<Entry> {
        self.entries.get_or_insert_ref(key, || Arc::new(Entry::new(key))).clone()
    }

    fn get_stateless(&self) -> Option<Arc<Session>> {
        match &self.kind {
            ProviderKind::Stateless(session) => Some(session.clone()),
            ProviderKind::Unknown | ProviderKind::Stateful => None,
        }
    }
}
