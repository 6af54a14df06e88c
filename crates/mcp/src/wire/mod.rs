//! MCP on the wire, in both eras and toward both sides.

mod context;
mod execution_status;
pub mod listing;
pub mod mirror;
pub mod rejection;
pub mod request;
pub mod upstream;

pub use context::{Era, TraceContext};
pub use execution_status::ExecutionStatus;

use crate::json::{ObjectWriter, quoted};
use crate::text::excerpt;

pub const MODERN_VERSION: &str = "2026-07-28";
pub const NEWEST_LEGACY_VERSION: &str = "2025-11-25";
pub const LEGACY_VERSIONS: [&str; 3] = [NEWEST_LEGACY_VERSION, "2025-06-18", "2025-03-26"];

pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const METHOD_HEADER: &str = "mcp-method";
pub const NAME_HEADER: &str = "mcp-name";
pub const SESSION_HEADER: &str = "mcp-session-id";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_INFO_KEY: &str = "io.modelcontextprotocol/clientInfo";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

const IMPLEMENTATION: &str =
    concat!(r#"{"name":"toolshed","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
const CAPABILITIES: &str = r#"{"tools":{}}"#;

/// A JSON-RPC error, and the HTTP status that carries it.
#[derive(Debug, PartialEq)]
pub struct RpcError {
    pub status: u16,
    pub code: i32,
    pub message: String,
    pub data: Option<String>,
}

impl RpcError {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const MISSING_CAPABILITY: i32 = -32021;
    pub const UNSUPPORTED_VERSION: i32 = -32022;

    /// An error that refuses a request before any tool has run, and says so in its `data`.
    pub fn new(status: u16, code: i32, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), data: Some(start_error_data().finish()) }
    }

    pub fn invalid_request(status: u16, message: impl Into<String>) -> Self {
        Self::new(status, Self::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(200, Self::INVALID_PARAMS, message)
    }

    pub fn unknown_tool(name: &str) -> Self {
        Self::invalid_params(format!("Unknown tool: {}", excerpt(name)))
    }

    pub fn unknown_method(method: &str, era: Era) -> Self {
        // To a legacy client, 404 means that its session has expired.
        let status = if era == Era::Modern { 404 } else { 200 };
        let message = format!("Method not found: {}", excerpt(method));
        Self { status, code: Self::METHOD_NOT_FOUND, message, data: None }
    }

    pub fn to_json(&self) -> String {
        ObjectWriter::default()
            .raw("code", &self.code.to_string())
            .string("message", &self.message)
            .raw_if("data", self.data.as_deref())
            .finish()
    }
}

fn start_error_data() -> ObjectWriter {
    let status = |meta: ObjectWriter| {
        meta.string(ExecutionStatus::META_KEY, ExecutionStatus::NotExecuted.into())
    };
    ObjectWriter::default().object("_meta", status)
}

/// A response up to its `result` or `error` value, which a closing brace must follow.
pub fn response_opening(id: &str, member: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id, ",\"", member, "\":"].concat()
}

pub fn response(id: &str, outcome: Result<&str, &RpcError>) -> String {
    match outcome {
        Ok(result) => [&response_opening(id, "result"), result, "}"].concat(),
        Err(error) => [&response_opening(id, "error"), &error.to_json(), "}"].concat(),
    }
}

pub fn initialize_result(requested: Option<&str>) -> String {
    let version = requested.filter(|version| LEGACY_VERSIONS.contains(version));
    ObjectWriter::default()
        .string("protocolVersion", version.unwrap_or(NEWEST_LEGACY_VERSION))
        .raw("capabilities", CAPABILITIES)
        .raw("serverInfo", IMPLEMENTATION)
        .finish()
}

pub fn discover_result() -> String {
    let result = ObjectWriter::default()
        .array("supportedVersions", supported_versions())
        .raw("capabilities", CAPABILITIES);
    cacheable_result(result, Era::Modern, "3600000")
}

/// Finishes a result that a modern client may keep, for itself alone.
pub fn cacheable_result(result: ObjectWriter, era: Era, ttl_ms: &str) -> String {
    match era {
        Era::Legacy => result.finish(),
        Era::Modern => {
            let result = result.raw("ttlMs", ttl_ms).string("cacheScope", "private");
            finish_result(result, |meta| meta, era)
        }
    }
}

pub fn finish_result(
    result: ObjectWriter,
    meta: impl FnOnce(ObjectWriter) -> ObjectWriter,
    era: Era,
) -> String {
    let modern = era == Era::Modern;
    let meta = |empty| meta(empty).raw_if(SERVER_INFO_KEY, modern.then_some(IMPLEMENTATION));
    result.string_if("resultType", modern.then_some("complete")).object("_meta", meta).finish()
}

fn supported_versions() -> impl Iterator<Item = String> {
    [MODERN_VERSION].into_iter().chain(LEGACY_VERSIONS).map(quoted)
}

pub fn text_block(text: &str) -> String {
    ObjectWriter::with_capacity(text.len()).string("type", "text").string("text", text).finish()
}
