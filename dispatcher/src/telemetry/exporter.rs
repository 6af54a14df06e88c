//! Posting spans to a collector as OTLP/HTTP protobuf. A slow collector loses spans, never calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Uri, header};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::timeout;
use toolshed_config::settings::Telemetry;
use toolshed_config::settings::egress::Route;

use super::otlp::{self, KeyValue, Resource, Span};
use crate::net::{self, Fault, HttpClient};
use crate::setup::{self, SetupError};

const EXPORT_EVERY: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);
const MAX_QUEUED: usize = 8192;
const MAX_BATCH: usize = 1024;
const MAX_REPLY_BYTES: usize = 64 * 1024;
const PROTOBUF: HeaderValue = HeaderValue::from_static("application/x-protobuf");

pub(crate) struct Exporter {
    client: HttpClient,
    uri: Uri,
    headers: HeaderMap,
    resource: Resource,
    queued: Mutex<Vec<Span>>,
    /// Whether the last post failed. Held while posting, so that `finish` waits for one under way.
    failing: tokio::sync::Mutex<bool>,
    dropped: AtomicU64,
}

impl Exporter {
    pub(super) fn start(settings: &Telemetry) -> Result<Option<Arc<Self>>, SetupError> {
        let Some(url) = &settings.otlp_url else { return Ok(None) };
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, PROTOBUF)]);
        if let Some(name) = settings.otlp_authorization_env.as_deref() {
            let value = net::secret_header(name, setup::secret(name)?.expose_secret())?;
            headers.insert(header::AUTHORIZATION, value);
        }
        let service = [
            ("service.name", Some(settings.service_name.as_str())),
            ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ];
        let exporter = Arc::new(Self {
            client: HttpClient::new(Route::DIRECT, &settings.otlp_tls, PATIENCE)?,
            uri: net::uri(url)?,
            headers,
            resource: Resource { attributes: KeyValue::list(service) },
            queued: Mutex::default(),
            failing: false.into(),
            dropped: AtomicU64::new(0),
        });
        let running = exporter.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(EXPORT_EVERY).await;
                running.export().await;
            }
        });
        Ok(Some(exporter))
    }

    pub(super) fn queue(&self, span: Span) {
        let mut queued = self.queued.lock();
        if queued.len() < MAX_QUEUED {
            queued.push(span);
        } else {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    pub(super) async fn finish(&self) {
        let _ = timeout(PATIENCE_AT_EXIT, self.export()).await;
    }

    async fn export(&self) {
        let mut failing = self.failing.lock().await;
        let mut queued = std::mem::take(&mut *self.queued.lock()).into_iter();
        while queued.len() > 0 {
            let batch: Vec<_> = queued.by_ref().take(MAX_BATCH).collect();
            let count = batch.len() as u64;
            let posted = self.post(batch).await;
            if let Err(fault) = &posted {
                self.dropped.fetch_add(count, Ordering::Relaxed);
                if !*failing {
                    tracing::warn!("spans are being dropped: the collector: {fault}");
                }
            }
            *failing = posted.is_err();
        }
    }

    async fn post(&self, spans: Vec<Span>) -> Result<(), Fault> {
        let request = net::request("POST", self.uri.clone(), self.headers.clone());
        let body = otlp::encode(self.resource.clone(), spans);
        self.client.fetch(request, body, MAX_REPLY_BYTES, PATIENCE).await.map(drop)
    }
}
