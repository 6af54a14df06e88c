//! Envoy's external authorization service: it picks each request's lane, or refuses it.

use std::sync::Arc;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use secrecy::ExposeSecret;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use toolshed_config::settings::TrustedHeaders;
use toolshed_dispatcher::audit::event::Outcome;
use toolshed_dispatcher::net::CorporateProxy;
use toolshed_filter::link::proves;
use toolshed_mcp::headers::Headers;
use toolshed_policy::narrowing::{Destination, NARROWING_HEADER};
use toolshed_policy::refusal::Reason;

use super::{Denial, Fence, LANE_HEADER, Lane, ORIGIN_HEADER, Passage};
use crate::profile::Server;
use crate::profile::authz::header_change::Action;
use crate::profile::authz::{
    Allowed, CheckRequest, CheckResponse, Denied, Header, HeaderChange, HttpRequest, Status,
};
use crate::profile::traffic::Course;

impl Fence {
    pub(super) async fn gate(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let check = tower::service_fn(move |check: tonic::Request<CheckRequest>| {
            let (fence, asked) = (self.clone(), check.into_inner().attributes);
            let asked = asked.and_then(|asked| asked.request?.http).unwrap_or_default();
            async move { Ok(tonic::Response::new(fence.check(&asked).await)) }
        });
        Grpc::new(ProstCodec::<CheckResponse, CheckRequest>::default()).unary(check, request).await
    }

    async fn check(&self, request: &HttpRequest) -> CheckResponse {
        let headers: Headers =
            request.headers.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        let offered = headers.get(header::PROXY_AUTHORIZATION.as_str()).unwrap_or_default();
        let is_in_tunnel = headers.get(ORIGIN_HEADER).is_some();
        if !is_in_tunnel && !proves(offered.as_bytes(), &self.plan.proxy_authorization) {
            // Not recorded: many clients wait to be asked, and strangers must not fill the log.
            let status = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            return denied(Denial {
                challenge: Some((header::PROXY_AUTHENTICATE, r#"Basic realm="toolshed""#.into())),
                ..Denial::new(status, Reason::PolicyDenied, "this proxy serves only its own run")
            });
        }
        let mut passage = Passage::new();
        match self.choose(request, &headers, &mut passage).await {
            Ok(allowed) => CheckResponse {
                status: Some(Status::default()),
                allowed: Some(allowed),
                denied: None,
            },
            Err(denial) => {
                self.record_denial(&passage, &denial).await;
                denied(denial)
            }
        }
    }

    async fn choose<'a>(
        &'a self,
        request: &HttpRequest,
        headers: &Headers,
        passage: &mut Passage<'a>,
    ) -> Result<Allowed, Denial> {
        let HttpRequest { method, host, path, .. } = request;
        let traffic = &self.plan.traffic;
        if method == "CONNECT" {
            let to = Destination::parse("https", host, "/")?;
            passage.host = Some(to.host.clone());
            if !traffic.profile.inspects(&to)? {
                return self.pass(&to, passage).await;
            }
            let (receipt, done) = tokio::sync::oneshot::channel();
            let _ = self.orders.send((to.host, receipt));
            let _ = done.await;
            return Ok(down(Lane::Inspect, []));
        }
        let origin =
            headers.get(ORIGIN_HEADER).map_or_else(|| format!("http://{host}"), str::to_owned);
        passage.host = Some(Destination::at(&origin, "/")?.host);
        let to = Destination::at(&origin, path)?;
        to.check_host_header(host)?;
        match traffic.course(method, &to, headers).map_err(|obstacle| passage.meets(obstacle))? {
            Course::Untouched => self.pass(&to, passage).await,
            Course::Tools(server) if self.plan.access.remote.is_none() => {
                passage.is_to(server);
                self.to_filter(server, headers).await
            }
            Course::Tools(_) | Course::Relay(_) => {
                Ok(down(Lane::Relay, [(ORIGIN_HEADER, &*origin)]))
            }
        }
    }

    async fn pass(&self, to: &Destination, passage: &Passage<'_>) -> Result<Allowed, Denial> {
        let target = Destination { path: "/".into(), query: None, ..to.clone() }.url();
        let proxy = CorporateProxy::toward(&target.parse().map_err(Denial::unavailable)?);
        let proxy = proxy.map_err(Denial::unavailable)?;
        self.record(passage, Outcome::Relayed).await?;
        let Some(proxy) = proxy else { return Ok(down(Lane::Direct, [])) };
        let login = proxy.authorization.as_ref().and_then(|login| login.to_str().ok());
        let lane = Lane::Proxy(if to.is_https { "https" } else { "http" });
        Ok(down(lane, login.map(|login| ("proxy-authorization", login))))
    }

    /// The filter takes our word for who is calling, as it would any enforcer's.
    async fn to_filter(&self, server: &Server, headers: &Headers) -> Result<Allowed, Denial> {
        let pinned =
            self.pinned.get(&server.name).ok_or_else(|| Denial::unavailable("no server"))?;
        let login = headers.get(&server.auth.header).filter(|login| !login.is_empty());
        let handle = pinned.admit(&self.plan, server, login).await?;
        let TrustedHeaders { secret_header, agent_header, .. } = TrustedHeaders::default();
        let vouching = [
            (&*secret_header, self.plan.proof.expose_secret()),
            (&*agent_header, &self.plan.agent),
            ("authorization", &format!("Bearer {handle}")),
            (NARROWING_HEADER, &self.plan.traffic.profile.narrowing(server).encode()),
        ];
        Ok(down(Lane::Server(&server.name), vouching))
    }
}

fn down<'h>(lane: Lane, headers: impl IntoIterator<Item = (&'h str, &'h str)>) -> Allowed {
    let mut headers: Vec<_> = headers.into_iter().map(set).collect();
    headers.push(set((LANE_HEADER, &lane.to_string())));
    // Envoy removes after it sets, and the run's own secret must go no further.
    let ours = header::PROXY_AUTHORIZATION.to_string();
    let is_replaced = headers.iter().flat_map(|change| &change.header).any(|set| set.key == ours);
    Allowed { headers, headers_to_remove: Vec::from_iter((!is_replaced).then_some(ours)) }
}

fn denied(denial: Denial) -> CheckResponse {
    let challenge = denial.challenge.iter().map(|(name, value)| set((name.as_str(), value)));
    let denied = Denied {
        status: Some(Status { code: denial.status.as_u16().into() }),
        headers: challenge.collect(),
        body: denial.text(),
    };
    let status = Status { code: tonic::Code::PermissionDenied.into() };
    CheckResponse { status: Some(status), denied: Some(denied), allowed: None }
}

fn set((name, value): (&str, &str)) -> HeaderChange {
    let header = Header { key: name.to_owned(), value: value.to_owned() };
    HeaderChange { header: Some(header), action: Action::Overwrite.into() }
}
