//! A profile as it is written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use toolshed_config::document::{Endpoint, EnvName, FilePath, HeaderName};
use toolshed_policy::narrowing::{HostPattern, Rule};

/// An agent profile: where each credential may go, and which tools may run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileFile {
    /// The only hosts that the agent may reach besides those of the profile's servers and allow
    /// rules. An empty array allows no others. The default is any host.
    pub(super) egress_hosts: Option<Vec<HostPattern>>,
    /// Hosts that the agent may never reach, even if the profile names them elsewhere.
    pub(super) deny_hosts: Vec<HostPattern>,
    /// Credentials whose values are on this machine, by a name of your choice.
    pub(super) secrets: BTreeMap<String, BindingEntry>,
    /// Your personal credentials in a deployed gateway, which you store with `toolshed credentials
    /// set`. They require `--remote`.
    pub(super) personal_credentials: BTreeMap<String, BindingEntry>,
    /// The MCP servers that the agent may use, by a name of your choice.
    pub(super) mcp_servers: BTreeMap<String, ServerEntry>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BindingEntry {
    /// The environment variable, or the key in `file`, that holds the value. Only `secrets` accepts
    /// this key. The default is this entry's name.
    pub(super) from: Option<EnvName>,
    /// A dotenv file that holds the value, relative to the profile or to `~/`. It must be outside
    /// the repository or, if there is no repository, outside the current directory. Only `secrets`
    /// accepts this key.
    pub(super) file: Option<FilePath>,
    /// The environment variable in which the agent sees a placeholder. The default is this entry's
    /// name.
    pub(super) env: Option<EnvName>,
    /// The header that carries the credential. The default is `Authorization`.
    pub(super) header: Option<HeaderName>,
    /// The value of `header` in requests to an MCP server, in which `{value}` is replaced by the
    /// credential. The default is `Bearer {value}` for `Authorization`, and otherwise `{value}`.
    pub(super) value_template: Option<String>,
    /// Hosts to which the credential may be sent with any method and path. This key can be combined
    /// with deny rules, but not with allow rules.
    pub(super) hosts: Vec<HostPattern>,
    /// Rules that allow or deny sending the credential, by host, method and path.
    pub(super) rules: Vec<Rule>,
}

// Required keys are optional here, so that one missing key hides no other mistake.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerEntry {
    /// The server's Streamable HTTP endpoint. It must use HTTPS, except on loopback, and no two
    /// servers may have the same URL.
    #[schemars(required)]
    pub(super) url: Option<Endpoint>,
    /// The name of the entry in `secrets` or `personal_credentials` to send to this server. Without
    /// it, the agent logs in to the server itself.
    pub(super) binding: Option<String>,
    /// Overrides the credential's `header` for this server. Without a `binding`, it names the
    /// header that carries the agent's own login.
    pub(super) header: Option<HeaderName>,
    /// Overrides the credential's `value_template` for this server.
    pub(super) value_template: Option<String>,
    /// The exact names of the tools that may run. `["*"]` allows every tool that the server lists.
    /// The default is no tool.
    #[serde(default)]
    pub(super) allow_tools: Vec<String>,
    /// The exact names of tools that may not run, even if `allow_tools` allows them.
    #[serde(default)]
    pub(super) deny_tools: Vec<String>,
}
