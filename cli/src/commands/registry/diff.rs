use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use toolshed_config::settings::Settings;
use toolshed_dispatcher::setup;
use toolshed_import::openapi::Document;
use toolshed_mcp::text::excerpt;
use toolshed_registry::drift::{Change, Drift, Report, Status};
use toolshed_registry::model::{Provider, Registry};

use super::{offers, parse_openapi, read_openapi, say_flags, say_json, unknown};
use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::say;

const MAX_NAMES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The providers to query [default: every MCP provider]
    #[arg(value_name = "PROVIDER")]
    providers: Vec<String>,
    /// The OpenAPI document to compare an HTTP provider with
    #[arg(long, value_name = "FILE", requires = "providers")]
    openapi: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        let (settings, registry) = setup::load(&self.config.path)?;
        let source = read_openapi(self.openapi.as_deref())?;
        let document = parse_openapi(source.as_ref())?;
        if let Some(missing) =
            self.providers.iter().find(|name| !registry.providers.contains_key(*name))
        {
            return Err(unknown("provider", missing, registry.providers.keys()));
        }
        let mut report = Report::default();
        for (name, provider) in &registry.providers {
            let status = match Status::without_asking(provider) {
                Some(status) if self.providers.is_empty() => status,
                _ if self.providers.is_empty() || self.providers.contains(name) => {
                    ask(provider, &registry, &settings, document.as_ref())
                }
                _ => continue,
            };
            report.providers.insert(name.clone(), status);
        }
        if self.json {
            say_json(&report)?;
        } else {
            report.providers.iter().try_for_each(|(name, status)| show(name, status))?;
        }
        let unreachable =
            report.providers.values().filter(|status| status.is_unreachable()).count();
        ensure!(
            unreachable == 0,
            "{unreachable} of {} providers could not be asked",
            report.providers.len()
        );
        let has_drifted = report.providers.values().any(|status| !status.drifted().is_empty());
        Ok(Answer::from(!has_drifted))
    }
}

fn ask(
    provider: &Arc<Provider>,
    registry: &Registry,
    settings: &Settings,
    openapi: Option<&Document>,
) -> Status {
    match offers(provider, settings, openapi) {
        Ok(offers) => Status::compare(registry, &provider.name, &offers),
        Err(error) => Status::Unreachable { reason: error.root_cause().to_string() },
    }
}

fn show(provider: &str, status: &Status) -> io::Result<()> {
    let (drifted, unregistered) = match status {
        Status::NotChecked { reason } => {
            return say(format_args!("{provider}: not checked: {reason}"));
        }
        Status::Unreachable { reason } => {
            return say(format_args!("{provider}: cannot be asked: {reason}"));
        }
        Status::Compared { drifted, unregistered } => (drifted, unregistered),
    };
    match drifted.len() {
        0 => say(format_args!("{provider}: no drift"))?,
        count => say(format_args!("{provider}: {count} drifted (- pinned, + offered now)"))?,
    }
    drifted.iter().try_for_each(show_drift)?;
    if !unregistered.is_empty() {
        let mut names: Vec<_> =
            unregistered.iter().take(MAX_NAMES_SHOWN).map(|id| excerpt(id)).collect();
        names.extend((unregistered.len() > MAX_NAMES_SHOWN).then(|| "…".into()));
        say(format_args!(
            "  {} offered but not registered: {}",
            unregistered.len(),
            names.join(", ")
        ))?;
    }
    Ok(())
}

fn show_drift(Drift { tool, change }: &Drift) -> io::Result<()> {
    match change {
        Change::Removed => say(format_args!("  {tool}: no longer offered")),
        Change::Unusable { reason } => say(format_args!("  {tool}: unusable: {reason}")),
        Change::Changed { differences, flags } => {
            say(format_args!("  {tool}: changed"))?;
            for difference in differences {
                say(format_args!("    {}", difference.path))?;
                for (sign, value) in [('-', &difference.pinned), ('+', &difference.offered)] {
                    value.iter().try_for_each(|value| say(format_args!("      {sign} {value}")))?;
                }
            }
            say_flags(flags)
        }
    }
}
