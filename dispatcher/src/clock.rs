//! The monotonic clock and the wall clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The time since start, which decisions are given as their clock.
pub(crate) fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// For times that other replicas or people read.
pub(crate) fn wall_clock_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond().try_into().unwrap_or_default()
}

pub(crate) fn timestamp(wall_clock_ms: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_second((wall_clock_ms / 1000) as i64).unwrap_or_default()
}
