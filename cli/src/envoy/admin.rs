//! Envoy's admin interface, on a private socket.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use toolshed_mcp::json::Json;

const POLL: Duration = Duration::from_millis(20);
/// Requests in flight, and bytes of replies that their clients have yet to take.
const UNFINISHED_WORK: &str = "/stats?type=Gauges&filter=\
    toolshed.downstream_rq_active|toolshed.downstream_cx_tx_bytes_buffered|http2.pending_send_bytes";

pub(crate) struct Admin(pub(crate) PathBuf);

impl Admin {
    /// Waits until one of Envoy's certificates is for `host`.
    pub(crate) async fn presents(&self, host: &str) {
        let name = format!("\"{host}\"");
        while !self.ask("GET", "/certs").await.is_ok_and(|listed| listed.contains(&name)) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Waits until Envoy serves, and gives the port of its first listener.
    pub(crate) async fn listening_port(&self) -> anyhow::Result<u16> {
        while !self.ask("GET", "/ready").await.is_ok_and(|state| state.trim() == "LIVE") {
            tokio::time::sleep(POLL).await;
        }
        let listeners = self.ask("GET", "/listeners?format=json").await?;
        let listeners = Json::parse(&listeners)?;
        let port = listeners.at("listener_statuses.0.local_address.socket_address.port_value");
        Ok(port.and_then(Json::as_number).context("Envoy reports no listener")?.parse()?)
    }

    /// Asks clients to reconnect elsewhere, serves those who still come for `settle`, and drains.
    /// On SIGTERM, Envoy would drop its calls in flight.
    pub(crate) async fn drain_after(&self, settle: Duration) -> anyhow::Result<()> {
        self.ask("POST", "/healthcheck/fail").await?;
        tokio::time::sleep(settle).await;
        self.drain().await;
        Ok(())
    }

    /// Closes the listener, and waits until every reply has left Envoy, or Envoy has gone.
    pub(crate) async fn drain(&self) {
        // The first makes Envoy close each open connection after its next reply.
        for path in ["/healthcheck/fail", "/drain_listeners"] {
            let _ = self.ask("POST", path).await;
        }
        let is_busy = |gauges: String| gauges.lines().any(|gauge| !gauge.ends_with(": 0"));
        while self.ask("GET", UNFINISHED_WORK).await.is_ok_and(is_busy) {
            tokio::time::sleep(POLL).await;
        }
    }

    async fn ask(&self, method: &str, path: &str) -> anyhow::Result<String> {
        let stream = TokioIo::new(UnixStream::connect(&self.0).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = hyper::Request::builder().method(method).uri(path).header("host", "admin");
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        Ok(String::from_utf8(response.into_body().collect().await?.to_bytes().into())?)
    }
}
