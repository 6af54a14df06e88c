//! The messages between the filter and the dispatcher. `proto/dispatcher.proto` documents them.

mod publication;
mod subscription;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use publication::Published;
use secrecy::{ExposeSecret, SecretString};
pub use subscription::{Next, Subscription};
use subtle::ConstantTimeEq;
use toolshed_policy::refusal::{Reason, Refusal};

include!(concat!(env!("OUT_DIR"), "/toolshed.v1.rs"));

pub const CATALOGUE_PATH: &str = "/toolshed/catalogue";
/// The variable that holds the filter's proof, in both halves.
pub const SECRET_ENV: &str = "TOOLSHED_FILTER_SECRET";
/// A second proof that the dispatcher accepts during a rotation.
pub const PREVIOUS_SECRET_ENV: &str = "TOOLSHED_FILTER_SECRET_PREVIOUS";
/// The most JSON in one frame, so that the filter never holds a whole large result.
pub const MAX_FRAME_JSON: usize = 128 * 1024;

/// Compares in constant time.
pub fn proves(offered: &[u8], secret: &SecretString) -> bool {
    offered.ct_eq(secret.expose_secret().as_bytes()).into()
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        let retry_after_ms = refusal.retry_after_ms();
        Self { reason: refusal.reason.code().to_owned(), message: refusal.message, retry_after_ms }
    }
}

impl From<&Refused> for Refusal {
    fn from(refused: &Refused) -> Self {
        // A newer filter may know a reason that this release does not.
        let reason = refused.reason.parse().unwrap_or(Reason::PolicyDenied);
        let retry_after = refused.retry_after_ms.map(|ms| Duration::from_millis(ms.into()));
        Self { retry_after, ..reason.because(&refused.message) }
    }
}
