//! What a request's body decides: an answer from the catalogue, or a call for the dispatcher.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use toolshed_mcp::headers::{Headers, bearer_token, media_type};
use toolshed_mcp::json::Json;
use toolshed_mcp::text::shorten;
use toolshed_mcp::wire::request::{Request, ToolCall, id_of};
use toolshed_mcp::wire::{self, Era, RpcError};
use toolshed_policy::catalogue::{Builtin, Catalogue, Contract};
use toolshed_policy::inspect::Action;
use toolshed_policy::narrowing::{NARROWING_HEADER, Narrowing};
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_policy::result::Stamp;

use super::callouts::{Call, Consultation};
use super::held_request::HeldRequest;
use super::identity::Verified;
use super::transcode::Framing;
use super::{Host, Reply, Worker, request_headers};
use crate::link::call_request::Verdict;
use crate::link::{Admitted, CallRequest};

/// Enough for any real name, and for an error to quote a wrong one.
const MAX_TOOL_NAME_CHARS: usize = 128;
/// Smaller arguments usually cost less to validate than a callout does.
const MIN_QUOTA_CHECK_BYTES: usize = 64 * 1024;

pub(super) enum Outcome {
    Reply(Reply),
    /// A result from the catalogue that must not be given to the host whole.
    Streamed {
        id: String,
        result: Rc<str>,
    },
    /// The request must be served again once the dispatcher has said whether the caller has quota.
    CheckQuota {
        tool: String,
        verified: Verified,
    },
    Call(Box<Call>),
}

impl Outcome {
    /// The size of what the filter itself replies. `None` if the request was refused.
    pub(super) fn get_served_size(&self) -> Option<usize> {
        match self {
            Self::Reply(reply) => (reply.status < 400).then_some(reply.body.len()),
            Self::Streamed { result, .. } => Some(result.len()),
            Self::CheckQuota { .. } => Some(0),
            Self::Call(call) => call.is_admitted().then_some(0),
        }
    }
}

pub(super) fn answer(
    worker: &mut Worker,
    held: &HeldRequest,
    verified: Verified,
    body: &Bytes,
    now: Duration,
    host: &impl Host,
) -> Outcome {
    let message = match Json::parse_bytes(body, worker.config.max_json_depth) {
        Ok(message) => message,
        Err(error) => return Outcome::Reply(Reply::error(None, &error.into())),
    };
    let event_id = worker.new_event_id();
    let Some(catalogue) = worker.catalogue() else {
        return Outcome::Reply(request_headers::not_ready());
    };
    let headers = &held.headers;
    let outcome = Request::read(&message, headers).and_then(|request| match request {
        Some(request) => {
            let max_bytes = worker.config.max_request_bytes;
            Serving { catalogue, headers, body, max_bytes, request, verified, held, event_id, now }
                .serve(host)
        }
        None => Ok(Outcome::Reply(Reply::empty(202))),
    });
    outcome.unwrap_or_else(|error| Outcome::Reply(Reply::error(id_of(&message), &error)))
}

struct Serving<'a> {
    catalogue: &'a Catalogue,
    headers: &'a Headers,
    body: &'a Bytes,
    max_bytes: usize,
    request: Request<'a>,
    verified: Verified,
    held: &'a HeldRequest,
    event_id: String,
    now: Duration,
}

