//! How Open Policy Agent is reached.

use schemars::JsonSchema;
use serde::Deserialize;

use super::ClientTls;
use crate::document::{Endpoint, EnvName, Millis};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpaSettings {
    /// The URL of the decision, such as `http://127.0.0.1:8181/v1/data/toolshed/decision`.
    pub url: Endpoint,
    /// How long to wait for a decision.
    #[serde(default = "default_timeout")]
    pub timeout_ms: Millis,
    /// The environment variable that holds a bearer token for OPA.
    pub token_env: Option<EnvName>,
    /// The TLS files for connections to OPA. Envoy reads them only when it starts.
    #[serde(default)]
    pub tls: ClientTls,
}

fn default_timeout() -> Millis {
    Millis::new(1000)
}
