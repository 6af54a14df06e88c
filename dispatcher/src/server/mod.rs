//! The listener that the filter talks to: gRPC for calls, plain HTTP for its callouts.

mod cork;
mod drift;
mod metrics;
mod probes;
mod registry_watcher;
mod startup;

use std::convert::Infallible;
use std::sync::Arc;

use cork::corked;
use futures_util::stream::{self, StreamExt};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use toolshed_filter::link::call_request::Verdict;
use toolshed_filter::link::{CATALOGUE_PATH, CallFrame, CallRequest, CatalogueRequest};
use toolshed_filter::state_machine::{MAX_SMALL_RESULT_BYTES, RESULT_SIZE_HEADER, pacing};
use toolshed_policy::caller::CallerId;
use toolshed_policy::refusal::Reason;
use tower::ServiceExt;

use crate::call;
use crate::dispatcher::Dispatcher;
use crate::heartbeat::{run_heartbeat, yield_when_overdue};
use crate::limits::budget::{Usage, list_budgets};
use crate::net::listener::Listener;
use crate::response_buffer::{self, Frames};

/// Room for the identity and the verdict around a call's arguments.
const MESSAGE_OVERHEAD_BYTES: usize = 256 * 1024;
const HEALTH_PREFIX: &str = "/grpc.health.v1.Health/";
const MAX_POLL_BYTES: usize = 8 * 1024;
const MAX_STREAMS: u32 = 16_384;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

impl Dispatcher {
    /// Serves until `stop`, which must follow [`Lifecycle::begin_drain`](crate::lifecycle::Lifecycle), and
    /// then until the calls in flight have been answered and recorded.
    pub async fn serve(self: Arc<Self>, listener: Listener, stop: impl Future<Output = ()>) {
        let (http, connections) = (http_server(), GracefulShutdown::new());
        tokio::spawn(run_heartbeat());
        let mut stop = std::pin::pin!(stop);
        loop {
            let stream = tokio::select! {
                stream = listener.accept() => stream,
                () = &mut stop => break,
            };
            let dispatcher = self.clone();
            let service =
                hyper::service::service_fn(move |request| dispatcher.clone().route(request));
            let (http, watcher) = (http.clone(), connections.watcher());
            tokio::spawn(corked(stream, move |stream| {
                watcher.watch(http.serve_connection(TokioIo::new(stream), service).into_owned())
            }));
        }
        drop(listener);
        self.lifecycle.end_health_watches().await;
        self.lifecycle.wait_for(connections.shutdown()).await;
        tokio::join!(self.audit.flush(), self.telemetry.flush());
    }

