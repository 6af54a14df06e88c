//! What a call may use: quotas, concurrency slots and the circuit breaker.

pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod quota;
pub(crate) mod slots;
