//! The filter, as state machines over a [`Host`]. `filter-wasm` only connects them to proxy-wasm.
//!
//! A [`Worker`] is what one proxy thread knows; an [`Exchange`] is one request and its response.

mod accounts;
mod byte_budget;
mod callouts;
mod cpu_budget;
mod exchange;
mod gauge;
mod held_request;
mod identity;
mod local_replies;
pub mod pacing;
mod request_body;
mod request_headers;
mod response;
mod transcode;
mod worker;

use std::time::Duration;

pub use byte_budget::is_fair_share;
pub use exchange::Exchange;
pub use response::MAX_SMALL_RESULT_BYTES;
use toolshed_mcp::headers::Headers;
use toolshed_mcp::wire::{self, RpcError};
pub use transcode::{Framing, Transcoder};
pub use worker::Worker;

/// Lets Envoy's access log record a call's event id.
pub const EVENT_ID_HEADER: &str = "x-toolshed-event-id";
/// The dispatcher's response header for a result of over [`MAX_SMALL_RESULT_BYTES`].
pub const RESULT_SIZE_HEADER: &str = "x-toolshed-result-size";
const JSON: &str = "application/json";
const GRPC: &str = "application/grpc";

/// All that the filter asks of a proxy. Every proxy-wasm host that we support can do these.
pub trait Host {
    fn now(&self) -> Duration;
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    fn headers(&self, side: Side) -> Headers;
    fn set_headers(&self, side: Side, headers: Vec<(&str, &[u8])>);
    fn body(&self, side: Side, size: usize) -> Vec<u8>;
    fn replace_body(&self, side: Side, old_size: usize, body: &[u8]);
    fn reply(&self, reply: &Reply);
    /// Starts a POST. `false` when it could not even be sent.
    fn call_out(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        timeout: Duration,
    ) -> bool;
    /// For the operator. Never given arguments, results or secrets.
    fn warn(&self, message: &str);
    fn count(&self, counter: Counter);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Request,
    Response,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub enum Flow {
    Continue,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    CallsAdmitted,
    CallsRefused,
    /// Handshakes, lists and searches.
    AnsweredLocally,
    Unauthenticated,
    /// Requests that were not well-formed MCP.
    Rejected,
    DispatcherFailures,
    CatalogueLoads,
    CatalogueFailures,
}

/// A response from the filter itself.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: String::new() }
    }

    fn json(status: u16, body: String) -> Self {
        Self { status, headers: vec![("content-type", JSON.into())], body }
    }

    fn result(id: &str, result: &str) -> Self {
        Self::json(200, wire::response(id, Ok(result)))
    }

    fn error(id: Option<&str>, error: &RpcError) -> Self {
        Self::json(error.status, wire::response(id.unwrap_or("null"), Err(error)))
    }

    /// A refusal made before the body, and so the request's id, is known.
    fn turned_away(status: u16, message: impl Into<String>) -> Self {
        Self::error(None, &RpcError::invalid_request(status, message))
    }

    fn unavailable(message: &str) -> Self {
        Self::error(None, &RpcError::new(503, RpcError::INTERNAL, message)).with("retry-after", "1")
    }

    fn dispatcher_unavailable(id: Option<&str>) -> Self {
        let message = "The gateway's dispatcher is unavailable. Retry shortly.";
        Self::error(id, &RpcError::new(503, RpcError::INTERNAL, message)).with("retry-after", "1")
    }

    fn over_budget() -> Self {
        let message = "Your earlier requests are too many or too costly to check, or their replies \
                       are unread. Send fewer at once, read the replies, and retry.";
        Self::turned_away(429, message).with("retry-after", "8")
    }

    fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }

    fn counter(&self) -> Counter {
        match self.status {
            ..=399 => Counter::AnsweredLocally,
            401 => Counter::Unauthenticated,
            _ => Counter::Rejected,
        }
    }
}

#[cfg(test)]
mod tests;
