//! Which catalogue each of the filter's workers holds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use toolshed_filter::link::CatalogueRequest;

/// Each worker polls every 400 ms, and so does Envoy's main thread, which serves no call.
const POLL_TIMEOUT: Duration = Duration::from_secs(3);
const FORGET_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Followers(watch::Sender<HashMap<u64, Follower>>);

struct Follower {
    digest: String,
    last_seen: Instant,
}

pub(crate) struct Census {
    pub(crate) current: usize,
    pub(crate) other: usize,
}

impl Followers {
    pub(crate) fn note(&self, poll: CatalogueRequest) {
        self.0.send_modify(|followers| {
            followers.retain(|_, follower| follower.is_present());
            followers.insert(
                poll.worker,
                Follower { digest: poll.held_digest, last_seen: Instant::now() },
            );
        });
    }

    /// Whether a filter has polled before, and none has within `POLL_TIMEOUT`.
    pub(crate) fn have_stopped_polling(&self) -> bool {
        let last_poll = self.0.borrow().values().map(|follower| follower.last_seen).max();
        last_poll.is_some_and(|time| time.elapsed() > POLL_TIMEOUT)
    }

    pub(crate) fn census(&self, current_digest: &str) -> Census {
        Census::of(&self.0.borrow(), current_digest)
    }

    pub(crate) async fn wait_for(&self, count: usize, current_digest: impl Fn() -> String) {
        let enough = |followers: &_| Census::of(followers, &current_digest()).current >= count;
        // This fails only once the sender is gone, and we hold it.
        let _ = self.0.subscribe().wait_for(enough).await;
    }
}

impl Follower {
    fn is_present(&self) -> bool {
        self.last_seen.elapsed() < FORGET_AFTER
    }
}

impl Census {
    fn of(followers: &HashMap<u64, Follower>, current_digest: &str) -> Self {
        let present = followers.values().filter(|follower| follower.is_present());
        let current = present.clone().filter(|follower| follower.digest == current_digest).count();
        Self { current, other: present.count().saturating_sub(current) }
    }
}
