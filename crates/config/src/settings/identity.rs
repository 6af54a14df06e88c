//! How callers prove who they are. No mode is assumed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AdminJwt, Settings};
use crate::document::{Endpoint, EnvName, FilePath, HeaderName, Place, Seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "mode")]
pub enum Identity {
    Jwt(Box<Jwt>),
    Mtls(Mtls),
    TrustedHeaders(TrustedHeaders),
    Local(Local),
}

/// Tokens from `toolshed token`. For development only.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Local {}

impl Local {
    pub const ISSUER: &str = "https://toolshed.invalid";
    pub const AUDIENCE: &str = "toolshed";
}

/// Bearer tokens from an identity provider, verified by Envoy.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    /// The exact value that the `iss` claim must have.
    pub issuer: String,
    /// A value that the `aud` claim must contain. MCP clients request tokens whose audience is the
    /// gateway's URL.
    pub audience: String,
    /// The URL of the issuer's signing keys. It must use HTTPS, except on loopback. Set either this
    /// key or `jwks_file`.
    pub jwks_url: Option<Endpoint>,
    /// A file with the issuer's signing keys, which is read at startup. Set either this key or
    /// `jwks_url`.
    pub jwks_file: Option<FilePath>,
    /// A PEM file with the CA certificate of the server at `jwks_url`. The default is the system's
    /// root certificates.
    pub jwks_ca_file: Option<FilePath>,
    /// The interval at which `jwks_url` is fetched again. The default is 60.
    pub jwks_refresh_seconds: Option<Seconds>,
    /// The claim that names the agent. The default is `client_id`.
    pub agent_claim: Option<String>,
    /// The claim that names the user. Entra ID needs `oid`. The default is `sub`.
    pub user_claim: Option<String>,
    /// The claim that holds the groups, as a string or an array. The default is `groups`.
    pub groups_claim: Option<String>,
    /// The claim that holds the scopes, as a space-separated string or an array. The default is
    /// `scope`.
    pub scopes_claim: Option<String>,
    /// Scopes that every token must have. A token that lacks one gets HTTP 403 with
    /// `insufficient_scope`.
    #[serde(default)]
    pub required_scopes: Vec<String>,
}

/// The agent is the SPIFFE id in the peer's certificate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mtls {
    /// The only SPIFFE trust domain that is accepted. The default is any domain that the CA signs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust_domain: Option<String>,
}

/// Identity in headers, from an enforcer that proves itself by certificate or secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrustedHeaders {
    /// The URI that the enforcer's client certificate must contain, such as its SPIFFE id. It
    /// requires `tls.client_ca_file`.
    pub enforcer_uri: Option<String>,
    /// The environment variable that holds the secret that the enforcer must send.
    pub secret_env: Option<EnvName>,
    /// The header that carries the enforcer's secret.
    pub secret_header: HeaderName,
    /// The header that names the agent.
    pub agent_header: HeaderName,
    /// The header that names the user.
    pub user_header: Option<HeaderName>,
    /// The header that lists the groups, separated by commas.
    pub groups_header: Option<HeaderName>,
    /// The header that lists the scopes, separated by commas or spaces.
    pub scopes_header: Option<HeaderName>,
    /// The header that carries the digest of arguments that the enforcer has had approved.
    pub approval_header: Option<HeaderName>,
}

impl Default for TrustedHeaders {
    fn default() -> Self {
        Self {
            enforcer_uri: None,
            secret_env: None,
            secret_header: HeaderName::known("x-toolshed-enforcer-secret"),
            agent_header: HeaderName::known("x-toolshed-agent"),
            user_header: None,
            groups_header: None,
            scopes_header: None,
            approval_header: None,
        }
    }
}

impl Identity {
    /// The audience of agents' tokens, in the modes that have tokens.
    pub fn audience(&self) -> Option<&str> {
        match self {
            Self::Jwt(jwt) => Some(&jwt.audience),
            Self::Local(_) => Some(Local::AUDIENCE),
            Self::Mtls(_) | Self::TrustedHeaders(_) => None,
        }
    }

    /// The claim that names the user in agents' tokens, if the settings name one.
    pub fn get_user_claim(&self) -> Option<&str> {
        match self {
            Self::Jwt(jwt) => jwt.user_claim.as_deref(),
            Self::Mtls(_) | Self::TrustedHeaders(_) | Self::Local(_) => None,
        }
    }

    /// Self-approval is detected by name, so a person needs the same name as user and as approver.
    fn check_user_claim(&self, place: &Place, admin_jwt: &AdminJwt) {
        let admin_claim = admin_jwt.user_claim.as_deref().or(self.get_user_claim());
        let is_subject = admin_claim.is_none_or(|claim| claim == "sub");
        let problem = match self {
            Self::Jwt(_) if is_subject && admin_jwt.has_pairwise_subjects() => {
                "needs `user_claim = \"oid\"`: Entra ID gives each audience a different `sub`"
            }
            Self::Jwt(jwt) if !is_subject && jwt.user_claim.is_none() => {
                "needs `user_claim`, because `admin.jwt.user_claim` is set"
            }
            Self::TrustedHeaders(TrustedHeaders { user_header: Some(_), .. })
                if is_subject && admin_jwt.has_pairwise_subjects() =>
            {
                "needs `admin.jwt.user_claim` to name the claim that `user_header` carries: \
                 Entra ID gives each audience a different `sub`"
            }
            _ => return,
        };
        place.complain(format_args!("{problem}, so a person could approve their own calls"));
    }

    pub(super) fn check(&self, place: &Place, settings: &Settings) {
        if let Some(admin_jwt) = &settings.admin.jwt {
            self.check_user_claim(place, admin_jwt);
        }
        let verifies_peers = settings.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
        const NEEDS_CA: &str = "needs `client_ca_file` under [tls], to verify certificates";
        match self {
            Self::Local(_) => place.at("mode").complain_if(
                settings.is_production(),
                "`local` is for development only; set `environment = \"development\"` or use `jwt`",
            ),
            Self::Jwt(jwt) => jwt.check(place),
            Self::Mtls(_) => place.at("mode").complain_if(!verifies_peers, NEEDS_CA),
            Self::TrustedHeaders(headers) => {
                let by_certificate = headers.enforcer_uri.is_some();
                place.at("enforcer_uri").complain_if(by_certificate && !verifies_peers, NEEDS_CA);
                place.complain_if(
                    !by_certificate && headers.secret_env.is_none(),
                    "needs `enforcer_uri` or `secret_env`, or anyone could send these headers",
                );
            }
        }
    }
}

impl Jwt {
    fn check(&self, place: &Place) {
        place.at("issuer").complain_if(self.issuer.is_empty(), "must not be empty");
        place.at("audience").complain_if(self.audience.is_empty(), "must not be empty");
        place.complain_if(
            self.jwks_url.is_some() == self.jwks_file.is_some(),
            "needs either `jwks_url` or `jwks_file`",
        );
        check_key_source(&place.at("jwks_url"), self.jwks_url.as_ref());
        let is_scope = |scope: &String| scope.bytes().all(|b| b.is_ascii_graphic() && b != b'"');
        place.at("required_scopes").complain_if(
            !self.required_scopes.iter().all(is_scope),
            "a scope has no spaces or quotes",
        );
    }
}

pub(super) fn check_key_source(place: &Place, url: Option<&Endpoint>) {
    place.complain_if(
        url.is_some_and(|url| !url.is_secure()),
        "must use https, or anyone on the network could supply the keys",
    );
}
