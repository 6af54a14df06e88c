//! Reading a binding's value on this machine.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use secrecy::SecretString;
use toolshed_agent_proxy::profile::Binding;
use toolshed_dispatcher::setup;
use toolshed_registry::model::CredentialSource;

pub(super) fn read(binding: &Binding, profile: &Path) -> anyhow::Result<SecretString> {
    let CredentialSource::Env(name) = &binding.auth.source else { bail!("it is held remotely") };
    let Some(file) = &binding.file else { return Ok(setup::secret(name)?) };
    let under_home = file.strip_prefix(profile.with_file_name("~")).ok().zip(std::env::home_dir());
    let file = under_home.map_or_else(|| file.to_path_buf(), |(rest, home)| home.join(rest));
    ensure!(
        !super::is_within_reach(&file)?,
        "{} is inside the agent's working folder, where the agent would read it; move it outside",
        file.display()
    );
    let source = setup::read_source(&file)?;
    let mut value = None;
    for entry in dotenvy::from_read_iter(source.content()) {
        // The library's error would quote the line.
        let (key, found) = entry.map_err(|_| {
            anyhow!("{} must be UTF-8, with a KEY=value on each line", file.display())
        })?;
        value = (key == **name).then_some(found).or(value);
    }
    let value = value.as_deref().map(str::trim).filter(|value| !value.is_empty());
    value
        .map(SecretString::from)
        .with_context(|| format!("{} gives {name} no value", file.display()))
}
