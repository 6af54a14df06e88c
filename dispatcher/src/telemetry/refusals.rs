//! The latest refusals, for the console.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use crate::audit::event::{Event, Outcome};

const KEPT: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RecentRefusal {
    time: jiff::Timestamp,
    event_id: String,
    agent: String,
    user: Option<String>,
    tool: String,
    reason: &'static str,
}

#[derive(Default)]
pub(crate) struct Refusals(Mutex<VecDeque<RecentRefusal>>);

impl Refusals {
    pub(super) fn note(&self, event: &Event) {
        let Outcome::Refused(reason) = event.outcome else { return };
        let refusal = RecentRefusal {
            time: jiff::Timestamp::now(),
            event_id: event.event_id.to_owned(),
            agent: event.agent.to_owned(),
            user: event.user.map(str::to_owned),
            tool: event.tool.to_owned(),
            reason: reason.code(),
        };
        let mut kept = self.0.lock();
        kept.truncate(KEPT - 1);
        kept.push_front(refusal);
    }

    pub(crate) fn newest_first(&self) -> Vec<RecentRefusal> {
        self.0.lock().iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use toolshed_policy::refusal::Reason;

    use super::*;

    #[test]
    fn only_the_latest_refusals_are_kept() {
        let (refusals, outcome) = (Refusals::default(), Outcome::Refused(Reason::Busy));
        for id in 0..=KEPT {
            refusals.note(&Event { event_id: &id.to_string(), outcome, ..Event::default() });
            refusals.note(&Event { outcome: Outcome::Ok, ..Event::default() });
        }
        let ids = refusals.newest_first().into_iter().map(|refusal| refusal.event_id);
        assert!(ids.eq((1..=KEPT).rev().map(|id| id.to_string())));
    }
}
