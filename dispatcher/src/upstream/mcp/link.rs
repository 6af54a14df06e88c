//! Addressing one MCP provider: its endpoint, a credential and a session.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header, request};
use http_body_util::BodyExt;
use toolshed_mcp::wire::{Era, MODERN_VERSION, SESSION_HEADER, VERSION_HEADER, upstream as wire};
use toolshed_registry::model::Provider;

use crate::net::{self, Fault, HttpClient};
use crate::task::spawn_if_running;
use crate::upstream::{Credentials, Upstream};

pub(in crate::upstream) const ACCEPT: HeaderValue =
    HeaderValue::from_static("application/json, text/event-stream");
pub(super) const MAX_CONTROL_MESSAGE_BYTES: usize = 1 << 20;
/// For messages whose response no call waits for.
pub(super) const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(5);

/// The header that carries a credential, if the provider takes one.
pub(super) type AuthHeader = Option<(HeaderName, HeaderValue)>;

/// The parts of an [`Upstream`] that its sessions need, also after a reload has replaced it.
pub(in crate::upstream) struct Endpoint {
    pub(super) provider: Arc<Provider>,
    pub(super) credentials: Arc<Credentials>,
    pub(super) client: HttpClient,
    uri: Uri,
    headers: HeaderMap,
}

/// What a handshake agreed. A stateless provider's has no `id`.
#[derive(Clone, PartialEq)]
pub(in crate::upstream) struct Session {
    pub(super) era: Era,
    pub(super) revision: Option<&'static str>,
    pub(super) id: Option<HeaderValue>,
    /// Whether to open the session's own event stream.
    pub(super) listens: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) auth: &'a AuthHeader,
    pub(super) session: &'a Session,
}

/// Ids are our own, so callers who all use `1` cannot be confused. They start at a random value,
/// since replicas and restarted gateways send requests in one session, where no id may repeat.
pub(super) fn next_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| {
        // Some servers read an id as a 32-bit integer.
        AtomicU64::new(fastrand::u64(1..1 << 30))
    });
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Upstream {
    pub(super) fn get_mcp_endpoint(&self) -> &Arc<Endpoint> {
        self.mcp_endpoint.get_or_init(|| {
            let mut headers = self.headers.clone();
            headers.insert(header::ACCEPT, ACCEPT);
            Arc::new(Endpoint {
                provider: self.provider.clone(),
                credentials: self.credentials.clone(),
                client: self.client.clone(),
                uri: self.endpoint.clone(),
                headers,
            })
        })
    }
}

impl Session {
    pub(super) const UNINITIALIZED: Self =
        Self { era: Era::Legacy, revision: None, id: None, listens: false };
    pub(super) const MODERN: Self =
        Self { era: Era::Modern, revision: Some(MODERN_VERSION), id: None, listens: false };

    /// The stored form: `1 REVISION listen|quiet ID`, where 1 is the format's version.
    pub(super) fn encode(&self) -> Option<String> {
        let id = str::from_utf8(self.id.as_ref()?.as_bytes()).ok()?;
        let stream = if self.listens { "listen" } else { "quiet" };
        Some(format!("1 {} {stream} {id}", self.revision?))
    }

    pub(super) fn decode(record: &str) -> Option<Self> {
        let (revision, rest) = record.strip_prefix("1 ")?.split_once(' ')?;
        let (stream, id) = rest.split_once(' ')?;
        Some(Self {
            era: Era::Legacy,
            revision: Some(wire::find_legacy_version(revision)?),
            id: Some(copy_session_id(id.as_bytes())?),
            listens: stream == "listen",
        })
    }
}

/// A copy, since a response's header value keeps its connection's whole read buffer alive.
pub(super) fn copy_session_id(id: &[u8]) -> Option<HeaderValue> {
    let mut id = HeaderValue::from_bytes(id).ok()?;
    id.set_sensitive(true);
    Some(id)
}

impl Link<'_> {
    pub(super) fn build_request(self, method: Method) -> request::Builder {
        let Endpoint { uri, headers: fixed, .. } = self.endpoint;
        // Room for all that a call adds, so that the map never grows.
        let mut headers = HeaderMap::with_capacity(fixed.len() + 9);
        for (name, value) in fixed {
            headers.insert(name, value.clone());
        }
        if let Some((name, value)) = self.auth {
            headers.insert(name, value.clone());
        }
        if let Some(revision) = self.session.revision {
            headers.insert(
                const { HeaderName::from_static(VERSION_HEADER) },
                HeaderValue::from_static(revision),
            );
        }
        if let Some(id) = &self.session.id {
            headers.insert(const { HeaderName::from_static(SESSION_HEADER) }, id.clone());
        }
        net::request(method.as_str(), uri.clone(), headers)
    }

    pub(super) fn build_post(self) -> request::Builder {
        self.build_request(Method::POST).header(header::CONTENT_TYPE, net::JSON)
    }

    /// Sends a message whose response, if it has one, is not read.
    pub(super) async fn send_message(self, message: String) -> Result<StatusCode, Fault> {
        let (head, body) =
            self.endpoint.client.send(self.build_post(), message).await?.into_parts();
        net::drain(Box::pin(body.into_data_stream()));
        Ok(head.status)
    }

    /// Sends a request whose outcome changes nothing for us. The future may outlive the link.
    pub(super) fn send_detached(
        self,
        request: request::Builder,
        body: String,
    ) -> impl Future<Output = ()> + use<> {
        let client = self.endpoint.client.clone();
        async move {
            let _ = tokio::time::timeout(BACKGROUND_TIMEOUT, client.send(request, body)).await;
        }
    }

    pub(super) async fn delete_session(self) {
        if self.session.id.is_some() {
            self.send_detached(self.build_request(Method::DELETE), String::new()).await;
        }
    }

    pub(super) fn delete_session_in_background(self) {
        if self.session.id.is_some() {
            spawn_if_running(self.send_detached(self.build_request(Method::DELETE), String::new()));
        }
    }
}
