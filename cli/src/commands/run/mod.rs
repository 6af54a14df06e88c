//! `toolshed run`: an unmodified agent, behind a proxy that holds it to a profile.

mod authority;
mod child;
mod environment;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use anyhow::{Context, bail};
use authority::Authority;
use base64::prelude::{BASE64_STANDARD, Engine};
use environment::Scrub;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use toolshed_agent_proxy::profile::traffic::Traffic;
use toolshed_agent_proxy::proxy::{Fence, Plan, Sockets};
use toolshed_config::settings::Settings;
use toolshed_dispatcher::store::state_dir;
use toolshed_mcp::text::visible;

use crate::envoy::{self, Envoy, RunFolder};
use crate::logging;
use crate::outcome::Answer;
use crate::profile::{self, ProfileChoice, RemoteFlag};
use crate::runtime::{block_on, catch_file_size_signal};

const PROXY_USER: &str = "toolshed";
/// The variable from which the filter learns the gate's secret.
const GATE_SECRET_ENV: &str = "TOOLSHED_GATE_SECRET";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    choice: ProfileChoice,
    #[command(flatten)]
    via: RemoteFlag,
    /// The file to which audit events are appended [default: toolshed/audit.jsonl in
    /// $XDG_STATE_HOME or ~/.local/state]
    #[arg(long, value_name = "FILE", env = "TOOLSHED_AUDIT_LOG")]
    audit_log: Option<PathBuf>,
    /// The agent and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let loaded = self.choice.load()?;
        let profile = &loaded.profile;
        if let Some((one, other)) = profile.twin_servers() {
            bail!("`{}` and `{}` have one URL, so their requests look alike", one.name, other.name);
        }
        let (servers, bindings) = (profile.servers.values(), profile.bindings.values());
        let access =
            loaded.access(&Vec::from_iter(servers), &Vec::from_iter(bindings), &self.via)?;
        let agent = child::command(&self.command)?;
        let scrub = Scrub::new(&loaded);
        keep_our_memory_private();

        let (folder, password) = (RunFolder::new()?, state_dir::random_secret());
        let login = BASE64_STANDARD.encode(format!("{PROXY_USER}:{}", password.expose_secret()));
        let placeholders =
            profile.bindings.keys().map(|name| (name.clone(), placeholder())).collect();
        let plan = Plan {
            agent: loaded.name,
            traffic: Traffic { profile: loaded.profile, placeholders },
            access,
            settings: settings(self.audit_log)?,
            proxy_authorization: format!("Basic {login}").into(),
            proof: state_dir::random_secret(),
            sockets: Sockets(folder.path().to_owned()),
        };
        block_on(1, run(plan, folder, &password, &scrub, agent))
    }
}

async fn run(
    plan: Plan,
    folder: RunFolder,
    password: &SecretString,
    scrub: &Scrub,
    mut agent: tokio::process::Command,
) -> anyhow::Result<Answer> {
    catch_file_size_signal()?;
    let authority = Authority::new(&plan.traffic.profile.hosts(), folder.path().join("leaf.json"))?;
    let bootstrap = envoy::proxy_bootstrap(&plan, &folder, &authority.leaf_file)?;
    environment::add_root(&mut agent, &authority.certificate(), folder.path())?;
    let ((fence, orders), mut log) = (Fence::start(plan).await?, tempfile::tempfile()?);
    let (proof, outputs) = (&fence.plan.proof, (log.try_clone()?, log.try_clone()?));
    let mut envoy = Envoy::start(folder, &bootstrap, 1, proof, |envoy| {
        scrub.apply(envoy);
        envoy.env(GATE_SECRET_ENV, proof.expose_secret()).stdout(outputs.0).stderr(outputs.1);
    })?;

    tokio::spawn(authority.serve(orders, envoy.admin()));
    let admin = envoy.admin();
    let (port, unlisted) = tokio::select! {
        started = async { tokio::join!(admin.listening_port(), fence.list_servers()) } => started,
        failure = envoy.failure() => return Err(show(&mut log).err().map_or(failure, Into::into)),
    };
    for (server, cause) in unlisted {
        eprintln!("warning: server `{server}`: {}", visible(&cause));
    }
    scrub.apply(&mut agent);
    let proxy = format!("http://{PROXY_USER}:{}@127.0.0.1:{}", password.expose_secret(), port?);
    environment::add_run(&mut agent, &fence.plan, &proxy);
    let warn = async {
        envoy.failure().await;
        let warning = b"warning: toolshed's proxy has stopped, so the agent's requests now fail\n";
        // Standard error may be a full pipe, and this thread must still pass signals on.
        tokio::task::spawn_blocking(|| logging::write_line(warning));
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child::attend(agent) => status,
        status = warn => status,
    };
    envoy.stop().await;
    fence.finish().await;
    status.map(Answer::Status)
}

/// A gateway's settings, for the filter and dispatcher that each server gets.
fn settings(audit_log: Option<PathBuf>) -> anyhow::Result<Settings> {
    let usual = || anyhow::Ok(profile::state_folder()?.join("audit.jsonl"));
    let audit_log = std::path::absolute(audit_log.map_or_else(usual, Ok)?)?;
    let folder = audit_log.parent().context("the audit log must be a file")?;
    state_dir::create_folder(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(serde_json::from_value(json!({
        "environment": "development",
        "registry": "",
        "identity": { "trusted_headers": { "secret_env": GATE_SECRET_ENV } },
        "audit": { "path": audit_log },
    }))?)
}

/// Longer than any tool name or host label, so it cannot reach the audit log as one.
fn placeholder() -> String {
    format!("toolshed-placeholder-{}", state_dir::random_secret().expose_secret())
}

/// The agent runs as the same user, who could otherwise read our environment and memory.
fn keep_our_memory_private() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
}

fn show(log: &mut File) -> io::Result<u64> {
    log.rewind()?;
    io::copy(log, &mut io::stderr())
}
