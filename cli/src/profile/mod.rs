//! Finding a profile, and getting from the user what it needs: their trust and their credentials.

pub(crate) mod login;
mod secrets;
pub(crate) mod trust;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail};
use toolshed_agent_proxy::profile::{Binding, Profile, Server};
use toolshed_agent_proxy::proxy::Access;
use toolshed_config::document::Source;
use toolshed_dispatcher::setup;
use toolshed_registry::model::is_portable_name;

use crate::outcome::Refused;
use crate::terminal::shown;

/// Set for the agent under `toolshed run`, to the profile's name.
pub(crate) const RUN_ENV: &str = "TOOLSHED_RUN";

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct ProfileChoice {
    /// Use .toolshed/agents/NAME.toml, or else toolshed/agents/NAME.toml in your configuration
    /// directory
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Use the profile in this file
    #[arg(long, value_name = "FILE")]
    policy_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct RemoteFlag {
    /// Send requests through the deployed gateway from `toolshed login`, which holds the
    /// credentials
    #[arg(long)]
    pub(crate) remote: bool,
}

pub(crate) struct LoadedProfile {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    /// Exactly what `profile` was read from, and so what is trusted.
    pub(crate) source: Source,
    pub(crate) profile: Profile,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Anyone may have written it.
    Repository {
        hides_global: bool,
    },
    Global,
    Given,
}

impl ProfileChoice {
    pub(crate) fn load(&self) -> anyhow::Result<LoadedProfile> {
        let (path, scope) = match (&self.policy_file, &self.profile) {
            (Some(path), _) => (std::path::absolute(path)?, Scope::Given),
            (None, name) => find(name.as_deref().unwrap_or_default())?,
        };
        let source = setup::read_source(&path)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        // It names the agent in a header and in the audit log.
        let name = stem.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        Ok(LoadedProfile { name, scope, profile: Profile::load(&source)?, source })
    }
}

impl LoadedProfile {
    /// The named server, or the only one.
    pub(crate) fn server(&self, name: Option<&str>) -> anyhow::Result<&Server> {
        let mut servers = self.profile.servers.values();
        let only = servers.next().filter(|_| servers.next().is_none());
        name.map_or(only, |name| self.profile.servers.get(name)).with_context(|| {
            let names = Vec::from_iter(self.profile.servers.keys().map(String::as_str)).join(", ");
            format!("give --server with one of the profile's servers: [{names}]")
        })
    }

    /// Gets the credentials of `bindings` ready for `servers`, once the rules and the user agree.
    pub(crate) fn access<'a>(
        &'a self,
        servers: &[&'a Server],
        bindings: &[&'a Binding],
        via: &RemoteFlag,
    ) -> anyhow::Result<Access> {
        for server in servers {
            let refused = |obstacle| Refused(format!("server `{}`: {obstacle}", server.name));
            self.profile.admit(server, "POST").map_err(refused)?;
        }
        if let Some(personal) = bindings.iter().find(|it| it.is_personal() && !via.remote) {
            bail!("`{}` is a personal credential, held remotely; add --remote", personal.name);
        }
        trust::require(self, via.remote || !bindings.is_empty())?;
        if via.remote {
            return Ok(Access { secrets: Default::default(), remote: Some(login::current()?) });
        }
        let secrets = bindings.iter().map(|binding| {
            let secret = secrets::read(binding, &self.source.path);
            Ok((
                binding.name.clone(),
                secret.with_context(|| format!("secret `{}`", binding.name))?,
            ))
        });
        Ok(Access { secrets: secrets.collect::<anyhow::Result<_>>()?, remote: None })
    }

    /// The values on this machine of the profile's secrets, as far as they can be read.
    pub(crate) fn local_secrets(&self) -> impl Iterator<Item = secrecy::SecretString> {
        let bindings = self.profile.bindings.values();
        bindings.filter_map(|binding| secrets::read(binding, &self.source.path).ok())
    }

    pub(crate) fn shown_path(&self) -> String {
        shown(&self.source.path)
    }
}

fn find(name: &str) -> anyhow::Result<(PathBuf, Scope)> {
    anyhow::ensure!(
        is_portable_name(name),
        "--profile takes a name; for a path, use --policy-file"
    );
    let file = Path::new("agents").join(format!("{name}.toml"));
    let global = config_folder()?.join(&file);
    let (here, top) = (env::current_dir()?, working_folder()?);
    let folders = here.ancestors().take_while(|folder| folder.starts_with(&top));
    match folders.map(|folder| folder.join(".toolshed").join(&file)).find(|path| path.exists()) {
        Some(path) => Ok((path, Scope::Repository { hides_global: global.exists() })),
        None if global.exists() => Ok((global, Scope::Global)),
        None => bail!("there is no .toolshed/{} and no {}", file.display(), global.display()),
    }
}

/// Where an agent is at home: the repository around the current folder, or else that folder.
fn working_folder() -> anyhow::Result<PathBuf> {
    let (here, home) = (env::current_dir()?, env::home_dir());
    // A home folder may be a repository of dotfiles, which is not the agent's.
    let is_root = |folder: &&Path| folder.join(".git").exists() && Some(*folder) != home.as_deref();
    Ok(here.ancestors().find(is_root).unwrap_or(&here).to_owned())
}

/// Whether `path` is in the working folder, or gets there or leaves it by a link.
fn is_within_reach(path: &Path) -> anyhow::Result<bool> {
    let top = working_folder()?;
    // What comes before a `..` is only where the path starts from.
    let last_step_up = path.ancestors().position(|part| part.ends_with(".."));
    let steps = path.ancestors().take(last_step_up.map_or(usize::MAX, |position| position + 1));
    Ok(steps.filter_map(|part| fs::canonicalize(part).ok()).any(|place| place.starts_with(&top)))
}

fn config_folder() -> anyhow::Result<PathBuf> {
    user_folder("XDG_CONFIG_HOME", ".config")
}

pub(crate) fn state_folder() -> anyhow::Result<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state")
}

fn user_folder(variable: &str, under_home: &str) -> anyhow::Result<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = chosen.or_else(|| Some(env::home_dir()?.join(under_home)));
    Ok(folder.with_context(|| format!("neither {variable} nor HOME is set"))?.join("toolshed"))
}

/// A fence that the agent could move by asking would be none.
pub(crate) fn refuse_inside_a_run() -> Result<(), Refused> {
    match env::var_os(RUN_ENV) {
        Some(_) => Err(Refused("this cannot be done from inside `toolshed run`".into())),
        None => Ok(()),
    }
}
