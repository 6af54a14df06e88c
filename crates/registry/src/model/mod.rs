//! The registry: the reviewed providers, tools and grants. Nothing that an agent sends changes it.

mod breaker;
mod name;
mod provider;
mod restrict;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use breaker::BreakerSettings;
pub use name::is_portable_name;
pub use name::{MAX_NAME_BYTES, check_name, portable};
use provider::ProviderEntry;
pub use provider::{
    Auth, CredentialSource, MAX_TIMEOUT, OAuth, OAuthGrant, Provenance, Provider, SessionSettings,
    SessionSharing, Transport,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tool::ToolEntry;
pub use tool::{Binding, Tool};
use toolshed_config::document::{Format, Place, Problems, Source};
use toolshed_config::settings::{Environment, Limits, Rate, Settings};
use toolshed_policy::catalogue::CatalogueSource;

const FORMAT_VERSION: u32 = 1;

#[derive(Default)]
pub struct Registry {
    pub providers: BTreeMap<String, Arc<Provider>>,
    pub tools: BTreeMap<String, Tool>,
    pub agents: BTreeMap<String, Agent>,
    /// Tells one revision of the files from another.
    pub revision: String,
    /// The files that it was loaded from, with which an invalid change is compared.
    pub sources: Vec<Source>,
}

/// A registry file. A folder may hold several, which together make one registry.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "entries are read one by one; this checks the keys around them")]
pub struct RegistryFile {
    /// The path of the JSON Schema, for editors. Toolshed ignores it.
    #[serde(rename = "$schema")]
    editor_schema: Option<String>,
    /// The version of the file format, which must be 1.
    #[schemars(required)]
    version: Option<u32>,
    /// The MCP servers and REST services that run the tools, by provider name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, ProviderEntry>")]
    providers: BTreeMap<String, IgnoredAny>,
    /// The tools, by the name that agents see.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, ToolEntry>")]
    tools: BTreeMap<String, IgnoredAny>,
    /// Options for individual agents, by agent name. An agent needs no entry here to be granted
    /// tools.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Agent>")]
    agents: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// With `compact`, the agent's tool list contains only `search_tools`, `get_tool_schema` and
    /// `call_tool`. The default is `full`.
    pub listing: Listing,
    /// The budget for all of this agent's calls. It replaces the setting `quotas.per_agent`.
    pub budget: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    #[default]
    Full,
    /// Only `search_tools`, `get_tool_schema` and `call_tool` are listed.
    Compact,
}

/// What a gateway's settings decide about the providers that it may have.
#[derive(Clone, Copy, Default)]
pub struct Deployment {
    pub environment: Environment,
    /// Whether personal credentials can be encrypted.
    pub has_credential_key: bool,
}

/// Every declared name. One whose entry is broken is kept, so that it causes no second error.
type Declared<T> = BTreeMap<String, Option<T>>;

impl Registry {
    pub fn load_for(settings: &Settings, sources: &[Source]) -> Result<Self, Problems> {
        Self::load(sources, Deployment::from_settings(settings), &settings.limits)
    }

    pub fn get_catalogue_source(&self) -> CatalogueSource<'_> {
        let compact = self.agents.iter().filter(|(_, agent)| agent.listing == Listing::Compact);
        CatalogueSource {
            contracts: self.tools.values().map(|tool| &tool.contract).collect(),
            compact_agents: compact.map(|(id, _)| id.clone()).collect(),
            revision: &self.revision,
        }
    }

    pub fn load(
        sources: &[Source],
        deployment: Deployment,
        limits: &Limits,
    ) -> Result<Self, Problems> {
        let (registry, problems) = Self::read(sources, deployment, limits);
        problems.or(Some(registry))
    }

    /// An entry that has a problem may be read in part, and must not be served.
    fn read(sources: &[Source], deployment: Deployment, limits: &Limits) -> (Self, Problems) {
        let mut problems = Problems::default();
        let (mut providers, mut agents, mut tools) =
            (Declared::new(), Declared::new(), Declared::new());
        // A tool may name a provider from any file, so providers are read first.
        for source in sources {
            source.interpret(Format::Json, &mut problems, |root| {
                check_version(&root);
                declare(&mut providers, &root.at("providers"), |name, place| {
                    Provider::read(name, place, deployment).map(Arc::new)
                });
                declare(&mut agents, &root.at("agents"), |_, place| place.read());
                Some(())
            });
        }
        let mut named = agents.keys().cloned().collect();
        for source in sources {
            source.interpret(Format::Json, &mut problems, |root| {
                check_size(&root.at("tools"), &tools, limits).then_some(())?;
                declare(&mut tools, &root.at("tools"), |name, place| {
                    Tool::read(name, place, &providers)
                });
                count_agents(&root, &tools, &mut named, limits);
                Some(())
            });
        }
        problems.0.sort();
        problems.0.dedup();
        let registry = Self {
            providers: usable(providers),
            tools: usable(tools),
            agents: usable(agents),
            revision: toolshed_mcp::digest::of_parts(sources.iter().map(|source| &source.bytes)),
            sources: sources.to_vec(),
        };
        (registry, problems)
    }
}

fn check_version(root: &Place) {
    let version =
        root.read::<RegistryFile>().and_then(|file| root.require("version", file.version));
    root.at("version").complain_if(
        version.is_some_and(|version| version != FORMAT_VERSION),
        format_args!("this release reads only version {FORMAT_VERSION}"),
    );
}

fn declare<T>(all: &mut Declared<T>, section: &Place, read: impl Fn(&str, &Place) -> Option<T>) {
    for (name, place) in section.entries() {
        let repeated = all.insert(name.to_owned(), read(name, &place)).is_some();
        place.complain_if(repeated, "duplicate name; it is already declared");
    }
}

fn usable<T>(declared: Declared<T>) -> BTreeMap<String, T> {
    declared.into_iter().filter_map(|(name, entry)| Some((name, entry?))).collect()
}

fn check_size(section: &Place, so_far: &Declared<Tool>, limits: &Limits) -> bool {
    let fits = so_far.len() + section.entries().count() <= limits.max_tools;
    let limit = limits.max_tools;
    section.complain_if(!fits, format_args!("more than {limit} tools (`limits.max_tools`)"));
    fits
}

/// Adds the agents that one file grants tools to.
fn count_agents(
    root: &Place,
    tools: &Declared<Tool>,
    named: &mut BTreeSet<String>,
    limits: &Limits,
) {
    let own = root.at("tools").entries().filter_map(|(name, _)| tools.get(name)?.as_ref());
    let grants = own.flat_map(|tool| &tool.contract.grants);
    named.extend(grants.flat_map(|grant| &grant.agents).cloned());
    let limit = limits.max_agents;
    root.complain_if(
        named.len() > limit,
        format_args!("more than {limit} agents (`limits.max_agents`); grant by group instead"),
    );
}

impl Deployment {
    pub fn from_settings(settings: &Settings) -> Self {
        let has_credential_key =
            settings.credentials.key_env.is_some() || !settings.is_production();
        Self { environment: settings.environment, has_credential_key }
    }
}

#[cfg(test)]
mod tests;
