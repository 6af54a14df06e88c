//! Threads, signals and processes, for the commands that do more than read and print.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Pid, Signal};
use secrecy::SecretString;
use tokio::process::Child;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use toolshed_config::settings::Settings;
use toolshed_dispatcher::dispatcher::Dispatcher;
use toolshed_registry::model::Registry;

use crate::{logging, terminal};

pub(crate) fn workers(settings: &Settings) -> usize {
    settings
        .workers
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get)
}

/// A dispatcher with all that runs beside its calls, as both `up` and `dispatcher` want it.
pub(crate) async fn start_dispatcher(
    settings: &Settings,
    registry: Registry,
    proofs: Vec<SecretString>,
) -> anyhow::Result<Arc<Dispatcher>> {
    catch_file_size_signal()?;
    let dispatcher = Dispatcher::new(settings.clone(), registry, proofs)?;
    dispatcher.export_dropped_log_lines(logging::count_dropped_lines);
    dispatcher.start().await?;
    Ok(dispatcher)
}

/// Once SIGXFSZ is caught, an audit log at its size limit refuses calls rather than ending us.
pub(crate) fn catch_file_size_signal() -> io::Result<()> {
    signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)
}

/// Prints the `ready` line on a thread of its own, since standard output may be a full pipe.
pub(crate) fn announce_ready(address: String) {
    tokio::task::spawn_blocking(move || terminal::print(format_args!("ready {address}")));
}

/// Runs `work` to its end, and waits for nothing that it left behind.
pub(crate) fn block_on<T>(
    threads: usize,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    // Each call in flight holds a connection. Envoy inherits the limit.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = match threads {
        1 => Builder::new_current_thread().enable_all().build()?,
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Resolves on SIGTERM or Ctrl-C, and on SIGHUP in a terminal. All are caught from this call on.
///
/// Without a terminal, SIGHUP comes from `nohup`'s shell, a log rotator or a service manager's
/// reload. None of those means "stop".
pub(crate) fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let stops_on_hangup = has_terminal();
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv(), if stops_on_hangup => {}
        }
    })
}

fn has_terminal() -> bool {
    // On macOS, `nohup` leaves standard input on the terminal.
    let has_terminal_input = cfg!(target_os = "linux") && io::stdin().is_terminal();
    has_terminal_input || io::stdout().is_terminal() || io::stderr().is_terminal()
}

pub(crate) fn process_id(child: &Child) -> anyhow::Result<Pid> {
    child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("no process id")
}
