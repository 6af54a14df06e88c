//! A value made from files that may be rotated under a running process.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use toolshed_config::document::Source;

use crate::setup::{SetupError, read_source};

const CHECK_EVERY: Duration = Duration::from_millis(500);

type Build<T> = Box<dyn Fn(&[Source]) -> Result<T, SetupError> + Send + Sync>;

pub(crate) struct Reloading<T> {
    paths: Vec<PathBuf>,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    /// The files that `value` was built from.
    sources: Vec<Source>,
    checked: Instant,
    failure: Option<Failure>,
}

/// Why the files are unusable now, and since when.
struct Failure {
    message: String,
    since: Instant,
}

impl<T> Reloading<T> {
    pub(crate) fn new(
        paths: Vec<PathBuf>,
        build: impl Fn(&[Source]) -> Result<T, SetupError> + Send + Sync + 'static,
    ) -> Result<Self, SetupError> {
        let sources = read_all(&paths)?;
        let value = Arc::new(build(&sources)?);
        let state = State { value, sources, checked: Instant::now(), failure: None };
        Ok(Self { paths, build: Box::new(build), state: Mutex::new(state) })
    }

    /// Also checks the files while nothing uses the value, so that a grace period starts on time.
    pub(crate) fn watch_in_background(self) -> Arc<Self>
    where
        T: Send + Sync + 'static,
    {
        let shared = Arc::new(self);
        let weak = Arc::downgrade(&shared);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                while weak.upgrade().map(|shared| shared.current()).is_some() {
                    tokio::time::sleep(CHECK_EVERY).await;
                }
            });
        }
        shared
    }

    /// The newest good value. Files may be caught halfway through a rotation.
    pub(crate) fn current(&self) -> Arc<T> {
        self.check_files().value.clone()
    }

    /// The newest good value, or `None` if the files have been unusable for longer than `grace`.
    pub(crate) fn get_within_grace(&self, grace: Duration) -> Option<Arc<T>> {
        let state = self.check_files();
        let is_valid =
            state.failure.as_ref().is_none_or(|failure| failure.since.elapsed() <= grace);
        is_valid.then(|| state.value.clone())
    }

    fn check_files(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= CHECK_EVERY {
            state.checked = Instant::now();
            let (previous, error) = (state.failure.take(), self.refresh(&mut state).err());
            state.failure = error.map(|error| {
                let message = error.to_string();
                if previous.as_ref().is_none_or(|previous| previous.message != message) {
                    tracing::warn!("keeping the last good version: {message}");
                }
                Failure { message, since: previous.map_or(state.checked, |it| it.since) }
            });
        }
        state
    }

    fn refresh(&self, state: &mut State<T>) -> Result<(), SetupError> {
        let sources = read_all(&self.paths)?;
        if sources != state.sources {
            state.value = Arc::new((self.build)(&sources)?);
            state.sources = sources;
        }
        Ok(())
    }
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Source>, SetupError> {
    paths.iter().map(|path| read_source(path)).collect()
}
