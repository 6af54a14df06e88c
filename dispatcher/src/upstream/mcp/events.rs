//! A provider's event stream, with a bound on each event and none on their number.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use sse_stream::{Sse, SseByteStream};

use crate::net::{self, Body, Fault};

pub(super) const EVENT_STREAM: &str = "text/event-stream";
/// Room for an event's field names, and for comments before it.
const FRAMING_BYTES: usize = 64 * 1024;
/// However soon a provider asks us to reconnect.
const MIN_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// Bytes taken from the body since the last whole event.
    unparsed: Arc<AtomicUsize>,
    limit: usize,
    last_id: Option<String>,
    retry: Duration,
}

impl Events {
    pub(super) fn new(body: Body, limit: usize) -> Self {
        let unparsed = Arc::new(AtomicUsize::new(0));
        let count = unparsed.clone();
        // A chunk may hold many events, so it counts against the limit only once it has given none.
        let chunks = body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| Fault::broken(&*error))?;
            let too_large = count.fetch_add(chunk.len(), Ordering::Relaxed) > limit + FRAMING_BYTES;
            if too_large { Err(Fault::TooLarge) } else { Ok(chunk) }
        });
        let stream = SseByteStream::new(chunks).boxed();
        Self { stream, unparsed, limit, last_id: None, retry: MIN_RETRY }
    }

    /// The same stream on a new connection, which may also end before it has said anything.
    pub(super) fn continued_by(self, body: Body) -> Self {
        Self { last_id: self.last_id, retry: self.retry, ..Self::new(body, self.limit) }
    }

    pub(super) fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref().filter(|id| !id.is_empty())
    }

    pub(super) fn retry(&self) -> Duration {
        self.retry.max(MIN_RETRY)
    }

    /// The data of the next event that could be a message. Others prime a stream or keep it alive.
    pub(super) async fn next_data(&mut self) -> Result<Option<String>, Fault> {
        while let Some(event) = self.stream.try_next().await.map_err(fault)? {
            self.unparsed.store(0, Ordering::Relaxed);
            self.last_id = event.id.or(self.last_id.take());
            self.retry = event.retry.map_or(self.retry, Duration::from_millis);
            let is_message = event.event.is_none_or(|kind| kind.is_empty() || kind == "message");
            if let Some(data) =
                event.data.filter(|data| is_message && data.trim_start().starts_with('{'))
            {
                return Ok(Some(data));
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(None)
    }

    pub(super) fn finish(self) {
        net::drain(self.stream);
    }
}

pub(super) fn is_stream(response: &http::Response<Body>) -> bool {
    response.status().is_success() && net::media_type_of(response) == EVENT_STREAM
}

fn fault(error: sse_stream::Error) -> Fault {
    let own = match &error {
        sse_stream::Error::Body(cause) => cause.downcast_ref::<Fault>().cloned(),
        _ => None,
    };
    own.unwrap_or(Fault::Malformed("its event stream is not UTF-8"))
}
