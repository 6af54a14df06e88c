//! The part of a profile that travels to a deployed gateway, where it can only take tools away.

mod destination;
mod obstacle;
pub mod rules;
mod tool_lists;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
pub use destination::Destination;
pub use obstacle::Obstacle;
pub use rules::{Effect, HostPattern, Rule};
use serde::{Deserialize, Serialize};
pub use tool_lists::{ANY_TOOL, Basis, ToolLists, Verdict};
use toolshed_config::document::Endpoint;

pub const NARROWING_HEADER: &str = "x-toolshed-profile";
const FINGERPRINT_CHARS: usize = 20;
/// Matching costs up to the product of a path's length and its patterns'.
const MAX_PATH_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Narrowing {
    pub server: Destination,
    pub is_personal: bool,
    /// The binding's, if the server has one.
    pub rules: Option<Vec<Rule>>,
    pub tools: ToolLists,
}

/// How a profile knows a registry's tool. It reveals no endpoint.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub(crate) server: String,
    /// The tool's name on that server.
    pub(crate) name: String,
}

impl Narrowing {
    pub fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    pub fn decode(header: &str) -> Option<Self> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(header).ok()?;
        serde_json::from_slice(&json)
            .ok()
            .filter(|it: &Self| it.server.path.len() <= MAX_PATH_BYTES)
    }

    /// The `Origin::server` of the tools that are left, unless the rules keep the credential from it.
    pub(crate) fn admitted_server(&self) -> Option<String> {
        let permit = |rules: &Vec<Rule>| rules::permit(rules, "POST", &self.server);
        self.rules.as_ref().is_none_or(permit).then(|| fingerprint(&self.server, self.is_personal))
    }
}

impl Origin {
    pub fn new(endpoint: &Endpoint, is_personal: bool, name: &str) -> Self {
        let server = fingerprint(&Destination::of(endpoint), is_personal);
        Self { server, name: name.to_owned() }
    }
}

/// The kind of credential counts, so that nobody acts as a shared account while meaning their own.
fn fingerprint(server: &Destination, is_personal: bool) -> String {
    let path = server.path.trim_end_matches('/').to_owned();
    let url = Destination { path, ..server.clone() }.url();
    let mut digest = toolshed_mcp::digest::of_parts([url.as_bytes(), &[is_personal.into()]]);
    digest.truncate(FINGERPRINT_CHARS);
    digest
}
