//! One request to a provider, and reading on until its response.

use http::Method;
use toolshed_mcp::json::{Json, MAX_DEPTH, ObjectWriter, mend_surrogates};
use toolshed_mcp::wire::rejection::Rejection;
use toolshed_mcp::wire::upstream::{self as wire, Incoming, Meta};
use toolshed_mcp::wire::{Era, METHOD_HEADER, NAME_HEADER, mirror};

use super::events::{self, EVENT_STREAM, Events};
use super::link::{Link, next_id};
use crate::net::{self, Body, Fault};
use crate::task::spawn_if_running;
use crate::upstream::{Attempt, Invocation, Stage};

/// Room for the JSON-RPC envelope around a result.
const ENVELOPE_BYTES: usize = 1024;

/// A result, or an error's code and message.
pub(super) type Response<'j, 'a> = Result<&'j Json<'a>, (&'j str, &'j str)>;

pub(super) struct Exchange<'a> {
    pub(super) method: &'static str,
    pub(super) params: &'a (dyn Fn(ObjectWriter) -> ObjectWriter + Sync),
    pub(super) limit: usize,
    pub(super) call: Option<Call<'a>>,
}

pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) mirrored: &'a [(&'a str, String)],
    pub(super) invocation: &'a Invocation<'a>,
}

pub(super) enum Outcome<T> {
    Answered(T),
    /// The request was turned away unread, with this status.
    NeedsHandshake(u16),
    /// The request failed in a way that a lost session or a change of revision could cause.
    Doubtful(Result<T, Fault>),
}

impl Exchange<'_> {
    pub(super) async fn run<T>(
        &self,
        link: Link<'_>,
        read: &(impl Fn(Response) -> T + Sync),
    ) -> Result<Outcome<T>, Fault> {
        let id = next_id();
        let invocation = self.call.as_ref().map(|call| call.invocation);
        let mut cancellation = Cancellation { link, id: Some(id) };
        let (client, head, body) =
            (&link.endpoint.client, self.head(link), self.body(id, link.session.era));
        // A request that runs no tool has no stage that anyone reads.
        let unobserved = Attempt::default();
        let attempt = invocation.map_or(&unobserved, |invocation| invocation.attempt);
        let response = attempt.send(client, head, body).await;
        let response = response.inspect_err(|fault| {
            if !matches!(fault, Fault::Broken(_)) {
                cancellation.id = None;
            }
        })?;
        let waiting = Waiting { link, id, limit: self.limit, invocation };
        if !response.status().is_success() {
            cancellation.id = None;
            return waiting.rejection(response, read).await;
        }
        let answer = waiting.response(response, read).await?;
        cancellation.id = None;
        Ok(Outcome::Answered(answer))
    }

    fn head(&self, link: Link) -> http::request::Builder {
        let mut request = link.build_post();
        if let Some(call) = &self.call {
            request = call.invocation.label(request);
        }
        if link.session.era == Era::Modern {
            request = request.header(METHOD_HEADER, self.method);
            if let Some(Call { name, mirrored, .. }) = &self.call {
                request = request.header(NAME_HEADER, &*mirror::encode(name));
                request = mirrored
                    .iter()
                    .fold(request, |request, (name, value)| request.header(*name, value));
            }
        }
        request
    }

    fn body(&self, id: u64, era: Era) -> String {
        let meta = self.call.as_ref().map(|Call { invocation, .. }| Meta {
            trace: invocation.trace,
            wants_progress: invocation.on_progress.is_some(),
        });
        wire::request(id, self.method, self.params, meta.unwrap_or_default(), era)
    }
}

/// A disconnect does not stop a legacy server, so a request that we give up on is cancelled by name.
struct Cancellation<'a> {
    link: Link<'a>,
    id: Option<u64>,
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| self.link.session.era == Era::Legacy) {
            let params = ObjectWriter::default().raw("requestId", &id.to_string()).finish();
            let message = wire::notification("notifications/cancelled", &params);
            spawn_if_running(self.link.send_detached(self.link.build_post(), message));
        }
    }
}

