use serde_json::json;
use toolshed_agent_proxy::proxy::Remote;

use super::{Answer, Common, Offered, RemoteFlag, decision, list};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    via: RemoteFlag,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        let loaded = self.common.choice.load()?;
        let server = loaded.server(self.common.server.as_deref())?;
        let tools = list(&loaded, &[server], &self.via)?.pop().unwrap_or_default();
        if tools.is_empty() && self.via.remote {
            eprintln!("warning: {}", Remote::GRANTS_NOTHING);
        }
        let described = tools.iter().map(|Offered { name, description }| {
            let verdict = server.tools.verdict(name);
            json!({
                "name": name,
                "description": description,
                "allowed": verdict.allowed,
                "decided_by": verdict.decided_by,
            })
        });
        let width = tools.iter().map(|tool| tool.name.chars().count().min(64)).max().unwrap_or(0);
        let lines = tools.iter().map(|tool| {
            let verdict = server.tools.verdict(&tool.name);
            let (decision, basis) = (decision(verdict), verdict.decided_by);
            format!("{:width$}  {decision:7}  {basis:11}  {}", tool.name, tool.summary())
        });
        let json = json!({ "server": server.name, "tools": Vec::from_iter(described) });
        self.common.report(&json, lines)?;
        Ok(Answer::Yes)
    }
}
