//! Accounting for the memory that the host holds on a caller's behalf, which it does not bound itself.

use super::gauge::{Gauge, Reservation};

/// What the host holds for a request that has no body yet.
const REQUEST_OVERHEAD_BYTES: usize = 16 * 1024;
/// A caller may always hold this much, so that no number of large uploads can stop small requests.
const GUARANTEED_BYTES: usize = 1 << 20;
const CAPACITY_IN_LARGEST_REQUESTS: usize = 64;
const MIN_CAPACITY_BYTES: usize = 256 << 20;

/// Whether a caller that has `held` bytes of a shared budget may take `requested` of the `free` ones.
///
/// Except with its first reservation, it must leave as much free as it then holds. One caller
/// therefore cannot exhaust the budget.
pub fn is_fair_share(held: usize, requested: usize, free: usize) -> bool {
    let free_after = free.checked_sub(requested);
    free_after.is_some_and(|free_after| held == 0 || held + requested <= free_after)
}

/// One worker's memory for requests that have not yet been answered or dispatched.
pub(super) struct RequestBudget {
    capacity: usize,
    used: Gauge,
}

/// One request's part of the [`RequestBudget`], and of its caller's total.
pub(super) struct RequestReservation {
    _in_worker: Reservation,
    _in_caller: Reservation,
}

impl RequestBudget {
    pub(super) fn new(max_request_bytes: usize) -> Self {
        let capacity = max_request_bytes.saturating_mul(CAPACITY_IN_LARGEST_REQUESTS);
        Self { capacity: capacity.max(MIN_CAPACITY_BYTES), used: Gauge::default() }
    }

    /// `caller` counts the other requests of the same caller.
    pub(super) fn try_reserve(
        &self,
        caller: &Gauge,
        body_size: usize,
    ) -> Option<RequestReservation> {
        let (held, bytes) = (caller.get(), body_size + REQUEST_OVERHEAD_BYTES);
        let free = self.capacity.saturating_sub(self.used.get());
        (held + bytes <= GUARANTEED_BYTES || is_fair_share(held, bytes, free)).then(|| {
            RequestReservation {
                _in_worker: self.used.reserve(bytes),
                _in_caller: caller.reserve(bytes),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    const BODY_BYTES: usize = 4 << 20;

    fn fill(budget: &RequestBudget, caller: &Gauge, size: usize) -> Vec<RequestReservation> {
        std::iter::from_fn(|| budget.try_reserve(caller, size)).collect()
    }

    #[test]
    fn one_caller_leaves_half_to_the_others_whatever_the_size_of_its_requests() {
        for size in [0, 1000, BODY_BYTES] {
            let (budget, caller) = (RequestBudget::new(BODY_BYTES), Gauge::default());
            let stalled = fill(&budget, &caller, size);
            assert!((120 << 20..=128 << 20).contains(&caller.get()), "{size}");
            assert!(fill(&budget, &Gauge::default(), BODY_BYTES).len() >= 15);
            drop(stalled);
            assert_eq!((caller.get(), budget.used.get()), (0, 0));
        }
    }

    #[test]
    fn a_small_request_fits_when_many_callers_have_filled_the_budget() {
        let budget = RequestBudget::new(BODY_BYTES);
        let _stalled: Vec<_> = (0..20).map(|_| fill(&budget, &Gauge::default(), 500_000)).collect();
        assert!(budget.try_reserve(&Gauge::default(), BODY_BYTES).is_none());
        assert!(budget.try_reserve(&Gauge::default(), 500_000).is_some());
    }
}
