//! Callers, grants, schemas, refusals, the catalogue and search.

pub mod caller;
pub mod catalogue;
pub mod claims;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod grants;
pub mod inspect;
pub mod narrowing;
pub mod output;
pub mod refusal;
pub mod result;
pub mod risk;
pub mod schema;
pub mod search;