impl Serving<'_> {
    fn serve(self, host: &impl Host) -> Result<Outcome, RpcError> {
        let Request { method, params, era, .. } = self.request;
        if let Some(narrowing) = narrowing(self.headers)? {
            match method {
                "tools/call" => return self.narrowed_call(&narrowing, host),
                "tools/list" => {
                    let list = self.catalogue.narrowed_list(&self.verified.caller, &narrowing, era);
                    return Ok(self.result(list, host));
                }
                _ => {}
            }
        }
        Ok(match (method, era) {
            ("tools/call", _) => self.call(host)?,
            ("tools/list", _) => {
                let page = self.catalogue.list(&self.verified.caller, era, params.get("cursor"))?;
                self.result(page, host)
            }
            ("server/discover", Era::Modern) => self.result(wire::discover_result(), host),
            ("initialize", Era::Legacy) => {
                let requested = params.get("protocolVersion").and_then(Json::as_str);
                self.result(wire::initialize_result(requested), host)
            }
            ("ping", Era::Legacy) => self.result("{}", host),
            _ => return Err(RpcError::unknown_method(method, era)),
        })
    }

    fn call(self, host: &impl Host) -> Result<Outcome, RpcError> {
        let (catalogue, caller, era) = (self.catalogue, &self.verified.caller, self.request.era);
        let clock = &|| host.now();
        let mut call = self.request.tool_call()?;
        let stamp = Stamp { event_id: &self.event_id, era };
        let is_wrapped = Builtin::named(call.name) == Some(Builtin::CallTool);
        if is_wrapped {
            match catalogue.unwrap_call(call.arguments, clock) {
                Ok((name, arguments)) => call = ToolCall { name, arguments },
                Err(refusal) => return Ok(self.result(stamp.refusal(&refusal), host)),
            }
        }
        let found = match Builtin::named(call.name) {
            Some(Builtin::SearchTools) => catalogue.search_tools(caller, call.arguments, clock),
            Some(Builtin::GetToolSchema) => {
                catalogue.get_tool_schema(caller, era, call.arguments, clock)
            }
            Some(Builtin::CallTool) | None => {
                let tool = catalogue.tool(call.name);
                if let Some(tool) = tool.filter(|_| !is_wrapped) {
                    self.verify_parameter_headers(tool, &call)?;
                }
                let tool = tool.ok_or_else(|| Reason::UnknownTool.because(""));
                return Ok(self.judge(&call, tool, host));
            }
        };
        let result = found.map_or_else(|refusal| stamp.refusal(&refusal), |f| stamp.structured(&f));
        Ok(self.result(result, host))
    }

    /// Under a profile there are no built-in tools, which would be a way around its lists.
    fn narrowed_call(self, narrowing: &Narrowing, host: &impl Host) -> Result<Outcome, RpcError> {
        let ToolCall { name, arguments } = self.request.tool_call()?;
        let tool = self.catalogue.narrowed_tool(&self.verified.caller, narrowing, name);
        let call = ToolCall { name: tool.map_or(name, |tool| &tool.name), arguments };
        let allowed = tool.filter(|_| narrowing.tools.verdict(name).allowed);
        allowed.map_or(Ok(()), |tool| self.verify_parameter_headers(tool, &call))?;
        let denial = || Reason::ProfileDenied.because(shorten(name, MAX_TOOL_NAME_CHARS));
        Ok(self.judge(&call, allowed.ok_or_else(denial), host))
    }

    fn verify_parameter_headers(&self, tool: &Contract, call: &ToolCall) -> Result<(), RpcError> {
        // Only for a granted tool, since a mismatch would show that it exists.
        if self.request.era != Era::Modern || !tool.is_granted_to(&self.verified.caller) {
            return Ok(());
        }
        let mut mirrored = tool.input_schema.parameter_headers().iter();
        mirrored.try_for_each(|parameter| parameter.verify(self.headers, call.arguments))
    }

    fn judge(self, call: &ToolCall, tool: Result<&Contract, Refusal>, host: &impl Host) -> Outcome {
        if tool.as_ref().is_ok_and(|tool| self.needs_quota_check(tool)) {
            return Outcome::CheckQuota { tool: call.name.to_owned(), verified: self.verified };
        }
        let progress_token =
            self.request.progress_token().filter(|_| accepts_event_stream(self.headers));
        let (verdict, consultation) = match tool.and_then(|tool| self.admit(call, tool, host)) {
            Ok((admitted, consultation)) => {
                let progress_token = progress_token.map(str::to_owned);
                (Verdict::Admitted(Admitted { progress_token, ..admitted }), consultation)
            }
            Err(refusal) => (Verdict::Refused(refusal.into()), None),
        };
        let Self { headers, request, verified: Verified { caller, .. }, event_id, .. } = self;
        let message = CallRequest {
            event_id,
            request_id: headers
                .get("x-request-id")
                .filter(|id| is_plain_id(id))
                .unwrap_or_default()
                .into(),
            caller: Some(caller),
            tool: shorten(call.name, MAX_TOOL_NAME_CHARS),
            era: request.era.into(),
            trace: request.trace_context(headers),
            verdict: Some(verdict),
            ..CallRequest::default()
        };
        let framing = if progress_token.is_some() { Framing::EventStream } else { Framing::Json };
        Outcome::Call(Box::new(Call { message, id: request.id.to_owned(), framing, consultation }))
    }

    /// A caller that was out of quota lately may be so for this tool too, or still.
    fn needs_quota_check(&self, tool: &Contract) -> bool {
        let HeldRequest { account, body_size, is_quota_checked, .. } = self.held;
        *body_size >= MIN_QUOTA_CHECK_BYTES
            && !is_quota_checked
            && account.was_recently_limited(self.now)
            && account.get_quota_wait(&tool.name, self.now).is_none()
            && tool.is_granted_to(&self.verified.caller)
    }

    /// Everything that the filter checks by itself, and the questions that are left for others.
    fn admit(
        &self,
        call: &ToolCall,
        tool: &Contract,
        host: &impl Host,
    ) -> Result<(Admitted, Option<Consultation>), Refusal> {
        let (checks, caller) = (&self.catalogue.checks, &self.verified.caller);
        if let Some(wait) = self.held.account.get_quota_wait(call.name, self.now)
            && tool.is_granted_to(caller)
        {
            return Err(Refusal::rate_limited(wait));
        }
        let text = call.arguments.normalize_integers();
        let normalized = match &text {
            Cow::Owned(text) if tool.is_granted_to(caller) => Some(self.parse_normalized(text)?),
            _ => None,
        };
        let arguments = normalized.as_ref().unwrap_or(call.arguments);
        tool.judge(caller, arguments, &|| host.now())?;
        let action = Action { event_id: &self.event_id, caller, tool: call.name, risk: tool.risk };
        let consultation = Consultation::plan(checks, action, arguments)?;
        let authorization = self.headers.get("authorization").filter(|_| tool.needs_caller_token);
        let admitted = Admitted {
            arguments: shared(arguments.raw, self.body),
            contract_digest: tool.digest(checks).to_owned(),
            approved_digest: self.verified.approved_digest.clone(),
            subject_token: authorization.and_then(bearer_token).map(str::to_owned),
            ..Admitted::default()
        };
        Ok((admitted, consultation))
    }

    fn parse_normalized<'t>(&self, text: &'t str) -> Result<Json<'t>, Refusal> {
        let limit = self.max_bytes;
        (text.len() <= limit).then(|| Json::parse(text).ok()).flatten().ok_or_else(|| {
            Reason::InvalidArguments.because(format!(
                "Invalid arguments: with their integers written out, they are over the limit of \
                 {limit} bytes. Send less at once."
            ))
        })
    }

    fn result(&self, result: impl AsRef<str> + Into<Rc<str>>, host: &impl Host) -> Outcome {
        let id = self.request.id;
        if self.held.account.local_replies.borrow_mut().try_add(result.as_ref().len(), host) {
            return Outcome::Reply(Reply::result(id, result.as_ref()));
        }
        Outcome::Streamed { id: id.to_owned(), result: result.into() }
    }
}

/// A profile that cannot be read must not be taken for none.
fn narrowing(headers: &Headers) -> Result<Option<Narrowing>, RpcError> {
    let unreadable =
        || RpcError::invalid_request(400, format!("{NARROWING_HEADER} cannot be read."));
    let header = headers.single(NARROWING_HEADER).map_err(|_| unreadable())?;
    header.map(|header| Narrowing::decode(header).ok_or_else(unreadable)).transpose()
}

fn accepts_event_stream(headers: &Headers) -> bool {
    let accepts =
        |entry| matches!(media_type(entry).as_str(), "text/event-stream" | "text/*" | "*/*");
    headers.get("accept").is_none_or(|accepted| accepted.split(',').any(accepts))
}

/// `text` with no copy, where it is part of `body`. Absent or normalized arguments are not.
fn shared(text: &str, body: &Bytes) -> Bytes {
    match body.as_ptr_range().contains(&text.as_ptr()) {
        true => body.slice_ref(text.as_bytes()),
        false => Bytes::copy_from_slice(text.as_bytes()),
    }
}

/// An agent may be able to choose the request id, which goes to the audit log.
fn is_plain_id(id: &str) -> bool {
    id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
