use anyhow::{Context, ensure};
use toolshed_agent_proxy::proxy::{ListError, Remote};
use toolshed_dispatcher::net::Fault;

use crate::outcome::{Answer, Refused};
use crate::profile::login;
use crate::runtime::block_on;
use crate::terminal::{print, read_secret};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway's MCP URL. The token is read from a prompt or from standard input
    #[arg(long, env = login::URL_ENV)]
    url: String,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let url = login::gateway_url(&self.url)?;
        let typed = read_secret("Token: ")?;
        let token = typed.trim();
        ensure!(!token.is_empty(), "no token was given on standard input");
        let remote = Remote { url, token: token.into() };
        block_on(1, async {
            match remote.list(None).await {
                Err(ListError::Failed(Fault::Status(401 | 403))) => {
                    Err(Refused("the gateway did not accept this token".into()).into())
                }
                listed => listed.context("cannot reach the gateway"),
            }
        })?;
        login::store(&remote)?;
        print(format_args!("logged in to {}", *remote.url))?;
        Ok(Answer::Yes)
    }
}

pub(crate) fn log_out() -> anyhow::Result<Answer> {
    login::forget()?;
    print("logged out")?;
    Ok(Answer::Yes)
}
