use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::ValueEnum;
use schemars::generate::SchemaSettings;
use toolshed_agent_proxy::profile::ProfileFile;
use toolshed_config::settings::Settings;
use toolshed_registry::model::RegistryFile;

use crate::file::{self, cannot_write};
use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Args {
    /// The format whose schema to print
    format: Option<Format>,
    /// Write every schema to this directory instead of printing one
    #[arg(long, value_name = "FOLDER")]
    write: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Format {
    Settings,
    Registry,
    Profile,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        if let Some(format) = self.format {
            print(format.schema()?)?;
        }
        if let Some(folder) = self.write {
            fs::create_dir_all(&folder).with_context(|| cannot_write(&folder))?;
            for format in Format::value_variants() {
                file::write(
                    &folder.join(format!("{format}.schema.json")),
                    format.schema()? + "\n",
                )?;
            }
        }
        Ok(Answer::Yes)
    }
}

impl Format {
    fn schema(self) -> serde_json::Result<String> {
        // The newest dialect that editors' JSON and TOML support have in common.
        let generator = SchemaSettings::draft07().into_generator();
        serde_json::to_string_pretty(&match self {
            Self::Settings => generator.into_root_schema_for::<Settings>(),
            Self::Registry => generator.into_root_schema_for::<RegistryFile>(),
            Self::Profile => generator.into_root_schema_for::<ProfileFile>(),
        })
    }
}
