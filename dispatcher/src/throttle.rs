//! Keeps a warning that every call could raise from filling the log.

use std::time::Duration;

use parking_lot::Mutex;

const QUIET_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    quiet_until: Duration,
    suppressed: u64,
}

impl Throttle {
    /// If it is time to warn again, how many warnings were held back since the last.
    pub(crate) fn pass(&self) -> Option<u64> {
        let (mut state, now) = (self.0.lock(), crate::clock::uptime());
        if now < state.quiet_until {
            state.suppressed += 1;
            return None;
        }
        state.quiet_until = now + QUIET_FOR;
        Some(std::mem::take(&mut state.suppressed))
    }
}
