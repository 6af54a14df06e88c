//! What the agent finds in its environment, and what it must not.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use secrecy::ExposeSecret;
use tokio::process::Command;
use toolshed_agent_proxy::proxy::Plan;
use toolshed_registry::model::CredentialSource;

use crate::profile::{LoadedProfile, RUN_ENV, login};

/// A shorter secret turns up inside other values by chance.
const MIN_EMBEDDED_BYTES: usize = 6;
/// Each of these replaces a program's roots, so it must hold the usual ones too.
const ROOT_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
];
const NODE_EXTRA_ROOTS: &str = "NODE_EXTRA_CA_CERTS";

/// The variables that name or hold a real secret.
pub(super) struct Scrub(Vec<OsString>);

impl Scrub {
    pub(super) fn new(loaded: &LoadedProfile) -> Self {
        let secrets = Vec::from_iter(loaded.local_secrets().chain(login::tokens()));
        let holds_one = |value: &str| {
            secrets.iter().map(ExposeSecret::expose_secret).any(|secret| {
                value.trim() == secret
                    || (secret.len() >= MIN_EMBEDDED_BYTES && value.contains(secret))
            })
        };
        let holders = env::vars_os().filter(|(_, value)| holds_one(&value.to_string_lossy()));
        let sources =
            loaded.profile.bindings.values().filter_map(|binding| match &binding.auth.source {
                CredentialSource::Env(name) => Some(OsString::from(&**name)),
                _ => None,
            });
        Self(holders.map(|(name, _)| name).chain(sources).collect())
    }

    pub(super) fn apply(&self, command: &mut Command) {
        self.0.iter().fold(command, |command, name| command.env_remove(name));
    }
}

/// The proxy, and the placeholders.
pub(super) fn add_run(agent: &mut Command, plan: &Plan, proxy: &str) {
    for (binding, placeholder) in plan.traffic.bindings() {
        agent.env(&*binding.env, placeholder);
    }
    for (name, value) in
        [("http_proxy", proxy), ("https_proxy", proxy), ("all_proxy", proxy), ("no_proxy", "")]
    {
        agent.env(name, value).env(name.to_uppercase(), value);
    }
    agent.env("NODE_USE_ENV_PROXY", "1").env(RUN_ENV, &plan.agent);
}

/// Adds `certificate` to the roots that each kind of program has now.
pub(super) fn add_root(
    agent: &mut Command,
    certificate: &str,
    folder: &Path,
) -> anyhow::Result<()> {
    let usual = openssl_probe::probe().cert_file;
    let bundles = ROOT_VARIABLES.map(|name| (name, usual.clone())).into_iter();
    for (name, fallback) in bundles.chain([(NODE_EXTRA_ROOTS, None)]) {
        let own = env::var_os(name).map(PathBuf::from).filter(|file| file.is_file());
        let read = |file: PathBuf| {
            fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
        };
        let roots = own.or(fallback).map(read).transpose()?.unwrap_or_default();
        let bundle = folder.join(format!("{name}.pem"));
        fs::write(&bundle, [&roots, &b"\n"[..], certificate.as_bytes()].concat())?;
        agent.env(name, bundle);
    }
    Ok(())
}
