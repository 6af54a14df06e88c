//! Telling a chat or paging service that a request waits. It never sees the arguments.

use std::time::Duration;

use http::{Request, Uri, header};
use secrecy::ExposeSecret;
use serde_json::json;
use toolshed_config::settings::ClientTls;
use toolshed_config::settings::egress::Route;

use crate::approvals::request;
use crate::clock::timestamp;
use crate::net::{self, HttpClient};
use crate::setup::{self, SetupError};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 10;

pub(super) struct Webhook {
    client: HttpClient,
    /// Often a secret in itself.
    uri: Uri,
}

impl Webhook {
    pub(super) fn new(variable: &str) -> Result<Self, SetupError> {
        let uri = setup::secret(variable)?.expose_secret().parse::<Uri>().ok();
        let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        Ok(Self {
            uri: uri.ok_or_else(|| SetupError::unusable(variable, "it is not an HTTP URL"))?,
            client: HttpClient::new(Route::DIRECT, &ClientTls::default(), PATIENCE)?,
        })
    }

    /// One attempt, in the background: the request can be listed and decided either way.
    pub(super) fn announce(&self, request: &request::Request) {
        let (id, call) = (request.id.clone(), &request.call);
        let body = json!({
            "version": 1,
            "event": "approval_required",
            "id": id,
            "agent": call.agent,
            "user": call.user,
            "tool": call.tool,
            "risk": call.risk,
            "environment": call.environment,
            "expires_at": timestamp(request.expires_at_ms),
            // Chat services render markup, so this names only what the registry and we chose.
            "text": format!("A call to {} waits for approval: {id}", call.tool),
        });
        let post = Request::post(&self.uri).header(header::CONTENT_TYPE, net::JSON);
        let client = self.client.clone();
        tokio::spawn(async move {
            if let Err(fault) =
                client.fetch(post, body.to_string(), MAX_REPLY_BYTES, PATIENCE).await
            {
                tracing::warn!(approval_id = id, "the webhook was not told: {fault}");
            }
        });
    }
}
