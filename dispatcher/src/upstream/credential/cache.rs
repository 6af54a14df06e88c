//! Each user's place for a credential, for a bounded number of users.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

/// For each provider. One who is pushed out costs a new token.
const MAX_USERS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);

/// Whoever holds a place's lock fills it, so that one call fetches however many wait.
pub(super) type Place<T> = Arc<tokio::sync::Mutex<Option<T>>>;

pub(super) struct PerUser<T>(Mutex<LruCache<String, Place<T>>>);

impl<T> PerUser<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_USERS)))
    }

    pub(super) fn place(&self, user: String) -> Place<T> {
        self.0.lock().get_or_insert(user, Place::default).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_unseen_for_longest_makes_room() {
        let cache = PerUser::<()>::new();
        let [idle, active] =
            ["idle", "active"].map(|user| Arc::downgrade(&cache.place(user.into())));
        for user in 0..MAX_USERS.get() {
            cache.place("active".into());
            cache.place(user.to_string());
        }
        assert!(idle.upgrade().is_none() && active.upgrade().is_some());
    }
}
