//! Who approves calls, and where they do it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Environment;
use super::identity::check_key_source;
use crate::document::{Endpoint, EnvName, Place, Seconds};
use crate::settings::ClientTls;

/// Parts of the issuer URLs of Entra ID's public, national and customer clouds.
const ENTRA_ID_HOSTS: [&str; 4] =
    [".microsoftonline.", "//sts.windows.net/", ".chinacloudapi.cn/", ".ciamlogin.com/"];

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a request stays pending, and then how long its decision remains valid.
    pub ttl_seconds: Seconds,
    /// The maximum number of pending requests of one caller, which is one agent acting for one user
    /// or for none. Beyond it, a new request is refused as `approval_unavailable`.
    pub max_pending_per_agent: usize,
    /// The maximum number of pending requests of all callers together. Beyond it, a new request is
    /// refused as `approval_unavailable`.
    pub max_pending: usize,
    /// The largest arguments that an approver is asked to read, measured as they are displayed. A
    /// call with larger arguments is refused as `invalid_arguments`.
    pub max_argument_bytes: usize,
    /// The environment variable that holds a URL to notify of each new request.
    pub webhook_url_env: Option<EnvName>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            ttl_seconds: Seconds::new(900),
            max_pending_per_agent: 20,
            max_pending: 1000,
            max_argument_bytes: 64 << 10,
            webhook_url_env: None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// The address of the admin listener. Set it if a tunnel or proxy must reach the listener, or
    /// if `state_dir` is read-only. The default is a free port on loopback.
    pub listen: Option<SocketAddr>,
    /// The URL of a proxy in front of the admin listener. A request is refused unless its `Host` is
    /// this URL's host, `localhost` or an IP address.
    pub public_url: Option<Endpoint>,
    /// Approvers who have a token of their own. Each key is the name that the person has as a user
    /// in agents' tokens.
    pub approvers: BTreeMap<String, Approver>,
    /// Accepts people who present a JWT from an identity provider.
    pub jwt: Option<AdminJwt>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approver {
    /// The environment variable that holds this approver's token, which must have at least 16
    /// characters.
    pub token_env: EnvName,
}

/// People whom an identity provider vouches for.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AdminJwt {
    /// The exact value that the `iss` claim must have.
    pub issuer: String,
    /// A value that the `aud` claim must contain. It must differ from the agents' audience, and a
    /// token that names both is refused.
    pub audience: String,
    /// The URL of the issuer's signing keys, which are cached for 60 seconds. It must use HTTPS,
    /// except on loopback.
    pub jwks_url: Endpoint,
    /// The TLS files for connections to `jwks_url`.
    #[serde(default)]
    pub tls: ClientTls,
    /// The claim that names the person. The default is `identity.user_claim`, or else `sub`.
    pub user_claim: Option<String>,
    /// The name or dotted path of the claim that lists the person's groups. The default is
    /// `groups`.
    pub groups_claim: Option<String>,
    /// The group whose members may approve calls. Other verified users can only change their own
    /// personal credentials.
    pub approver_group: String,
}

impl AdminJwt {
    /// Whether the issuer is Entra ID, whose `sub` for one person differs between audiences.
    pub(super) fn has_pairwise_subjects(&self) -> bool {
        ENTRA_ID_HOSTS.iter().any(|host| self.issuer.contains(host))
    }
}

impl Admin {
    /// Whether the credential in `state_dir` works. Production accepts it only until approvers
    /// are named, and never for an approval.
    pub fn has_operator(&self, environment: Environment) -> bool {
        environment == Environment::Development || (self.approvers.is_empty() && self.jwt.is_none())
    }

    pub(super) fn check(&self, place: &Place, agents_audience: Option<&str>) {
        let Some(jwt) = &self.jwt else { return };
        check_key_source(&place.at("jwt.jwks_url"), Some(&jwt.jwks_url));
        jwt.tls.check(&place.at("jwt.tls"));
        place.at("jwt.audience").complain_if(
            Some(jwt.audience.as_str()) == agents_audience,
            "must differ from the agents' audience, or an agent's token would work here",
        );
    }
}
