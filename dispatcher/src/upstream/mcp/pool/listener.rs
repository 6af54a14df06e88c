//! A session's own event stream. Some servers send requests there, and wait for the response.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Method;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use toolshed_mcp::json::Json;
use toolshed_mcp::wire::upstream as wire;

use super::Pool;
use super::entry::Entry;
use crate::net::Fault;
use crate::upstream::mcp::events::{self, Events};
use crate::upstream::mcp::link::{BACKGROUND_TIMEOUT, Link, MAX_CONTROL_MESSAGE_BYTES, Session};

/// Each stream costs a connection, so a provider that has never used one gets only this many.
pub(super) const MAX_UNUSED_STREAMS: usize = 256;
/// Some servers hold back a stream's headers until they have an event.
const OPEN_TIMEOUT: Duration = Duration::from_millis(500);
const REOPEN_DELAY: Duration = Duration::from_secs(5);

struct Listener {
    pool: Arc<Pool>,
    entry: Weak<Entry>,
    session: Arc<Session>,
}

impl Pool {
    /// Returns once the stream is open, since a server drops a request that it has nowhere to send.
    pub(super) async fn ensure_stream(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        session: &Arc<Session>,
    ) {
        if let Some(opened) = self.spawn_listener(entry, session) {
            let _ = Box::pin(timeout(OPEN_TIMEOUT, opened)).await;
        }
    }

    /// Reopens the streams of stored sessions: some servers end a session whose pings go unanswered.
    pub(super) async fn resume_streams(self: Arc<Self>) {
        for (key, record) in self.store.list_recent(MAX_UNUSED_STREAMS).await.unwrap_or_default() {
            let Some(session) = Session::decode(&record).filter(|it| it.listens) else { continue };
            // A user's credential arrives only with that user's next call.
            if self.endpoint.load_full().credentials.current().await.is_err() {
                return;
            }
            let (session, entry) = (Arc::new(session), self.cache.lock().get_or_insert(&key));
            let Ok(_handshake) = entry.handshake_lock.try_lock() else { continue };
            let session = entry.state.lock().session.get_or_insert(session).clone();
            self.spawn_listener(&entry, &session);
        }
    }

    /// The receiver resolves after the first attempt to open the stream.
    fn spawn_listener(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        session: &Arc<Session>,
    ) -> Option<oneshot::Receiver<()>> {
        let mut state = entry.state.lock();
        if !session.listens || state.stream.is_some() {
            return None;
        }
        let permit = self.stream_permits.clone().try_acquire_owned().ok();
        if permit.is_none() && !self.uses_streams.load(Ordering::Relaxed) {
            return None;
        }
        let listener =
            Listener { pool: self.clone(), entry: Arc::downgrade(entry), session: session.clone() };
        let (opening, opened) = oneshot::channel();
        // Boxed, so that the handle of a finished task does not keep the future's memory.
        let task = Box::pin(async move {
            listener.listen(opening).await;
            drop(permit);
        });
        state.stream = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        Some(opened)
    }
}

impl Listener {
    /// Ends when the provider offers no such stream, or has lost the session.
    async fn listen(self, opening: oneshot::Sender<()>) {
        let mut stream = self.open_stream().await;
        drop(opening);
        loop {
            match stream {
                Ok(events) => self.answer_requests(events).await,
                // 409 means that another replica has the stream. This one takes over when it stops.
                Err(Fault::Status(401 | 409 | 429 | 502..=504)) => {}
                Err(Fault::Unreachable(_) | Fault::Broken(_)) => {}
                Err(_) => return,
            }
            tokio::time::sleep(REOPEN_DELAY).await;
            stream = self.open_stream().await;
        }
    }

    async fn open_stream(&self) -> Result<Events, Fault> {
        let endpoint = self.pool.endpoint.load_full();
        let auth = self.pool.get_auth(self.entry.upgrade()).await.ok_or(Fault::Unsendable)?;
        let link = Link { endpoint: &endpoint, auth: &auth, session: &self.session };
        let response = endpoint.client.send(link.build_request(Method::GET), "").await?;
        if !events::is_stream(&response) {
            return Err(Fault::Status(response.status().as_u16()));
        }
        Ok(Events::new(response.into_body(), MAX_CONTROL_MESSAGE_BYTES))
    }

    async fn answer_requests(&self, mut events: Events) {
        while let Ok(Some(data)) = events.next_data().await {
            if let Some(answer) = Json::parse(&data).ok().and_then(|it| wire::answer_to(&it))
                && let Some(auth) = self.pool.get_auth(self.entry.upgrade()).await
            {
                self.pool.uses_streams.store(true, Ordering::Relaxed);
                let endpoint = self.pool.endpoint.load_full();
                let link = Link { endpoint: &endpoint, auth: &auth, session: &self.session };
                let _ = Box::pin(timeout(BACKGROUND_TIMEOUT, link.send_message(answer))).await;
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
