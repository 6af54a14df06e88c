//! What a request says of its own context. These types are also part of the link's protobuf messages.

/// How an MCP peer opens a conversation: with `initialize`, or not at all (2026-07-28 and later).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Era {
    Legacy = 0,
    Modern = 1,
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct TraceContext {
    #[prost(string, tag = "1")]
    pub traceparent: String,
    #[prost(string, optional, tag = "2")]
    pub tracestate: Option<String>,
}

impl TraceContext {
    /// Under the names that headers and `_meta` share.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let state = self.tracestate.as_deref().map(|state| ("tracestate", state));
        [("traceparent", self.traceparent.as_str())].into_iter().chain(state)
    }
}
