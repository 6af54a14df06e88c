//! Following the registry's files, on a thread of its own so that no call waits for a load.
//!
//! It polls: notifications miss a swapped symlink further up the path, and network file systems.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use toolshed_mcp::text::{shorten, visible};
use toolshed_registry::model::{Deployment, Registry};

use crate::dispatcher::Dispatcher;
use crate::setup::{self, SetupError};
use crate::snapshot::Snapshot;

const POLL: Duration = Duration::from_millis(200);
/// Files must be still for this long, so that a save in several steps is read whole.
const SETTLE: Duration = Duration::from_millis(50);
/// A registry may name a file, such as a credential, that arrives after it does.
const RETRY: Duration = Duration::from_secs(2);
const MAX_LISTED_CHARS: usize = 1000;

#[derive(Default)]
struct Watcher {
    seen: Option<Vec<Stamp>>,
    retry_at: Option<Instant>,
    /// Why the files on disk are not the registry in force.
    file_error: Option<SetupError>,
    reported: Vec<String>,
    /// Held until their last call ends, so that the work of freeing them falls on this thread.
    retired: Vec<Arc<Snapshot>>,
}

/// A file's name, and its device, inode, size and change time. Links are followed.
type Stamp = (PathBuf, Option<(u64, u64, u64, i64, i64)>);

pub(crate) fn spawn(dispatcher: Weak<Dispatcher>) -> io::Result<()> {
    let runtime = tokio::runtime::Handle::current();
    let watch = move || {
        let (_context, mut watcher) = (runtime.enter(), Watcher::default());
        while let Some(dispatcher) = dispatcher.upgrade() {
            watcher.poll(&dispatcher);
            drop(dispatcher);
            thread::sleep(POLL);
        }
    };
    // As deep a stack as the main thread's, which made the first load.
    thread::Builder::new().name("reload".into()).stack_size(8 << 20).spawn(watch).map(drop)
}

impl Watcher {
    fn poll(&mut self, dispatcher: &Dispatcher) {
        self.retired.retain(|snapshot| Arc::strong_count(snapshot) > 1);
        let path = &dispatcher.settings.registry;
        let before = stamps(path);
        let retry_is_due = self.retry_at.is_some_and(|due| due <= Instant::now());
        let may_be_readable =
            self.file_error.as_ref().is_some_and(|error| !error.is_invalid_file());
        if self.seen.as_ref() != Some(&before) || (retry_is_due && may_be_readable) {
            thread::sleep(SETTLE);
            let (registry, file_error) = load_changes(dispatcher);
            if stamps(path) != before {
                return;
            }
            self.seen = Some(before);
            self.file_error = file_error;
            match registry {
                Some(registry) => self.install(registry, dispatcher),
                None => self.retry_providers(dispatcher),
            }
        } else if retry_is_due {
            self.retry_providers(dispatcher);
        } else {
            return;
        }
        self.report(dispatcher);
    }

    fn retry_providers(&mut self, dispatcher: &Dispatcher) {
        let (settings, current) = (&dispatcher.settings, dispatcher.snapshot.load_full());
        if current.has_recovered_provider(settings) {
            let (sources, deployment) =
                (&current.registry.sources, Deployment::from_settings(settings));
            let registry = Registry::load_valid_tools(sources, deployment, &settings.limits);
            self.install(registry, dispatcher);
        }
    }

    fn install(&mut self, registry: Registry, dispatcher: &Dispatcher) {
        let current = dispatcher.snapshot.load_full();
        let next = match Snapshot::new(registry, &dispatcher.settings, Some(&current)) {
            Ok(next) => Arc::new(next),
            Err(error) => {
                self.file_error = Some(error);
                return;
            }
        };
        self.retired.push(dispatcher.snapshot.swap(next.clone()));
        let (tools, digest) = (next.registry.tools.len(), &next.published.digest);
        if self.file_error.is_none() {
            tracing::info!(tools, %digest, "reloaded the registry");
            return;
        }
        let names =
            current.registry.tools.keys().filter(|name| !next.registry.tools.contains_key(*name));
        let withdrawn_tools = shorten(&Vec::from_iter(names.cloned()).join(","), MAX_LISTED_CHARS);
        tracing::warn!(tools, %digest, withdrawn_tools, "applied only the restrictions in the invalid registry");
    }

    fn report(&mut self, dispatcher: &Dispatcher) {
        let file_errors = self.file_error.as_ref().map(ToString::to_string).unwrap_or_default();
        let file_errors = file_errors.lines().map(|line| {
            format!("keeping the last good registry, except for withdrawn access: {line}")
        });
        let snapshot = dispatcher.snapshot.load();
        let provider_errors = snapshot
            .list_provider_errors()
            .map(|(name, error)| format!("provider `{name}` is unavailable: {error}"));
        let messages: Vec<_> = file_errors.chain(provider_errors).collect();
        if messages != self.reported {
            messages.iter().for_each(|message| tracing::error!("{}", visible(message)));
            if messages.is_empty() {
                tracing::info!("the registry is valid again");
            }
        }
        dispatcher.telemetry.note_registry(messages.is_empty());
        self.retry_at = (!messages.is_empty()).then(|| Instant::now() + RETRY);
        self.reported = messages;
    }
}

/// Returns the registry to serve from now on, if it differs, and what is wrong with the files.
fn load_changes(dispatcher: &Dispatcher) -> (Option<Registry>, Option<SetupError>) {
    let (settings, current) = (&dispatcher.settings, dispatcher.snapshot.load_full());
    let error = match setup::registry_sources(&settings.registry) {
        Ok(sources) if sources == current.registry.sources => return (None, None),
        Ok(sources) => match Registry::load_for(settings, &sources) {
            Ok(registry) => return (Some(registry), None),
            Err(problems) => problems.into(),
        },
        Err(error) => error,
    };
    let restricted = setup::read_remaining_sources(&settings.registry).and_then(|sources| {
        let (deployment, default_budget) =
            (Deployment::from_settings(settings), settings.quotas.per_agent);
        current.registry.restrict(&sources, deployment, &settings.limits, default_budget)
    });
    (restricted, Some(error))
}

fn stamps(registry: &Path) -> Vec<Stamp> {
    let stamp = |path: PathBuf| {
        let file = path.metadata().ok();
        (path, file.map(|f| (f.dev(), f.ino(), f.size(), f.ctime(), f.ctime_nsec())))
    };
    setup::registry_files(registry).unwrap_or_default().into_iter().map(stamp).collect()
}
