//! Sending on a request that needs a credential which the agent must not see: a binding's, in place
//! of its placeholder, or the user's token for a remote gateway.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, TryStreamExt};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use lru::LruCache;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tonic::body::Body;
use toolshed_dispatcher::audit::event::Outcome;
use toolshed_dispatcher::net::{self, HttpClient};
use toolshed_mcp::headers::Headers;
use toolshed_mcp::json::Json;
use toolshed_mcp::wire::ExecutionStatus;
use toolshed_policy::narrowing::{Destination, NARROWING_HEADER, Obstacle};
use toolshed_policy::refusal::Reason;
use toolshed_registry::model::is_portable_name;
use tower::BoxError;

use super::{Denial, Fence, ORIGIN_HEADER, Passage, Remote};
use crate::profile::traffic::{Course, substitute};
use crate::profile::{Binding, Server};

const MAX_BODY_BYTES: usize = 64 << 20;
/// An agent may name any port of a profile's host, and any name under its wildcards.
const MAX_ORIGINS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
/// These are about one connection, would get a reply that cannot be searched for credentials, or
/// would have a server act on another request than the one that was judged.
const DROPPED_PREFIXES: [&str; 5] =
    ["proxy-", "x-envoy-", "x-forwarded-", "x-toolshed-", "x-http-method"];
const DROPPED: [&str; 13] = [
    "accept-encoding",
    "alt-svc",
    "connection",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// By origin, since each may have its own way out.
pub(super) struct Clients(Mutex<LruCache<String, HttpClient>>);

impl Fence {
    pub(super) async fn relay(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let mut passage = Passage::new();
        match self.forward(request, &mut passage).await {
            Ok(response) => response,
            Err(denial) => {
                self.record_denial(&passage, &denial).await;
                let mut response = Response::new(Body::new(Full::new(Bytes::from(denial.text()))));
                *response.status_mut() = denial.status;
                response
            }
        }
    }

    async fn forward<'a>(
        &'a self,
        request: Request<Incoming>,
        passage: &mut Passage<'a>,
    ) -> Result<Response<Body>, Denial> {
        let (Parts { method, uri, mut headers, .. }, body) = request.into_parts();
        let sent =
            Headers(headers.iter().map(|(k, v)| (k.to_string(), v.as_bytes().into())).collect());
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let to = Destination::at(sent.get(ORIGIN_HEADER).unwrap_or_default(), path)?;
        passage.host = Some(to.host.clone());
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|_| {
            let message = format!("the request is over the limit of {MAX_BODY_BYTES} bytes");
            Denial::new(StatusCode::PAYLOAD_TOO_LARGE, Reason::PolicyDenied, message)
        })?;
        let (body, traffic) = (body.to_bytes(), &self.plan.traffic);
        keep(&mut headers, is_end_to_end);
        let url = match (traffic.course(method.as_str(), &to, &sent)?, &self.plan.access.remote) {
            (Course::Relay(carried), _) => {
                let names: Vec<_> = carried.iter().map(|binding| binding.name.as_str()).collect();
                passage.binding = (!names.is_empty()).then(|| names.join(","));
                traffic.profile.check_body(&to, &carried, &sent, &body)?;
                carried.iter().try_for_each(|binding| self.reveal(binding, &mut headers))?;
                to.url()
            }
            (Course::Tools(server), Some(remote)) => {
                passage.is_to(server);
                passage.tool = called_tool(&body).unwrap_or_default();
                self.address_to_gateway(server, remote, &mut headers)?;
                remote.url.to_string()
            }
            (Course::Tools(_) | Course::Untouched, _) => return Err(Obstacle::Malformed.into()),
        };
        // The gateway records how a call ends, and only this records where a credential went.
        self.record(passage, Outcome::Relayed).await?;
        passage.execution_status = ExecutionStatus::Unknown;
        let uri: Uri = url.parse().or(Err(Obstacle::Malformed))?;
        let client = self.clients.toward(&uri)?;
        let response = client.send(net::request(method.as_str(), uri, headers), body).await;
        let response = response.map_err(Denial::unavailable)?;
        // This challenge is for the user. The agent would try to answer it.
        if passage.server.is_some() && response.headers().contains_key(header::WWW_AUTHENTICATE) {
            return Err(Denial::unavailable("the gateway refused the token; run `toolshed login`"));
        }
        Ok(self.masked(response, &method))
    }

    fn reveal(&self, binding: &Binding, headers: &mut HeaderMap) -> Result<(), Denial> {
        let Binding { name, auth, .. } = binding;
        let known =
            self.plan.traffic.placeholders.get(name).zip(self.plan.access.secrets.get(name));
        let (placeholder, secret) = known.ok_or_else(|| Obstacle::HeldRemotely(name.clone()))?;
        for (_, value) in headers.iter_mut().filter(|(header, _)| **header == *auth.header) {
            let sent = value.to_str().unwrap_or_default();
            if let Some(real) = substitute(sent, placeholder, secret.expose_secret()) {
                *value = net::secret_header(name, &real).map_err(Denial::unavailable)?;
            }
        }
        Ok(())
    }

    fn address_to_gateway(
        &self,
        server: &Server,
        remote: &Remote,
        headers: &mut HeaderMap,
    ) -> Result<(), Denial> {
        keep(headers, |name| {
            name.starts_with("mcp-")
                || matches!(name, "accept" | "content-type" | "content-encoding" | "traceparent")
        });
        let ours = [
            (header::AUTHORIZATION, format!("Bearer {}", remote.token.expose_secret())),
            (
                HeaderName::from_static(NARROWING_HEADER),
                self.plan.traffic.profile.narrowing(server).encode(),
            ),
        ];
        for (name, value) in ours {
            headers.insert(
                name,
                net::secret_header("the token", &value).map_err(Denial::unavailable)?,
            );
        }
        Ok(())
    }

    fn masked(&self, response: Response<net::Body>, method: &Method) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        // Masking changes the length.
        keep(&mut head.headers, |name| {
            is_end_to_end(name)
                && (name != header::CONTENT_LENGTH || method == Method::HEAD)
                && !self.mask.hides_any_of(name.as_bytes())
        });
        for value in head.headers.values_mut() {
            let masked = HeaderValue::from_bytes(&self.mask.apply(value.as_bytes()));
            *value = masked.unwrap_or(HeaderValue::from_static(""));
        }
        let start = Some((Box::pin(body.into_data_stream()), self.mask.clone()));
        let frames = stream::try_unfold(start, |state| async {
            let Some((mut chunks, mut mask)) = state else { return Ok::<_, BoxError>(None) };
            let (bytes, next) = match chunks.try_next().await? {
                Some(chunk) => (mask.push(&chunk), Some((chunks, mask))),
                None => (mask.finish(), None),
            };
            Ok(Some((Bytes::from(bytes), next)))
        });
        let frames = frames.try_filter(|bytes| std::future::ready(!bytes.is_empty()));
        Response::from_parts(head, Body::new(StreamBody::new(frames.map_ok(Frame::data))))
    }
}

