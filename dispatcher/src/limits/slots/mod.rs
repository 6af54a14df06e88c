//! Limits on calls in flight. A slot comes back when its guard drops: on timeout, cancellation or panic.

mod lease;
mod queue;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use lease::Lease;
use parking_lot::Mutex;
use queue::{FairQueue, Ticket};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::DropGuard;
use toolshed_policy::caller::CallerId;
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::Provider;

use crate::clock::uptime;
use crate::store::redis::Redis;

/// How many times longer than others a caller that is below its fair share may wait.
const FAIR_SHARE_WAIT_FACTOR: u32 = 40;

pub struct Slots(Mutex<FairQueue>);

/// Every limit that calls may still be counted against, by name. One that a reload has removed is
/// found here again while a call from before that reload is in flight.
#[derive(Default)]
pub(crate) struct SlotTable(HashMap<String, Weak<Slots>>);

/// A call's slots within its tool's limit and its provider's bulkhead.
pub(crate) struct Held<'a> {
    _tool: Option<Slot<'a>>,
    _provider: Slot<'a>,
    _lease: Option<DropGuard>,
}

/// A slot, or a position in the queue for one while `ticket` is present.
struct Slot<'a> {
    slots: &'a Slots,
    caller: CallerId,
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy)]
struct Wait {
    start: Instant,
    timeout: Duration,
}

/// Waits for all the slots that a call needs. Without Redis there is one replica, whose own
/// bulkhead is the shared limit.
pub(crate) async fn take<'a>(
    provider: &Provider,
    (tool_slots, bulkhead): (Option<&'a Slots>, &'a Slots),
    caller: CallerId,
    redis: Option<&Redis>,
    timeout: Duration,
) -> Result<Held<'a>, Refusal> {
    let lease = redis
        .filter(|_| provider.shared_concurrency)
        .map(|redis| Lease::new(redis, &provider.name, caller, provider.max_concurrency));
    hold(tool_slots, bulkhead, lease, caller, timeout).await
}

/// The narrowest slot comes first, so that calls queued for one tool do not fill its provider's bulkhead.
async fn hold<'a>(
    tool: Option<&'a Slots>,
    bulkhead: &'a Slots,
    lease: Option<Lease>,
    caller: CallerId,
    timeout: Duration,
) -> Result<Held<'a>, Refusal> {
    let wait = Wait { start: Instant::now(), timeout };
    Ok(Held {
        _tool: OptionFuture::from(tool.map(|it| it.acquire(caller, wait))).await.transpose()?,
        _provider: bulkhead.acquire(caller, wait).await?,
        _lease: OptionFuture::from(lease.map(|lease| lease.take(wait))).await.transpose()?,
    })
}

fn busy() -> Refusal {
    let message = "Too many calls are in flight, so the tool did not run. Retry in a moment.";
    Reason::Busy.because(message).retry_after(Duration::from_secs(1))
}

impl Wait {
    fn get_deadline(self, is_below_share: bool) -> Instant {
        self.start + self.timeout * if is_below_share { FAIR_SHARE_WAIT_FACTOR } else { 1 }
    }
}

impl Slots {
    /// How many are in use, and the limit.
    pub(crate) fn usage(&self) -> (u32, u32) {
        let queue = self.0.lock();
        (queue.in_use, queue.limit)
    }

    async fn acquire(&self, caller: CallerId, wait: Wait) -> Result<Slot<'_>, Refusal> {
        let ticket = self.0.lock().acquire(caller, uptime()).err();
        let mut slot = Slot { slots: self, caller, ticket };
        if let Some(Ticket { granted, is_below_share }) = &mut slot.ticket {
            let outcome = timeout_at(wait.get_deadline(*is_below_share), granted).await;
            outcome.ok().and_then(Result::ok).ok_or_else(busy)?;
            slot.ticket = None;
        }
        Ok(slot)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut queue = self.slots.0.lock();
        match &mut self.ticket {
            Some(ticket) => queue.cancel(self.caller, ticket, uptime()),
            None => queue.release(self.caller, uptime()),
        }
    }
}

impl SlotTable {
    /// The table for the next revision of the registry.
    pub(crate) fn carry_over(&self) -> Self {
        let live = self.0.iter().filter(|(_, slots)| slots.strong_count() > 0);
        Self(live.map(|(name, slots)| (name.clone(), slots.clone())).collect())
    }

    /// The slots of `name` under a new `limit`, against which calls in flight still count.
    pub(crate) fn set_limit(&mut self, name: &str, limit: u32) -> Arc<Slots> {
        let known = self.0.get(name).and_then(Weak::upgrade);
        let slots = known.unwrap_or_else(|| Arc::new(Slots(Mutex::new(FairQueue::new(limit)))));
        self.0.insert(name.to_owned(), Arc::downgrade(&slots));
        let mut queue = slots.0.lock();
        queue.limit = limit;
        queue.grant_free_slots(uptime());
        drop(queue);
        slots
    }
}

#[cfg(test)]
mod tests;
