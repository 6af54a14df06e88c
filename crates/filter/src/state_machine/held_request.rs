//! A request that the host holds for the filter, until the filter answers or dispatches it.

use std::rc::Rc;
use std::time::Duration;

use toolshed_mcp::headers::Headers;
use toolshed_policy::caller::Caller;

use super::accounts::Account;
use super::byte_budget::RequestReservation;
use super::transcode::grpc_message;
use super::{GRPC, Host, Reply, Side, Worker, request_headers};
use crate::link::CallRequest;

/// All that the router needs. An agent's other headers, `x-envoy-*` among them, stop here.
/// Kong's host sets nothing after the first read-only header, so those two come last.
const ROUTING_HEADERS: [&str; 6] =
    [":method", ":path", "x-forwarded-proto", "x-request-id", ":scheme", ":authority"];

pub(super) struct HeldRequest {
    pub(super) headers: Headers,
    pub(super) are_headers_held: bool,
    pub(super) body_size: usize,
    pub(super) account: Rc<Account>,
    /// When the request stops waiting for its caller's budgets. Set at its first delay.
    pub(super) wait_deadline: Option<Duration>,
    pub(super) is_quota_checked: bool,
    reservation: Option<RequestReservation>,
}

impl HeldRequest {
    /// Headers that cannot be held are addressed to the dispatcher at once.
    pub(super) fn accept(
        headers: Headers,
        caller: &Caller,
        worker: &mut Worker,
        host: &impl Host,
    ) -> Result<Self, Reply> {
        let mut request = Self {
            are_headers_held: worker.can_hold_headers(&headers),
            headers,
            body_size: 0,
            account: worker.accounts.get_or_create(caller),
            wait_deadline: None,
            is_quota_checked: false,
            reservation: None,
        };
        request.reserve_body(0, worker)?;
        if !request.are_headers_held {
            request.address_to_dispatcher(host);
        }
        Ok(request)
    }

    pub(super) fn reserve_body(&mut self, size: usize, worker: &Worker) -> Result<(), Reply> {
        request_headers::check_size(&worker.config, size)?;
        // The earlier, smaller reservation must not count against the new one.
        drop(self.reservation.take());
        let reservation = worker.request_budget.try_reserve(&self.account.request_bytes, size);
        let message = "Too many requests are still arriving. Retry shortly.";
        self.reservation = Some(reservation.ok_or_else(|| Reply::unavailable(message))?);
        self.body_size = size;
        Ok(())
    }

    /// Turns the request into the RPC that carries `message`.
    pub(super) fn dispatch(&self, message: &mut CallRequest, worker: &Worker, host: &impl Host) {
        message.secret = worker.proof().unwrap_or_default();
        if self.are_headers_held {
            self.address_to_dispatcher(host);
        }
        host.replace_body(Side::Request, self.body_size, &grpc_message(message));
    }

    /// `:path` and `:authority` stay as they are, or the proxy could match another route.
    fn address_to_dispatcher(&self, host: &impl Host) {
        let find_header = |kept: &&str| self.headers.pairs().find(|(name, _)| name == kept);
        let routing = ROUTING_HEADERS.iter().filter_map(find_header);
        let grpc = [("content-type", GRPC.as_bytes()), ("te", b"trailers")];
        host.set_headers(Side::Request, grpc.into_iter().chain(routing).collect());
    }
}
