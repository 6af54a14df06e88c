//! Comparing providers with the pinned contracts on a timer. It reports, and adopts nothing.

use std::sync::Arc;

use futures_util::StreamExt;
use toolshed_registry::drift::{Report, Status};

use crate::dispatcher::Dispatcher;

const PROVIDERS_AT_ONCE: usize = 4;

impl Dispatcher {
    /// What the latest check found. There is none without `drift_check_seconds`.
    pub(crate) fn drift_report(&self) -> Option<Arc<Report>> {
        self.drift.load_full()
    }

    pub(crate) async fn watch_drift(self: Arc<Self>) {
        let Some(pause) = self.settings.dispatcher.drift_check_seconds else { return };
        loop {
            let report = self.check_drift().await;
            let before = self.drift_report().unwrap_or_default();
            for (provider, status) in &report.providers {
                log_change(provider, before.providers.get(provider), status);
            }
            self.drift.store(Some(Arc::new(report)));
            tokio::time::sleep(pause.duration()).await;
        }
    }

    async fn check_drift(&self) -> Report {
        let snapshot = self.snapshot.load_full();
        let mut checks = Vec::new();
        for (upstream, _) in snapshot.providers() {
            let status = upstream.drift(&snapshot.registry);
            checks.push(async move { (upstream.provider.name.clone(), status.await) });
        }
        let checks = futures_util::stream::iter(checks).buffer_unordered(PROVIDERS_AT_ONCE);
        Report { providers: checks.collect().await }
    }
}

/// Names come from the registry; nothing that a provider wrote is logged.
fn log_change(provider: &str, before: Option<&Status>, now: &Status) {
    let tools: Vec<_> = now.drifted().iter().map(|drift| drift.tool.as_str()).collect();
    let was_unreachable = before.is_some_and(Status::is_unreachable);
    let has_changed = before.map_or(&[][..], Status::drifted) != now.drifted();
    match now {
        Status::Unreachable { reason } if !was_unreachable => {
            tracing::warn!(provider, "cannot check for drift: {reason}");
        }
        Status::Compared { .. } if has_changed && !tools.is_empty() => {
            let tools = tools.join(",");
            tracing::warn!(provider, tools, "drifted from the pinned contracts");
        }
        Status::Compared { .. } if has_changed || was_unreachable => {
            tracing::info!(provider, "matches the pinned contracts again");
        }
        _ => {}
    }
}
