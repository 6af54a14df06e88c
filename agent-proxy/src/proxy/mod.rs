//! The dispatcher's part in `toolshed run`.
//!
//! Envoy asks the `gate` about each of the agent's requests, and routes it down the [`Lane`] named
//! in the answer. MCP requests go through the filter to a [`Dispatcher`](toolshed_dispatcher::dispatcher::Dispatcher) that holds
//! that one server's tools (`pinned`). Other requests to the profile's hosts go to the `relay`.

mod access;
mod gate;
mod passage;
mod pinned;
mod plan;
mod relay;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

pub use access::{Access, ListError, Remote};
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use passage::{Denial, Passage};
use pinned::Pinned;
pub use plan::{LANE_HEADER, Lane, ORIGIN_HEADER, Plan, Sockets};
use tokio::sync::{mpsc, oneshot};
use toolshed_config::settings::LinkAddress;
use toolshed_dispatcher::audit::AuditLog;
use toolshed_dispatcher::audit::event::{Event, Outcome};
use toolshed_dispatcher::net::listener::Listener;
use toolshed_dispatcher::setup::SetupError;

use crate::profile::Mask;

/// Each host that Envoy is about to end TLS for. The tunnel waits until the receipt is dropped.
pub type CertificateOrders = mpsc::UnboundedReceiver<CertificateOrder>;
type CertificateOrder = (String, oneshot::Sender<Infallible>);

pub struct Fence {
    pub plan: Plan,
    orders: mpsc::UnboundedSender<CertificateOrder>,
    pinned: BTreeMap<String, Pinned>,
    mask: Mask,
    clients: relay::Clients,
    audit: AuditLog,
}

impl Fence {
    pub async fn start(plan: Plan) -> Result<(Arc<Self>, CertificateOrders), SetupError> {
        let mut pinned = BTreeMap::new();
        for (position, server) in plan.local_servers().enumerate() {
            let listener = bind(&plan.sockets.server(position)).await?;
            pinned.insert(server.name.clone(), Pinned::new(&plan, server, listener)?);
        }
        let (mask, audit) = (plan.access.mask()?, AuditLog::open(&plan.settings.audit)?);
        let (orders, ordered) = mpsc::unbounded_channel();
        let fence =
            Arc::new(Self { plan, orders, pinned, mask, clients: relay::Clients::new(), audit });
        fence.serve(bind(&fence.plan.sockets.gate()).await?, Self::gate);
        fence.serve(bind(&fence.plan.sockets.relay()).await?, Self::relay);
        Ok((fence, ordered))
    }

    /// Lists, and so pins, the tools of each server that needs no login from the agent. Gives a
    /// warning for each that failed, which is tried again when the agent asks for it.
    pub async fn list_servers(&self) -> Vec<(&str, String)> {
        let warnings = self.plan.traffic.profile.servers.values().map(|server| async {
            let warning = match self.pinned.get(&server.name) {
                Some(_) if server.binding.is_none() => return None,
                Some(pinned) => pinned.pin(&self.plan, server, None).await.err()?.message,
                None => match self.plan.access.list(&self.plan.traffic.profile, server).await {
                    Ok(tools) => tools.is_empty().then_some(Remote::GRANTS_NOTHING)?.to_owned(),
                    Err(error) => format!("cannot list its tools at the gateway: {error}"),
                },
            };
            Some((server.name.as_str(), warning))
        });
        join_all(warnings).await.into_iter().flatten().collect()
    }

    /// Waits for the audit events that are still queued.
    pub async fn finish(&self) {
        join_all(self.pinned.values().map(Pinned::flush)).await;
        self.audit.flush().await;
    }

    fn serve<F>(self: &Arc<Self>, listener: Listener, handle: fn(Arc<Self>, Request<Incoming>) -> F)
    where
        F: Future<Output = Response<tonic::body::Body>> + Send + 'static,
    {
        let fence = self.clone();
        let service = hyper::service::service_fn(move |request| {
            let response = handle(fence.clone(), request);
            async move { Ok::<_, Infallible>(response.await) }
        });
        tokio::spawn(async move {
            let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            http.max_concurrent_streams(None)
                .max_header_list_size(128 * 1024)
                .adaptive_window(true);
            loop {
                let stream = TokioIo::new(listener.accept().await);
                tokio::spawn(http.serve_connection(stream, service.clone()));
            }
        });
    }

    async fn record(&self, passage: &Passage<'_>, outcome: Outcome) -> Result<(), Denial> {
        let has_placeholder = |text: &&str| {
            let mut placeholders = self.plan.traffic.placeholders.values();
            placeholders.any(|placeholder| text.contains(placeholder))
        };
        let event = Event {
            event_id: &passage.event_id,
            agent: &self.plan.agent,
            tool: &passage.tool,
            server: passage.server.map(|server| server.name.as_str()),
            binding: passage.binding.as_deref(),
            host: passage.host.as_deref().filter(|host| !has_placeholder(host)),
            outcome,
            execution_status: matches!(outcome, Outcome::Refused(_))
                .then_some(passage.execution_status),
            ..Event::default()
        };
        self.audit.record(&event).await.map_err(|refusal| {
            Denial::new(StatusCode::SERVICE_UNAVAILABLE, refusal.reason, refusal.message)
        })
    }

    async fn record_denial(&self, passage: &Passage<'_>, denial: &Denial) {
        // It is refused whether or not that can be written down.
        let _ = self.record(passage, Outcome::Refused(denial.reason)).await;
    }
}

async fn bind(socket: &Path) -> Result<Listener, SetupError> {
    Listener::bind(&LinkAddress::Unix(socket.to_owned())).await.map_err(SetupError::file(socket))
}
