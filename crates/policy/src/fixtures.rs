//! Ready-made values, for unit tests and fuzz targets.

use crate::caller::Caller;

pub fn caller(agent: &str) -> Caller {
    Caller { agent: agent.into(), ..Default::default() }
}
