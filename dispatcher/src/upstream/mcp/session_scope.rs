//! Which calls may share an upstream MCP session.
//!
//! The digests here name stored sessions, so a change to their inputs orphans every session.

use std::path::Path;

use toolshed_config::settings::{Identity, Settings};
use toolshed_mcp::digest;
use toolshed_mcp::wire::text_block;
use toolshed_policy::caller::Caller;
use toolshed_policy::output::Output;
use toolshed_registry::model::{Provider, SessionSharing};

/// Why a call runs in a new session, which lacks the state of the caller's earlier calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SessionReset {
    Ended,
    StoreUnavailable,
}

impl SessionReset {
    pub(crate) fn get_notice(self) -> &'static str {
        match self {
            Self::Ended => {
                "Note from the gateway: the previous session with this tool's provider was lost or \
                 had expired, so a new session was opened. State from earlier calls is gone."
            }
            Self::StoreUnavailable => {
                "Note from the gateway: no earlier session with this tool's provider could be \
                 looked up, so a new session was opened. Any state from earlier calls is gone."
            }
        }
    }

    /// The notice comes last, since many clients read only a result's first block.
    pub(crate) fn annotate(self, output: &mut Output) {
        output.blocks.push(text_block(self.get_notice()).into());
        output.meta.push(("toolshed/session_reset".into(), "true".into()));
    }
}

/// Tells apart gateways that share a store, but in which one name may mean different callers.
pub(crate) fn get_deployment_id(settings: &Settings) -> String {
    let issuer = match &settings.identity {
        Identity::Jwt(jwt) => &jwt.issuer,
        Identity::Mtls(_) => "mtls",
        Identity::TrustedHeaders(_) => "trusted_headers",
        Identity::Local(_) => "local",
    };
    digest::of_parts([settings.environment.into(), issuer])
}

/// Names a provider's sessions. They do not carry over to another server, tenant or account, but
/// the credential's value is left out, so a refreshed token keeps its session.
pub(crate) fn get_pool_id(
    deployment_id: &str,
    provider: &Provider,
    registry_path: &Path,
) -> String {
    let account = provider.describe_credential(registry_path);
    let Provider { name, endpoint, headers, .. } = provider;
    digest::of_value(&(deployment_id, name, endpoint.as_str(), headers, account))
}

/// Names the session that `caller` uses. Users with credentials of their own never share one.
pub(crate) fn get_caller_key(provider: &Provider, caller: &Caller) -> String {
    let (agent, user) = (caller.agent.as_str(), caller.user.as_deref());
    let is_per_user = provider.has_personal_credentials() || provider.exchanges_tokens();
    match provider.sessions.sharing {
        SessionSharing::PerCaller => digest::of_parts(["caller", agent].into_iter().chain(user)),
        SessionSharing::Shared => {
            digest::of_parts(["shared"].into_iter().chain(user.filter(|_| is_per_user)))
        }
    }
}
