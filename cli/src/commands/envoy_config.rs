use std::path::PathBuf;

use toolshed_dispatcher::setup;

use crate::config_flag::ConfigFile;
use crate::envoy::{self, Wiring};
use crate::file;
use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Where to write the filter module
    #[arg(long, value_name = "FILE")]
    module: PathBuf,
    /// Write Envoy's bootstrap configuration to this file instead of printing it
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Give Envoy an admin interface on this Unix socket, for `envoy-drain`
    #[arg(long, value_name = "FILE")]
    admin_socket: Option<PathBuf>,
    /// Print JSON rather than YAML
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let settings = setup::load_settings(&self.config.path)?;
        file::write(&self.module, envoy::MODULE)?;
        let wiring = Wiring {
            module: &self.module,
            dispatcher: &settings.dispatcher.listen,
            admin_socket: self.admin_socket.as_deref(),
        };
        let bootstrap = envoy::bootstrap(&settings, &wiring)?;
        let text = if self.json {
            serde_json::to_string_pretty(&bootstrap)?
        } else {
            serde_saphyr::to_string(&bootstrap)?
        };
        match &self.output {
            Some(path) => file::write(path, text)?,
            None => print(text.trim_end())?,
        }
        Ok(Answer::Yes)
    }
}
