//! Which budgets a call spends, and counting them in memory.
//!
//! A window opens with its first call and admits exactly its limit. Across the boundary between two
//! windows, up to twice the limit can pass in a short time.

use std::collections::HashMap;
use std::time::Duration;

use toolshed_config::settings::{Quotas, Rate};
use toolshed_policy::caller::{Caller, CallerId};
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::{Registry, Tool};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Budget {
    /// Counts the calls that reached a provider.
    pub key: String,
    /// Counts this caller's refused calls, which use up the budget for this caller alone.
    pub refusal_key: Option<String>,
    pub rate: Rate,
}

/// What is counted if every budget has room.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Usage {
    /// Nothing.
    Check,
    Call,
    Refusal,
}

/// Every budget that a call spends. Without a granted `tool`, that is only the agent's own.
pub(crate) fn list_budgets(
    quotas: &Quotas,
    registry: &Registry,
    (caller, caller_id): (&Caller, CallerId),
    tool: Option<&Tool>,
) -> Vec<Budget> {
    // Tool and provider names hold no colon and come first, so keys cannot collide.
    let common = |rate: Option<Rate>, key: &[&str]| {
        rate.map(|rate| Budget { key: key.join(":"), refusal_key: None, rate })
    };
    let own = |rate: Option<Rate>, key: &[&str]| {
        let budget = common(rate, key)?;
        Some(Budget { refusal_key: Some(format!("refused:{caller_id}:{}", budget.key)), ..budget })
    };
    let agents_rate = registry.agents.get(&caller.agent).and_then(|agent| agent.budget);
    let mut budgets =
        Vec::from_iter(own(agents_rate.or(quotas.per_agent), &["agent", &caller.agent]));
    if let Some(tool) = tool {
        let name = &tool.contract.name;
        budgets.extend(own(tool.rate_limit, &["call", name, &caller.agent]));
        budgets.extend(common(tool.budget, &["tool", name]));
        budgets.extend(common(tool.provider.budget, &["provider", &tool.provider.name]));
        budgets.extend(common(quotas.overall, &["overall"]));
        budgets.extend(caller.user.as_ref().and_then(|user| own(quotas.per_user, &["user", user])));
    }
    budgets
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unspent {
    /// No budget was spent. The call could pass after this long.
    Exhausted(Duration),
    /// The store cannot count this call.
    Unavailable,
}

impl From<Unspent> for Refusal {
    fn from(unspent: Unspent) -> Self {
        match unspent {
            Unspent::Exhausted(wait) => Self::rate_limited(wait),
            Unspent::Unavailable => Reason::QuotaUnavailable
                .because("The call could not be counted, so the tool did not run. Retry shortly.")
                .retry_after(Duration::from_secs(1)),
        }
    }
}

/// The counters of one process.
#[derive(Default)]
pub(crate) struct Ledger {
    windows: HashMap<String, Window>,
    next_sweep: Duration,
}

struct Window {
    spent: u32,
    ends: Duration,
}

impl Ledger {
    /// Evicting a live counter would lift its limit, so past this many new ones are refused.
    const MAX_WINDOWS: usize = 500_000;
    const SWEEP_EVERY: Duration = Duration::from_secs(5);

    /// Counts `usage` in every budget, or in none. `now` counts from any fixed moment.
    pub(crate) fn spend(
        &mut self,
        budgets: &[Budget],
        usage: Usage,
        now: Duration,
    ) -> Result<(), Unspent> {
        self.sweep(now);
        let wait = budgets.iter().filter_map(|budget| self.wait_for(budget, now)).max();
        if let Some(wait) = wait {
            return Err(Unspent::Exhausted(wait));
        }
        let counters = budgets.iter().filter_map(|budget| match usage {
            Usage::Check => None,
            Usage::Call => Some((&budget.key, budget.rate)),
            Usage::Refusal => Some((budget.refusal_key.as_ref()?, budget.rate)),
        });
        let is_new = |(key, _): (&String, Rate)| !self.windows.contains_key(key);
        if self.windows.len() >= Self::MAX_WINDOWS && counters.clone().any(is_new) {
            return Err(Unspent::Unavailable);
        }
        for (key, rate) in counters {
            match self.windows.get_mut(key) {
                Some(window) if window.ends > now => window.spent += 1,
                _ => {
                    let ends = now + rate.per_seconds.duration();
                    self.windows.insert(key.clone(), Window { spent: 1, ends });
                }
            }
        }
        Ok(())
    }

    /// Takes back a call that was counted `elapsed` ago, unless its window has ended since.
    pub(crate) fn refund(&mut self, budgets: &[Budget], elapsed: Duration, now: Duration) {
        for Budget { key, rate, .. } in budgets {
            let is_same =
                |window: &&mut Window| window.ends + elapsed <= now + rate.per_seconds.duration();
            match self.windows.get_mut(key).filter(is_same) {
                Some(Window { spent: spent @ 2.., .. }) => *spent -= 1,
                Some(_) => drop(self.windows.remove(key)),
                None => {}
            }
        }
    }

    /// How long until `budget` has room, if it has none now.
    fn wait_for(&mut self, budget: &Budget, now: Duration) -> Option<Duration> {
        let limit = budget.rate.calls.get();
        let mut read_window = |key: Option<&String>| {
            let window = self.windows.get_mut(key?).filter(|window| window.ends > now)?;
            // A reload may have shortened the period since the window opened.
            window.ends = window.ends.min(now + budget.rate.per_seconds.duration());
            Some((window.ends - now, window.spent))
        };
        let mut windows = [Some(&budget.key), budget.refusal_key.as_ref()]
            .map(|key| read_window(key).unwrap_or_default());
        windows.sort_unstable();
        let [(sooner, sooner_spent), (later, later_spent)] = windows;
        let is_exhausted = sooner_spent.saturating_add(later_spent) >= limit;
        is_exhausted.then_some(if later_spent >= limit { later } else { sooner })
    }

    fn sweep(&mut self, now: Duration) {
        if now >= self.next_sweep {
            self.windows.retain(|_, window| window.ends > now);
            self.windows.shrink_to(self.windows.len() * 2);
            self.next_sweep = now + Self::SWEEP_EVERY;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use toolshed_config::document::Seconds;

    use super::*;

    fn budget(key: impl ToString) -> [Budget; 1] {
        let rate = Rate { calls: NonZeroU32::MIN, per_seconds: Seconds::new(10) };
        [Budget { key: key.to_string(), refusal_key: None, rate }]
    }

    #[test]
    fn a_window_reopens_when_it_said_it_would() {
        let (mut ledger, at) = (Ledger::default(), Duration::from_secs);
        assert_eq!(ledger.spend(&budget("a"), Usage::Call, at(1)), Ok(()));
        assert_eq!(ledger.spend(&budget("a"), Usage::Call, at(4)), Err(Unspent::Exhausted(at(7))));
        assert_eq!(ledger.spend(&budget("a"), Usage::Call, at(11)), Ok(()));
    }

    #[test]
    fn agents_that_have_gone_are_forgotten() {
        let mut ledger = Ledger::default();
        for agent in 0..10_000 {
            ledger.spend(&budget(agent), Usage::Call, Duration::from_secs(agent)).unwrap();
        }
        assert!(ledger.windows.len() <= 15, "{}", ledger.windows.len());
    }

    #[test]
    fn a_full_ledger_refuses_new_counters_and_keeps_its_old_ones() {
        let (mut ledger, at) = (Ledger::default(), Duration::from_secs);
        for agent in 0..Ledger::MAX_WINDOWS {
            ledger.spend(&budget(agent), Usage::Call, at(0)).unwrap();
        }
        assert_eq!(ledger.spend(&budget("new"), Usage::Call, at(1)), Err(Unspent::Unavailable));
        assert_eq!(ledger.spend(&budget(0), Usage::Call, at(1)), Err(Unspent::Exhausted(at(9))));
        assert_eq!(ledger.spend(&budget("new"), Usage::Call, at(10)), Ok(()));
    }
}
