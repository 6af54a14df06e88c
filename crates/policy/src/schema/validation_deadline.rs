//! A host gives its callbacks no CPU budget, so validation keeps its own.

use std::cell::Cell;
use std::time::Duration;

const ALLOWANCE: Duration = Duration::from_millis(400);
/// A small call finishes without reading the clock, which in Wasm is a host call.
const STEPS_PER_READING: usize = 256;
const BYTES_PER_STEP: usize = 64;
/// A match that cannot be interrupted may take the square of this.
const MAX_UNINTERRUPTED_BYTES: usize = 4096;
/// `anyOf` gathers every mistake of every branch, and a large value could have millions.
const MAX_MISTAKES: usize = 1000;

/// The time, counted from any fixed moment.
pub type Clock<'a> = &'a dyn Fn() -> Duration;

/// Which text a schema hands to a regular expression engine that cannot be interrupted.
#[derive(Clone, Copy)]
pub(super) struct Uninterrupted {
    pub(super) keys: bool,
    pub(super) strings: bool,
}

impl Uninterrupted {
    pub(super) fn in_schema(compact: &str) -> Self {
        Self {
            keys: compact.contains(r#""patternProperties":"#)
                || compact.contains(r#""propertyNames":"#),
            strings: compact.contains(r#""format":"regex""#),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    OutOfTime,
    EnoughMistakes,
}

/// Each method that spends says whether the work may go ahead.
pub(super) struct Meter<'a> {
    clock: Clock<'a>,
    pub(super) uninterrupted: Uninterrupted,
    steps_since_reading: Cell<usize>,
    deadline: Cell<Option<Duration>>,
    mistakes: Cell<usize>,
    stop: Cell<Option<Stop>>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(clock: Clock<'a>, uninterrupted: Uninterrupted) -> Self {
        let (steps_since_reading, deadline, mistakes, stop) = Default::default();
        Self { clock, uninterrupted, steps_since_reading, deadline, mistakes, stop }
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        self.stop.get()
    }

    pub(super) fn note_mistake(&self) {
        self.mistakes.update(|so_far| so_far + 1);
        if self.mistakes.get() > MAX_MISTAKES {
            self.stop.update(|stop| stop.or(Some(Stop::EnoughMistakes)));
        }
    }

    pub(super) fn may_read(&self, text: &str) -> bool {
        self.spend(1 + text.len() / BYTES_PER_STEP)
    }

    pub(super) fn may_match_uninterrupted(&self, text: &str) -> bool {
        if text.len() > MAX_UNINTERRUPTED_BYTES {
            self.stop.set(Some(Stop::OutOfTime));
        }
        self.has_time()
    }

    /// Reads the clock, for work of unknown length.
    pub(super) fn has_time(&self) -> bool {
        self.spend(STEPS_PER_READING)
    }

    #[inline(always)]
    pub(super) fn spend(&self, steps: usize) -> bool {
        self.steps_since_reading.update(|so_far| so_far.saturating_add(steps));
        if self.steps_since_reading.get() >= STEPS_PER_READING && self.stop().is_none() {
            self.read_clock();
        }
        self.stop().is_none()
    }

    #[cold]
    fn read_clock(&self) {
        self.steps_since_reading.set(0);
        let now = (self.clock)();
        let deadline = self.deadline.get().unwrap_or(now + ALLOWANCE);
        self.deadline.set(Some(deadline));
        self.stop.set((now > deadline).then_some(Stop::OutOfTime));
    }
}
