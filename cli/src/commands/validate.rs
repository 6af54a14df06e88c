use toolshed_dispatcher::setup;

use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        match setup::load(&self.config.path) {
            Ok((_, registry)) => {
                let (providers, tools) = (registry.providers.len(), registry.tools.len());
                print(format_args!("valid: providers {providers}, tools {tools}"))?;
                Ok(Answer::Yes)
            }
            Err(error) if error.is_invalid_file() => {
                eprintln!("{error}");
                Ok(Answer::No)
            }
            Err(error) => Err(error.into()),
        }
    }
}
