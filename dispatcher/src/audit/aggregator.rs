//! Counts a caller's repeated refusals, so that a flood of them cannot fill the audit log. No I/O.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use toolshed_mcp::wire::ExecutionStatus;

use crate::audit::event::{CountedEvent, Event, Outcome};

/// A caller's refusals that get an event each: this many at once, and one more per interval.
const BURST_SIZE: u32 = 100;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);
/// For each caller and outcome. Past it, refusals are counted under `OTHER_TOOLS`.
const MAX_NAMED_GROUPS: usize = 4;
const OTHER_TOOLS: &str = "(other)";
const MAX_CALLERS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(4095);

pub(super) struct Aggregator {
    /// By agent and user.
    callers: LruCache<(String, Option<String>), CallerState>,
    /// Calls in flight that have a `started` event. A missing end would read as a crash.
    started_ids: HashSet<String>,
}

#[derive(Default)]
struct CallerState {
    /// When the caller will have its whole burst again.
    refilled_at: Duration,
    groups: Vec<Group>,
}

struct Group {
    outcome: Outcome,
    /// `None` for the group of `OTHER_TOOLS`.
    target: Option<Target>,
    counted: CountedEvent,
}

#[derive(PartialEq)]
struct Target {
    tool: String,
    host: Option<String>,
    approval_id: Option<String>,
}

impl Default for Aggregator {
    fn default() -> Self {
        Self { callers: LruCache::new(MAX_CALLERS), started_ids: HashSet::new() }
    }
}

impl Aggregator {
    /// Must see every event. Returns whether `event` was counted, and so needs no line of its own.
    pub(super) fn aggregate(
        &mut self,
        event: &Event,
        read_clock: impl FnOnce() -> Duration,
        on_evicted: impl FnMut(CountedEvent),
    ) -> bool {
        if event.outcome == Outcome::Started {
            self.started_ids.insert(event.event_id.to_owned());
            return false;
        }
        let was_started = self.started_ids.remove(event.event_id);
        if was_started || !had_no_effect(event) {
            return false;
        }
        let key = (event.agent.to_owned(), event.user.map(str::to_owned));
        if !self.callers.contains(&key)
            && let Some((_, evicted)) = self.callers.push(key.clone(), CallerState::default())
        {
            evicted.groups.into_iter().map(|group| group.counted).for_each(on_evicted);
        }
        let Some(caller) = self.callers.get_mut(&key) else { return false };
        !caller.try_spend_burst(read_clock()) && caller.count_event(event).is_ok()
    }

    /// For a `started` event that never reached the log.
    pub(super) fn forget_start(&mut self, event_id: &str) {
        self.started_ids.remove(event_id);
    }

    pub(super) fn take_counted_events(&mut self) -> Vec<CountedEvent> {
        let groups =
            self.callers.iter_mut().flat_map(|(_, caller)| std::mem::take(&mut caller.groups));
        groups.map(|group| group.counted).collect()
    }
}

/// Whether the call neither reached its provider nor used an approval.
fn had_no_effect(event: &Event) -> bool {
    matches!(event.outcome, Outcome::Refused(_) | Outcome::Cancelled)
        && event.execution_status == Some(ExecutionStatus::NotExecuted)
        && event.approver.is_none()
}

impl CallerState {
    fn try_spend_burst(&mut self, now: Duration) -> bool {
        let refilled_at = self.refilled_at.max(now) + REFILL_INTERVAL;
        let is_within_burst = refilled_at <= now + REFILL_INTERVAL * BURST_SIZE;
        if is_within_burst {
            self.refilled_at = refilled_at;
        }
        is_within_burst
    }

    fn count_event(&mut self, event: &Event) -> Result<(), serde_json::Error> {
        let target = Some(Target {
            tool: event.tool.to_owned(),
            host: event.host.map(str::to_owned),
            approval_id: event.approval_id.clone(),
        });
        let mut group_count = 0;
        // The group of `OTHER_TOOLS` is an outcome's last, so a named one is found first.
        for group in self.groups.iter_mut().filter(|group| group.outcome == event.outcome) {
            if group.target == target || group.target.is_none() {
                group.counted.count += 1;
                return Ok(());
            }
            group_count += 1;
        }
        let target = target.filter(|_| group_count < MAX_NAMED_GROUPS);
        let first_event = if target.is_some() { event } else { &remove_target(event) };
        let counted = CountedEvent::new(first_event, jiff::Timestamp::now())?;
        self.groups.push(Group { outcome: event.outcome, target, counted });
        Ok(())
    }
}

