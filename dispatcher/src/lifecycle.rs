//! Whether the dispatcher wants calls, and how it stops: unready, then draining, then cutting off.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use toolshed_config::settings::{self, LinkAddress};
use toolshed_policy::refusal::{Reason, Refusal};

/// The whole server, and its one service.
const HEALTH_SERVICES: [&str; 2] = ["", "toolshed.v1.Dispatcher"];
/// How long the calls that were cut off get to tell their agents.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Lifecycle {
    delay: Duration,
    deadline: Duration,
    ready: AtomicBool,
    has_local_filter: AtomicBool,
    health: HealthReporter,
    active_calls: AtomicU32,
    cut_off: CancellationToken,
}

struct Active<'a>(&'a AtomicU32);

impl Lifecycle {
    pub(crate) fn new(settings: &settings::Dispatcher) -> Self {
        Self {
            delay: settings.drain_delay_seconds.map(|delay| delay.duration()).unwrap_or_default(),
            deadline: settings.drain_seconds.duration(),
            ready: AtomicBool::new(false),
            has_local_filter: AtomicBool::new(false),
            health: HealthReporter::new(),
            active_calls: AtomicU32::new(0),
            cut_off: CancellationToken::new(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Tells where the filter connects, which decides whether readiness follows it.
    pub fn set_link_address(&self, address: &LinkAddress) {
        let is_local = match address {
            LinkAddress::Tcp(address) => address.ip().is_loopback(),
            LinkAddress::Unix(_) => true,
        };
        self.has_local_filter.store(is_local, Ordering::Relaxed);
    }

    pub(crate) fn has_local_filter(&self) -> bool {
        self.has_local_filter.load(Ordering::Relaxed)
    }

    pub async fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in HEALTH_SERVICES {
            self.health.set_service_status(service, status).await;
        }
    }

    /// Fails readiness, and resolves once balancers have had time to see that. The deadline for
    /// calls in flight runs from then; Ctrl-C brings it forward.
    pub async fn begin_drain(&self) {
        let delay = if self.is_ready() { self.delay } else { Duration::ZERO };
        self.set_ready(false).await;
        tracing::info!(calls = self.active_calls(), "draining");
        let (cut_off, patience) = (self.cut_off.clone(), delay + self.deadline);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(patience, tokio::signal::ctrl_c()).await;
            cut_off.cancel();
        });
        self.cut_off.run_until_cancelled(sleep(delay)).await;
    }

    /// Waits for `work`, but only a moment past the drain's deadline.
    pub async fn wait_for(&self, work: impl Future<Output = ()>) {
        let mut work = std::pin::pin!(work);
        if self.cut_off.run_until_cancelled(&mut work).await.is_none() {
            let _ = tokio::time::timeout(LAST_WORDS, work).await;
        }
    }

    /// Once Envoy has gone, waits for its calls to notice, so that each is recorded as cancelled.
    pub async fn wait_for_cancellations(&self) {
        let all_ended = async {
            while self.active_calls() > 0 {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(LAST_WORDS, all_ended).await;
    }

    /// Counts a call as active, and ends it at the drain's deadline.
    pub(crate) async fn unless_cut_off<T>(
        &self,
        call: impl Future<Output = Result<T, Refusal>> + Unpin,
    ) -> Result<T, Refusal> {
        let _active = Active::among(&self.active_calls);
        self.cut_off.run_until_cancelled(call).await.unwrap_or_else(|| {
            Err(Reason::GatewayUnavailable.because(
                "The gateway shut down before the tool answered, so it may or may not have run. \
                 Retry, if the call is safe to repeat.",
            ))
        })
    }

    pub(crate) fn active_calls(&self) -> u32 {
        self.active_calls.load(Ordering::Relaxed)
    }

    pub(crate) fn health_service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.health.clone()))
    }

    /// A `Watch` never ends by itself, and would hold its connection open until the deadline.
    pub(crate) async fn end_health_watches(&self) {
        for service in HEALTH_SERVICES {
            self.health.clone().clear_service_status(service).await;
        }
    }
}

impl<'a> Active<'a> {
    fn among(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
