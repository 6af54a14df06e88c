//! `/livez`, `/readyz` and `/metrics`. They go on answering through a drain.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use toolshed_config::settings::LinkAddress;

use super::metrics;
use crate::dispatcher::Dispatcher;
use crate::net::listener::Listener;

/// The listener asks for no credential, and shares the process's descriptors with calls.
const MAX_CONNECTIONS: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn listen(dispatcher: Arc<Dispatcher>, address: SocketAddr) -> io::Result<()> {
    let listener = Listener::bind(&LinkAddress::Tcp(address)).await?;
    tracing::info!("telemetry at http://{}", listener.address());
    tokio::spawn(accept_connections(dispatcher, listener));
    Ok(())
}

/// At the limit, the oldest connection is closed, so idle ones cannot keep a probe waiting.
async fn accept_connections(dispatcher: Arc<Dispatcher>, listener: Listener) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (stream, dispatcher) = (TokioIo::new(listener.accept().await), dispatcher.clone());
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its descriptor is closed once the task has ended.
            let _ = oldest.await;
        }
        let service =
            hyper::service::service_fn(move |request| answer(dispatcher.clone(), request));
        let connection = tokio::spawn(http.serve_connection(stream, service));
        connections.push_back(AbortOnDropHandle::new(connection));
    }
}

async fn answer(
    dispatcher: Arc<Dispatcher>,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    Ok(match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            status(StatusCode::METHOD_NOT_ALLOWED)
        }
        "/livez" => status(StatusCode::OK),
        "/readyz" if dispatcher.is_ready() => status(StatusCode::OK),
        "/readyz" => status(StatusCode::SERVICE_UNAVAILABLE),
        "/metrics" => metrics(dispatcher).await,
        _ => status(StatusCode::NOT_FOUND),
    })
}

/// A large page is built off the threads that serve calls, and one at a time.
async fn metrics(dispatcher: Arc<Dispatcher>) -> Response<String> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let page = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        metrics::render(&dispatcher)
    });
    let Ok(Ok(page)) = page.await else { return status(StatusCode::INTERNAL_SERVER_ERROR) };
    let mut response = Response::new(page);
    let media_type = HeaderValue::from_static(metrics::MEDIA_TYPE);
    response.headers_mut().insert(header::CONTENT_TYPE, media_type);
    response
}

fn status(status: StatusCode) -> Response<String> {
    let mut response = Response::new(format!("{status}\n"));
    *response.status_mut() = status;
    response
}
