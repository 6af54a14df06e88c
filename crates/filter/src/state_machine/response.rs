//! Response phase of a request that went to the dispatcher.

use std::rc::Rc;

use toolshed_mcp::headers::Headers;
use toolshed_mcp::wire::{Era, ExecutionStatus};
use toolshed_policy::refusal::Reason;
use toolshed_policy::result::Stamp;

use super::accounts::Account;
use super::gauge::Reservation;
use super::transcode::Transcoder;
use super::{Counter, EVENT_ID_HEADER, GRPC, Host, RESULT_SIZE_HEADER, Reply, Side};
use crate::link::CallRequest;
use crate::link::call_request::Verdict;

/// While a caller leaves this much unread, its further requests wait.
pub(super) const UNREAD_BYTES_BEFORE_DELAY: usize = 64 << 20;
/// Past this, the large results of its calls that were already running are withheld.
const MAX_UNREAD_BYTES: usize = 128 << 20;
/// The most that Envoy holds of one result: its buffer, one chunk more, and the dispatcher's window.
const MAX_BUFFERED_BYTES: usize = 768 * 1024;
/// A result of this size costs no more than its open request did.
pub const MAX_SMALL_RESULT_BYTES: usize = 16 * 1024;

pub(super) struct Response {
    transcoder: Transcoder,
    origin: Origin,
    account: Rc<Account>,
    unread: Reservation,
}

enum Origin {
    Call(CallSummary),
    /// A local reply that is streamed.
    Catalogue,
}

struct CallSummary {
    event_id: String,
    era: Era,
    is_admitted: bool,
    /// `None` if the filter refused the call by a quota hint. The dispatcher only repeats such a
    /// refusal, which must not renew the hint.
    quota_tool: Option<String>,
}

impl Response {
    pub(super) fn for_call(
        transcoder: Transcoder,
        call: CallRequest,
        account: Rc<Account>,
    ) -> Self {
        let is_hinted = matches!(&call.verdict, Some(Verdict::Refused(refused))
            if refused.reason == Reason::RateLimited.code());
        let summary = CallSummary {
            era: call.era(),
            is_admitted: matches!(call.verdict, Some(Verdict::Admitted(_))),
            event_id: call.event_id,
            quota_tool: (!is_hinted).then_some(call.tool),
        };
        let unread = account.response_bytes.reserve(0);
        Self { transcoder, origin: Origin::Call(summary), account, unread }
    }

    pub(super) fn for_local_result(id: String, result: Rc<str>, account: Rc<Account>) -> Self {
        let unread = account.response_bytes.reserve(result.len());
        let transcoder = Transcoder::for_local_result(id, result);
        Self { transcoder, origin: Origin::Catalogue, account, unread }
    }

    /// The error is the reply to send in place of the dispatcher's.
    pub(super) fn on_headers(&mut self, ended: bool, host: &impl Host) -> Result<(), Reply> {
        let headers = host.headers(Side::Response);
        let is_frames = !ended
            && headers.get(":status") == Some("200")
            && headers.get("content-type").is_some_and(|kind| kind.starts_with(GRPC));
        if !is_frames {
            host.count(Counter::DispatcherFailures);
            return Err(match &self.origin {
                Origin::Call(call) => call.reply(self.transcoder.id(), &call.refuse_as_lost()),
                Origin::Catalogue => Reply::dispatcher_unavailable(Some(self.transcoder.id())),
            });
        }
        // Counted now, since the host shows the filter no body while the connection is congested.
        if let Some(size) = headers.get(RESULT_SIZE_HEADER).and_then(|size| size.parse().ok()) {
            if let Some(call) = self.find_call_to_withhold() {
                return Err(call.reply(self.transcoder.id(), &call.refuse_as_unread()));
            }
            self.unread.grow_to(MAX_BUFFERED_BYTES.min(size));
        }
        self.address_to_agent(&headers, host);
        Ok(())
    }

    pub(super) fn on_body(&mut self, size: usize, host: &impl Host) {
        // A result that follows progress was not announced in the headers.
        if size > MAX_SMALL_RESULT_BYTES
            && self.transcoder.is_awaiting_streamed_result()
            && let Some(call) = self.find_call_to_withhold()
        {
            self.transcoder.replace_result(call.refuse_as_unread());
        }
        if size > 0 {
            let output = self.transcoder.push(host.body(Side::Response, size));
            host.replace_body(Side::Response, size, &output);
            self.unread.grow_to(MAX_BUFFERED_BYTES.min(self.transcoder.get_result_size()));
        }
        if let Some(wait) = self.transcoder.take_exhaustion()
            && let Origin::Call(call) = &mut self.origin
            && let Some(tool) = call.quota_tool.take()
        {
            self.account.add_quota_hint(tool, wait, host.now());
        }
    }

    fn find_call_to_withhold(&self) -> Option<&CallSummary> {
        match &self.origin {
            Origin::Call(call) if self.account.response_bytes.get() >= MAX_UNREAD_BYTES => {
                Some(call)
            }
            _ => None,
        }
    }

    fn address_to_agent(&self, headers: &Headers, host: &impl Host) {
        let is_internal = |name: &str| {
            name.starts_with("content-") || name.starts_with("grpc-") || name == RESULT_SIZE_HEADER
        };
        let kept = headers.pairs().filter(|(name, _)| !is_internal(name));
        let ours = [
            ("content-type", self.transcoder.framing().media_type().as_bytes()),
            ("cache-control", b"no-store"),
        ];
        let event_id = match &self.origin {
            Origin::Call(call) => Some((EVENT_ID_HEADER, call.event_id.as_bytes())),
            Origin::Catalogue => None,
        };
        host.set_headers(Side::Response, kept.chain(ours).chain(event_id).collect());
    }
}

impl CallSummary {
    fn refuse_as_lost(&self) -> String {
        if !self.is_admitted {
            return refuse_as_unsent(self.get_stamp());
        }
        let refusal = Reason::GatewayUnavailable.because(
            "The gateway's dispatcher did not answer, so the tool may or may not have run. \
             Retry shortly, if the call is safe to repeat.",
        );
        self.get_stamp().refusal(&refusal.with_execution_status(ExecutionStatus::Unknown))
    }

    fn refuse_as_unread(&self) -> String {
        let refusal = Reason::Busy.because(
            "The tool ran, but its large result was dropped, because too many of your earlier \
             results are unread. Read them, then retry if the call is safe to repeat.",
        );
        self.get_stamp().refusal(&refusal.with_execution_status(ExecutionStatus::Executed))
    }

    fn reply(&self, id: &str, result: &str) -> Reply {
        Reply::result(id, result).with(EVENT_ID_HEADER, &self.event_id)
    }

    fn get_stamp(&self) -> Stamp<'_> {
        Stamp { event_id: &self.event_id, era: self.era }
    }
}

/// The result of a call whose arguments never left the filter before the dispatcher was lost.
pub(super) fn refuse_as_unsent(stamp: Stamp) -> String {
    stamp.refusal(&Reason::GatewayUnavailable.because(
        "The gateway's dispatcher did not answer, and the tool did not run. Retry shortly.",
    ))
}
