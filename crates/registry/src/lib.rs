//! Registry files: loading, validation and drift.

pub mod digests;
pub mod drift;
pub mod explain;
#[cfg(any(test, feature = "fixtures"))]
#[allow(clippy::unwrap_used, reason = "only tests run this")]
pub mod fixtures;
pub mod injection_scan;
pub mod model;
pub mod rest;
pub mod upstream_tool;
