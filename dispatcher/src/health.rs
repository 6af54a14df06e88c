//! The dispatcher's state, as probes, metrics and the console report it.

use serde::Serialize;

use crate::dispatcher::Dispatcher;
use crate::telemetry::refusals::RecentRefusal;

#[derive(Debug, Serialize)]
pub(crate) struct ProviderHealth {
    pub(crate) name: String,
    /// Whether calls fail fast because the provider is down.
    pub(crate) circuit_open: bool,
    pub(crate) active_calls: u32,
    pub(crate) limit: u32,
}

impl Dispatcher {
    /// Gives the source of the metric `dropped_log_lines_total`. The binary owns the log.
    pub fn export_dropped_log_lines(&self, count_lines: fn() -> usize) {
        self.telemetry.count_dropped_log_lines.get_or_init(|| count_lines);
    }

    /// A remote filter polls through a balancer, which stops sending polls to an unready
    /// dispatcher. So only a local filter's silence counts, or readiness could never return.
    pub(crate) fn is_ready(&self) -> bool {
        let is_filter_down =
            self.lifecycle.has_local_filter() && self.followers.have_stopped_polling();
        self.lifecycle.is_ready() && !is_filter_down
    }

    /// The latest refusals of this replica, newest first.
    pub(crate) fn recent_refusals(&self) -> Vec<RecentRefusal> {
        self.telemetry.refusals.newest_first()
    }

    /// In order of name.
    pub(crate) fn provider_health(&self) -> Vec<ProviderHealth> {
        let snapshot = self.snapshot.load();
        let health = snapshot.providers().map(|(upstream, bulkhead)| {
            let (name, (active_calls, limit)) = (upstream.provider.name.clone(), bulkhead.usage());
            ProviderHealth { name, circuit_open: upstream.is_circuit_open(), active_calls, limit }
        });
        let mut health: Vec<_> = health.collect();
        health.sort_by(|left, right| left.name.cmp(&right.name));
        health
    }
}
