//! Requests kept in one process.

use std::collections::BTreeMap;

use toolshed_config::settings::Approvals;

use super::capacity::PendingCounts;
use super::{Call, Request};

/// Indexed, so that filing takes no longer while another caller has many requests pending.
#[derive(Default)]
pub(crate) struct Ledger {
    by_binding: BTreeMap<String, Request>,
    pending_counts: BTreeMap<Scope, usize>,
    /// No request expires before this time.
    next_expiry_ms: u64,
}

/// A set of requests that is counted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Total,
    Agent(String),
    User(String),
    Caller(String, Option<String>),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Filing {
    Filed,
    /// The same call already has a request.
    Known(Box<Request>),
    Full,
}

impl Ledger {
    pub(crate) fn file(&mut self, request: &Request, limits: &Approvals, now_ms: u64) -> Filing {
        self.remove_expired(now_ms);
        if let Some(known) = self.by_binding.get(&request.call.binding) {
            return Filing::Known(known.clone().into());
        }
        let [total, agent, user, caller] = list_scopes(&request.call)
            .map(|scope| scope.and_then(|it| self.pending_counts.get(&it).copied()).unwrap_or(0));
        let counts = PendingCounts { total, agent, user, caller };
        if !counts.has_capacity(limits) {
            return Filing::Full;
        }
        self.insert(request);
        Filing::Filed
    }

    pub(crate) fn get(&mut self, id: &str, now_ms: u64) -> Option<Request> {
        self.remove_expired(now_ms);
        self.by_binding.values().find(|request| request.id == id).cloned()
    }

    pub(crate) fn pending(&mut self, now_ms: u64) -> Vec<Request> {
        self.remove_expired(now_ms);
        self.by_binding.values().filter(|request| request.is_pending()).cloned().collect()
    }

    /// Replaces or removes `seen`, unless it has changed or expired meanwhile.
    pub(crate) fn settle(&mut self, seen: &Request, next: Option<&Request>, now_ms: u64) -> bool {
        self.remove_expired(now_ms);
        if self.by_binding.get(&seen.call.binding) != Some(seen) {
            return false;
        }
        self.remove(&seen.call.binding);
        if let Some(next) = next {
            self.insert(next);
        }
        true
    }

    fn insert(&mut self, request: &Request) {
        if request.is_pending() {
            for scope in list_scopes(&request.call).into_iter().flatten() {
                *self.pending_counts.entry(scope).or_default() += 1;
            }
        }
        self.next_expiry_ms = self.next_expiry_ms.min(request.expires_at_ms);
        self.by_binding.insert(request.call.binding.clone(), request.clone());
    }

    fn remove(&mut self, binding: &str) {
        let Some(pending) = self.by_binding.remove(binding).filter(Request::is_pending) else {
            return;
        };
        for scope in list_scopes(&pending.call).into_iter().flatten() {
            if let Some(count @ 2..) = self.pending_counts.remove(&scope) {
                self.pending_counts.insert(scope, count - 1);
            }
        }
    }

    fn remove_expired(&mut self, now_ms: u64) {
        if now_ms < self.next_expiry_ms {
            return;
        }
        let expired = self.by_binding.values().filter(|request| request.expires_at_ms <= now_ms);
        for binding in Vec::from_iter(expired.map(|request| request.call.binding.clone())) {
            self.remove(&binding);
        }
        let expiry_times = self.by_binding.values().map(|request| request.expires_at_ms);
        self.next_expiry_ms = expiry_times.min().unwrap_or(u64::MAX);
    }
}

/// In the order of the fields of `PendingCounts`.
fn list_scopes(Call { agent, user, .. }: &Call) -> [Option<Scope>; 4] {
    [
        Some(Scope::Total),
        Some(Scope::Agent(agent.clone())),
        user.clone().map(Scope::User),
        Some(Scope::Caller(agent.clone(), user.clone())),
    ]
}
