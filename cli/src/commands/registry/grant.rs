use anyhow::Context;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use toolshed_import::edit;
use toolshed_policy::grants::Grant;
use toolshed_policy::risk::Risk;
use toolshed_registry::injection_scan;
use toolshed_registry::model::Tool;
use toolshed_registry::upstream_tool::Terms;

use super::files::Files;
use super::{say_flags, unknown};
use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::say;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true).multiple(true))]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The tools, by their names in the registry
    #[arg(required = true, value_name = "TOOL")]
    tools: Vec<String>,
    /// An agent's client id; may be repeated
    #[arg(long = "agent", value_name = "ID", group = "to", value_parser = NonEmptyStringValueParser::new())]
    agents: Vec<String>,
    /// A group; may be repeated
    #[arg(long = "group", value_name = "NAME", group = "to", value_parser = NonEmptyStringValueParser::new())]
    groups: Vec<String>,
    /// A token's scope; may be repeated
    #[arg(long = "scope", value_name = "NAME", group = "to", value_parser = NonEmptyStringValueParser::new())]
    scopes: Vec<String>,
    /// Replace the drafted risk of the tools
    #[arg(long, value_parser = PossibleValuesParser::new(["read", "write", "destructive"])
        .try_map(|name| serde_json::from_value::<Risk>(name.into())))]
    risk: Option<Risk>,
    /// Grant a tool even if its text is flagged as a possible prompt injection
    #[arg(long)]
    despite_flags: bool,
}

impl Args {
    pub(super) fn run(mut self) -> anyhow::Result<Answer> {
        self.tools.sort();
        self.tools.dedup();
        let mut files = Files::open(&self.config.path)?;
        let registry = files.registry()?;
        let named = self.tools.iter().map(|name| {
            registry.tools.get(name).ok_or_else(|| unknown("tool", name, registry.tools.keys()))
        });
        let tools = named.collect::<anyhow::Result<Vec<_>>>()?;
        if !self.despite_flags && show_flagged(&tools)? {
            say("Nothing was granted. Reword the flagged text, or add --despite-flags.")?;
            return Ok(Answer::No);
        }
        let wanted = Grant {
            agents: self.agents,
            groups: self.groups,
            scopes: self.scopes,
            ..Grant::default()
        };
        for tool in &tools {
            let name = &tool.contract.name;
            let file = files.declaring("tools", name)?;
            edit::grant(file, tool, &wanted)
                .and_then(|()| self.risk.map_or(Some(()), |risk| edit::set_risk(file, name, risk)))
                .with_context(|| format!("cannot edit `{name}`"))?;
        }
        let granted = files.save()?;
        for tool in self.tools.iter().filter_map(|name| granted.tools.get(name)) {
            show_grants(tool)?;
        }
        Ok(Answer::Yes)
    }
}

fn show_flagged(tools: &[&Tool]) -> anyhow::Result<bool> {
    let mut any = false;
    for tool in tools {
        let flags = injection_scan::terms(&Terms::pinned(tool));
        if !flags.is_empty() {
            any = true;
            say(&tool.contract.name)?;
            say_flags(&flags)?;
        }
    }
    Ok(any)
}

fn show_grants(Tool { contract, .. }: &Tool) -> std::io::Result<()> {
    let holders = contract.grants.iter().flat_map(|grant| {
        let rules = if grant.rules().next().is_some() { " (with rules)" } else { "" };
        grant.subjects().map(move |subject| format!("{subject}{rules}"))
    });
    let approval = if contract.needs_approval { ", each call needs approval" } else { "" };
    let (risk, holders) = (<&str>::from(contract.risk), holders.collect::<Vec<_>>().join(", "));
    say(format_args!("{} ({risk}{approval}) is granted to {holders}", contract.name))
}
