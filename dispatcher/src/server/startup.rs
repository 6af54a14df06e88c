//! Starting the tasks that run beside the calls.

use crate::store::vault;
use std::sync::Arc;

use crate::dispatcher::Dispatcher;
use crate::server::{probes, registry_watcher};
use crate::setup::SetupError;

impl Dispatcher {
    /// Starts all that runs beside the calls.
    pub async fn start(self: &Arc<Self>) -> Result<(), SetupError> {
        self.lifecycle.set_ready(false).await;
        if let Some(redis) = &self.redis {
            redis.start_environment_sync().await;
        }
        let destinations = vault::Destination::list_in(&self.snapshot.load().registry);
        self.vault.start_migration(destinations).await;
        if let Some(address) = self.settings.telemetry.listen {
            probes::listen(self.clone(), address).await.map_err(|error| {
                SetupError::unusable(format_args!("`telemetry.listen` ({address})"), error)
            })?;
        }
        for (upstream, _) in self.snapshot.load().providers() {
            self.sessions.resume(upstream);
        }
        tokio::spawn(self.clone().watch_drift());
        registry_watcher::spawn(Arc::downgrade(self))
            .map_err(|error| SetupError::unusable("the thread for reloads", error))
    }
}