fn remove_target<'a>(event: &Event<'a>) -> Event<'a> {
    let Event { event_id, agent, user, outcome, execution_status, catalogue_digest, .. } = *event;
    let tool = OTHER_TOOLS;
    Event {
        event_id,
        agent,
        user,
        tool,
        outcome,
        execution_status,
        catalogue_digest,
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use toolshed_policy::refusal::Reason;

    use super::*;

    fn build_refusal<'a>(agent: &'a str, tool: &'a str, reason: Reason) -> Event<'a> {
        let execution_status = Some(ExecutionStatus::NotExecuted);
        Event {
            agent,
            tool,
            outcome: Outcome::Refused(reason),
            execution_status,
            ..Event::default()
        }
    }

    fn aggregate_at(aggregator: &mut Aggregator, event: &Event, second: u64) -> bool {
        aggregator.aggregate(event, || Duration::from_secs(second), |_| panic!("no eviction"))
    }

    fn spend_burst(aggregator: &mut Aggregator, event: &Event) {
        assert!((0..BURST_SIZE).all(|_| !aggregate_at(aggregator, event, 0)));
    }

    #[test]
    fn each_caller_has_its_own_burst_which_refills() {
        let mut aggregator = Aggregator::default();
        let refusal = build_refusal("agent", "tool", Reason::UnknownTool);
        spend_burst(&mut aggregator, &refusal);
        spend_burst(&mut aggregator, &Event { user: Some("user"), ..refusal.clone() });
        let counted = [0, 2, 2, 2].map(|second| aggregate_at(&mut aggregator, &refusal, second));
        assert_eq!(counted, [true, false, false, true]);
    }

    #[test]
    fn varied_names_and_reasons_make_few_groups_whose_counts_add_up() {
        let mut aggregator = Aggregator::default();
        let reasons = [Reason::UnknownTool, Reason::NotGranted, Reason::PolicyDenied];
        spend_burst(&mut aggregator, &build_refusal("agent", "tool", Reason::Busy));
        for (index, reason) in (0..3000).zip(reasons.into_iter().cycle()) {
            assert!(aggregate_at(
                &mut aggregator,
                &build_refusal("agent", &index.to_string(), reason),
                0
            ));
        }
        let counted = aggregator.take_counted_events();
        assert_eq!(counted.len(), reasons.len() * (MAX_NAMED_GROUPS + 1));
        assert_eq!(counted.iter().map(|event| event.count).sum::<u64>(), 3000);
        assert!(aggregator.take_counted_events().is_empty());
    }

    #[test]
    fn a_call_that_may_have_had_an_effect_is_never_counted() {
        let mut aggregator = Aggregator::default();
        let refusal = build_refusal("agent", "tool", Reason::ProviderUnavailable);
        spend_burst(&mut aggregator, &refusal);
        let individual_events = [
            Event { execution_status: Some(ExecutionStatus::Unknown), ..refusal.clone() },
            Event { execution_status: Some(ExecutionStatus::Executed), ..refusal.clone() },
            Event { execution_status: None, outcome: Outcome::Cancelled, ..refusal.clone() },
            Event { approver: Some("approver".into()), ..refusal.clone() },
            Event { event_id: "write", outcome: Outcome::Started, ..refusal.clone() },
            Event { event_id: "write", ..refusal.clone() },
        ];
        for event in individual_events {
            assert!(!aggregate_at(&mut aggregator, &event, 0), "{event:?}");
        }
        assert!(aggregator.started_ids.is_empty());
        assert!(aggregate_at(
            &mut aggregator,
            &Event { outcome: Outcome::Cancelled, ..refusal },
            0
        ));
    }

    #[test]
    fn an_evicted_caller_gives_up_its_counts() {
        let (mut aggregator, mut evicted_count) = (Aggregator::default(), 0);
        let refusal = build_refusal("first", "tool", Reason::UnknownTool);
        spend_burst(&mut aggregator, &refusal);
        assert!(aggregate_at(&mut aggregator, &refusal, 0));
        for agent in 0..2 * MAX_CALLERS.get() {
            let event = Event { agent: &agent.to_string(), ..refusal.clone() };
            aggregator
                .aggregate(&event, Duration::default, |counted| evicted_count += counted.count);
        }
        assert_eq!((evicted_count, aggregator.callers.len()), (1, MAX_CALLERS.get()));
    }
}
