//! The state that all calls share.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use secrecy::SecretString;
use toolshed_config::settings::Settings;
use toolshed_filter::link;
use toolshed_policy::inspect::Checks;
use toolshed_registry::model::{Provider, Registry};

use crate::approvals::Approvals;
use crate::audit::AuditLog;
use crate::catalogue_subscribers::Followers;
use crate::firewall::Inspector;
use crate::lifecycle::Lifecycle;
use crate::limits::quota;
use crate::response_buffer::Outbox;
use crate::setup::SetupError;
use crate::snapshot::Snapshot;
use crate::store::redis::Redis;
use crate::store::vault::Vault;
use crate::telemetry::Telemetry;
use crate::upstream::SessionPools;

pub struct Dispatcher {
    pub lifecycle: Lifecycle,
    pub(crate) settings: Settings,
    pub(crate) checks: Checks,
    pub(crate) proofs: Vec<SecretString>,
    pub snapshot: ArcSwap<Snapshot>,
    pub(crate) drift: arc_swap::ArcSwapOption<toolshed_registry::drift::Report>,
    pub(crate) followers: Followers,
    pub(crate) redis: Option<Redis>,
    pub(crate) quotas: quota::Store,
    pub(crate) approvals: Approvals,
    /// The providers as they were at start-up.
    pub(crate) initial_providers: BTreeMap<String, Arc<Provider>>,
    pub(crate) vault: Arc<Vault>,
    pub sessions: SessionPools,
    pub(crate) firewall: Option<Inspector>,
    pub(crate) outbox: Outbox,
    pub audit: AuditLog,
    pub(crate) telemetry: Telemetry,
}

impl Dispatcher {
    /// `proofs` are the secrets by which it knows its filter.
    pub fn new(
        settings: Settings,
        registry: Registry,
        proofs: Vec<SecretString>,
    ) -> Result<Arc<Self>, SetupError> {
        let redis = Redis::new(&settings)?;
        Ok(Arc::new(Self {
            lifecycle: Lifecycle::new(&settings.dispatcher),
            checks: Checks::from_settings(&settings),
            proofs,
            initial_providers: registry.providers.clone(),
            snapshot: ArcSwap::from_pointee(Snapshot::new(registry, &settings, None)?),
            drift: Default::default(),
            followers: Followers::default(),
            quotas: quota::Store::new(redis.clone()),
            approvals: Approvals::new(&settings, redis.clone())?,
            vault: Vault::new(&settings, redis.clone())?.into(),
            sessions: SessionPools::new(&settings, redis.clone()),
            redis,
            firewall: Inspector::new(&settings.firewall)?,
            outbox: Outbox::new(&settings.results),
            audit: AuditLog::open(&settings.audit)?,
            telemetry: Telemetry::new(&settings.telemetry)?,
            settings,
        }))
    }

    /// Resolves once `count` filter workers hold the current catalogue.
    pub async fn followed_by(&self, count: usize) {
        self.followers.wait_for(count, || self.snapshot.load().published.digest.clone()).await;
    }

    pub(crate) fn is_proof(&self, offered: &str) -> bool {
        self.proofs.iter().any(|proof| link::proves(offered.as_bytes(), proof))
    }
}
