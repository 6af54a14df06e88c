//! The sidecar that calls providers, keeps quotas and scrubs results. It serves only its filter.
//!
//! `call` is the pipeline of one call, and `server` receives calls and runs the background tasks.

pub mod admin;
mod approvals;
pub mod audit;
mod call;
mod catalogue_subscribers;
mod clock;
pub mod dispatcher;
mod firewall;
#[cfg(test)]
mod golden_tests;
mod health;
mod heartbeat;
pub mod lifecycle;
mod limits;
pub mod net;
pub mod random;
mod reloading;
mod response_buffer;
mod server;
pub mod setup;
mod snapshot;
pub mod store;
mod task;
mod telemetry;
mod throttle;
pub mod upstream;
