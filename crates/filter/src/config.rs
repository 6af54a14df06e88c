//! The filter's plugin configuration. It holds no secret, only the names of variables that do.

use serde::{Deserialize, Serialize};
use toolshed_config::document::{Endpoint, EnvName};
use toolshed_config::settings::{Identity, Limits, Local, Mtls, Route, Settings, TrustedHeaders};

use crate::link::CATALOGUE_PATH;

/// The names that `toolshed envoy-config` gives to what the filter refers to.
pub const DISPATCHER_CLUSTER: &str = "toolshed-dispatcher";
pub const FIREWALL_CLUSTER: &str = "toolshed-firewall";
pub const OPA_CLUSTER: &str = "toolshed-opa";
pub const PAYLOAD_KEY: &str = "payload";
pub const FAILURE_KEY: &str = "failure";

const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Requests for other hosts pass untouched. Empty means every host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    #[serde(default = "default_path")]
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_url: Option<String>,
    /// Requests for other hosts are refused. Empty means that none is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_origins: Vec<String>,
    /// Set this only together with Envoy's `allow_on_headers_stop_iteration`.
    #[serde(default)]
    pub hold_headers: bool,
    #[serde(default = "default_request_bytes")]
    pub max_request_bytes: usize,
    #[serde(default = "default_depth")]
    pub max_json_depth: usize,
    pub identity: Verifier,
    pub dispatcher: Service,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firewall: Option<Service>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opa: Option<Service>,
}

fn default_path() -> String {
    Route::default().path
}

fn default_request_bytes() -> usize {
    Limits::default().max_request_bytes
}

fn default_depth() -> usize {
    Limits::default().max_json_depth
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verifier {
    Jwt(Claims),
    Mtls(Mtls),
    TrustedHeaders(TrustedHeaders),
}

/// How to read the token that `jwt_authn` has verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub issuer: String,
    pub audience: String,
    /// Where `jwt_authn` puts the payload: `payload` in Istio, the provider's name in Envoy Gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_claim: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_claim: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes_claim: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_scopes: Vec<String>,
}

/// Something that the filter calls out to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub cluster: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
    #[serde(default = "default_service_path")]
    pub path: String,
    /// The VM's variable that holds a bearer token for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_env: Option<EnvName>,
}

fn default_service_path() -> String {
    CATALOGUE_PATH.to_owned()
}

impl Config {
    /// The variables that the VM needs, besides the filter's own secret.
    pub fn secret_names(&self) -> impl Iterator<Item = &EnvName> {
        let enforcer = match &self.identity {
            Verifier::TrustedHeaders(headers) => headers.secret_env.as_ref(),
            Verifier::Jwt(_) | Verifier::Mtls(_) => None,
        };
        let services = self.firewall.iter().chain(&self.opa);
        services.filter_map(|service| service.token_env.as_ref()).chain(enforcer)
    }
}

impl From<&Settings> for Config {
    fn from(settings: &Settings) -> Self {
        let Settings { route, limits, firewall, opa, .. } = settings;
        let inspected_at = firewall.get_active_url();
        Self {
            hosts: Vec::new(),
            path: route.path.clone(),
            public_url: route.public_url.as_ref().map(|url| url.to_string()),
            allowed_hosts: allowed_hosts(settings),
            allowed_origins: route.allowed_origins.clone(),
            hold_headers: route.hold_headers,
            max_request_bytes: limits.max_request_bytes,
            max_json_depth: limits.max_json_depth,
            identity: Verifier::from(&settings.identity),
            dispatcher: Service {
                cluster: DISPATCHER_CLUSTER.into(),
                authority: None,
                path: default_service_path(),
                token_env: None,
            },
            firewall: inspected_at
                .map(|url| Service::at(url, FIREWALL_CLUSTER, &firewall.token_env)),
            opa: opa.as_ref().map(|opa| Service::at(&opa.url, OPA_CLUSTER, &opa.token_env)),
        }
    }
}

/// On loopback, a foreign `Host` means that a web page has rebound its name to this machine.
fn allowed_hosts(Settings { route, listen, .. }: &Settings) -> Vec<String> {
    let mut hosts = route.allowed_hosts.clone();
    if hosts.is_empty() && listen.ip().is_loopback() {
        hosts.extend(LOOPBACK_HOSTS.map(String::from));
        hosts.extend(
            Some(listen.ip().to_string()).filter(|ip| listen.is_ipv4() && !hosts.contains(ip)),
        );
        hosts.extend(route.public_url.iter().filter_map(|url| url.host_str()).map(String::from));
    }
    hosts
}

impl From<&Identity> for Verifier {
    fn from(identity: &Identity) -> Self {
        let plain = |issuer: &str, audience: &str| Claims {
            issuer: issuer.into(),
            audience: audience.into(),
            metadata_key: None,
            agent_claim: None,
            user_claim: None,
            groups_claim: None,
            scopes_claim: None,
            required_scopes: Vec::new(),
        };
        match identity {
            Identity::Local(_) => Self::Jwt(plain(Local::ISSUER, Local::AUDIENCE)),
            Identity::Jwt(jwt) => Self::Jwt(Claims {
                agent_claim: jwt.agent_claim.clone(),
                user_claim: jwt.user_claim.clone(),
                groups_claim: jwt.groups_claim.clone(),
                scopes_claim: jwt.scopes_claim.clone(),
                required_scopes: jwt.required_scopes.clone(),
                ..plain(&jwt.issuer, &jwt.audience)
            }),
            Identity::Mtls(mtls) => Self::Mtls(mtls.clone()),
            Identity::TrustedHeaders(headers) => Self::TrustedHeaders(headers.clone()),
        }
    }
}

impl Service {
    fn at(url: &Endpoint, cluster: &str, token_env: &Option<EnvName>) -> Self {
        Self {
            cluster: cluster.into(),
            authority: Some(url.authority().to_owned()),
            path: url.path_and_query().to_owned(),
            token_env: token_env.clone(),
        }
    }
}
