//! `toolshed registry`: from a provider's own account of its tools to reviewed entries.

mod acknowledge;
mod diff;
mod files;
mod grant;
mod import;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use toolshed_config::document::Source;
use toolshed_config::settings::Settings;
use toolshed_dispatcher::setup;
use toolshed_dispatcher::upstream::Upstream;
use toolshed_import::openapi::Document;
use toolshed_mcp::text::{self, visible};
use toolshed_registry::injection_scan::Flag;
use toolshed_registry::model::{Provider, Transport};
use toolshed_registry::upstream_tool::Offer;

use crate::outcome::Answer;
use crate::runtime::block_on;
use crate::terminal::say;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Draft registry entries without grants, from an MCP server or an OpenAPI 3 document
    Import(Box<import::Args>),
    /// Let agents, groups or scopes call tools that you have reviewed
    Grant(grant::Args),
    /// Show how providers have drifted from the pinned contracts
    ///
    /// The exit code is 1 if a provider has drifted, and 2 if a provider cannot be queried.
    Diff(diff::Args),
    /// Keep a tool's contract unchanged, and stop reporting its current drift
    Acknowledge(acknowledge::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        match self {
            Self::Import(args) => args.run(),
            Self::Grant(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Acknowledge(args) => args.run(),
        }
    }
}

/// What a provider offers today: by its own word for MCP, and by `openapi` for HTTP.
fn offers(
    provider: &Arc<Provider>,
    settings: &Settings,
    openapi: Option<&Document>,
) -> anyhow::Result<Vec<Offer>> {
    let name = &provider.name;
    match (provider.transport, openapi) {
        (Transport::Http, Some(document)) => document.offers(provider).map_err(anyhow::Error::msg),
        (Transport::Http, None) => {
            bail!("`{name}` is an HTTP provider; give its document with --openapi")
        }
        (Transport::Mcp, Some(_)) => {
            bail!("`{name}` is an MCP provider; --openapi is for HTTP ones")
        }
        (Transport::Mcp, None) => block_on(1, async {
            Upstream::new(provider.clone(), settings)?.offers().await.map_err(anyhow::Error::msg)
        })
        .with_context(|| format!("cannot list the tools of `{name}`")),
    }
}

fn read_openapi(path: Option<&Path>) -> anyhow::Result<Option<Source>> {
    Ok(path.map(setup::read_source).transpose()?)
}

fn parse_openapi(source: Option<&Source>) -> anyhow::Result<Option<Document<'_>>> {
    let parsed = source.map(|Source { path, bytes }| {
        Document::parse(bytes).map_err(|cause| anyhow!("{}: {}", path.display(), visible(&cause)))
    });
    parsed.transpose()
}

fn unknown<'n>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'n String>,
) -> anyhow::Error {
    anyhow::Error::msg(text::unknown(kind, name, known))
}

fn say_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(serde_json::to_string_pretty(value)?.lines().try_for_each(say)?)
}

fn say_flags(flags: &[Flag]) -> io::Result<()> {
    flags.iter().try_for_each(|Flag { concern, path, quote }| {
        say(format_args!("    FLAGGED {concern} in {path}: {quote}"))
    })
}
