//! The life of one request. A response is never paused: that can overflow the host's buffer.

use std::mem;
use std::time::Duration;

use toolshed_policy::inspect::Answer;
use toolshed_policy::result::Stamp;

use super::callouts::{Call, Progress};
use super::gauge::Reservation;
use super::held_request::HeldRequest;
use super::identity::Verified;
use super::request_body::{Outcome, answer};
use super::request_headers::{self, Entry};
use super::response::{Response, refuse_as_unsent};
use super::transcode::Transcoder;
use super::{Counter, EVENT_ID_HEADER, Flow, Host, Reply, Side, Worker, pacing};

/// The longest that a request waits for its caller's budgets. Envoy ends it after 30 s.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Exchange(State);

#[derive(Default)]
enum State {
    #[default]
    New,
    Foreign,
    Reading(HeldRequest, Verified),
    /// The body is complete, but its caller is over a budget. A timer callout is under way.
    Delayed {
        request: HeldRequest,
        verified: Verified,
        _counted: Reservation,
    },
    /// The dispatcher is being asked whether the caller has quota for the named tool.
    CheckingQuota(HeldRequest, Verified, String),
    Consulting {
        request: HeldRequest,
        call: Box<Call>,
        _counted: Reservation,
    },
    Dispatched(Response),
    /// The filter has replied; whatever else arrives is dropped.
    Answered {
        _unread: Option<Reservation>,
    },
}

impl Exchange {
    pub fn on_request_headers(
        &mut self,
        worker: &mut Worker,
        ended: bool,
        host: &impl Host,
    ) -> Flow {
        let headers = host.headers(Side::Request);
        let verified = match request_headers::enter(worker, &headers, !ended, host) {
            Entry::Foreign => return self.keep(State::Foreign),
            Entry::Answer(reply) => return self.reply(&reply, host),
            Entry::Admit(verified) => verified,
        };
        match HeldRequest::accept(headers, &verified.caller, worker, host) {
            Ok(request) => {
                let flow = if request.are_headers_held { Flow::Pause } else { Flow::Continue };
                self.0 = State::Reading(request, verified);
                flow
            }
            Err(reply) => self.reply(&reply, host),
        }
    }

    /// `size` is that of all the body so far, which the host buffers while we pause.
    pub fn on_request_body(
        &mut self,
        worker: &mut Worker,
        size: usize,
        ended: bool,
        host: &impl Host,
    ) -> Flow {
        match mem::take(&mut self.0) {
            State::Reading(mut request, verified) => match request.reserve_body(size, worker) {
                Err(reply) => self.reply(&reply, host),
                Ok(()) if ended => self.serve_or_delay(request, verified, worker, host),
                Ok(()) => self.keep(State::Reading(request, verified)),
            },
            other => self.keep(other),
        }
    }

    /// With trailers the body callback never sees the end, so the request could not be judged.
    pub fn on_request_trailers(&mut self, host: &impl Host) -> Flow {
        match mem::take(&mut self.0) {
            State::Reading(..) => {
                self.reply(&Reply::turned_away(400, "Request trailers are not accepted."), host)
            }
            other => self.keep(other),
        }
    }

    /// `Continue` means that the paused request must now be resumed.
    pub fn on_callout_answer(
        &mut self,
        worker: &mut Worker,
        answer: Option<Answer>,
        host: &impl Host,
    ) -> Flow {
        match mem::take(&mut self.0) {
            State::Delayed { request, verified, .. } => match answer {
                Some(Answer { status: 204, .. }) => {
                    self.serve_or_delay(request, verified, worker, host)
                }
                _ => self.reply(&Reply::over_budget(), host),
            },
            State::CheckingQuota(request, verified, tool) => {
                if let Some(wait) = answer.and_then(pacing::parse_quota_answer) {
                    request.account.add_quota_hint(tool, wait, host.now());
                }
                self.serve_or_delay(request, verified, worker, host)
            }
            State::Consulting { request, mut call, .. } => {
                let progress = call.on_answer(answer, worker, host);
                self.proceed(progress, request, call, worker, host)
            }
            other => {
                self.0 = other;
                Flow::Pause
            }
        }
    }

    pub fn on_response_headers(&mut self, ended: bool, host: &impl Host) -> Flow {
        let reply = match &mut self.0 {
            State::New | State::Foreign | State::Answered { .. } => return Flow::Continue,
            State::Dispatched(response) => match response.on_headers(ended, host) {
                Ok(()) => return Flow::Continue,
                Err(reply) => reply,
            },
            State::Consulting { call, .. } => {
                host.count(Counter::DispatcherFailures);
                let stamp = Stamp { event_id: &call.message.event_id, era: call.message.era() };
                Reply::result(&call.id, &refuse_as_unsent(stamp))
                    .with(EVENT_ID_HEADER, stamp.event_id)
            }
            State::Reading(..) | State::Delayed { .. } | State::CheckingQuota(..) => {
                explain_early_response(host)
            }
        };
        self.0 = State::Answered { _unread: None };
        host.reply(&reply);
        Flow::Pause
    }

