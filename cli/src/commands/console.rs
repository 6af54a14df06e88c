use crate::admin::{Target, field};
use crate::outcome::Answer;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
}

impl Args {
    /// The code is in the fragment, which browsers send to no server and proxies never log.
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let gateway = self.target.gateway()?;
        let reply = gateway.ask("POST", "links", String::new())?;
        reply.report(|body| Ok(format!("{}#code={}", gateway.url, field(body, "code")?)))
    }
}
