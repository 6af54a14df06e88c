//! The `--config` flag, which most commands share.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct ConfigFile {
    /// The settings file
    #[arg(
        long = "config",
        value_name = "FILE",
        env = "TOOLSHED_CONFIG",
        default_value = "toolshed.toml"
    )]
    pub(crate) path: PathBuf,
}
