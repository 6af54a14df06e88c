//! Keeping one working connection to the node that holds our keys.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, RedisConnectionInfo, RedisError};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use toolshed_config::settings::ClientTls;
use tower::BoxError;

use crate::net::{self, Tls};
use crate::setup::SetupError;
use crate::throttle::Throttle;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const RECONNECT_EVERY: Duration = Duration::from_millis(200);
const PROBE_EVERY: Duration = Duration::from_millis(500);
/// Silence is counted in ticks, which stretch when it is this process that is too busy to listen.
const TICK: Duration = Duration::from_millis(100);
const CALL_SILENCE_TICKS: u32 = 5;
const PROBE_SILENCE_TICKS: u32 = 10;
const MAX_TICKS: u32 = 100;
/// Commands that may queue for the socket, and so share one write.
const PIPELINE_DEPTH: usize = 1024;

#[derive(Default)]
pub(super) struct Link {
    state: watch::Sender<State>,
    replies: AtomicU64,
    reconnect_time: Mutex<Option<Instant>>,
}

#[derive(Clone, Default)]
pub(super) enum State {
    /// A first attempt, which calls wait for.
    #[default]
    Connecting,
    Up(MultiplexedConnection),
    /// Calls are refused at once.
    Down,
}

pub(super) struct Endpoint {
    /// `https` stands for TLS, as in the rest of `net`.
    scheme: &'static str,
    address: String,
    login: RedisConnectionInfo,
    tls: Tls,
    probe_key: String,
}

struct Session {
    connection: MultiplexedConnection,
    driver: AbortOnDropHandle<()>,
}

impl Link {
    /// Gives up when Redis falls silent. Replies come in order, so while other calls get theirs this
    /// one is only queued, and to give up then would refuse a call that Redis goes on to count.
    pub(super) async fn wait_for<T>(&self, reply: impl Future<Output = T>) -> Option<T> {
        self.unless_silent_for(CALL_SILENCE_TICKS, reply).await
    }

    async fn unless_silent_for<T>(&self, ticks: u32, reply: impl Future<Output = T>) -> Option<T> {
        let (mut reply, mut silent) = (pin!(reply), 0);
        for _ in 0..MAX_TICKS {
            let before = self.replies.load(Ordering::Relaxed);
            if let Ok(reply) = timeout(TICK, &mut reply).await {
                self.replies.fetch_add(1, Ordering::Relaxed);
                return Some(reply);
            }
            silent = if self.replies.load(Ordering::Relaxed) == before { silent + 1 } else { 0 };
            if silent == ticks {
                break;
            }
        }
        None
    }

    pub(super) async fn settled(&self) -> State {
        let mut states = self.state.subscribe();
        let settled = states.wait_for(|state| !matches!(state, State::Connecting)).await;
        settled.map_or(State::Down, |state| state.clone())
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    /// When the latest connection was made, unless that was at the first attempt.
    pub(super) fn get_reconnect_time(&self) -> Option<Instant> {
        *self.reconnect_time.lock()
    }

    pub(super) async fn keep_up(self: Arc<Self>, endpoint: Endpoint) {
        let (warnings, mut is_reconnection) = (Throttle::default(), false);
        loop {
            match timeout(CONNECT_TIMEOUT, endpoint.connect()).await.unwrap_or(Err(late())) {
                Ok(session) => {
                    *self.reconnect_time.lock() = is_reconnection.then(Instant::now);
                    if let State::Down =
                        self.state.send_replace(State::Up(session.connection.clone()))
                    {
                        tracing::info!("Redis is back");
                    }
                    endpoint.until_broken(session, &self).await;
                    self.state.send_replace(State::Connecting);
                }
                Err(error) => {
                    self.state.send_replace(State::Down);
                    if warnings.pass().is_some() {
                        let cause = error.downcast_ref().map_or(error.to_string(), describe);
                        tracing::warn!("Redis is down, so calls that need it are refused: {cause}");
                    }
                    sleep(RECONNECT_EVERY).await;
                }
            }
            is_reconnection = true;
        }
    }
}

impl Endpoint {
    pub(super) fn new(
        url: &SecretString,
        tls: &ClientTls,
        probe_key: String,
    ) -> Result<Self, SetupError> {
        let unusable = |cause| SetupError::unusable("the URL in quotas.redis_url_env", cause);
        let (scheme, rest) = match url.expose_secret().split_once("://") {
            Some(("rediss", rest)) => ("https", rest),
            Some(("redis", rest)) if *tls == ClientTls::default() => ("http", rest),
            Some(("redis", _)) => return Err(unusable("quotas.redis_tls needs a rediss:// URL")),
            _ => return Err(unusable("it must start with redis:// or rediss://")),
        };
        // TLS is added by `net`, which follows rotated certificates. The parser's error could quote the URL.
        let parsed = format!("redis://{rest}").into_connection_info().map_err(|_| {
            unusable(
                "expected redis://USER:PASSWORD@HOST:PORT/DB, with the password percent-encoded",
            )
        })?;
        Ok(Self {
            scheme,
            address: parsed.addr().to_string(),
            login: parsed.redis_settings().clone(),
            tls: Tls::new(tls, &[])?,
            probe_key,
        })
    }

    /// In a Cluster, the node in the URL names the one that has our slot.
    async fn connect(&self) -> Result<Session, BoxError> {
        let mut session = self.open(&self.address).await?;
        let Err(error) = self.probe(&mut session.connection).await else { return Ok(session) };
        let Some((owner, _slot)) = error.redirect_node() else { return Err(error.into()) };
        let mut session = self.open(owner).await?;
        self.probe(&mut session.connection).await?;
        Ok(session)
    }

    async fn open(&self, address: &str) -> Result<Session, BoxError> {
        let stream = net::open(&self.uri(address)?, &self.tls).await?;
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(PIPELINE_DEPTH);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        Ok(Session { connection, driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// Redis writes an IPv6 address without brackets.
    fn uri(&self, address: &str) -> Result<Uri, BoxError> {
        let uri = match address.rsplit_once(':') {
            Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => {
                format!("{}://[{host}]:{port}", self.scheme)
            }
            _ => format!("{}://{address}", self.scheme),
        };
        Ok(uri.parse()?)
    }

    async fn until_broken(&self, Session { mut connection, driver }: Session, link: &Link) {
        let probes = async {
            loop {
                sleep(PROBE_EVERY).await;
                let probe = self.probe(&mut connection);
                link.unless_silent_for(PROBE_SILENCE_TICKS, probe).await?.ok()?;
            }
        };
        tokio::select! {
            _ = driver => {}
            None::<Infallible> = probes => {}
        }
    }

    /// A write that changes nothing. Unlike PING, it fails on a node that is no longer our primary.
    async fn probe(&self, connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
        redis::cmd("DEL").arg(&self.probe_key).exec_async(connection).await
    }
}

/// The text of a server's error can quote what it was sent, so only its code is told.
pub(super) fn describe(error: &RedisError) -> String {
    match error.code() {
        Some(code) => format!("Redis answered {code}"),
        None if error.is_io_error() => error.to_string(),
        None => error.category().to_owned(),
    }
}

fn late() -> BoxError {
    "no reply in time".into()
}
