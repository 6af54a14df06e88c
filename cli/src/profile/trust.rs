//! A profile in a repository could send any variable anywhere, so the user vouches for its content.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use toolshed_agent_proxy::profile::{Binding, Profile};
use toolshed_config::document::Source;
use toolshed_dispatcher::store::state_dir;
use toolshed_mcp::digest;
use toolshed_mcp::text::visible;
use toolshed_registry::model::CredentialSource;

use super::{LoadedProfile, Scope};
use crate::outcome::Refused;
use crate::terminal::is_interactive;

/// Asks the user if there is one to ask.
pub(super) fn require(loaded: &LoadedProfile, uses_credentials: bool) -> anyhow::Result<()> {
    // Taking the place of the user's own profile would lift its limits.
    let matters = matches!(loaded.scope, Scope::Repository { hides_global } if hides_global || uses_credentials);
    if !matters || is_trusted(&loaded.source)? {
        return Ok(());
    }
    eprintln!("{}", describe(loaded));
    let question = dialoguer::Confirm::new().with_prompt("Trust this profile?").default(false);
    if is_interactive() && super::refuse_inside_a_run().is_ok() && question.interact()? {
        return grant(&loaded.source);
    }
    let advice = format!("review it, then run `toolshed trust --profile {}`", loaded.name);
    Err(Refused(format!("this profile is new or has changed, and is not trusted; {advice}")).into())
}

pub(crate) fn is_trusted(source: &Source) -> anyhow::Result<bool> {
    let record = record(&source.path)?;
    let held = std::fs::read_to_string(&record).ok().filter(|held| *held == fingerprint(source));
    Ok(held.is_some() && !super::is_within_reach(&record)?)
}

pub(crate) fn grant(source: &Source) -> anyhow::Result<()> {
    let record = record(&source.path)?;
    ensure!(
        !super::is_within_reach(&record)?,
        "your config folder is inside the agent's working folder, so trust cannot be kept there; \
         work in a project's folder, or name the profile with --policy-file"
    );
    Ok(state_dir::replace(&record, fingerprint(source).as_bytes())?)
}

pub(crate) fn revoke(path: &Path) -> anyhow::Result<()> {
    Ok(state_dir::remove(&record(path)?).map(drop)?)
}

/// Which credential goes where, and which tools may run.
pub(crate) fn describe(loaded: &LoadedProfile) -> String {
    let Profile { bindings, servers, egress_hosts, .. } = &loaded.profile;
    let mut lines = vec![format!("Profile {}", loaded.shown_path())];
    for binding in bindings.values() {
        lines.push(format!("  credential {}, {}", binding.name, provenance(binding)));
        lines.extend(binding.rules.iter().map(|rule| format!("    {rule}")));
    }
    for server in servers.values() {
        let login = server.binding.as_deref().unwrap_or("the agent's own login");
        let (allowed, denied) = (server.tools.allow.join(", "), server.tools.deny.join(", "));
        lines.push(format!("  server {} at {}, with {login}", server.name, *server.url));
        lines.push(format!("    allow tools [{allowed}], deny tools [{denied}]"));
    }
    let others =
        egress_hosts.as_ref().map(|hosts| Vec::from_iter(hosts.iter().map(|host| &**host)));
    let others = others.map_or("any".into(), |hosts| format!("[{}]", hosts.join(", ")));
    lines.push(format!("  other hosts, with no credential: {others}"));
    Vec::from_iter(lines.iter().map(|line| visible(line))).join("\n")
}

fn provenance(binding: &Binding) -> String {
    match (&binding.auth.source, &binding.file) {
        (CredentialSource::Env(name), Some(file)) => format!("{name} in {}", file.display()),
        (CredentialSource::Env(name), None) => format!("the value of ${name}"),
        _ => "yours at the remote gateway".into(),
    }
}

/// By place as well as content: the same text elsewhere names other files.
fn record(profile: &Path) -> anyhow::Result<PathBuf> {
    let place = digest::of_parts([profile.as_os_str().as_encoded_bytes()]);
    Ok(super::config_folder()?.join("trusted").join(place))
}

fn fingerprint(source: &Source) -> String {
    digest::of_parts([&source.bytes])
}
