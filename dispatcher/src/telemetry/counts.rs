//! Running totals of calls. Only names from the registry become keys, and a call allocates only
//! when it is the first of its kind.

use std::collections::HashMap;

use prometheus_client::metrics::histogram::Histogram;
use toolshed_policy::inspect::Verdict;
use toolshed_policy::refusal::Reason;
use toolshed_registry::model::Registry;

use crate::audit::event::{Event, Outcome};

const BUCKET_SECONDS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) providers: HashMap<String, ProviderCounts>,
    /// Calls to names that are not in the registry.
    pub(crate) unknown: Tally<Outcome>,
    pub(crate) firewall_ingress: Tally<Verdict>,
    pub(crate) firewall_egress: Tally<Verdict>,
}

#[derive(Clone)]
pub(crate) struct ProviderCounts {
    /// Not by tool: 10,000 tools would make 180,000 series.
    pub(crate) duration: Histogram,
    pub(crate) tools: HashMap<String, ToolCounts>,
}

#[derive(Clone, Default)]
pub(crate) struct ToolCounts {
    pub(crate) outcomes: Tally<Outcome>,
    pub(crate) seconds: f64,
    pub(crate) redacted: u64,
}

/// How often each of a few values was seen.
#[derive(Clone)]
pub(crate) struct Tally<T>(pub(crate) Vec<(T, u64)>);

impl Counts {
    pub(super) fn add(&mut self, event: &Event) {
        event.firewall_ingress.into_iter().for_each(|verdict| self.firewall_ingress.add(verdict));
        event.firewall_egress.into_iter().for_each(|verdict| self.firewall_egress.add(verdict));
        // Only a tool of the registry has a provider.
        let Some(provider) = event.provider else { return self.unknown.add(event.outcome) };
        let seconds = event.duration_ms / 1000.0;
        update(&mut self.providers, provider, |provider| {
            // Refusals take no time, and a flood of them would hide a slow provider.
            if let Outcome::Ok | Outcome::ToolError | Outcome::Refused(Reason::ProviderTimeout) =
                event.outcome
            {
                provider.duration.observe(seconds);
            }
            update(&mut provider.tools, event.tool, |tool| {
                tool.outcomes.add(event.outcome);
                tool.seconds += seconds;
                tool.redacted += u64::from(event.redacted);
            });
        });
    }

    pub(crate) fn forget_all_but(&mut self, registry: &Registry) {
        self.providers.retain(|name, provider| {
            let is_its = |tool: &str| {
                registry.tools.get(tool).is_some_and(|tool| tool.provider.name == *name)
            };
            provider.tools.retain(|tool, _| is_its(tool));
            registry.providers.contains_key(name)
        });
    }
}

/// Unlike `HashMap::entry`, this copies the key only when it is new.
fn update<T: Default>(map: &mut HashMap<String, T>, key: &str, change: impl FnOnce(&mut T)) {
    match map.get_mut(key) {
        Some(value) => change(value),
        None => change(map.entry(key.to_owned()).or_default()),
    }
}

impl Default for ProviderCounts {
    fn default() -> Self {
        Self { duration: Histogram::new(BUCKET_SECONDS), tools: HashMap::new() }
    }
}

impl<T: PartialEq> Tally<T> {
    fn add(&mut self, value: T) {
        match self.0.iter_mut().find(|(seen, _)| *seen == value) {
            Some((_, count)) => *count += 1,
            None => self.0.push((value, 1)),
        }
    }

    pub(crate) fn of(&self, value: &T) -> u64 {
        self.0.iter().find(|(seen, _)| seen == value).map_or(0, |(_, count)| *count)
    }
}

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