    /// The filter leaves an agent's `:path` alone, so any other gRPC request than a health check
    /// is the one RPC.
    async fn route(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        if request.uri().path().starts_with(HEALTH_PREFIX) {
            let health = self.lifecycle.health_service().max_decoding_message_size(MAX_POLL_BYTES);
            return Box::pin(health.oneshot(request)).await;
        }
        let media_type = request.headers().get(header::CONTENT_TYPE);
        Ok(if media_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            let limit = self.settings.limits.max_request_bytes + MESSAGE_OVERHEAD_BYTES;
            let rpc = tower::service_fn(move |call: tonic::Request<_>| {
                self.clone().call(call.into_inner())
            });
            let codec = ProstCodec::<CallFrame, CallRequest>::default();
            Grpc::new(codec).max_decoding_message_size(limit).server_streaming(rpc, request).await
        } else {
            Box::pin(self.answer_callout(request)).await.unwrap_or_else(|| {
                let mut refused = Response::new(Body::empty());
                *refused.status_mut() = StatusCode::FORBIDDEN;
                refused
            })
        })
    }

    async fn call(
        self: Arc<Self>,
        request: CallRequest,
    ) -> Result<tonic::Response<impl stream::Stream<Item = Result<CallFrame, Status>>>, Status>
    {
        if !self.is_proof(&request.secret) {
            return Err(Status::permission_denied("the dispatcher serves only its filter"));
        }
        if let Some(size) = pacing::parse_padding_request(&request) {
            return Ok(build_response(response_buffer::stream_padding(size), 0));
        }
        let wants_progress = matches!(&request.verdict, Some(Verdict::Admitted(call)) if call.progress_token.is_some());
        // The headers wait for the first frame: they then share its write, and until then the filter
        // can still turn a failure into a well-formed error.
        if wants_progress {
            let dispatcher = self.clone();
            let run = |progress| async move {
                yield_when_overdue(Box::pin(call::run(&dispatcher, &request, Some(progress)))).await
            };
            let (first, rest) = self.outbox.deliver_live(run).into_future().await;
            let first = first.ok_or_else(|| Status::internal("the call was lost"))?;
            let size = if first.more { u32::MAX as usize } else { first.json.len() };
            return Ok(build_response(stream::iter([first]).chain(rest).boxed(), size));
        }
        // Boxed, or each layer around us would copy this large future.
        let reply = yield_when_overdue(Box::pin(call::run(&self, &request, None))).await;
        let size = reply.frame.json.len();
        Ok(build_response(self.outbox.deliver(reply), size))
    }

    /// `None` refuses the request.
    async fn answer_callout(&self, request: Request<Incoming>) -> Option<Response<Body>> {
        let (head, body) = request.into_parts();
        let reply = match head.uri.path() {
            CATALOGUE_PATH => {
                let poll: CatalogueRequest = read_message(body, MAX_POLL_BYTES).await?;
                self.is_proof(&poll.secret).then_some(())?;
                let reply = self.snapshot.load().published.answer(&poll).encode_to_vec();
                self.followers.note(poll);
                reply
            }
            pacing::QUOTA_CHECK_PATH => {
                let wait_ms = self.get_quota_wait_ms(&self.read_proven_request(body).await?).await;
                CallFrame { exhausted_ms: wait_ms.unwrap_or_default(), ..CallFrame::default() }
                    .encode_to_vec()
            }
            path => {
                let delay = pacing::parse_timer_path(path)?;
                self.read_proven_request(body).await?;
                tokio::time::sleep(delay).await;
                return Response::builder().status(StatusCode::NO_CONTENT).body(Body::empty()).ok();
            }
        };
        Some(Response::new(Body::new(Full::new(bytes::Bytes::from(reply)))))
    }

    async fn read_proven_request(&self, body: Incoming) -> Option<CallRequest> {
        let request: CallRequest = read_message(body, MESSAGE_OVERHEAD_BYTES).await?;
        self.is_proof(&request.secret).then_some(request)
    }

    async fn get_quota_wait_ms(&self, request: &CallRequest) -> Option<u32> {
        let (snapshot, caller) = (self.snapshot.load_full(), request.caller.as_ref()?);
        let tool = snapshot.target(&request.tool)?.tool;
        let caller = (caller, CallerId::new(caller));
        let budgets = list_budgets(&self.settings.quotas, &snapshot.registry, caller, Some(tool));
        let refusal = self.quotas.spend(&budgets, Usage::Check).await.err()?;
        refusal.retry_after_ms().filter(|_| refusal.reason == Reason::RateLimited)
    }
}

async fn read_message<M: Message + Default>(body: Incoming, max_bytes: usize) -> Option<M> {
    M::decode(Limited::new(body, max_bytes).collect().await.ok()?.to_bytes()).ok()
}

/// `result_size` is an upper bound, by which the filter counts what a caller leaves unread.
fn build_response(
    frames: Frames,
    result_size: usize,
) -> tonic::Response<impl stream::Stream<Item = Result<CallFrame, Status>>> {
    let mut response = tonic::Response::new(frames.map(Ok));
    if result_size > MAX_SMALL_RESULT_BYTES {
        response.metadata_mut().insert(RESULT_SIZE_HEADER, result_size.into());
    }
    response
}

fn http_server() -> auto::Builder<TokioExecutor> {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    server
        .http2()
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(STREAM_WINDOW)
        // Where the filter cannot hold headers, each of its own replies resets a stream. The usual
        // defence against rapid resets would then close the connection under other agents' calls.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None);
    server
}
