//! Agent profiles: where a developer's credentials may go, and which tools a coding agent may run.

mod file;
mod mask;
mod tools;
pub mod traffic;

use std::collections::BTreeMap;

pub use file::ProfileFile;
use file::{BindingEntry, ServerEntry};
pub use mask::Mask;
use toolshed_config::document::{Endpoint, EnvName, FilePath, Format, Place, Problems, Source};
use toolshed_mcp::text::unknown;
use toolshed_policy::narrowing::{
    Destination, Effect, HostPattern, Obstacle, Rule, ToolLists, rules,
};
use toolshed_registry::model::{Auth, CredentialSource, check_name};

/// The messages by which Envoy asks about each request. `proto/envoy_authz.proto` documents them.
pub mod authz {
    include!(concat!(env!("OUT_DIR"), "/toolshed.authz.rs"));
}

pub struct Profile {
    pub bindings: BTreeMap<String, Binding>,
    pub servers: BTreeMap<String, Server>,
    pub egress_hosts: Option<Vec<HostPattern>>,
    pub deny_hosts: Vec<HostPattern>,
}

/// A credential, and where it may go.
pub struct Binding {
    pub name: String,
    pub auth: Auth,
    /// The dotenv file that is read in place of the environment.
    pub file: Option<FilePath>,
    /// Where the agent sees the placeholder.
    pub env: EnvName,
    pub rules: Vec<Rule>,
}

pub struct Server {
    pub name: String,
    pub url: Endpoint,
    pub destination: Destination,
    pub binding: Option<String>,
    /// How the binding's credential, or else the agent's own, is sent.
    pub auth: Auth,
    pub tools: ToolLists,
}

impl Profile {
    pub fn load(source: &Source) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let profile = source.interpret(Format::Toml, &mut problems, |root| Self::read(&root));
        problems.or(profile)
    }

    pub fn binding_of(&self, server: &Server) -> Option<&Binding> {
        self.bindings.get(server.binding.as_ref()?)
    }

    /// Whether `method` may be sent to a server. Its entry alone never authorises the credential.
    pub fn admit(&self, server: &Server, method: &str) -> Result<(), Obstacle> {
        let to = &server.destination;
        self.check_not_denied(to)?;
        to.check_private()?;
        self.binding_of(server).map_or(Ok(()), |binding| binding.admit(method, to))
    }

    fn check_not_denied(&self, to: &Destination) -> Result<(), Obstacle> {
        if rules::any_covers(&self.deny_hosts, to) { Err(Obstacle::DeniedHost) } else { Ok(()) }
    }

    fn read(root: &Place) -> Option<Self> {
        let file: ProfileFile = root.read()?;
        let mut bindings = BTreeMap::<String, Binding>::new();
        let sections =
            [("secrets", &file.secrets), ("personal_credentials", &file.personal_credentials)];
        for (section, entries) in sections {
            for (name, place) in root.at(section).entries() {
                let is_personal = section != "secrets";
                let read = |entry| Binding::read(name, entry, is_personal, &place);
                let Some(binding) = entries.get(name).and_then(read) else { continue };
                place.complain_if(
                    bindings.values().any(|other| other.name == name || other.env == binding.env),
                    "another credential has the same name or `env`",
                );
                bindings.insert(name.to_owned(), binding);
            }
        }
        let servers = root.at("mcp_servers").entries().filter_map(|(name, place)| {
            let server = Server::read(name, file.mcp_servers.get(name)?, &file, &place)?;
            Some((name.to_owned(), server))
        });
        let servers = servers.collect();
        Some(Self {
            bindings,
            servers,
            egress_hosts: file.egress_hosts,
            deny_hosts: file.deny_hosts,
        })
    }
}

impl Binding {
    pub fn is_personal(&self) -> bool {
        self.auth.is_personal()
    }

    fn admit(&self, method: &str, to: &Destination) -> Result<(), Obstacle> {
        let permitted = rules::permit(&self.rules, method, to);
        if permitted { Ok(()) } else { Err(Obstacle::Rules(self.name.clone())) }
    }

    fn read(name: &str, entry: &BindingEntry, is_personal: bool, place: &Place) -> Option<Self> {
        check_name(name, place);
        place.complain_if(
            is_personal && (entry.from.is_some() || entry.file.is_some()),
            "a personal credential is held remotely, so it has no `from` or `file`",
        );
        let mut rules = entry.rules.clone();
        for (index, rule) in rules.iter().enumerate() {
            rule.check(&place.at(&format!("rules.{index}")));
        }
        if !entry.hosts.is_empty() {
            place.at("hosts").complain_if(
                rules.iter().any(|rule| rule.effect == Effect::Allow),
                "would allow every method and path, beyond the allow rules; use one or the other",
            );
            let rule = Rule::allowing(entry.hosts.clone());
            rule.check(place);
            rules.insert(0, rule);
        }
        let variable = |key, given: &Option<EnvName>| {
            let missing = format!("needs `{key}`, since its name cannot be a variable's");
            place.accept(given.clone().or_else(|| name.parse().ok()).ok_or(missing))
        };
        let source = if is_personal {
            CredentialSource::Personal
        } else {
            CredentialSource::Env(variable("from", &entry.from)?)
        };
        let auth = Auth::new(source, entry.header.clone(), entry.value_template.clone());
        auth.check(&place.at("value_template"));
        let env = variable("env", &entry.env)?;
        Some(Self { name: name.to_owned(), auth, file: entry.file.clone(), env, rules })
    }
}

impl Server {
    fn read(name: &str, entry: &ServerEntry, file: &ProfileFile, place: &Place) -> Option<Self> {
        check_name(name, place);
        let names = file.secrets.keys().chain(file.personal_credentials.keys());
        let binding = entry.binding.as_ref().and_then(|wanted| {
            let found = file.secrets.get(wanted).or(file.personal_credentials.get(wanted));
            place.at("binding").accept(found.ok_or_else(|| unknown("credential", wanted, names)))
        });
        let header = entry.header.clone().or_else(|| binding?.header.clone());
        let template = entry.value_template.clone().or_else(|| binding?.value_template.clone());
        // Only the header is taken from this: the value is the binding's, or the agent's own.
        let auth = Auth::new(CredentialSource::Personal, header, template);
        auth.check(&place.at("value_template"));
        let tools = ToolLists { allow: entry.allow_tools.clone(), deny: entry.deny_tools.clone() };
        tools.check(place);
        let url = place.require("url", entry.url.clone())?;
        let destination = Destination::of(&url);
        let binding = entry.binding.clone();
        Some(Self { name: name.to_owned(), url, destination, binding, auth, tools })
    }
}

#[cfg(test)]
mod tests;
