//! Keeps clients' connections from taking every file descriptor, which can crash Envoy.
//!
//! As they near the limit, idle ones are closed sooner. New ones then wait in the kernel's queue
//! until that has made room, since Envoy would reject them at the limit itself.

use serde_json::{Value, json};

use super::{extension, merged};

const MONITOR: &str = "envoy.resource_monitors.global_downstream_max_connections";
const MAX_CONNECTIONS: u64 = 50_000;
/// Fractions of the limit. Between the first two, the idle timeout falls to its minimum.
const START_CLOSING_AT: f64 = 0.5;
const CLOSE_SOONEST_AT: f64 = 0.7;
const STOP_ACCEPTING_AT: f64 = 0.75;
const MIN_IDLE_TIMEOUT: &str = "1s";
/// About the most that Envoy accepts in a second.
const ACCEPT_RATE: f64 = 20_000.0;

#[derive(Clone, Copy)]
pub(super) struct ConnectionLimit(u64);

impl ConnectionLimit {
    /// Envoy raises its soft limit to the hard one. A quarter is left for its own connections.
    pub(super) fn from_descriptor_limit() -> Self {
        let descriptor_limit = rlimit::Resource::NOFILE.get_hard().unwrap_or(u64::MAX);
        Self(MAX_CONNECTIONS.min(descriptor_limit / 4 * 3))
    }

    /// The most connections to one service. Those to OPA, the firewall and the issuer then fit in
    /// the remaining descriptors, and further callouts wait for a connection.
    pub(super) fn get_cluster_limit(self) -> u64 {
        self.0 / 12
    }

    /// Envoy accepts the whole queue when it resumes, so that must fit well below the limit.
    pub(super) fn get_backlog_size(self) -> u64 {
        (self.0 as f64 * (1.0 - STOP_ACCEPTING_AT) / 2.0) as u64
    }

    pub(super) fn build_overload_manager(self) -> Value {
        // Envoy should notice a burst before the burst has reached the limit.
        let refresh_seconds = (self.get_backlog_size() as f64 / ACCEPT_RATE).clamp(0.005, 0.25);
        let timers = json!([{ "timer": "HTTP_DOWNSTREAM_CONNECTION_IDLE", "min_timeout": MIN_IDLE_TIMEOUT }]);
        let reduce_timeouts = extension(
            "envoy.overload_actions.reduce_timeouts",
            "envoy.config.overload.v3.ScaleTimersOverloadActionConfig",
            json!({ "timer_scale_factors": timers }),
        );
        let scaled = json!({ "scaling_threshold": START_CLOSING_AT, "saturation_threshold": CLOSE_SOONEST_AT });
        // Envoy samples the connection count only if it has some other monitor. This one triggers nothing.
        let heap_monitor = extension(
            "envoy.resource_monitors.fixed_heap",
            "envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig",
            json!({ "max_heap_size_bytes": u32::MAX }),
        );
        json!({
            "refresh_interval": format!("{refresh_seconds:.3}s"),
            "resource_monitors": [heap_monitor, extension(
                MONITOR,
                "envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
                json!({ "max_active_downstream_connections": self.0 }),
            )],
            "actions": [
                merged(reduce_timeouts, json!({ "triggers": [{ "name": MONITOR, "scaled": scaled }] })),
                {
                    "name": "envoy.overload_actions.stop_accepting_connections",
                    "triggers": [{ "name": MONITOR, "threshold": { "value": STOP_ACCEPTING_AT } }],
                },
            ],
        })
    }
}
