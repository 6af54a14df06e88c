//! HTTP toward the outside: pooled, on a fixed route, with no redirects.

mod connect;
mod fault;
pub mod listener;
mod proxy_env;
mod tls;

use std::time::Duration;

use bytes::Bytes;
use connect::Connector;
pub(crate) use connect::open;
pub use fault::Fault;
pub(crate) use fault::Sign;
use futures_util::{FutureExt, Stream, StreamExt};
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header, request};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
pub use proxy_env::CorporateProxy;
pub(crate) use tls::Tls;
use toolshed_config::document::Endpoint;
use toolshed_config::settings::ClientTls;
use toolshed_config::settings::egress::Route;
use toolshed_mcp::headers::media_type;
use tower::ServiceExt;
use tower_http::decompression::{Decompression, DecompressionBody};

use crate::setup::SetupError;

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("toolshed/", env!("CARGO_PKG_VERSION")));
/// Common servers close an idle connection after 5 s. A call that crossed that close could not be
/// sent again, since it might have run.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Calls share an HTTP/2 connection and timeouts do not close it, so only a ping finds that its peer is gone.
const PING_AFTER: Duration = Duration::from_secs(20);
const MAX_CONNECT_TIME: Duration = Duration::from_secs(5);

/// Decoded as it arrives, so limits apply to decoded bytes.
pub type Body = DecompressionBody<Incoming>;

#[derive(Clone)]
pub struct HttpClient {
    pool: Client<Connector, Full<Bytes>>,
    /// If given, no other method is sent.
    methods: Option<Vec<&'static str>>,
}

impl HttpClient {
    /// `patience` is how long the caller gives a whole request. Connecting gets less, so that a dead
    /// host is told from a slow one.
    pub fn new(route: Route, tls: &ClientTls, patience: Duration) -> Result<Self, SetupError> {
        let connector = Connector::new(route, tls, MAX_CONNECT_TIME.min(patience.mul_f32(0.9)))?;
        Ok(Self::over(connector))
    }

    /// For a profile: toward `target` as this machine's proxy variables say.
    pub fn ambient(target: &Uri, methods: Option<&[&'static str]>) -> Result<Self, SetupError> {
        let connector = Connector::through(CorporateProxy::toward(target)?, MAX_CONNECT_TIME)?;
        Ok(Self { methods: methods.map(Vec::from), ..Self::over(connector) })
    }

    fn over(connector: Connector) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        builder.timer(TokioTimer::new()).http2_keep_alive_interval(PING_AFTER);
        Self { pool: builder.build(connector), methods: None }
    }

    /// The body of a successful reply to a small request.
    pub(crate) async fn fetch(
        &self,
        request: request::Builder,
        body: impl Into<Bytes>,
        limit: usize,
        patience: Duration,
    ) -> Result<Bytes, Fault> {
        let exchange = async {
            let response = self.send(request, body).await?;
            match response.status() {
                status if status.is_success() => read(response, limit).await,
                status => Err(Fault::Status(status.as_u16())),
            }
        };
        within(patience, exchange).await
    }

    pub async fn send(
        &self,
        request: request::Builder,
        body: impl Into<Bytes>,
    ) -> Result<Response<Body>, Fault> {
        let mut request = request.body(Full::new(body.into())).or(Err(Fault::Unsendable))?;
        if self
            .methods
            .as_ref()
            .is_some_and(|methods| !methods.contains(&request.method().as_str()))
        {
            return Err(Fault::Blocked);
        }
        request.headers_mut().entry(header::USER_AGENT).or_insert(USER_AGENT);
        let response = Decompression::new(&self.pool).oneshot(request).await?;
        match response.headers().get(header::CONTENT_ENCODING) {
            Some(encoding) if encoding != "identity" => {
                Err(Fault::Malformed("it has an encoding that was not offered"))
            }
            _ => Ok(response),
        }
    }
}

pub fn within<T>(
    patience: Duration,
    exchange: impl Future<Output = Result<T, Fault>>,
) -> impl Future<Output = Result<T, Fault>> {
    tokio::time::timeout(patience, exchange).map(|ended| ended.unwrap_or(Err(Fault::Timeout)))
}

pub fn request(method: &str, uri: Uri, headers: HeaderMap) -> request::Builder {
    let mut request = Request::builder().method(method).uri(uri);
    if let Some(empty) = request.headers_mut() {
        *empty = headers;
    }
    request
}

/// The whole body, given up on as soon as it passes `limit`.
pub async fn read(response: Response<Body>, limit: usize) -> Result<Bytes, Fault> {
    match Limited::new(response.into_body(), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Fault::TooLarge),
        Err(error) => Err(Fault::broken(&*error)),
    }
}

/// Reads briefly on to the end of a body that we have no more use for, so that its connection can
/// go back to the pool.
pub(crate) fn drain(mut rest: impl Stream + Send + Unpin + 'static) {
    const PATIENCE: Duration = Duration::from_secs(1);
    const MAX_ITEMS: usize = 8;
    if !matches!(rest.next().now_or_never(), Some(None)) {
        tokio::spawn(tokio::time::timeout(PATIENCE, rest.take(MAX_ITEMS).count()));
    }
}

pub fn media_type_of(response: &Response<Body>) -> String {
    let value = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    media_type(value.unwrap_or_default())
}

pub fn uri(url: &Endpoint) -> Result<Uri, SetupError> {
    url.as_str().parse().map_err(|error| SetupError::unusable("the URL", error))
}

/// A header value that is never printed or indexed. `origin` says where it came from, for the error.
pub fn secret_header(origin: &str, value: &str) -> Result<HeaderValue, SetupError> {
    let header = HeaderValue::from_str(value);
    let mut header =
        header.map_err(|_| SetupError::unusable(origin, "it has characters that no header may"))?;
    header.set_sensitive(true);
    Ok(header)
}
