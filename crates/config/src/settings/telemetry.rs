//! Where metrics, probes and spans go. All are off unless asked for.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::{Endpoint, EnvName, Place};
use crate::settings::ClientTls;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// The address that serves `/metrics`, `/livez` and `/readyz`. Without it, no metrics are
    /// collected.
    pub listen: Option<SocketAddr>,
    /// The URL to which spans are posted as OTLP/HTTP protobuf, which usually ends in `/v1/traces`.
    /// Without it, no spans are recorded.
    pub otlp_url: Option<Endpoint>,
    /// The environment variable that holds the whole `Authorization` header for the collector. It
    /// requires `otlp_url` to use HTTPS or to be on loopback.
    pub otlp_authorization_env: Option<EnvName>,
    /// The TLS files for connections to the collector.
    pub otlp_tls: ClientTls,
    /// The fraction of calls without a trace context that start a new trace.
    pub trace_ratio: f64,
    /// The `service.name` attribute of the spans.
    pub service_name: String,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            listen: None,
            otlp_url: None,
            otlp_authorization_env: None,
            otlp_tls: ClientTls::default(),
            trace_ratio: 1.0,
            service_name: "toolshed".into(),
        }
    }
}

impl Telemetry {
    pub(super) fn check(&self, place: &Place) {
        let is_ratio = (0.0..=1.0).contains(&self.trace_ratio);
        place.at("trace_ratio").complain_if(!is_ratio, "must be from 0 to 1");
        let is_clear = self.otlp_url.as_ref().is_some_and(|url| !url.is_secure());
        place.at("otlp_authorization_env").complain_if(
            self.otlp_authorization_env.is_some() && is_clear,
            "needs an https `otlp_url`, or the credential would travel in the clear",
        );
        self.otlp_tls.check(&place.at("otlp_tls"));
    }
}
