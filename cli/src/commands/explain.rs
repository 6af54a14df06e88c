use std::time::Instant;

use anyhow::Context;
use toolshed_dispatcher::setup;
use toolshed_mcp::json::Json;
use toolshed_policy::caller::Caller;
use toolshed_policy::inspect::Checks;
use toolshed_registry::explain::explain;

use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The agent's client id
    #[arg(long, value_name = "ID")]
    agent: String,
    /// The tool's name in the registry
    #[arg(long, value_name = "NAME")]
    tool: String,
    /// The call's arguments. Without them, only the grant is decided
    #[arg(long, value_name = "JSON")]
    arguments: Option<String>,
    /// A group that the caller is in; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// A scope that the caller's token carries; may be repeated
    #[arg(long = "scope", value_name = "NAME")]
    scopes: Vec<String>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let (settings, registry) = setup::load(&self.config.path)?;
        let parse =
            |text| Json::parse_bytes(String::as_bytes(text), settings.limits.max_json_depth);
        let arguments = self.arguments.as_ref().map(parse).transpose();
        let arguments = arguments.context("--arguments is not valid JSON")?;
        let caller = Caller {
            agent: self.agent,
            groups: self.groups,
            scopes: self.scopes,
            ..Caller::default()
        };
        let (checks, start) = (Checks::from_settings(&settings), Instant::now());
        let clock = &|| start.elapsed();
        let explanation =
            explain(&registry, &checks, &caller, &self.tool, arguments.as_ref(), clock);
        explanation.lines.iter().try_for_each(say)?;
        Ok(Answer::from(explanation.allowed))
    }
}
