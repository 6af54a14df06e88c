//! One call's use of a pool: finding its caller's session, or opening one.

use std::sync::Arc;

use toolshed_policy::caller::Caller;

use super::entry::{Entry, is_same};
use super::{Pool, ProviderKind};
use crate::clock::uptime;
use crate::net::Fault;
use crate::upstream::mcp::handshake::{NewSession, Probe, is_session_alive};
use crate::upstream::mcp::link::{AuthHeader, Endpoint, Link, Session};
use crate::upstream::mcp::session_scope::{SessionReset, get_caller_key};

/// Keeps the caller's session from being evicted until it is dropped.
pub(in crate::upstream::mcp) struct Checkout<'a> {
    pool: &'a Arc<Pool>,
    endpoint: &'a Endpoint,
    caller: &'a Caller,
    auth: &'a AuthHeader,
    /// Absent while the provider is stateless.
    entry: Option<Arc<Entry>>,
    /// Set if this call opened a session in place of an earlier one.
    pub(in crate::upstream::mcp) reset: Option<SessionReset>,
    /// The latest session came from the store, so the provider may have lost that one too.
    pub(in crate::upstream::mcp) is_from_store: bool,
}

impl<'a> Checkout<'a> {
    pub(in crate::upstream::mcp) fn new(
        pool: &'a Arc<Pool>,
        endpoint: &'a Endpoint,
        caller: &'a Caller,
        auth: &'a AuthHeader,
    ) -> Self {
        Self { pool, endpoint, caller, auth, entry: None, reset: None, is_from_store: false }
    }

    /// The caller's session, other than the one that the provider has just `rejected`.
    pub(in crate::upstream::mcp) async fn get_session(
        &mut self,
        rejected: Option<&Session>,
    ) -> Result<Arc<Session>, Fault> {
        self.is_from_store = false;
        if let Some(shared) = self.get_stateless().filter(|shared| !is_same(shared, rejected)) {
            return Ok(shared);
        }
        let entry = self.get_entry();
        let Some(session) = entry.get_usable(rejected) else {
            return Box::pin(self.establish(&entry, rejected)).await;
        };
        self.pool.ensure_stream(&entry, &session).await;
        Ok(session)
    }

    /// Has `session` checked before this caller's next call. No other caller waits for that.
    pub(in crate::upstream::mcp) fn doubt(&mut self, session: &Arc<Session>) {
        let entry = self.get_entry();
        let mut state = entry.state.lock();
        if Arc::ptr_eq(state.session.get_or_insert_with(|| session.clone()), session) {
            state.is_doubted = true;
        }
    }

    fn get_stateless(&self) -> Option<Arc<Session>> {
        let cache = self.pool.cache.lock();
        let has_entry = || !cache.entries.is_empty() && cache.entries.contains(&self.get_key());
        cache.get_stateless().filter(|_| !has_entry())
    }

    fn get_key(&self) -> String {
        get_caller_key(&self.endpoint.provider, self.caller)
    }

    fn get_entry(&mut self) -> Arc<Entry> {
        if let Some(entry) = &self.entry {
            return entry.clone();
        }
        let key = self.get_key();
        let entry = self.pool.cache.lock().get_or_insert(&key);
        let is_sync_due = {
            let (mut state, now) = (entry.state.lock(), uptime());
            state.active_calls += 1;
            state.used_at = now;
            if state.auth != *self.auth {
                state.auth.clone_from(self.auth);
            }
            state.next_sync.take_if(|due| *due <= now).is_some()
        };
        if is_sync_due {
            self.pool.cache.lock().unsynced.push(entry.clone());
            self.pool.maintenance_due.notify_one();
        }
        self.entry.insert(entry).clone()
    }

    async fn establish(
        &mut self,
        entry: &Arc<Entry>,
        rejected: Option<&Session>,
    ) -> Result<Arc<Session>, Fault> {
        let _handshake = entry.handshake_lock.lock().await;
        if let Some(opened_meanwhile) = entry.get_usable(rejected) {
            return Ok(opened_meanwhile);
        }
        let previous = entry.state.lock().session.clone();
        if let Some(doubted) = previous.as_ref().filter(|it| !is_same(it, rejected))
            && is_session_alive(self.get_link(doubted)).await?
        {
            entry.state.lock().is_doubted = false;
            return Ok(doubted.clone());
        }
        let previous = previous.as_deref().or(rejected);
        let stored = self.pool.store.get(&entry.key).await;
        let record = stored.clone().ok().flatten();
        if let Some(session) = record.as_deref().and_then(Session::decode)
            && previous != Some(&session)
        {
            self.is_from_store = true;
            return Ok(self.publish(entry, session, false).await);
        }

        // A restart that ends a session may also be an upgrade to another era.
        let is_known = matches!(self.pool.cache.lock().kind, ProviderKind::Stateful);
        let probe = if is_known && previous.is_none() { Probe::OnRejection } else { Probe::First };
        let opened = NewSession::open(self.endpoint, self.auth, probe).await?;
        previous.inspect(|previous| self.get_link(previous).delete_session_in_background());
        if previous.is_some_and(|previous| previous.id.is_some()) {
            self.reset = Some(SessionReset::Ended);
        }
        if opened.session.id.is_none() {
            return Ok(self.publish(entry, opened.keep(), false).await);
        }
        match stored {
            Ok(None) => {}
            Ok(Some(_)) => self.reset = Some(SessionReset::Ended),
            Err(_) => self.reset = self.reset.or(Some(SessionReset::StoreUnavailable)),
        }
        self.store_and_publish(entry, opened, record).await
    }

    /// If another replica stored a session for this caller first, that one is used.
    async fn store_and_publish(
        &mut self,
        entry: &Arc<Entry>,
        opened: NewSession<'_>,
        expected: Option<String>,
    ) -> Result<Arc<Session>, Fault> {
        let record = opened.session.encode();
        let record = record.ok_or_else(|| Fault::Handshake("the session id is not text".into()))?;
        let swap = self.pool.store.compare_and_swap((entry.key.clone(), record), expected).await;
        let is_unstored = swap.is_err();
        let rival = swap.ok().flatten().as_deref().and_then(Session::decode);
        Ok(self.publish(entry, rival.unwrap_or_else(|| opened.keep()), is_unstored).await)
    }

    async fn publish(
        &self,
        entry: &Arc<Entry>,
        session: Session,
        is_unstored: bool,
    ) -> Arc<Session> {
        let session = Arc::new(session);
        entry.state.lock().stream = None;
        self.pool.ensure_stream(entry, &session).await;
        {
            let mut state = entry.state.lock();
            (state.session, state.is_doubted) = (Some(session.clone()), false);
            state.is_unstored = is_unstored;
        }
        let mut cache = self.pool.cache.lock();
        cache.kind = if session.id.is_some() {
            ProviderKind::Stateful
        } else {
            cache.entries.pop(&entry.key);
            ProviderKind::Stateless(session.clone())
        };
        session
    }

    pub(in crate::upstream::mcp) fn get_link<'s>(&self, session: &'s Session) -> Link<'s>
    where
        'a: 's,
    {
        Link { endpoint: self.endpoint, auth: self.auth, session }
    }
}

impl Drop for Checkout<'_> {
    fn drop(&mut self) {
        if let Some(entry) = &self.entry {
            let mut state = entry.state.lock();
            state.active_calls = state.active_calls.saturating_sub(1);
            state.used_at = uptime();
        }
    }
}
