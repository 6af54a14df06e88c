//! The audit log. A call queues its event and waits for a receipt; threads of the log's own do all
//! of the I/O, so a stalled volume refuses calls and blocks nothing.

mod aggregator;
pub mod event;
mod queue;
mod sink;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use aggregator::Aggregator;
use event::{CountedEvent, Event, Outcome};
use parking_lot::Mutex;
use queue::{Durability, EntryId, Queue, Receipt};
use sink::Sink;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use toolshed_config::settings::Audit;
use toolshed_mcp::wire::ExecutionStatus;
use toolshed_policy::refusal::{Reason, Refusal};

use crate::clock::uptime;
use crate::setup::SetupError;

const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AuditLog(Arc<Shared>);

#[derive(Default)]
struct Shared {
    aggregator: Mutex<Aggregator>,
    queue: Mutex<Queue>,
    has_entries: Notify,
    is_failing: AtomicBool,
    dropped_event_count: AtomicU64,
}

impl AuditLog {
    pub fn open(settings: &Audit) -> Result<Self, SetupError> {
        let (path, shared) = (settings.path.as_deref(), Arc::<Shared>::default());
        Sink::open(path)
            .and_then(|sink| writer::spawn(shared.clone(), sink))
            .map_err(SetupError::file(path.unwrap_or(Path::new("standard output"))))?;
        Ok(Self(shared))
    }

    /// Resolves once `event` is written, or counted as a repeated refusal. After an error the caller
    /// must not do what the event says, and the event is retracted.
    pub async fn record(&self, event: &Event<'_>) -> Result<(), Refusal> {
        let is_refusal = matches!(event.outcome, Outcome::Refused(_));
        if is_refusal && self.is_failing() {
            // The agent's answer would be the same after a second timeout.
            self.queue(event);
            return Err(refuse(event));
        }
        if self.0.aggregate(event) {
            return Ok(());
        }
        let (receipt, written) = oneshot::channel();
        let entry_id = self.0.push_event(event, Some(receipt));
        if let Ok(Ok(())) = timeout(WRITE_TIMEOUT, written).await {
            return Ok(());
        }
        self.0.report_failure(format_args!("no write within {} s", WRITE_TIMEOUT.as_secs()));
        if !is_refusal {
            self.retract(event, entry_id);
        }
        Err(refuse(event))
    }

    /// Records `event` without waiting for it.
    pub(crate) fn queue(&self, event: &Event<'_>) {
        if !self.0.aggregate(event) {
            self.0.push_event(event, None);
        }
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.0.is_failing.load(Ordering::Relaxed)
    }

    pub(crate) fn count_dropped_events(&self) -> u64 {
        self.0.dropped_event_count.load(Ordering::Relaxed)
    }

    /// Waits for all that is queued or counted.
    pub async fn flush(&self) {
        self.0.push_counted_events();
        let (receipt, written) = oneshot::channel();
        self.0.push_line(Vec::new(), Durability::Written, Some(receipt));
        if !matches!(timeout(WRITE_TIMEOUT, written).await, Ok(Ok(()))) {
            tracing::error!("the audit log did not take its last events");
        }
    }

    /// Takes back an event that turned out to be untrue. If the kernel already has its line, the
    /// refusal follows that line under the same id.
    fn retract(&self, event: &Event, entry_id: Option<EntryId>) {
        let is_removed = entry_id.is_none_or(|id| self.0.queue.lock().remove(id));
        match event.outcome {
            Outcome::Ok | Outcome::ToolError => self.queue(&Event {
                outcome: Outcome::Refused(Reason::AuditUnavailable),
                execution_status: Some(ExecutionStatus::Executed),
                ..event.clone()
            }),
            Outcome::Started if is_removed => self.0.aggregator.lock().forget_start(event.event_id),
            // These precede their action, and whoever recorded one records its refusal.
            _ => {}
        }
    }
}

fn refuse(event: &Event) -> Refusal {
    match event.outcome {
        Outcome::Ok | Outcome::ToolError => Reason::AuditUnavailable
            .because(
                "The tool ran, but that could not be recorded, so its result is withheld. \
                 Tell the gateway's operator.",
            )
            .with_execution_status(ExecutionStatus::Executed),
        _ => Reason::AuditUnavailable.because(
            "The call could not be recorded, so it is refused. Tell the gateway's operator.",
        ),
    }
}

impl Shared {
    /// Returns whether `event` was counted, and so needs no line of its own.
    fn aggregate(&self, event: &Event) -> bool {
        let push_evicted = |counted| self.push_counted_event(&counted);
        self.aggregator.lock().aggregate(event, uptime, push_evicted)
    }

    fn push_counted_events(&self) {
        // Locked throughout, so that `flush` cannot overtake the writer's periodic call.
        let mut aggregator = self.aggregator.lock();
        aggregator
            .take_counted_events()
            .iter()
            .for_each(|counted| self.push_counted_event(counted));
    }

    fn push_counted_event(&self, counted: &CountedEvent) {
        if let Ok(line) = counted.to_line(jiff::Timestamp::now()) {
            self.push_line(line, Durability::Written, None);
        }
    }

    fn push_event(&self, event: &Event, receipt: Option<Receipt>) -> Option<EntryId> {
        let durability = match event.outcome {
            Outcome::Started
            | Outcome::Approved
            | Outcome::Denied
            | Outcome::CredentialSet
            | Outcome::CredentialRevoked => Durability::Synced,
            _ => Durability::Written,
        };
        self.push_line(event.to_line(jiff::Timestamp::now()).ok()?, durability, receipt)
    }

    fn push_line(
        &self,
        line: Vec<u8>,
        durability: Durability,
        receipt: Option<Receipt>,
    ) -> Option<EntryId> {
        let entry_id = self.queue.lock().push(line, durability, receipt);
        if entry_id.is_none() {
            self.dropped_event_count.fetch_add(1, Ordering::Relaxed);
        }
        self.has_entries.notify_one();
        entry_id
    }

    fn report_failure(&self, cause: impl std::fmt::Display) {
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            tracing::error!("calls are refused: cannot write the audit log: {cause}");
        }
    }
}
