//! One caller's use of a worker's time. A worker serves nobody else while it parses or validates.
//!
//! Each request has an allowance that ordinary requests stay far below. Time beyond it accumulates,
//! and unused allowance is subtracted, which absorbs the moments in which the thread was preempted.

use std::time::Duration;

const ALLOWANCE_PER_REQUEST: Duration = Duration::from_millis(1);
const ALLOWANCE_PER_SERVED_BYTE: Duration = Duration::from_nanos(10);
const MAX_EXCESS: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(8);
/// After the first overrun, the second and so on. The first may only be a schema's compilation.
const DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];
const OVERRUN_EXPIRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub(super) struct CpuBudget {
    excess: Duration,
    overrun_count: usize,
    resume_at: Duration,
}

impl CpuBudget {
    /// `served_bytes` is the size of the request and its local reply, or 0 if it was refused.
    #[must_use]
    pub(super) fn charge(self, elapsed: Duration, served_bytes: usize, now: Duration) -> Self {
        let byte_count = served_bytes.try_into().unwrap_or(u32::MAX);
        let allowance = ALLOWANCE_PER_REQUEST + ALLOWANCE_PER_SERVED_BYTE * byte_count;
        let excess = (self.excess + elapsed).saturating_sub(allowance);
        if excess <= MAX_EXCESS {
            return Self { excess, ..self };
        }
        let earlier_count = if self.has_recent_overrun(now) { self.overrun_count } else { 0 };
        Self {
            excess: Duration::ZERO,
            overrun_count: earlier_count.saturating_add(1),
            resume_at: now + DELAYS.get(earlier_count).copied().unwrap_or(MAX_DELAY),
        }
    }

    /// How long the caller's requests must wait before they are parsed.
    pub(super) fn get_delay(self, now: Duration) -> Option<Duration> {
        // A longer one would mean that the host's clock was set back.
        self.resume_at.checked_sub(now).filter(|delay| !delay.is_zero() && *delay <= MAX_DELAY)
    }

    pub(super) fn has_recent_overrun(self, now: Duration) -> bool {
        self.overrun_count > 0 && now < self.resume_at + OVERRUN_EXPIRY
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn repeated_overruns_wait_longer_until_they_expire() {
        let (mut budget, mut now) = (CpuBudget::default(), ms(1));
        for expected_seconds in [0, 1, 4, 8, 8] {
            budget = budget.charge(ms(400), 0, now);
            let delay = budget.get_delay(now).unwrap_or_default();
            assert_eq!(delay.as_secs(), expected_seconds);
            now += delay;
        }
        now += OVERRUN_EXPIRY;
        assert_eq!(budget.charge(ms(400), 0, now).get_delay(now), None);
    }

    #[test]
    fn ordinary_requests_never_wait_however_many_there_are_or_however_often_preempted() {
        for (usual, size) in [(Duration::from_micros(50), 300), (ms(10), 4 << 20)] {
            let mut budget = CpuBudget::default();
            for index in 1..10_000 {
                let preemption = if index % 200 == 0 { ms(90) } else { ms(0) };
                budget = budget.charge(usual + preemption, size, ms(index));
                assert!(!budget.has_recent_overrun(ms(index)));
            }
        }
    }

    #[test]
    fn many_moderately_costly_requests_add_up() {
        let budget = (0..60).fold(CpuBudget::default(), |budget, _| budget.charge(ms(5), 0, ms(1)));
        assert_eq!(budget.get_delay(ms(1)), Some(ms(1000)));
    }
}
