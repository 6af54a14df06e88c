//! Profiles, and the proxy behind `toolshed run`.

pub mod profile;
pub mod proxy;
