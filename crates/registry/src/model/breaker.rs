//! The settings of a provider's circuit breaker.

use schemars::JsonSchema;
use serde::Deserialize;
use toolshed_config::document::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BreakerSettings {
    /// The number of consecutive failures that open the circuit. 0 disables the circuit breaker.
    pub failures: u32,
    /// The interval at which one call is let through while the circuit is open.
    pub probe_ms: Millis,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self { failures: 5, probe_ms: Millis::new(1000) }
    }
}
