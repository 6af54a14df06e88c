use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use toolshed_dispatcher::store::state_dir;
use toolshed_import::edit::EMPTY_REGISTRY;

use crate::file::cannot_write;
use crate::outcome::Answer;
use crate::terminal::{print, shown};

const SETTINGS: &str = r#"# Settings for development. Paths are relative to this file.
environment = "development"
listen = "127.0.0.1:8080"
workers = 1
registry = "registry"          # every .json file in this folder
state_dir = "state"            # keys that Toolshed makes; never commit them

[identity]
mode = "local"                 # `toolshed token` signs tokens; production needs another mode

[audit]
path = "state/audit.jsonl"

# [dispatcher]
# drift_check_seconds = 3600   # log when a provider's tools stop matching the registry
"#;

const NEXT_STEPS: &str =
    "  toolshed registry import NAME --url URL     draft an MCP server's tools (or --openapi FILE)
  toolshed registry grant TOOL --agent ID     grant those that you have reviewed
  toolshed up                                 serve them
  toolshed token --agent ID                   make the agent's bearer token";

/// The settings come last, so that they exist only once the rest does.
const FILES: [(&str, &str); 3] = [
    ("state/.gitignore", "*\n!.gitignore\n"),
    ("registry/registry.json", EMPTY_REGISTRY),
    ("toolshed.toml", SETTINGS),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory in which to write the files [default: the current directory]
    folder: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let folder = self.folder.clone().unwrap_or_default();
        let files = FILES.map(|(name, content)| (folder.join(name), content));
        if let Some((taken, _)) = files.iter().rfind(|(path, _)| path.symlink_metadata().is_ok()) {
            eprintln!("{} already exists, so nothing was written", shown(taken));
            return Ok(Answer::No);
        }
        let state_dir = folder.join("state");
        fs::create_dir_all(&folder)
            .and_then(|()| state_dir::create_folder(&state_dir))
            .with_context(|| cannot_write(&state_dir))?;
        for (path, content) in files {
            create(&path, content).with_context(|| cannot_write(&path))?;
            print(format_args!("wrote {}", shown(&path)))?;
        }
        let place = self.folder.map(|folder| format!(", in {}", shown(&folder)));
        print(format_args!("\nNext{}:\n{NEXT_STEPS}", place.unwrap_or_default()))?;
        Ok(Answer::Yes)
    }
}

fn create(path: &Path, content: &str) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(content.as_bytes())
}
