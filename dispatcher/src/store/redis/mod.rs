//! The Redis that replicas share: one pipelined connection, for commands and scripts.

mod connection;
mod lock;
mod namespace;
mod revocations;
#[cfg(test)]
pub(crate) mod testing;

use std::sync::Arc;
use std::time::Duration;

use connection::{Endpoint, Link, State};
use namespace::Namespace;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult, ScriptInvocation};
pub(crate) use revocations::Revocations;
use secrecy::SecretString;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use toolshed_config::settings::{Environment, Quotas, Settings};

use crate::setup::{self, SetupError};
use crate::throttle::Throttle;

const KEYS_PER_SCAN: usize = 1000;
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Clones share the connection.
#[derive(Clone)]
pub(crate) struct Redis(Arc<Shared>);

struct Shared {
    namespace: Namespace,
    link: Arc<Link>,
    warnings: Throttle,
    _keeper: AbortOnDropHandle<()>,
}

/// Redis gave no usable answer, and the command may or may not have run. The cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unavailable;

impl Redis {
    /// Connects in the background, so the dispatcher starts while Redis is down.
    pub(crate) fn new(settings: &Settings) -> Result<Option<Self>, SetupError> {
        let url = settings.quotas.redis_url_env.as_deref().map(setup::secret).transpose()?;
        url.map(|url| Self::at(&url, &settings.quotas, settings.environment)).transpose()
    }

    fn at(
        url: &SecretString,
        settings: &Quotas,
        environment: Environment,
    ) -> Result<Self, SetupError> {
        let namespace = Namespace::new(&settings.key_prefix, environment);
        let endpoint = Endpoint::new(url, &settings.redis_tls, namespace.get_base_key("probe"))?;
        let link = Arc::new(Link::default());
        let keeper = AbortOnDropHandle::new(tokio::spawn(link.clone().keep_up(endpoint)));
        Ok(Self(Arc::new(Shared {
            namespace,
            link,
            warnings: Throttle::default(),
            _keeper: keeper,
        })))
    }

    /// Returns the rest of the name of each key that starts with `prefix`. A name may be repeated.
    pub(crate) async fn scan(&self, prefix: &str) -> Result<Vec<String>, Unavailable> {
        let escaped: String = prefix.chars().flat_map(|character| ['\\', character]).collect();
        let (mut cursor, mut suffixes) = (0, Vec::new());
        loop {
            let mut command = redis::cmd("SCAN");
            command.arg((cursor, "MATCH", format!("{escaped}*"), "COUNT", KEYS_PER_SCAN));
            let (next_cursor, keys): (u64, Vec<String>) = self.query(command).await?;
            suffixes
                .extend(keys.iter().filter_map(|key| key.strip_prefix(prefix)).map(String::from));
            if next_cursor == 0 {
                return Ok(suffixes);
            }
            cursor = next_cursor;
        }
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, Unavailable> {
        self.send(|mut connection| async move { script.invoke_async(&mut connection).await }).await
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Unavailable> {
        self.send(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    /// At most once: after a timeout or a broken connection, nothing is sent again.
    async fn send<T, F: Future<Output = RedisResult<T>>>(
        &self,
        request: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T, Unavailable> {
        let attempt = async {
            let State::Up(connection) = self.0.link.settled().await else { return None };
            Some(request(connection).await)
        };
        let cause = match self.0.link.wait_for(attempt).await {
            Some(Some(Ok(reply))) => return Ok(reply),
            Some(None) => return Err(Unavailable),
            Some(Some(Err(error))) => connection::describe(&error),
            None => "no reply in time".to_owned(),
        };
        if let Some(suppressed) = self.0.warnings.pass() {
            tracing::warn!(suppressed, "a Redis command failed: {cause}");
        }
        Err(Unavailable)
    }
}

/// Repeats an idempotent operation until it succeeds, for at most `RETRY_TIMEOUT`.
pub(crate) async fn retry<T, F: Future<Output = Result<T, Unavailable>>>(
    operation: impl Fn() -> F,
) -> Result<T, Unavailable> {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    loop {
        match operation().await {
            Err(Unavailable) if Instant::now() < deadline => {}
            outcome => return outcome,
        }
        sleep(RETRY_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests;
