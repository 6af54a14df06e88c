//! What an operator sees. All that concerns a call is derived from its audit event, in `observe`.

pub(crate) mod counts;
mod exporter;
mod otlp;
pub(crate) mod refusals;
mod spans;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use counts::Counts;
use exporter::Exporter;
use parking_lot::Mutex;
use refusals::Refusals;
pub(crate) use spans::Trace;
use toolshed_config::settings;
use toolshed_mcp::wire::TraceContext;

use crate::audit::event::Event;
use crate::setup::SetupError;

pub(crate) struct Telemetry {
    /// Absent when nothing could read them.
    pub(crate) counts: Option<Mutex<Counts>>,
    pub(crate) refusals: Refusals,
    pub(crate) exporter: Option<Arc<Exporter>>,
    trace_ratio: f64,
    pub(crate) registry_is_valid: AtomicBool,
    pub(crate) count_dropped_log_lines: OnceLock<fn() -> usize>,
}

impl Telemetry {
    pub(crate) fn new(settings: &settings::Telemetry) -> Result<Self, SetupError> {
        Ok(Self {
            counts: settings.listen.map(|_| Mutex::default()),
            refusals: Refusals::default(),
            exporter: Exporter::start(settings)?,
            trace_ratio: settings.trace_ratio,
            registry_is_valid: AtomicBool::new(true),
            count_dropped_log_lines: OnceLock::new(),
        })
    }

    pub(crate) fn trace<'a>(&self, agents: Option<&'a TraceContext>) -> Trace<'a> {
        match self.exporter {
            Some(_) => Trace::begin(agents, self.trace_ratio),
            None => Trace::Passed(agents),
        }
    }

    /// Takes note of a call that has ended.
    pub(crate) fn observe(&self, event: &Event, trace: &Trace) {
        if let Some(counts) = &self.counts {
            counts.lock().add(event);
        }
        self.refusals.note(event);
        if let (Some(exporter), Trace::Recorded(span)) = (&self.exporter, trace) {
            exporter.queue(span.end(event));
        }
    }

    pub(crate) fn note_registry(&self, is_valid: bool) {
        self.registry_is_valid.store(is_valid, Ordering::Relaxed);
    }

    pub(crate) async fn flush(&self) {
        if let Some(exporter) = &self.exporter {
            exporter.finish().await;
        }
    }
}
