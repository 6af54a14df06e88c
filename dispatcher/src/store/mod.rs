//! State that outlives a call: in Redis, in `state_dir` or in memory.

pub(crate) mod redis;
pub(crate) mod sessions;
pub mod state_dir;
pub(crate) mod vault;
