//! Sharing one concurrency limit fairly among callers.
//!
//! A free slot goes to the waiting caller that holds the fewest. A caller that has had to wait
//! behind a heavier one also gets a slot reserved, so that its next calls do not wait at all.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use lru::LruCache;
use tokio::sync::oneshot;
use toolshed_policy::caller::CallerId;

pub(super) const RESERVATION_TIME: Duration = Duration::from_secs(10);
const MAX_RESERVATIONS: usize = 64;
/// One slot in this many is never given to a caller that holds half of all slots.
const HEADROOM_RATIO: u32 = 64;

pub(super) struct FairQueue {
    pub(super) limit: u32,
    pub(super) in_use: u32,
    held: HashMap<CallerId, u32>,
    /// Callers in round-robin order, each with its calls in order of arrival.
    waiting: LruCache<CallerId, VecDeque<oneshot::Sender<()>>>,
    /// When each caller's reservation ends.
    reservations: LruCache<CallerId, Duration>,
}

pub(super) struct Ticket {
    /// Resolves once the slot is the caller's.
    pub(super) granted: oneshot::Receiver<()>,
    /// Another caller holds more slots and wants more, so this one is below its fair share.
    pub(super) is_below_share: bool,
}

impl FairQueue {
    pub(super) fn new(limit: u32) -> Self {
        let (waiting, reservations) = (LruCache::unbounded(), LruCache::unbounded());
        Self { limit, in_use: 0, held: HashMap::new(), waiting, reservations }
    }

    /// Takes a slot at once, or joins the queue.
    pub(super) fn acquire(&mut self, caller: CallerId, now: Duration) -> Result<(), Ticket> {
        if self.waiting.is_empty() && self.may_take(caller, now) {
            self.take(caller);
            return Ok(());
        }
        let (held, demand) = (self.count_held(caller), self.count_demand(caller));
        let is_heavier = |(&other, &count): (&CallerId, &u32)| {
            count > held && self.count_demand(other) >= demand + 2
        };
        let is_below_share = self.held.iter().any(is_heavier);
        if is_below_share {
            self.reservations.put(caller, now + RESERVATION_TIME);
            if self.reservations.len() > MAX_RESERVATIONS {
                self.reservations.pop_lru();
            }
        }
        let (sender, granted) = oneshot::channel();
        match self.waiting.peek_mut(&caller) {
            Some(calls) => calls.push_back(sender),
            None => drop(self.waiting.put(caller, [sender].into())),
        }
        self.grant_free_slots(now);
        Err(Ticket { granted, is_below_share })
    }

    pub(super) fn release(&mut self, caller: CallerId, now: Duration) {
        self.in_use = self.in_use.saturating_sub(1);
        match self.held.get_mut(&caller) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.held.remove(&caller)),
        }
        self.grant_free_slots(now);
    }

    /// Leaves the queue, and gives back a slot that was granted but never received.
    pub(super) fn cancel(&mut self, caller: CallerId, ticket: &mut Ticket, now: Duration) {
        ticket.granted.close();
        if ticket.granted.try_recv().is_ok() {
            return self.release(caller, now);
        }
        let Some(calls) = self.waiting.peek_mut(&caller) else { return };
        while calls.front().is_some_and(oneshot::Sender::is_closed) {
            calls.pop_front();
        }
        if calls.is_empty() {
            self.waiting.pop(&caller);
        }
    }

    pub(super) fn grant_free_slots(&mut self, now: Duration) {
        while self.in_use < self.limit
            && let Some(caller) = self.find_lightest_waiter()
            && self.may_take(caller, now)
            && let Some(mut calls) = self.waiting.pop(&caller)
        {
            if calls.pop_front().is_some_and(|call| call.send(()).is_ok()) {
                self.take(caller);
            }
            if !calls.is_empty() {
                self.waiting.put(caller, calls);
            }
        }
    }

    /// At most `limit` callers hold a slot, so the search for one that holds none is short.
    fn find_lightest_waiter(&self) -> Option<CallerId> {
        let list_waiters = || self.waiting.iter().rev().map(|(caller, _)| *caller);
        let without_slot = list_waiters().find(|caller| self.count_held(*caller) == 0);
        without_slot.or_else(|| list_waiters().min_by_key(|caller| self.count_held(*caller)))
    }

    fn may_take(&self, caller: CallerId, now: Duration) -> bool {
        let (held, free) = (self.count_held(caller), self.limit.saturating_sub(self.in_use));
        if held == 0 {
            return free > 0;
        }
        let is_pending =
            |(other, end): &(&CallerId, &Duration)| **end > now && self.count_held(**other) == 0;
        let reserved =
            (self.reservations.iter().filter(is_pending).count() as u32).min(self.limit / 2);
        let headroom = if held >= self.limit / 2 { self.limit / HEADROOM_RATIO } else { 0 };
        free > reserved.max(headroom)
    }

    fn take(&mut self, caller: CallerId) {
        self.in_use += 1;
        *self.held.entry(caller).or_default() += 1;
    }

    fn count_held(&self, caller: CallerId) -> u32 {
        self.held.get(&caller).copied().unwrap_or_default()
    }

    fn count_demand(&self, caller: CallerId) -> usize {
        self.count_held(caller) as usize + self.waiting.peek(&caller).map_or(0, VecDeque::len)
    }
}
