use serde_json::json;
use toolshed_policy::narrowing::Basis;

use super::{Answer, Common, decision};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: Common,
    /// The tool's name on the server
    #[arg(long, value_name = "NAME")]
    tool: String,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        let loaded = self.common.choice.load()?;
        let server = loaded.server(self.common.server.as_deref())?;
        let verdict = server.tools.verdict(&self.tool);
        let obstacle = loaded.profile.admit(server, "POST").err().map(|it| it.to_string());
        let allowed = verdict.allowed && obstacle.is_none();
        let json = json!({
            "server": server.name,
            "tool": self.tool,
            "allowed": allowed,
            "decided_by": if verdict.allowed && !allowed { json!("rules") } else { json!(verdict.decided_by) },
            "server_refused": obstacle,
        });
        let reason = match verdict.decided_by {
            Basis::Default => "default: the allowlist does not name it".to_owned(),
            list => list.to_string(),
        };
        let line = match obstacle.filter(|_| verdict.allowed) {
            Some(obstacle) => format!("{} is denied: {obstacle}", self.tool),
            None => format!("{} is {} by {reason}", self.tool, decision(verdict)),
        };
        self.common.report(&json, [line])?;
        Ok(Answer::from(allowed))
    }
}
