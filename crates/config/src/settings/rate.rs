//! A number of calls in a window of time.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::Seconds;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// The number of calls that one window admits.
    pub calls: NonZeroU32,
    /// The length of the window, in seconds.
    pub per_seconds: Seconds,
}