    pub fn on_response_body(&mut self, size: usize, host: &impl Host) {
        if let State::Dispatched(response) = &mut self.0 {
            response.on_body(size, host);
        }
    }

    fn serve_or_delay(
        &mut self,
        mut request: HeldRequest,
        verified: Verified,
        worker: &mut Worker,
        host: &impl Host,
    ) -> Flow {
        let now = host.now();
        let Some(delay) = worker.get_delay(&request.account, now) else {
            return self.serve(request, verified, now, worker, host);
        };
        worker.warn_of_delay(&verified.caller, host);
        let deadline = *request.wait_deadline.get_or_insert(now + MAX_WAIT);
        if now + delay <= deadline && worker.start_timer(delay, host) {
            let _counted = request.account.delayed_count.reserve(1);
            return self.keep(State::Delayed { request, verified, _counted });
        }
        self.reply(&Reply::over_budget(), host)
    }

    fn serve(
        &mut self,
        mut request: HeldRequest,
        verified: Verified,
        started_at: Duration,
        worker: &mut Worker,
        host: &impl Host,
    ) -> Flow {
        let HeldRequest { body_size, account, .. } = &request;
        let body = host.body(Side::Request, *body_size).into();
        let outcome = answer(worker, &request, verified, &body, started_at, host);
        let served_bytes = outcome.get_served_size().map_or(0, |size| size + body_size);
        let now = host.now();
        account.cpu.update(|cpu| cpu.charge(now.saturating_sub(started_at), served_bytes, now));
        match outcome {
            Outcome::Reply(reply) => {
                let flow = self.reply(&reply, host);
                let unread = account.response_bytes.reserve(reply.body.len());
                self.0 = State::Answered { _unread: Some(unread) };
                flow
            }
            Outcome::Streamed { id, result } => {
                host.count(Counter::AnsweredLocally);
                request.dispatch(&mut pacing::build_padding_request(result.len()), worker, host);
                self.0 = State::Dispatched(Response::for_local_result(id, result, request.account));
                Flow::Continue
            }
            Outcome::CheckQuota { tool, verified } => {
                request.is_quota_checked = true;
                if worker.start_quota_check(&verified.caller, &tool, host) {
                    return self.keep(State::CheckingQuota(request, verified, tool));
                }
                self.serve_or_delay(request, verified, worker, host)
            }
            Outcome::Call(mut call) => {
                let progress = call.advance(worker, host);
                self.proceed(progress, request, call, worker, host)
            }
        }
    }

    fn proceed(
        &mut self,
        progress: Progress,
        request: HeldRequest,
        call: Box<Call>,
        worker: &Worker,
        host: &impl Host,
    ) -> Flow {
        if progress == Progress::Waiting {
            let _counted = request.account.consultation_count.reserve(1);
            return self.keep(State::Consulting { request, call, _counted });
        }
        host.count(if call.is_admitted() { Counter::CallsAdmitted } else { Counter::CallsRefused });
        let Call { mut message, id, framing, .. } = *call;
        request.dispatch(&mut message, worker, host);
        let transcoder = Transcoder::new(id, framing);
        self.0 = State::Dispatched(Response::for_call(transcoder, message, request.account));
        Flow::Continue
    }

    fn reply(&mut self, reply: &Reply, host: &impl Host) -> Flow {
        self.0 = State::Answered { _unread: None };
        host.count(reply.counter());
        host.reply(reply);
        Flow::Pause
    }

    /// Enters `state` without releasing the request, unless it is another route's.
    fn keep(&mut self, state: State) -> Flow {
        self.0 = state;
        if matches!(self.0, State::Foreign) { Flow::Continue } else { Flow::Pause }
    }
}

/// The reply to send in place of a response that began before the body was judged.
fn explain_early_response(host: &impl Host) -> Reply {
    match host.headers(Side::Response).get(":status").and_then(|status| status.parse().ok()) {
        Some(408) => Reply::turned_away(408, "The request did not arrive in time."),
        Some(status @ 400..=499) => Reply::turned_away(status, "The proxy refused the request."),
        _ => {
            host.count(Counter::DispatcherFailures);
            Reply::dispatcher_unavailable(None)
        }
    }
}
