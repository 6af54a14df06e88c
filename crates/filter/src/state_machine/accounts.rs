//! What each caller is using of one worker, so that no caller can exhaust it for the others.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ahash::{AHashMap, RandomState};
use toolshed_policy::caller::Caller;

use super::cpu_budget::CpuBudget;
use super::gauge::Gauge;
use super::local_replies::LocalReplies;

/// The dispatcher may refund a call, or restart with a higher limit, so its word is soon stale.
const QUOTA_HINT_TTL: Duration = Duration::from_secs(3);
/// How long at most a caller is suspected of being out of quota after it last was.
const RECENTLY_LIMITED_TTL: Duration = Duration::from_secs(600);
/// A worker counts as shared for this long after it has served two different callers in a row.
const SHARED_TTL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Accounts {
    /// By a keyed hash of the agent and the user, so that a lookup copies neither.
    by_caller: AHashMap<u64, Rc<Account>>,
    hasher: RandomState,
    last_served: Option<u64>,
    shared_until: Duration,
}

#[derive(Default)]
pub(super) struct Account {
    key: u64,
    pub(super) cpu: Cell<CpuBudget>,
    /// Of requests that have not yet been answered or dispatched.
    pub(super) request_bytes: Gauge,
    /// Of responses that the host has begun and not finished sending.
    pub(super) response_bytes: Gauge,
    /// The calls about which OPA or the firewall is being asked.
    pub(super) consultation_count: Gauge,
    /// The requests that are waiting for a timer.
    pub(super) delayed_count: Gauge,
    pub(super) local_replies: RefCell<LocalReplies>,
    quota_hints: RefCell<AHashMap<String, QuotaHint>>,
    recently_limited_until: Cell<Duration>,
}

/// The dispatcher's word that the caller is out of quota for one tool.
struct QuotaHint {
    expires_at: Duration,
    window_ends_at: Duration,
}

impl Accounts {
    pub(super) fn get_or_create(&mut self, caller: &Caller) -> Rc<Account> {
        let key = self.hasher.hash_one((&caller.agent, &caller.user));
        let create = || Rc::new(Account { key, ..Account::default() });
        self.by_caller.entry(key).or_insert_with(create).clone()
    }

    /// Records a request of `account`, and returns whether other callers have used the worker lately.
    pub(super) fn record_request(&mut self, account: &Account, now: Duration) -> bool {
        if self.last_served.replace(account.key).is_some_and(|key| key != account.key) {
            self.shared_until = now + SHARED_TTL;
        }
        now < self.shared_until
    }

    pub(super) fn clear_quota_hints(&self) {
        self.by_caller.values().for_each(|account| account.quota_hints.borrow_mut().clear());
    }

    pub(super) fn remove_idle(&mut self, now: Duration) {
        self.by_caller.retain(|_, account| {
            account.remove_expired(now);
            Rc::strong_count(account) > 1 || account.has_history(now)
        });
    }
}

impl Account {
    pub(super) fn add_quota_hint(&self, tool: String, wait: Duration, now: Duration) {
        let hint =
            QuotaHint { expires_at: now + wait.min(QUOTA_HINT_TTL), window_ends_at: now + wait };
        self.quota_hints.borrow_mut().insert(tool, hint);
        self.recently_limited_until.update(|until| until.max(now + wait.min(RECENTLY_LIMITED_TTL)));
    }

    pub(super) fn was_recently_limited(&self, now: Duration) -> bool {
        now < self.recently_limited_until.get()
    }

    /// How long until the caller has quota for `tool` again, if it is known to have none now.
    pub(super) fn get_quota_wait(&self, tool: &str, now: Duration) -> Option<Duration> {
        let hints = self.quota_hints.borrow();
        hints.get(tool).filter(|hint| now < hint.expires_at)?.window_ends_at.checked_sub(now)
    }

    fn remove_expired(&self, now: Duration) {
        self.local_replies.borrow_mut().remove_expired(now);
        self.quota_hints.borrow_mut().retain(|_, hint| now < hint.expires_at);
    }

    fn has_history(&self, now: Duration) -> bool {
        self.cpu.get().has_recent_overrun(now)
            || self.response_bytes.get() > 0
            || !self.local_replies.borrow().is_empty()
            || self.was_recently_limited(now)
    }
}

#[cfg(test)]
mod tests {
    use toolshed_policy::fixtures::caller;
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn only_accounts_in_use_or_with_a_history_are_kept() {
        let (mut accounts, at) = (Accounts::default(), Duration::from_secs);
        let _in_use = accounts.get_or_create(&caller("in use"));
        accounts.get_or_create(&caller("idle"));
        accounts.get_or_create(&caller("limited")).add_quota_hint("tool".into(), at(60), at(0));
        accounts.remove_idle(at(1));
        assert_eq!(accounts.by_caller.len(), 2);
        accounts.remove_idle(at(60));
        assert_eq!(accounts.by_caller.len(), 1);
    }

    #[test]
    fn each_user_of_an_agent_has_an_account() {
        let mut accounts = Accounts::default();
        for user in [None, Some("ann"), Some("bob"), Some("ann")] {
            accounts.get_or_create(&Caller { user: user.map(String::from), ..caller("agent") });
        }
        assert_eq!(accounts.by_caller.len(), 3);
    }
}
