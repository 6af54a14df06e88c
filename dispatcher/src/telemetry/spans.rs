//! A call's place in a trace, and its span under OpenTelemetry's conventions for MCP servers.

use std::time::{SystemTime, UNIX_EPOCH};

use data_encoding::HEXLOWER;
use toolshed_mcp::wire::TraceContext;

use super::otlp::{KeyValue, SERVER_KIND, Span, Status};
use crate::audit::event::{Event, Outcome};

const METHOD: &str = "tools/call";

pub(crate) enum Trace<'a> {
    /// No span is made, and the provider gets the agent's context as it came.
    Passed(Option<&'a TraceContext>),
    Recorded(OpenSpan),
}

pub(crate) struct OpenSpan {
    trace_id: u128,
    span_id: u64,
    parent_id: Option<u64>,
    started: SystemTime,
    onward: TraceContext,
}

struct Parent {
    trace_id: u128,
    span_id: u64,
    flags: u8,
}

const SAMPLED: u8 = 1;

impl<'a> Trace<'a> {
    /// Follows the agent's sampling decision. Without one, starts a trace for `ratio` of calls.
    pub(super) fn begin(agents: Option<&'a TraceContext>, ratio: f64) -> Self {
        let parent = agents.and_then(|context| Parent::parse(&context.traceparent));
        let (trace_id, flags) = match &parent {
            Some(parent) if parent.flags & SAMPLED != 0 => (parent.trace_id, parent.flags),
            None if fastrand::f64() < ratio => (fastrand::u128(1..), SAMPLED),
            _ => return Self::Passed(agents),
        };
        let (span_id, parent_id) = (fastrand::u64(1..), parent.map(|parent| parent.span_id));
        let onward = TraceContext {
            traceparent: format!("00-{trace_id:032x}-{span_id:016x}-{flags:02x}"),
            tracestate: parent_id.and_then(|_| agents?.tracestate.clone()),
        };
        Self::Recorded(OpenSpan {
            trace_id,
            span_id,
            parent_id,
            started: SystemTime::now(),
            onward,
        })
    }

    /// The context that the provider is given.
    pub(crate) fn onward(&self) -> Option<&TraceContext> {
        match self {
            Self::Passed(context) => *context,
            Self::Recorded(span) => Some(&span.onward),
        }
    }
}

impl Parent {
    fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.split('-').skip(1);
        let mut next = || HEXLOWER.decode(fields.next()?.as_bytes()).ok();
        let parent = Self {
            trace_id: u128::from_be_bytes(next()?.try_into().ok()?),
            span_id: u64::from_be_bytes(next()?.try_into().ok()?),
            flags: *next()?.first()?,
        };
        (parent.trace_id != 0 && parent.span_id != 0).then_some(parent)
    }
}

impl OpenSpan {
    pub(super) fn end(&self, event: &Event) -> Span {
        // A name that an agent made up has no provider, and stays out of the span.
        let tool = event.provider.map(|_| event.tool);
        let (error, rpc_code) = match event.outcome {
            Outcome::Ok => (None, None),
            // The conventions count this one as the caller's mistake, and not the server's error.
            Outcome::Refused(reason) if reason.hides_the_tool() => (None, Some("-32602")),
            failure => (Some(failure.into()), None),
        };
        let attributes = [
            ("mcp.method.name", Some(METHOD)),
            ("gen_ai.operation.name", Some("execute_tool")),
            ("gen_ai.tool.name", tool),
            ("network.transport", Some("tcp")),
            ("network.protocol.name", Some("http")),
            ("error.type", error),
            ("rpc.status_code", rpc_code),
            ("toolshed.event_id", Some(event.event_id)),
            ("toolshed.agent", Some(event.agent)),
            ("toolshed.provider", event.provider),
            ("toolshed.outcome", Some(event.outcome.into())),
        ];
        let start = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        Span {
            trace_id: self.trace_id.to_be_bytes().into(),
            span_id: self.span_id.to_be_bytes().into(),
            trace_state: self.onward.tracestate.clone().unwrap_or_default(),
            parent_span_id: self.parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            name: tool.map_or_else(|| METHOD.to_owned(), |tool| format!("{METHOD} {tool}")),
            kind: SERVER_KIND,
            start_time_unix_nano: start,
            end_time_unix_nano: start + (event.duration_ms * 1e6) as u64,
            attributes: KeyValue::list(attributes),
            status: error.map(|_| Status::ERROR),
        }
    }
}
