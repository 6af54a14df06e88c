//! The filter's request state machine, and its link to the dispatcher.

pub mod config;
pub mod link;
#[cfg(any(test, feature = "simulation"))]
#[allow(clippy::unwrap_used, reason = "only tests run this")]
pub mod simulation;
pub mod state_machine;
