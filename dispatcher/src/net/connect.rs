//! Opening connections along a provider's route. Addresses are judged after lookup, as they are dialled.

use std::future::{Ready, ready};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use toolshed_config::settings::ClientTls;
use toolshed_config::settings::egress::{Reach, Route};
use tower::{BoxError, Service};

use super::tls::Tls;
use super::{CorporateProxy, Fault};
use crate::setup::{self, SetupError};

type Tcp = TokioIo<TcpStream>;
/// To the provider, or through a proxy that may itself be reached over TLS.
type Carrier = MaybeHttpsStream<Tcp>;

#[derive(Clone)]
pub(super) struct Connector(Arc<Plan>);

struct Plan {
    path: Path,
    tls: Tls,
    timeout: Duration,
}

enum Path {
    Blocked,
    Direct(Reach),
    Proxy { uri: Uri, authorization: Option<HeaderValue>, tls: Box<Tls> },
}

impl Connector {
    pub(super) fn new(
        route: Route,
        tls: &ClientTls,
        timeout: Duration,
    ) -> Result<Self, SetupError> {
        let path = match route {
            Route::Blocked => Path::Blocked,
            Route::Dial(reach) => Path::Direct(reach),
            Route::Proxy { url, auth_env, tls } => Path::Proxy {
                uri: super::uri(&url)?,
                authorization: auth_env.as_deref().map(basic_authorization).transpose()?,
                tls: Box::new(Tls::new(&tls, &[])?),
            },
        };
        Self::along(path, tls, timeout)
    }

    pub(super) fn through(
        proxy: Option<CorporateProxy>,
        timeout: Duration,
    ) -> Result<Self, SetupError> {
        let tls = ClientTls::default();
        let path = match proxy {
            Some(CorporateProxy { url, authorization }) => Path::Proxy {
                uri: super::uri(&url)?,
                authorization,
                tls: Box::new(Tls::new(&tls, &[])?),
            },
            None => Path::Direct(Reach::Anywhere),
        };
        Self::along(path, &tls, timeout)
    }

    fn along(path: Path, tls: &ClientTls, timeout: Duration) -> Result<Self, SetupError> {
        let tls = Tls::new(tls, &["h2", "http/1.1"])?;
        Ok(Self(Arc::new(Plan { path, tls, timeout })))
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<Carrier>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let plan = self.0.clone();
        Box::pin(async move {
            let connect = async {
                let carrier = plan.path.open(&target).await?;
                secure(carrier, &target, &plan.tls).await
            };
            tokio::time::timeout(plan.timeout, connect).await?
        })
    }
}

impl Path {
    async fn open(&self, target: &Uri) -> Result<Carrier, BoxError> {
        match self {
            Self::Blocked => Err(Fault::Blocked.into()),
            Self::Direct(reach) => Ok(MaybeHttpsStream::Http(dial(target, reach).await?)),
            Self::Proxy { uri, authorization, tls } => {
                // The proxy looks names up, so only an address in the URL can be judged here.
                let (host, port) = host_and_port(target);
                if host.parse().is_ok_and(|address| !Reach::Anywhere.permits(address)) {
                    return Err(Fault::Blocked.into());
                }
                let to_proxy = open(uri, tls).await?.into_inner();
                let tunnel = Tunnel::new(uri.clone(), Given::new(to_proxy));
                let mut tunnel = authorization.iter().cloned().fold(tunnel, Tunnel::with_auth);
                let with_port = format!("{}:{port}", target.host().unwrap_or_default());
                Ok(tunnel.call(with_port.parse()?).await?)
            }
        }
    }
}

/// A stream to one of the operator's own services, such as the proxy or Redis.
pub(crate) async fn open(service: &Uri, tls: &Tls) -> Result<TokioIo<Carrier>, BoxError> {
    Ok(TokioIo::new(secure(dial(service, &Reach::Anywhere).await?, service, tls).await?))
}

async fn dial(target: &Uri, reach: &Reach) -> Result<Tcp, BoxError> {
    let (host, port) = host_and_port(target);
    let mut addresses: Vec<SocketAddr> = tokio::net::lookup_host((host, port)).await?.collect();
    addresses.retain(|address| reach.permits(address.ip()));
    if addresses.is_empty() {
        return Err(Fault::Blocked.into());
    }
    // The library races these addresses, and is given no name that it could look up again.
    let mut connector = HttpConnector::new_with_resolver(Given::new(addresses.into_iter()));
    connector.set_nodelay(true);
    connector.set_keepalive(Some(Duration::from_secs(30)));
    Ok(connector.call(format!("http://permitted:{port}").parse()?).await?)
}

/// Adds TLS to `stream` if `target` is https.
async fn secure<S>(stream: S, target: &Uri, tls: &Tls) -> Result<MaybeHttpsStream<S>, BoxError>
where
    S: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin + 'static,
{
    if target.scheme_str() != Some("https") {
        return Ok(MaybeHttpsStream::Http(stream));
    }
    HttpsConnector::from((Given::new(stream), tls.config()?)).call(target.clone()).await
}

/// Stands in for a resolver or a connector, and hands over what we already have.
#[derive(Clone)]
struct Given<T>(Option<T>);

impl<T> Given<T> {
    fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T, Asked> Service<Asked> for Given<T> {
    type Response = T;
    type Error = io::Error;
    type Future = Ready<io::Result<T>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Asked) -> Self::Future {
        ready(self.0.take().ok_or_else(|| io::Error::other("asked twice")))
    }
}

fn host_and_port(target: &Uri) -> (&str, u16) {
    let usual = if target.scheme_str() == Some("https") { 443 } else { 80 };
    (target.host().unwrap_or_default().trim_matches(['[', ']']), target.port_u16().unwrap_or(usual))
}

fn basic_authorization(variable: &str) -> Result<HeaderValue, SetupError> {
    let encoded = BASE64_STANDARD.encode(setup::secret(variable)?.expose_secret());
    super::secret_header(variable, &format!("Basic {encoded}"))
}
