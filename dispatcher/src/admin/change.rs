//! Changes that people make. Each is recorded in the audit log before it is written.
//!
//! A write that times out may still take effect, so a change that was recorded afterwards could
//! take effect unrecorded. The lock keeps two people from recording conflicting changes.

use http::StatusCode;
use toolshed_policy::refusal::Reason;

use super::Admin;
use super::reply::Rejection;
use crate::audit::event::{Event, Outcome};
use crate::random;
use crate::store::redis::{Unavailable, retry};

impl Admin {
    /// Runs `change` with the exclusive right to change the request or credential `name`.
    pub(super) async fn run_locked<T>(
        &self,
        name: &str,
        change: impl Future<Output = Result<T, Rejection>>,
    ) -> Result<T, Rejection> {
        if let Some(redis) = &self.dispatcher.redis {
            return redis.run_locked(name, change).await?;
        }
        let _guard = self.local_change_lock.lock().await;
        change.await
    }

    /// Records `event`, then retries `write`, which returns whether it applied the change.
    /// If that fails, records a second event whose outcome is `failure`.
    pub(super) async fn commit_change<F: Future<Output = Result<bool, Unavailable>>>(
        &self,
        event: Event<'_>,
        failure: Reason,
        write: impl Fn() -> F,
    ) -> Result<(), Rejection> {
        let dispatcher = &self.dispatcher;
        let (event_id, snapshot) = (random::hex::<16>(), dispatcher.snapshot.load_full());
        let event =
            Event { event_id: &event_id, catalogue_digest: &snapshot.published.digest, ..event };
        let (reason, status, cause) = if dispatcher.audit.record(&event).await.is_err() {
            let cause = "the audit log cannot be written, so nothing was changed";
            (Reason::AuditUnavailable, StatusCode::SERVICE_UNAVAILABLE, cause)
        } else {
            match retry(write).await {
                Ok(true) => return Ok(()),
                Ok(false) => (failure, StatusCode::CONFLICT, "it has just expired or changed"),
                Err(Unavailable) => (
                    failure,
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the change is in the audit log, but storage did not confirm it; repeat it",
                ),
            }
        };
        // A stalled audit log may still write the first event, so that case needs this one too.
        let _ =
            dispatcher.audit.record(&Event { outcome: Outcome::Refused(reason), ..event }).await;
        Err(Rejection::new(status, cause))
    }
}
