use std::collections::btree_map::{BTreeMap, Entry};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use toolshed_import::edit;
use toolshed_registry::upstream_tool::Offer;

use super::files::Files;
use super::{offers, parse_openapi, read_openapi, unknown};
use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The tools, by their names in the registry
    #[arg(required = true, value_name = "TOOL")]
    tools: Vec<String>,
    /// The OpenAPI document of the tools' HTTP provider
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        let source = read_openapi(self.openapi.as_deref())?;
        let document = parse_openapi(source.as_ref())?;
        let mut files = Files::open(&self.config.path)?;
        let registry = files.registry()?;
        let mut asked = BTreeMap::new();
        for name in &self.tools {
            let tool = registry
                .tools
                .get(name)
                .ok_or_else(|| unknown("tool", name, registry.tools.keys()))?;
            let offered = match asked.entry(&tool.provider.name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(offers(&tool.provider, &files.settings, document.as_ref())?)
                }
            };
            let offer = Offer::behind(tool, offered);
            let offer = offer
                .with_context(|| format!("`{name}` is no longer offered; remove its entry"))?;
            let terms =
                offer.terms.as_ref().map_err(|reason| anyhow!("`{name}` is unusable: {reason}"))?;
            edit::set_digests(files.declaring("tools", name)?, name, &terms.digests())
                .with_context(|| format!("cannot edit `{name}`"))?;
        }
        files.save()?;
        say(format_args!(
            "Acknowledged {}. Agents keep the pinned contracts.",
            self.tools.join(", ")
        ))?;
        Ok(Answer::Yes)
    }
}
