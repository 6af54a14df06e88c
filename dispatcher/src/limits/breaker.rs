//! A circuit breaker: fails fast on a dead provider, and probes for its return.

use std::collections::HashMap;
use std::time::Duration;

use toolshed_policy::caller::CallerId;
use toolshed_registry::model::BreakerSettings;

use crate::net::Sign;

/// A caller's circuit is forgotten when it has not been tried for this long past its next probe.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// One provider's circuits. A failure that a call's arguments or credential could have caused
/// counts only against that tool and caller, so that neither can shut out the others.
pub(crate) struct Breaker {
    settings: BreakerSettings,
    provider: Circuit,
    /// The caller whose probe of the provider has shown nothing so far.
    prober: Option<CallerId>,
    failing: HashMap<CallerId, HashMap<String, Circuit>>,
    next_sweep: Duration,
}

#[derive(Clone, Copy)]
enum Circuit {
    Closed { failures: u32, last_failure: Duration },
    Open { next_probe: Duration },
}

impl Breaker {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        let (failing, next_sweep) = Default::default();
        Self { settings, provider: Circuit::HEALTHY, prober: None, failing, next_sweep }
    }

    /// Lets a call through, or says how long until the next probe.
    pub(crate) fn admit(
        &mut self,
        tool: &str,
        caller: CallerId,
        now: Duration,
    ) -> Result<(), Duration> {
        let interval = self.settings.probe_ms.duration();
        if let Some(own) = self.failing.get_mut(&caller).and_then(|tools| tools.get_mut(tool)) {
            own.admit(interval, Duration::ZERO, now)?;
        }
        // A caller whose calls hang must not take every probe, so the others get the next one.
        let delay = if self.prober == Some(caller) { interval } else { Duration::ZERO };
        self.provider.admit(interval, delay, now)?;
        self.prober = self.provider.is_open().then_some(caller);
        Ok(())
    }

    pub(crate) fn note(&mut self, tool: &str, caller: CallerId, sign: Sign, now: Duration) {
        self.prober = None;
        match sign {
            Sign::Unreachable => self.provider.fail(self.settings, now),
            Sign::Dropped => {
                self.provider = Circuit::HEALTHY;
                self.sweep(now);
                let own = self.failing.entry(caller).or_default().entry(tool.to_owned());
                own.or_insert(Circuit::HEALTHY).fail(self.settings, now);
            }
            Sign::Answered => {
                self.provider = Circuit::HEALTHY;
                self.failing.get_mut(&caller).and_then(|tools| tools.remove(tool));
            }
        }
    }

    /// Whether any of the provider's calls are failing fast.
    pub(crate) fn is_open(&mut self, now: Duration) -> bool {
        self.sweep(now);
        let circuits = self.failing.values().flat_map(HashMap::values);
        circuits.chain([&self.provider]).any(Circuit::is_open)
    }

    fn sweep(&mut self, now: Duration) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + FORGET_AFTER;
        self.failing.retain(|_, tools| {
            tools.retain(|_, circuit| match *circuit {
                Circuit::Closed { last_failure: time, .. } | Circuit::Open { next_probe: time } => {
                    now < time + FORGET_AFTER
                }
            });
            !tools.is_empty()
        });
    }
}

impl Circuit {
    const HEALTHY: Self = Self::Closed { failures: 0, last_failure: Duration::ZERO };

    fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    fn admit(
        &mut self,
        interval: Duration,
        delay: Duration,
        now: Duration,
    ) -> Result<(), Duration> {
        match self {
            Self::Closed { .. } => Ok(()),
            Self::Open { next_probe } if now < *next_probe + delay => {
                Err(*next_probe + delay - now)
            }
            // Probes go by the clock, so one that is cancelled cannot leave the circuit stuck.
            Self::Open { next_probe } => {
                *next_probe = now + interval;
                Ok(())
            }
        }
    }

    fn fail(&mut self, settings: BreakerSettings, now: Duration) {
        if let Self::Closed { failures, last_failure } = self {
            (*failures, *last_failure) = (failures.saturating_add(1), now);
            if (1..=*failures).contains(&settings.failures) {
                *self = Self::Open { next_probe: now + settings.probe_ms.duration() };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use toolshed_config::document::Millis;
    use toolshed_policy::caller::CallerId;
    use toolshed_policy::fixtures::caller;

    use super::*;

    const START: Duration = Duration::ZERO;

    fn build_caller_id(agent: &str) -> CallerId {
        CallerId::new(&caller(agent))
    }

    fn build_breaker(failures: u32, signs: &[Sign]) -> Breaker {
        let mut breaker = Breaker::new(BreakerSettings { failures, probe_ms: Millis::new(1000) });
        signs.iter().for_each(|&sign| breaker.note("a", build_caller_id("noisy"), sign, START));
        breaker
    }

    #[test]
    fn opens_on_failures_in_a_row_and_closes_on_a_good_probe() {
        let (at, caller) = (Duration::from_millis, build_caller_id("noisy"));
        for failure in [Sign::Unreachable, Sign::Dropped] {
            assert!(!build_breaker(2, &[failure, Sign::Answered, failure]).is_open(START));
            assert!(!build_breaker(0, &[failure; 9]).is_open(START));
            let mut breaker = build_breaker(2, &[failure; 2]);
            assert_eq!(breaker.admit("a", caller, at(400)), Err(at(600)));
            assert_eq!(breaker.admit("a", caller, at(1000)), Ok(()));
            assert!(breaker.admit("a", caller, at(1999)).is_err(), "one probe at a time");
            breaker.note("a", caller, Sign::Answered, at(1999));
            assert_eq!(breaker.admit("a", caller, at(1999)), Ok(()));
        }
    }

    #[test]
    fn only_an_unreachable_provider_refuses_other_tools_and_callers() {
        for (tool, caller) in [("b", build_caller_id("noisy")), ("a", build_caller_id("quiet"))] {
            assert!(build_breaker(2, &[Sign::Unreachable; 2]).admit(tool, caller, START).is_err());
            assert!(build_breaker(2, &[Sign::Dropped; 2]).admit(tool, caller, START).is_ok());
        }
    }

    #[test]
    fn a_caller_whose_probe_hangs_leaves_the_next_one_to_others() {
        let (at, mut breaker) = (Duration::from_secs, build_breaker(1, &[Sign::Unreachable]));
        assert!(breaker.admit("a", build_caller_id("noisy"), at(1)).is_ok());
        assert!(breaker.admit("a", build_caller_id("noisy"), at(2)).is_err());
        assert!(breaker.admit("a", build_caller_id("quiet"), at(2)).is_ok());
    }

    #[test]
    fn the_circuit_of_a_caller_that_has_gone_is_forgotten() {
        let mut breaker = build_breaker(1, &[Sign::Dropped]);
        assert!(breaker.is_open(START));
        assert!(!breaker.is_open(FORGET_AFTER * 2));
    }
}
