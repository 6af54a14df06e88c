//! What the filter asks of the dispatcher in order to pace a caller.
//!
//! - A request has no timer. To wait, it makes a callout that the dispatcher answers late.
//! - A local reply has no flow control. To stream one, the filter asks for a result of padding with
//!   the same length, and sends the reply's bytes in its place as it arrives.
//! - A quota check asks, and counts nothing, before the filter validates large arguments.

use std::time::Duration;

use prost::Message;
use toolshed_policy::inspect::Answer;

use crate::link::{CallFrame, CallRequest};

/// Takes a `CallRequest` with no verdict, and answers with a `CallFrame` that has only `exhausted_ms`.
pub const QUOTA_CHECK_PATH: &str = "/toolshed/quota";
const TIMER_PATH_PREFIX: &str = "/toolshed/timer/";
/// An agent cannot ask for padding, since its calls always have a verdict.
const PADDING_TOOL_PREFIX: &str = "padding/";

pub(super) fn build_timer_path(delay: Duration) -> String {
    format!("{TIMER_PATH_PREFIX}{}", delay.as_micros().div_ceil(1000))
}

pub fn parse_timer_path(path: &str) -> Option<Duration> {
    let millis: u16 = path.strip_prefix(TIMER_PATH_PREFIX)?.parse().ok()?;
    Some(Duration::from_millis(millis.into()))
}

pub(super) fn build_padding_request(size: usize) -> CallRequest {
    CallRequest { tool: format!("{PADDING_TOOL_PREFIX}{size}"), ..CallRequest::default() }
}

/// The number of bytes that `request` asks for, unless it is a tool call.
pub fn parse_padding_request(request: &CallRequest) -> Option<usize> {
    let tool = request.verdict.is_none().then_some(&request.tool)?;
    tool.strip_prefix(PADDING_TOOL_PREFIX)?.parse().ok()
}

/// How long the caller is out of quota, if it is.
pub(super) fn parse_quota_answer(Answer { status, body }: Answer) -> Option<Duration> {
    let frame = CallFrame::decode(body.as_slice()).ok().filter(|_| status == 200)?;
    (frame.exhausted_ms > 0).then(|| Duration::from_millis(frame.exhausted_ms.into()))
}
