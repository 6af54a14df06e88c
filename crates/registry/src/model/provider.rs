//! A provider: where it is, how it is reached, and with which credential.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolshed_config::document::{Endpoint, EnvName, FilePath, HeaderName, Millis, Place, Seconds};
use toolshed_config::settings::egress::NetworkScope;
use toolshed_config::settings::{ClientTls, Environment, Rate};
use toolshed_mcp::text::is_printable_ascii;
use toolshed_policy::narrowing::Origin;

use super::Deployment;
use crate::model::BreakerSettings;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The route in Envoy must outlast this.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_CONCURRENCY: u32 = 8192;
const DEFAULT_SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(1800);
const DEFAULT_MAX_SESSIONS: usize = 10_000;
const VALUE_SLOT: &str = "{value}";
/// Headers that the dispatcher or the connection sets.
const RESERVED_HEADERS: &[&str] = &[
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "host",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub name: String,
    pub transport: Transport,
    pub endpoint: Endpoint,
    pub network_scope: NetworkScope,
    pub auth: Option<Auth>,
    pub headers: BTreeMap<HeaderName, String>,
    pub tls: ClientTls,
    pub timeout: Duration,
    pub max_concurrency: u32,
    pub shared_concurrency: bool,
    pub budget: Option<Rate>,
    pub circuit_breaker: BreakerSettings,
    pub sessions: SessionSettings,
    /// Set for a profile's server, which no registry file describes.
    pub provenance: Option<Provenance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Http,
    Mcp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionSettings {
    pub sharing: SessionSharing,
    pub idle_timeout: Duration,
    pub max_sessions: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionSharing {
    /// Each agent has a session for each user that it acts for.
    #[default]
    PerCaller,
    /// All callers with one credential share a session, and see each other's state.
    Shared,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Auth {
    pub source: CredentialSource,
    pub header: HeaderName,
    template: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CredentialSource {
    Env(EnvName),
    File(FilePath),
    OAuth(Box<OAuth>),
    /// What the verified user stored with `toolshed credentials set`.
    Personal,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    /// `client_credentials` obtains a token for the gateway. `token_exchange` exchanges the
    /// caller's token for one that identifies the user (RFC 8693).
    pub grant: OAuthGrant,
    /// The URL of the authorization server's token endpoint.
    pub token_url: Endpoint,
    /// The gateway's client id at the authorization server.
    pub client_id: String,
    /// The environment variable that holds the client secret, which is sent with HTTP Basic
    /// authentication (`client_secret_basic`).
    pub client_secret_env: EnvName,
    /// The `scope` parameter of the token request.
    pub scope: Option<String>,
    /// The `audience` parameter of the token request.
    pub audience: Option<String>,
    /// The `resource` parameter of the token request.
    pub resource: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OAuthGrant {
    ClientCredentials,
    /// RFC 8693: the provider sees the user on whose behalf the agent acts.
    TokenExchange,
}

// Required keys are optional here, so that one missing key hides no other mistake.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProviderEntry {
    /// `mcp` for an MCP server that speaks Streamable HTTP, or `http` for a REST service.
    #[schemars(required)]
    transport: Option<Transport>,
    /// The provider's `http` or `https` URL. It must not contain a credential.
    #[schemars(required)]
    endpoint: Option<Endpoint>,
    /// Toolshed connects directly to an `internal` provider. It reaches an `external` provider as
    /// the `egress` settings specify.
    #[schemars(required)]
    network_scope: Option<NetworkScope>,
    /// The environment variable that holds the provider's credential.
    auth_env: Option<EnvName>,
    /// A file that holds the provider's credential. It is read again when it changes.
    auth_file: Option<FilePath>,
    /// Obtains the credential from an OAuth authorization server.
    auth_oauth: Option<OAuth>,
    /// Uses the personal credential that the caller's user has stored.
    #[serde(default)]
    auth_personal: bool,
    /// The header that carries the credential. The default is `Authorization`.
    auth_header: Option<HeaderName>,
    /// The value of `auth_header`, in which `{value}` is replaced by the credential. The default is
    /// `Bearer {value}` for `Authorization`, and otherwise `{value}`.
    auth_template: Option<String>,
    /// Fixed headers to send with every request, such as an API version. Do not put secrets here.
    #[serde(default)]
    headers: BTreeMap<HeaderName, String>,
    /// The TLS files for connections to this provider.
    #[serde(default)]
    tls: ClientTls,
    /// The timeout for a whole call, up to one hour. The default is 60000.
    timeout_ms: Option<Millis>,
    /// The maximum number of calls in flight to this provider, in each replica. The default is
    /// 8192.
    max_concurrency: Option<NonZeroU32>,
    /// Applies `max_concurrency` to all replicas together, if Redis is configured.
    #[serde(default)]
    shared_concurrency: bool,
    /// The budget for all agents' calls to this provider.
    budget: Option<Rate>,
    /// When to stop calling this provider after repeated failures.
    #[serde(default)]
    circuit_breaker: BreakerSettings,
    /// With `per_caller`, each caller has its own MCP session. With `shared`, all callers that use
    /// the same credential share one session and see each other's state. The default is
    /// `per_caller`.
    sessions: Option<SessionSharing>,
    /// How long a session may go without a call before it is evicted. The default is 1800.
    session_idle_seconds: Option<Seconds>,
    /// The maximum number of sessions with this provider, across all replicas. Beyond it, the least
    /// recently used sessions are evicted. The default is 10000.
    max_sessions: Option<NonZeroU32>,
}

impl Provider {
    /// How a profile knows this provider's tool `remote_name`.
    pub fn get_origin(&self, remote_name: &str) -> Origin {
        Origin::new(&self.endpoint, self.has_personal_credentials(), remote_name)
    }

    pub(super) fn read(name: &str, place: &Place, deployment: Deployment) -> Option<Self> {
        super::check_name(name, place);
        let entry: ProviderEntry = place.read()?;
        entry.check(place, deployment);
        let (auth, sessions) = (entry.auth(place), entry.get_session_settings());
        let transport = place.require("transport", entry.transport);
        let endpoint = place.require("endpoint", entry.endpoint);
        let network_scope = place.require("network_scope", entry.network_scope);
        Some(Self {
            name: name.to_owned(),
            transport: transport?,
            endpoint: endpoint?,
            network_scope: network_scope?,
            auth,
            headers: entry.headers,
            tls: entry.tls,
            timeout: entry.timeout_ms.map_or(DEFAULT_TIMEOUT, Millis::duration),
            max_concurrency: entry.max_concurrency.map_or(DEFAULT_CONCURRENCY, NonZeroU32::get),
            shared_concurrency: entry.shared_concurrency,
            budget: entry.budget,
            circuit_breaker: entry.circuit_breaker,
            sessions,
            provenance: None,
        })
    }

    /// Its credential is lent with each call, and the agent decides how long to wait.
    pub fn of_profile(name: &str, endpoint: Endpoint, provenance: Provenance) -> Self {
        Self {
            name: name.to_owned(),
            transport: Transport::Mcp,
            endpoint,
            network_scope: NetworkScope::External,
            auth: None,
            headers: BTreeMap::new(),
            tls: ClientTls::default(),
            timeout: MAX_TIMEOUT,
            max_concurrency: DEFAULT_CONCURRENCY,
            shared_concurrency: false,
            budget: None,
            circuit_breaker: BreakerSettings::default(),
            // The session lasts as long as the run, as it would without Toolshed.
            sessions: SessionSettings {
                sharing: SessionSharing::PerCaller,
                idle_timeout: Duration::from_secs(u32::MAX.into()),
                max_sessions: DEFAULT_MAX_SESSIONS,
            },
            provenance: Some(provenance),
        }
    }

    /// Describes where the provider's credential comes from. Its value is left out, so that rotating a
    /// secret voids no approval and ends no session.
    pub fn describe_credential(&self, registry_path: &Path) -> Value {
        // Replicas may keep the same registry in different directories.
        let relativize = |path: &Path| {
            let mut directories = registry_path.ancestors().take(2);
            let relative = directories.find_map(|directory| path.strip_prefix(directory).ok());
            relative.unwrap_or(path).to_string_lossy().into_owned()
        };
        let auth = self.auth.as_ref().map(|auth| {
            let source = match &auth.source {
                CredentialSource::Env(name) => json!(["env", name]),
                CredentialSource::File(path) => json!(["file", relativize(path)]),
                CredentialSource::OAuth(oauth) => json!([
                    "oauth",
                    oauth.grant == OAuthGrant::TokenExchange,
                    oauth.token_url.as_str(),
                    oauth.client_id,
                    [&oauth.scope, &oauth.audience, &oauth.resource],
                ]),
                CredentialSource::Personal => json!(["personal"]),
            };
            json!([source, auth.header, auth.header_value("")])
        });
        json!([auth, self.tls.cert_file.as_deref().map(relativize)])
    }

    pub fn has_personal_credentials(&self) -> bool {
        self.auth.as_ref().is_some_and(Auth::is_personal)
    }

    pub fn exchanges_tokens(&self) -> bool {
        let source = self.auth.as_ref().map(|auth| &auth.source);
        matches!(source, Some(CredentialSource::OAuth(oauth)) if oauth.grant == OAuthGrant::TokenExchange)
    }
}

impl ProviderEntry {
    fn check(&self, place: &Place, Deployment { environment, has_credential_key }: Deployment) {
        let token_url = self.auth_oauth.as_ref().map(|oauth| &oauth.token_url);
        for (key, url) in
            [("endpoint", self.endpoint.as_ref()), ("auth_oauth.token_url", token_url)]
        {
            let on_laptop =
                |url: &Endpoint| url.is_loopback() && environment == Environment::Development;
            place.at(key).complain_if(
                self.network_scope == Some(NetworkScope::External)
                    && url.is_some_and(|url| !url.is_https() && !on_laptop(url)),
                "an external provider needs https, except on loopback in development",
            );
        }
        for (name, value) in &self.headers {
            let place = place.at("headers");
            check_header(&place, name, value);
            place.complain_if(
                toolshed_redact::header_holds_credential(name, value),
                format_args!("`{name}` looks like a credential; use `auth_env` and `auth_header`"),
            );
        }
        place.at("auth_personal").complain_if(
            self.auth_personal && !has_credential_key,
            "production needs `credentials.key_env` for a provider with `auth_personal`",
        );
        place.at("timeout_ms").complain_if(
            self.timeout_ms.is_some_and(|timeout| timeout.duration() > MAX_TIMEOUT),
            "must be at most an hour; longer work should return a job id",
        );
        self.tls.check(&place.at("tls"));
    }

    fn get_session_settings(&self) -> SessionSettings {
        let idle_timeout = self.session_idle_seconds.map(Seconds::duration);
        SessionSettings {
            sharing: self.sessions.unwrap_or_default(),
            idle_timeout: idle_timeout.unwrap_or(DEFAULT_SESSION_IDLE_TIMEOUT),
            max_sessions: self.max_sessions.map_or(DEFAULT_MAX_SESSIONS, |max| max.get() as usize),
        }
    }

    fn auth(&self, place: &Place) -> Option<Auth> {
        let sources = [
            self.auth_env.clone().map(CredentialSource::Env),
            self.auth_file.clone().map(CredentialSource::File),
            self.auth_oauth.clone().map(|oauth| CredentialSource::OAuth(Box::new(oauth))),
            self.auth_personal.then_some(CredentialSource::Personal),
        ];
        let mut given = sources.into_iter().flatten();
        let source = given.next();
        let styled = self.auth_header.is_some() || self.auth_template.is_some();
        place.complain_if(
            given.next().is_some() || (styled && source.is_none()),
            "needs exactly one of `auth_env`, `auth_file`, `auth_oauth` and `auth_personal`",
        );
        let auth = Auth::new(source?, self.auth_header.clone(), self.auth_template.clone());
        auth.check(&place.at("auth_template"));
        Some(auth)
    }
}

impl Auth {
    pub fn new(
        source: CredentialSource,
        header: Option<HeaderName>,
        template: Option<String>,
    ) -> Self {
        let header = header.unwrap_or_else(|| HeaderName::known("authorization"));
        let usual = if &*header == "authorization" { "Bearer {value}" } else { VALUE_SLOT };
        Self { source, header, template: template.unwrap_or_else(|| usual.to_owned()) }
    }

    pub fn is_personal(&self) -> bool {
        self.source == CredentialSource::Personal
    }

    pub fn header_value(&self, credential: &str) -> String {
        self.template.replace(VALUE_SLOT, credential)
    }

    pub fn check(&self, place: &Place) {
        place.complain_if(!self.template.contains(VALUE_SLOT), "must contain `{value}`");
        check_header(place, &self.header, &self.template);
    }
}

fn check_header(place: &Place, name: &HeaderName, value: &str) {
    let reserved = RESERVED_HEADERS.contains(&&**name);
    place.complain_if(reserved, format_args!("the `{name}` header is not yours to set"));
    place.complain_if(
        !is_printable_ascii(value),
        format_args!("the value of `{name}` must be printable ASCII"),
    );
}

/// What a provider that came from a profile keeps of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Provenance {
    pub binding: Option<String>,
    /// The methods that the binding's rules let its credential go with.
    pub methods: Vec<&'static str>,
}