pub(super) struct Waiting<'a> {
    pub(super) link: Link<'a>,
    pub(super) id: u64,
    pub(super) limit: usize,
    pub(super) invocation: Option<&'a Invocation<'a>>,
}

impl Waiting<'_> {
    pub(super) async fn response<T>(
        &self,
        response: http::Response<Body>,
        read: &(impl Fn(Response) -> T + Sync),
    ) -> Result<T, Fault> {
        self.final_message(response, &|message| self.read_response(message, read)).await?
    }

    /// An HTTP error is the tool's own only when it carries an error for our id.
    async fn rejection<T>(
        &self,
        response: http::Response<Body>,
        read: &(impl Fn(Response) -> T + Sync),
    ) -> Result<Outcome<T>, Fault> {
        let status = response.status().as_u16();
        let body = net::read(response, self.limit + ENVELOPE_BYTES).await.unwrap_or_default();
        let rejection = Rejection::read(status, &body, self.id);
        if rejection.proves_unread(self.link.session.era, self.link.session.id.is_some()) {
            self.invocation.inspect(|invocation| invocation.attempt.set_stage(Stage::NotSent));
            return Ok(Outcome::NeedsHandshake(status));
        }
        let answer = rejection.answer().and_then(|message| self.read_response(message, read).ok());
        let answer = answer.ok_or(Fault::Status(status));
        if rejection.casts_doubt() {
            Ok(Outcome::Doubtful(answer))
        } else {
            answer.map(Outcome::Answered)
        }
    }

    fn read_response<T>(&self, message: &Json, read: &impl Fn(Response) -> T) -> Result<T, Fault> {
        match wire::classify(message, self.id) {
            Incoming::Result(result) if result.raw.len() > self.limit => Err(Fault::TooLarge),
            Incoming::Result(result) => Ok(read(Ok(result))),
            Incoming::Error { code, message } => Ok(read(Err((code, message)))),
            _ => Err(Fault::NoResponse),
        }
    }

    /// Hands `read` the body of a JSON reply, or the event that answers our request.
    pub(super) async fn final_message<T>(
        &self,
        response: http::Response<Body>,
        read: &(impl Fn(&Json) -> T + Sync),
    ) -> Result<T, Fault> {
        let limit = self.limit + ENVELOPE_BYTES;
        if net::media_type_of(&response) != EVENT_STREAM {
            return Ok(read(&parse(&mend_surrogates(&net::read(response, limit).await?))?));
        }
        let mut events = Events::new(response.into_body(), limit);
        loop {
            let data = match events.next_data().await {
                Ok(Some(data)) => data,
                ended @ (Ok(None) | Err(Fault::Broken(_))) => {
                    let fault = ended.err().unwrap_or(Fault::NoResponse);
                    events = Box::pin(self.resume(events)).await.ok_or(fault)?;
                    continue;
                }
                Err(fault) => return Err(fault),
            };
            let data = mend_surrogates(data.as_bytes());
            let message = parse(&data)?;
            match wire::classify(&message, self.id) {
                Incoming::Result(_) | Incoming::Error { .. } => {
                    events.finish();
                    return Ok(read(&message));
                }
                Incoming::Progress(params) => {
                    self.invocation.iter().for_each(|call| call.report_progress(params))
                }
                Incoming::Question { answer } => {
                    Box::pin(self.link.send_message(answer)).await?;
                }
                Incoming::Unrelated => {}
            }
            // A flood of events is always ready, and must not keep the timeout or other calls waiting.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// A legacy server may close a stream early, for us to pick it up where it stopped.
    /// The request itself is not sent again.
    async fn resume(&self, ended: Events) -> Option<Events> {
        let last_id = ended.last_id().filter(|_| self.link.session.era == Era::Legacy)?;
        let request = self.link.build_request(Method::GET).header("last-event-id", last_id);
        tokio::time::sleep(ended.retry()).await;
        let response =
            self.link.endpoint.client.send(request, "").await.ok().filter(events::is_stream)?;
        Some(ended.continued_by(response.into_body()))
    }
}

fn parse(message: &[u8]) -> Result<Json<'_>, Fault> {
    Json::parse_bytes(message, MAX_DEPTH).or(Err(Fault::Malformed("it is not valid JSON")))
}
