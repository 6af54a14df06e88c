//! `toolshed.toml`: how one gateway runs.

mod admin;
pub mod egress;
mod firewall;
mod identity;
mod listening;
mod opa;
mod rate;
mod telemetry;
mod tls;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;

pub use admin::{Admin, AdminJwt, Approvals, Approver};
use egress::Egress;
pub use firewall::{FirewallMode, FirewallSettings, fill_template};
pub use identity::{Identity, Jwt, Local, Mtls, TrustedHeaders};
pub use listening::{Dispatcher, LinkAddress, ListenerTls, Route};
pub use opa::OpaSettings;
pub use rate::Rate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use telemetry::Telemetry;
pub use tls::ClientTls;
use toolshed_mcp::json::MAX_DEPTH;
use toolshed_mcp::text::is_typo_of;

use crate::document::{EnvName, FilePath, Format, Millis, Place, Problems, Source};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Production refuses settings that are safe only on a developer's machine.
    #[serde(default)]
    pub environment: Environment,
    /// The address on which Envoy accepts requests from agents. Port 0 selects a free port.
    #[serde(default = "listening::default_listen")]
    pub listen: std::net::SocketAddr,
    /// The number of worker threads in Envoy, and also in the dispatcher. The default is one per
    /// core.
    pub workers: Option<NonZeroUsize>,
    /// The path of the registry, which is a JSON file or a directory of JSON files.
    pub registry: FilePath,
    /// The directory in which Toolshed keeps the keys and tokens that it generates, its copy of
    /// revocations and, without Redis, sessions and personal credentials. Never commit it. The
    /// default is `state`.
    #[serde(default = "unplaced_state_dir")]
    pub state_dir: FilePath,
    /// How agents prove who they are. Its `mode` key decides which other keys it takes.
    pub identity: Identity,
    /// With this table, Envoy serves agents over HTTPS. Without it, Envoy serves plain HTTP.
    pub tls: Option<ListenerTls>,
    /// The path of the MCP endpoint, and the hosts and origins that it accepts.
    #[serde(default)]
    pub route: Route,
    /// Size limits for requests and for the registry.
    #[serde(default)]
    pub limits: Limits,
    /// The dispatcher's address, its shutdown periods and its drift check.
    #[serde(default)]
    pub dispatcher: Dispatcher,
    /// An HTTP service that inspects arguments and results.
    #[serde(default)]
    pub firewall: FirewallSettings,
    /// An Open Policy Agent (OPA) server that is asked about each call that the registry allows.
    pub opa: Option<OpaSettings>,
    /// Budgets that span several tools, and the Redis server that holds shared state.
    #[serde(default)]
    pub quotas: Quotas,
    /// How providers whose `network_scope` is `external` are reached.
    #[serde(default)]
    pub egress: Egress,
    /// How results are marked and delivered.
    #[serde(default)]
    pub results: Results,
    /// Limits and notifications for calls that need a person's approval.
    #[serde(default)]
    pub approvals: Approvals,
    /// The keys that encrypt personal credentials.
    #[serde(default)]
    pub credentials: Credentials,
    /// The admin listener, on which people approve calls, store personal credentials and open the
    /// console.
    #[serde(default)]
    pub admin: Admin,
    /// Where the audit log is written.
    #[serde(default)]
    pub audit: Audit,
    /// Metrics, health probes and traces.
    #[serde(default)]
    pub telemetry: Telemetry,
}

