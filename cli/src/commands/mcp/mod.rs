//! `toolshed mcp`: seeing and setting what a profile allows. No command here calls a tool.

mod allowlist;
mod check;
mod configure;
mod tools;
mod verify;

use anyhow::Context;
use serde_json::Value;
use toolshed_agent_proxy::profile::Server;
use toolshed_agent_proxy::proxy::ListError;
use toolshed_dispatcher::net::Fault;
use toolshed_mcp::text::shorten;
use toolshed_policy::narrowing::Verdict;

use crate::outcome::Answer;
use crate::profile::{LoadedProfile, ProfileChoice, RemoteFlag};
use crate::runtime::block_on;
use crate::terminal::say;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a server's tools, each with the profile's decision
    Tools(tools::Args),
    /// Show offline whether a tool may run, and whether `allow_tools`, `deny_tools` or the default
    /// decided it
    Check(check::Args),
    /// Check that each server still offers every tool that the profile names
    Verify(verify::Args),
    /// Choose the tools in a server's `allow_tools`
    Configure(configure::Args),
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    choice: ProfileChoice,
    /// One of the profile's `mcp_servers`; not needed if it has only one
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A tool as its server lists it.
struct Offered {
    name: String,
    description: String,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        match self {
            Self::Tools(args) => args.run(),
            Self::Check(args) => args.run(),
            Self::Verify(args) => args.run(),
            Self::Configure(args) => args.run(),
        }
    }
}

impl Common {
    /// Servers chose some of this text, so none of it may steer the terminal.
    fn report(&self, json: &Value, lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
        let lines = if self.json { vec![json.to_string()] } else { Vec::from_iter(lines) };
        Ok(lines.iter().try_for_each(|line| say(line.trim_end()))?)
    }
}

/// The tools of each server. Nothing is sent to any unless the rules admit them all.
fn list(
    loaded: &LoadedProfile,
    servers: &[&Server],
    via: &RemoteFlag,
) -> anyhow::Result<Vec<Vec<Offered>>> {
    let bindings = Vec::from_iter(servers.iter().filter_map(|it| loaded.profile.binding_of(it)));
    let access = loaded.access(servers, &bindings, via)?;
    block_on(1, async {
        let mut lists = Vec::new();
        for server in servers {
            let listed = access.list(&loaded.profile, server).await;
            let hint = match &listed {
                Err(ListError::Failed(Fault::Status(401))) if via.remote => {
                    "; run `toolshed login`"
                }
                Err(ListError::Failed(Fault::Status(401))) if server.binding.is_none() => {
                    ", which wants a login and has no `binding`"
                }
                _ => "",
            };
            let listed = listed
                .with_context(|| format!("cannot list the tools of `{}`{hint}", server.name))?;
            lists.push(Vec::from_iter(listed.iter().filter_map(|tool| {
                let tool = tool.parse()?;
                let text = |key| tool.get(key)?.as_str().map(str::to_owned);
                Some(Offered {
                    name: text("name")?,
                    description: text("description").unwrap_or_default(),
                })
            })));
        }
        Ok(lists)
    })
}

impl Offered {
    fn summary(&self) -> String {
        shorten(self.description.trim().lines().next().unwrap_or_default(), 60)
    }
}

fn decision(verdict: Verdict) -> &'static str {
    if verdict.allowed { "allowed" } else { "denied" }
}
