//! Key names, which keep development and production apart when they share a Redis and a prefix.
//!
//! Production's keys start with `{PREFIX}:`, and development's with `{PREFIX}:development:`.
//! Counters and leases are an exception. Replicas of different releases share them, so development
//! keeps their base names for as long as no production gateway uses the prefix.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::Cmd;
use toolshed_config::settings::Environment;

use super::{Redis, Unavailable};

const DEVELOPMENT_NAMESPACE: &str = "development:";
const QUOTA_NAMESPACE: &str = "quota:";
const LEASE_NAMESPACE: &str = "slots:";
const PRODUCTION_MARKER: &str = "environment:production";
/// Its value is whether development created every counter that has a base name.
const DEVELOPMENT_MARKER: &str = "environment:development";
const MARKER_TTL_SECONDS: i64 = 7 * 86_400;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Namespace {
    prefix: String,
    environment: Environment,
    is_used_by_production: AtomicBool,
}

impl Namespace {
    pub(super) fn new(key_prefix: &str, environment: Environment) -> Self {
        // The braces make the prefix a hash tag, which puts every key in one Cluster slot.
        let prefix = format!("{{{key_prefix}}}:");
        Self { prefix, environment, is_used_by_production: AtomicBool::new(false) }
    }

    pub(super) fn get_base_key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    fn get_development_key(&self, name: &str) -> String {
        [&self.prefix, DEVELOPMENT_NAMESPACE, name].concat()
    }
}

impl Redis {
    /// The full name of one of this environment's keys. Scripts must touch no other prefix.
    pub(crate) fn key(&self, name: &str) -> String {
        let namespace = &self.0.namespace;
        let has_base_name = match namespace.environment {
            Environment::Production => true,
            Environment::Development => {
                (name.starts_with(QUOTA_NAMESPACE) || name.starts_with(LEASE_NAMESPACE))
                    && !namespace.is_used_by_production.load(Ordering::Relaxed)
            }
        };
        if has_base_name {
            namespace.get_base_key(name)
        } else {
            namespace.get_development_key(name)
        }
    }

    /// The name that production uses, and that release 0.1.0 used in both environments.
    pub(crate) fn get_base_key(&self, name: &str) -> String {
        self.0.namespace.get_base_key(name)
    }

    /// Announces this environment now, if Redis is up, and from then on in the background.
    pub(crate) async fn start_environment_sync(&self) {
        let _ = self.sync_environment().await;
        let redis = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let _ = redis.sync_environment().await;
            }
        });
    }

    async fn sync_environment(&self) -> Result<(), Unavailable> {
        let namespace = &self.0.namespace;
        let [production, development] =
            [PRODUCTION_MARKER, DEVELOPMENT_MARKER].map(|name| self.get_base_key(name));
        if namespace.environment == Environment::Production {
            if !self.renew_marker(&production).await?
                && self.create_marker(&production, true).await?
            {
                self.move_development_counters(&development).await?;
            }
            return Ok(());
        }
        if self.query(Cmd::exists(production)).await? {
            namespace.is_used_by_production.store(true, Ordering::Relaxed);
        } else if !self.renew_marker(&development).await? {
            let counters = self.scan(&self.get_base_key(QUOTA_NAMESPACE)).await?;
            self.create_marker(&development, counters.is_empty()).await?;
        }
        Ok(())
    }

    /// Returns whether the marker exists.
    async fn renew_marker(&self, key: &str) -> Result<bool, Unavailable> {
        if self.query::<i64>(Cmd::ttl(key)).await? > MARKER_TTL_SECONDS / 2 {
            return Ok(true);
        }
        self.query(Cmd::expire(key, MARKER_TTL_SECONDS)).await
    }

    /// Returns `false` if another replica created the marker first.
    async fn create_marker(&self, key: &str, value: bool) -> Result<bool, Unavailable> {
        let mut command = Cmd::set(key, value);
        command.arg(("NX", "EX", MARKER_TTL_SECONDS));
        self.query(command).await
    }

    /// Keeps production's first windows free of the calls that development has counted.
    async fn move_development_counters(&self, marker: &str) -> Result<(), Unavailable> {
        if self.query::<Option<bool>>(Cmd::get(marker)).await? != Some(true) {
            return Ok(());
        }
        self.query::<()>(Cmd::del(marker)).await?;
        for suffix in self.scan(&self.get_base_key(QUOTA_NAMESPACE)).await? {
            let name = [QUOTA_NAMESPACE, &suffix].concat();
            let destination = self.0.namespace.get_development_key(&name);
            // This fails for a counter that has expired since the scan.
            let _ = self.query::<()>(Cmd::rename(self.get_base_key(&name), destination)).await;
        }
        Ok(())
    }
}