fn unplaced_state_dir() -> FilePath {
    FilePath("state".into())
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Environment {
    Development,
    #[default]
    Production,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The maximum size of a request's body, up to 64 MiB. A larger request gets HTTP 413 with a
    /// message that names the limit.
    pub max_request_bytes: usize,
    /// The maximum nesting depth of a request's JSON, up to 120. A deeper request gets HTTP 400.
    pub max_json_depth: usize,
    /// The maximum number of tools in the registry. A registry with more does not load.
    pub max_tools: usize,
    /// The maximum number of agents that the registry may name. A registry with more does not load,
    /// so grant tools to groups instead.
    pub max_agents: usize,
    /// The number of tools in one page of `tools/list`.
    pub list_page_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request_bytes: 4 << 20,
            max_json_depth: 64,
            max_tools: 10_000,
            max_agents: 1_000,
            list_page_size: 1_000,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    /// The environment variable that holds the URL of Redis, as
    /// `redis://USER:PASSWORD@HOST:PORT/DB`, or with `rediss://` for TLS. Without it, each replica
    /// keeps its own state.
    pub redis_url_env: Option<EnvName>,
    /// The TLS files for a `rediss://` URL.
    pub redis_tls: ClientTls,
    /// The prefix of every Redis key. Gateways share their state if they have the same Redis,
    /// prefix and `environment`.
    pub key_prefix: String,
    /// Confirms that only one replica runs, which allows production to count calls in memory.
    pub single_replica: bool,
    /// The budget for each agent's calls to all tools.
    pub per_agent: Option<Rate>,
    /// The budget for each verified user's calls, through any agent.
    pub per_user: Option<Rate>,
    /// The budget for all calls together.
    pub overall: Option<Rate>,
    /// How long a call waits for a free slot before it is refused as `busy`.
    pub slot_wait_ms: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            redis_url_env: None,
            redis_tls: ClientTls::default(),
            key_prefix: "toolshed".into(),
            single_replica: false,
            per_agent: None,
            per_user: None,
            overall: None,
            slot_wait_ms: 250,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Results {
    /// Starts each provider's result with a text block that says that it is untrusted. Many clients
    /// hide `_meta`, which carries the same mark, from the model.
    pub untrusted_notice: bool,
    /// The total memory that results over 128 KiB may occupy while clients read them. Beyond it,
    /// such a result is refused as `busy`.
    pub max_unread_bytes: NonZeroU32,
    /// How long a client may stop reading before its result is dropped. On Linux, its connection is
    /// also closed.
    pub write_timeout_ms: Millis,
}

impl Default for Results {
    fn default() -> Self {
        Self {
            untrusted_notice: false,
            max_unread_bytes: NonZeroU32::MIN.saturating_add((256 << 20) - 1),
            write_timeout_ms: Millis::new(30_000),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// The environment variable that holds the encryption key: 32 bytes in base64, as `openssl rand
    /// -base64 32` prints. Production requires it if any provider has `auth_personal`. The default
    /// is a key in `state_dir`, in development only.
    pub key_env: Option<EnvName>,
    /// The environment variable that holds a second key, which is used only for decryption during a
    /// key rotation. It requires `key_env`.
    pub previous_key_env: Option<EnvName>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// The file to which audit events are appended. A new file gets mode 0600. The default is
    /// standard output.
    pub path: Option<FilePath>,
}

impl Settings {
    pub fn load(source: &Source) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let settings = Self::read(source, &mut problems);
        problems.or(settings)
    }

    /// As much as can be read, so that the registry's mistakes can be reported with these. Settings
    /// that added to `problems` must not be run.
    pub fn read(source: &Source, problems: &mut Problems) -> Option<Self> {
        source.interpret(Format::Toml, problems, |root| {
            let mut settings: Self = root.read()?;
            if !root.at("state_dir").is_present() {
                let folder = source.path.parent().unwrap_or(Path::new(""));
                settings.state_dir = FilePath(folder.join(&*settings.state_dir));
            }
            if has_mistyped_environment(&root) {
                // That is reported, so nothing will run. Production's demands would only mislead.
                settings.environment = Environment::Development;
            }
            settings.check(&root);
            Some(settings)
        })
    }

    pub fn is_production(&self) -> bool {
        self.environment == Environment::Production
    }

    fn check(&self, root: &Place) {
        self.identity.check(&root.at("identity"), self);
        self.route.check(&root.at("route"));
        self.limits.check(&root.at("limits"));
        self.firewall.check(&root.at("firewall"), self.environment);
        if let Some(opa) = &self.opa {
            opa.tls.check(&root.at("opa.tls"));
        }
        self.egress.check(&root.at("egress"), self.environment);
        self.admin.check(&root.at("admin"), self.identity.audience());
        self.quotas.check(&root.at("quotas"), self.environment);
        self.telemetry.check(&root.at("telemetry"));
        let Credentials { key_env, previous_key_env } = &self.credentials;
        root.at("credentials.previous_key_env").complain_if(
            previous_key_env.is_some() && key_env.is_none(),
            "needs `key_env`, the key that replaces it",
        );
    }
}

fn has_mistyped_environment(root: &Place) -> bool {
    root.entries().any(|(key, place)| match key {
        "environment" => place.read::<Environment>().is_none(),
        _ => is_typo_of(key, "environment"),
    })
}

impl Limits {
    fn check(&self, place: &Place) {
        let ranges = [
            ("max_request_bytes", self.max_request_bytes, 1024..=64 << 20),
            ("max_json_depth", self.max_json_depth, 4..=MAX_DEPTH),
            ("list_page_size", self.list_page_size, 1..=100_000),
        ];
        for (key, value, range) in ranges {
            let message = format!("must be from {} to {}", range.start(), range.end());
            place.at(key).complain_if(!range.contains(&value), message);
        }
    }
}

impl Quotas {
    fn check(&self, place: &Place, environment: Environment) {
        let may_multiply = self.redis_url_env.is_none() && !self.single_replica;
        place.complain_if(
            may_multiply && environment == Environment::Production,
            "production needs `redis_url_env` or `single_replica = true`: \
             replicas that count in memory would multiply every limit",
        );
        place.at("key_prefix").complain_if(
            self.key_prefix.is_empty() || self.key_prefix.contains(['{', '}']),
            "must not be empty or hold braces",
        );
        self.redis_tls.check(&place.at("redis_tls"));
    }
}

#[cfg(test)]
mod tests;
