use anyhow::{Context, ensure};
use toolshed_mcp::json::ObjectWriter;
use toolshed_registry::model::is_portable_name;

use crate::admin::{Gateway, Target, field};
use crate::outcome::Answer;
use crate::terminal::read_secret;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store your credential for a provider, from a hidden prompt or standard input
    Set(Args),
    /// Delete your credential for a provider
    Revoke(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A provider that has `auth_personal`
    provider: String,
    /// The user whose credential the operator changes (in development only)
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let (Self::Set(args) | Self::Revoke(args)) = &self;
        ensure!(is_portable_name(&args.provider), "that is not a provider's name");
        let gateway = args.target.gateway()?;
        match self {
            Self::Set(args) => args.send(&gateway, "PUT", Some(&args.read_value()?), "stored"),
            Self::Revoke(args) => args.send(&gateway, "DELETE", None, "revoked"),
        }
    }
}

impl Args {
    fn read_value(&self) -> anyhow::Result<String> {
        read_secret(&format!("Credential for {}: ", self.provider))
            .context("cannot read the credential")
    }

    fn send(
        &self,
        gateway: &Gateway,
        method: &str,
        value: Option<&str>,
        done: &str,
    ) -> anyhow::Result<Answer> {
        let Self { provider, user, .. } = self;
        let body =
            ObjectWriter::default().string_if("user", user.as_deref()).string_if("value", value);
        gateway.ask(method, &format!("credentials/{provider}"), body.finish())?.report(|body| {
            Ok(format!("{done} the {provider} credential of {}", field(body, "user")?))
        })
    }
}
