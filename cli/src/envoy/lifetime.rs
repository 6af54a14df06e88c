//! Stops Envoy when `toolshed` ends, even by SIGKILL. Two mechanisms cover each other's gaps.
//!
//! Linux's parent-death signal needs no other process, but reaches only a direct child. The
//! watchdog also works on macOS and reaches a launcher's children, but needs a shell, which the
//! container image lacks. It is not a `toolshed` process, so that killing all of those spares it.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use nix::sys::signal::{SigSet, Signal};
use tokio::process::{Child, Command};

use crate::outcome::Answer;

const WATCHDOG_SCRIPT: &str =
    r#"trap '' HUP INT TERM; read -r line; command -p rm -rf -- "$RUN_DIRECTORY"; kill -KILL 0"#;

/// Starts the leader of a new process group. When its standard input closes, as it does however we
/// end, it removes `run_directory` and kills the group.
pub(super) fn spawn_watchdog(run_directory: &Path) -> Option<Child> {
    Command::new("/bin/sh")
        .args(["-c", WATCHDOG_SCRIPT])
        .env_clear()
        .env("RUN_DIRECTORY", run_directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .ok()
}

/// A command that runs the program given as its next argument, with SIGTERM blocked and a
/// parent-death signal. Linux sends that when the spawning thread ends, so use the main thread.
pub(super) fn build_exec_command() -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["exec-child", &std::process::id().to_string(), "--"]);
    Ok(command)
}

/// The hidden command `exec-child`. Preparing signals between `fork` and `exec` would be `unsafe`.
#[derive(clap::Args)]
pub(crate) struct Args {
    parent_id: u32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let (program, arguments) = self.command.split_first().context("no command")?;
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        ensure!(parent_id() == self.parent_id, "parent process {} has ended", self.parent_id);
        // A service manager sends SIGTERM to all of our processes, and Envoy would drop its calls.
        SigSet::from(Signal::SIGTERM).thread_block()?;
        let error = std::process::Command::new(program).args(arguments).exec();
        Err(error).with_context(|| format!("cannot start {}", program.display()))
    }
}
