//! Getting replies to the filter within bounded memory, however slowly a client reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use toolshed_config::settings::Results;
use toolshed_filter::link::call_frame::Kind;
use toolshed_filter::link::{CallFrame, MAX_FRAME_JSON};
use toolshed_filter::state_machine::is_fair_share;
use toolshed_policy::caller::CallerId;
use toolshed_policy::refusal::{Reason, Refusal};

/// Progress beyond this many unread frames is dropped.
const PROGRESS_BACKLOG: usize = 32;

pub(crate) type Frames = BoxStream<'static, CallFrame>;

#[derive(Clone)]
pub(crate) struct Outbox {
    budget: Arc<Mutex<UnreadBudget>>,
    write_timeout: Duration,
}

/// The bytes of large results that clients have not read yet.
struct UnreadBudget {
    free_bytes: usize,
    bytes_by_caller: HashMap<CallerId, usize>,
}

/// One result's part of the [`UnreadBudget`], which is returned on drop.
struct Reservation {
    budget: Arc<Mutex<UnreadBudget>>,
    caller: CallerId,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut budget = self.budget.lock();
        budget.free_bytes += self.bytes;
        match budget.bytes_by_caller.get_mut(&self.caller) {
            Some(held) if *held > self.bytes => *held -= self.bytes,
            _ => drop(budget.bytes_by_caller.remove(&self.caller)),
        }
    }
}

/// The end of a call. Its JSON may be too large for one frame.
pub(crate) struct Reply {
    pub(crate) frame: CallFrame,
    /// The share of the outbox that a large result takes until it has been read.
    reservation: Option<Reservation>,
}

impl Reply {
    pub(crate) fn small(kind: Kind, json: String) -> Self {
        Self {
            frame: CallFrame { kind: kind.into(), json: json.into(), ..CallFrame::default() },
            reservation: None,
        }
    }
}

pub(crate) struct Progress(mpsc::Sender<CallFrame>);

impl Progress {
    pub(crate) fn offer(&self, params: String) {
        let _ = self.0.try_send(Reply::small(Kind::Progress, params).frame);
    }
}

impl Outbox {
    pub(crate) fn new(settings: &Results) -> Self {
        let free_bytes = settings.max_unread_bytes.get() as usize;
        let budget = UnreadBudget { free_bytes, bytes_by_caller: HashMap::new() };
        Self {
            budget: Arc::new(Mutex::new(budget)),
            write_timeout: settings.write_timeout_ms.duration(),
        }
    }

    /// A result of one frame always fits, so clients that never read cannot stop small calls.
    pub(crate) fn admit(&self, caller: CallerId, result: String) -> Result<Reply, Refusal> {
        if result.len() <= MAX_FRAME_JSON {
            return Ok(Reply::small(Kind::Result, result));
        }
        let reservation = self.try_reserve(caller, result.len()).ok_or_else(|| {
            Reason::Busy.because(
                "The tool ran, but the gateway has no room for its large result. \
                 Retry later, if the call is safe to repeat.",
            )
        })?;
        Ok(Reply { reservation: Some(reservation), ..Reply::small(Kind::Result, result) })
    }

    fn try_reserve(&self, caller: CallerId, bytes: usize) -> Option<Reservation> {
        let mut budget = self.budget.lock();
        let held = budget.bytes_by_caller.get(&caller).copied().unwrap_or_default();
        if !is_fair_share(held, bytes, budget.free_bytes) {
            return None;
        }
        budget.free_bytes -= bytes;
        budget.bytes_by_caller.insert(caller, held + bytes);
        Some(Reservation { budget: self.budget.clone(), caller, bytes })
    }

    pub(crate) fn deliver(&self, reply: Reply) -> Frames {
        if reply.reservation.is_none() {
            return stream::iter([reply.frame]).boxed();
        }
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(self.clone().write(reply, sender));
        frames(receiver)
    }

    /// Runs a call that reports progress. Dropping the frames cancels it.
    pub(crate) fn deliver_live<F>(&self, call: impl FnOnce(Progress) -> F) -> Frames
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        let (outbox, call) = (self.clone(), call(Progress(sender.clone())));
        tokio::spawn(async move {
            tokio::select! {
                reply = call => outbox.write(reply, sender).await,
                () = sender.closed() => {}
            }
        });
        frames(receiver)
    }

    async fn write(
        self,
        Reply { frame, reservation: _reservation }: Reply,
        sender: mpsc::Sender<CallFrame>,
    ) {
        let mut parts = frame.json.chunks(MAX_FRAME_JSON).peekable();
        while let Some(part) = parts.next() {
            // Waiting for an empty channel keeps at most one part outside the outbox's count.
            let whole_channel = tokio::time::timeout(
                self.write_timeout,
                sender.reserve_many(sender.max_capacity()),
            );
            let Some(slot) = whole_channel.await.ok().and_then(|slots| slots.ok()?.next()) else {
                return;
            };
            // Copied, since a slice would keep the whole result alive after the deadline.
            slot.send(CallFrame {
                json: Bytes::copy_from_slice(part),
                more: parts.peek().is_some(),
                ..frame
            });
        }
    }
}

/// A result of `size` zero bytes, by which the filter paces a reply of its own.
pub(crate) fn stream_padding(size: usize) -> Frames {
    static ZEROS: [u8; MAX_FRAME_JSON] = [0; MAX_FRAME_JSON];
    let build_frame = move |offset| {
        let remaining: usize = size - offset;
        CallFrame {
            json: Bytes::from_static(&ZEROS).slice(..remaining.min(MAX_FRAME_JSON)),
            more: remaining > MAX_FRAME_JSON,
            ..CallFrame::default()
        }
    };
    stream::iter((0..size).step_by(MAX_FRAME_JSON).map(build_frame)).boxed()
}

fn frames(mut receiver: mpsc::Receiver<CallFrame>) -> Frames {
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}