impl Clients {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ORIGINS)))
    }

    fn toward(&self, uri: &Uri) -> Result<HttpClient, Denial> {
        let origin = format!("{:?} {:?}", uri.scheme(), uri.authority());
        let mut clients = self.0.lock();
        let client = clients.try_get_or_insert(origin, || HttpClient::ambient(uri, None));
        client.cloned().map_err(Denial::unavailable)
    }
}

fn is_end_to_end(name: &str) -> bool {
    let is_ours = DROPPED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    !is_ours && !DROPPED.contains(&name)
}

fn keep(headers: &mut HeaderMap, is_kept: impl Fn(&str) -> bool) {
    let dropped: Vec<_> = headers.keys().filter(|name| !is_kept(name.as_str())).cloned().collect();
    dropped.iter().for_each(|name| drop(headers.remove(name)));
}

/// For the audit log. Whatever else an agent puts in a name could be anything.
fn called_tool(body: &[u8]) -> Option<String> {
    let message = Json::parse(str::from_utf8(body).ok()?).ok()?;
    let name = message.at("params.name")?.as_str()?;
    is_portable_name(&name.replace(['.', '/'], "_")).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_kept_for_a_bounded_number_of_origins() {
        let clients = Clients::new();
        for port in 1..=2 * MAX_ORIGINS.get() {
            assert!(clients.toward(&format!("http://127.0.0.1:{port}/").parse().unwrap()).is_ok());
        }
        assert_eq!(clients.0.lock().len(), MAX_ORIGINS.get());
    }
}
