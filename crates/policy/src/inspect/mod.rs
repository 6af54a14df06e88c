//! The contracts with the services that judge a call: the firewall and the policy engine.

mod firewall;
pub mod opa;

pub use firewall::{Direction, Firewall, Verdict};
use serde::{Deserialize, Serialize};
use toolshed_config::document::Millis;
use toolshed_config::settings::{Environment, Settings};
use toolshed_mcp::json::{Json, MAX_DEPTH};

use crate::caller::Caller;
use crate::risk::Risk;

/// The most that is read of a service's reply. Some echo what they were sent.
pub const MAX_ANSWER_BYTES: usize = 40 << 20;

/// What every call must pass. It travels in the catalogue, so the two halves cannot disagree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checks {
    pub environment: Environment,
    pub firewall: Option<Firewall>,
    pub opa_timeout: Option<Millis>,
}

/// The facts of a call that the gateway vouches for.
#[derive(Clone, Copy)]
pub struct Action<'a> {
    pub event_id: &'a str,
    pub caller: &'a Caller,
    pub tool: &'a str,
    pub risk: Risk,
}

/// A service's HTTP reply.
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    /// The error says, for the log, why there is no JSON to read.
    fn read_json(answer: Option<&Self>) -> Result<Json<'_>, String> {
        match answer {
            Some(Self { status: 200, body }) => Json::parse_bytes(body, MAX_DEPTH)
                .map_err(|_| "the reply is not valid JSON".to_owned()),
            Some(Self { status, .. }) => Err(format!("the reply has HTTP status {status}")),
            None => Err("the request failed or timed out".to_owned()),
        }
    }
}

impl Checks {
    /// What the filter must do to every call, as the catalogue tells it.
    pub fn from_settings(settings: &Settings) -> Self {
        Self {
            environment: settings.environment,
            firewall: Firewall::from_settings(&settings.firewall),
            opa_timeout: settings.opa.as_ref().map(|opa| opa.timeout_ms),
        }
    }
}
