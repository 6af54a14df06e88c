//! Limits on pending requests, under which no caller, agent or user can lock the others out.

use toolshed_config::settings::Approvals;

/// Lets callers with nothing pending go on asking after their agent's busiest users must stop.
pub(crate) const FIRST_REQUEST_WEIGHT: usize = 4;

/// The pending requests in all, and those of a new request's agent, user and caller.
pub(super) struct PendingCounts {
    pub(super) total: usize,
    pub(super) agent: usize,
    pub(super) user: usize,
    pub(super) caller: usize,
}

impl PendingCounts {
    /// An agent or a user may take half of the capacity that the others leave, and four fifths
    /// with callers' first requests. The dispatcher's `file.lua` applies the same rule in Redis.
    pub(super) fn has_capacity(&self, limits: &Approvals) -> bool {
        let Some(remaining) = limits.max_pending.checked_sub(self.total + 1) else { return false };
        let weight = if self.caller == 0 { FIRST_REQUEST_WEIGHT } else { 1 };
        self.caller < limits.max_pending_per_agent
            && self.agent.max(self.user) <= remaining.saturating_mul(weight)
    }
}
