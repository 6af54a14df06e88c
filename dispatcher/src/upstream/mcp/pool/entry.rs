//! What one replica knows of one caller's session.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::store::sessions::Row;
use crate::upstream::mcp::link::{AuthHeader, Session};

pub(super) struct Entry {
    pub(super) key: String,
    /// Held through a handshake, so that the caller's concurrent calls open one session.
    pub(super) handshake_lock: tokio::sync::Mutex<()>,
    pub(super) state: Mutex<EntryState>,
}

#[derive(Default)]
pub(super) struct EntryState {
    pub(super) session: Option<Arc<Session>>,
    /// The provider may have lost the session, so it is checked before its next use.
    pub(super) is_doubted: bool,
    /// The store was unavailable when the session was opened.
    pub(super) is_unstored: bool,
    /// The caller's latest credential, for requests that no call makes.
    pub(super) auth: AuthHeader,
    pub(super) stream: Option<AbortOnDropHandle<()>>,
    pub(super) active_calls: u32,
    pub(super) used_at: Duration,
    /// When the store must next be told of a use. `None` while the entry is queued for that.
    pub(super) next_sync: Option<Duration>,
}

impl Entry {
    pub(super) fn new(key: &str) -> Self {
        let state = EntryState {
            used_at: crate::clock::uptime(),
            next_sync: Some(Duration::ZERO),
            ..EntryState::default()
        };
        Self { key: key.to_owned(), handshake_lock: Default::default(), state: Mutex::new(state) }
    }

    /// The session, unless it is doubted or is the one that the provider has just `rejected`.
    pub(super) fn get_usable(&self, rejected: Option<&Session>) -> Option<Arc<Session>> {
        let state = self.state.lock();
        state.session.clone().filter(|session| !state.is_doubted && !is_same(session, rejected))
    }

    pub(super) fn get_row(&self) -> Option<Row> {
        Some((self.key.clone(), self.state.lock().session.as_ref()?.encode()?))
    }

    /// Drops the session if it is still the one in `record`.
    pub(super) fn forget(&self, record: &str) {
        let mut state = self.state.lock();
        if state.session.as_ref().and_then(|session| session.encode()).as_deref() == Some(record) {
            (state.session, state.stream) = (None, None);
        }
    }
}

/// Compares by identity, since two handshakes with a stateless provider give equal values.
pub(super) fn is_same(session: &Session, other: Option<&Session>) -> bool {
    other.is_some_and(|other| std::ptr::eq(session, other))
}
