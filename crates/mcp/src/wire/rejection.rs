//! What a provider's HTTP error says about the request that caused it.
//!
//! A call is sent again only on proof that it was never read. A tool's own error may use the same
//! status and words ("invalid session id"), so anything less than proof only casts doubt on the link.

use super::RpcError;
use super::upstream::is_id;
use crate::json::{Json, MAX_DEPTH};
use crate::wire::Era;

/// What the SDKs' transports complain of when a session or revision is not theirs.
const COMPLAINTS: [&str; 4] = ["session", "not initialized", "protocol version", "protocolversion"];
/// A transport's complaint in plain text is one short line.
const MAX_COMPLAINT_BYTES: usize = 256;
/// The codes that those transports use. Their catch-all handlers use others.
const TRANSPORT_CODES: [i32; 3] = [-32000, -32001, RpcError::INVALID_REQUEST];
const MISSING_META: &str = "io.modelcontextprotocol/";

pub struct Rejection<'a> {
    status: u16,
    body: &'a [u8],
    /// The body, if it is a JSON-RPC error.
    error: Option<Json<'a>>,
    names_our_request: bool,
}

impl<'a> Rejection<'a> {
    pub fn read(status: u16, body: &'a [u8], our_id: u64) -> Self {
        let error = Json::parse_bytes(body, MAX_DEPTH).ok();
        let error = error.filter(|message| message.at("error.code").is_some());
        let id = error.as_ref().and_then(|message| message.get("id"));
        let names_our_request = id.is_some_and(|id| is_id(id, our_id));
        Self { status, body, error, names_our_request }
    }

    /// Whether the request was turned away for its session or revision, and so cannot have run.
    pub fn proves_unread(&self, era: Era, had_session: bool) -> bool {
        let text = self.text().to_ascii_lowercase();
        let complains = COMPLAINTS.iter().any(|complaint| text.contains(complaint));
        let is_transports = match self.code() {
            Some(code) => TRANSPORT_CODES.contains(&code),
            None => text.len() <= MAX_COMPLAINT_BYTES,
        };
        // Under our id, only the wording of the SDKs' own examples tells a transport from a tool.
        let is_stock = text.starts_with("bad request: ") || text == "session not found";
        match (self.status, self.code()) {
            (400, Some(RpcError::UNSUPPORTED_VERSION)) => true,
            (400, Some(RpcError::INVALID_PARAMS)) => {
                era == Era::Legacy && text.contains(MISSING_META)
            }
            (404, _) if !self.names_our_request => had_session,
            (400 | 404, _) => complains && is_transports && (is_stock || !self.names_our_request),
            _ => false,
        }
    }

    /// Whether a lost session or a change of revision could be behind it.
    pub fn casts_doubt(&self) -> bool {
        matches!(self.status, 400..=500) && !matches!(self.status, 408 | 413 | 429)
    }

    /// The JSON-RPC error that answers our request, which the agent should see.
    pub fn answer(&self) -> Option<&Json<'a>> {
        let is_answer = self.names_our_request && matches!(self.status, 400 | 404 | 500);
        self.error.as_ref().filter(|_| is_answer)
    }

    fn code(&self) -> Option<i32> {
        self.error.as_ref()?.at("error.code")?.as_number()?.parse().ok()
    }

    fn text(&self) -> &str {
        match &self.error {
            Some(error) => error.at("error.message").and_then(Json::as_str),
            None => str::from_utf8(self.body).ok(),
        }
        .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    fn error(id: &str, code: i32, message: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":"{message}"}}}}"#)
    }

    #[test]
    fn a_transports_complaint_proves_that_nothing_ran() {
        for (status, body) in [
            (404, String::new()),
            (404, error("null", -32001, "Session not found")),
            (404, error("7", -32600, "Session not found")),
            (400, "Invalid session ID".into()),
            (400, error("null", -32000, "Bad Request: Server not initialized")),
            (400, error("7", -32000, "Bad Request: No valid session ID provided")),
            (400, error(r#""server-error""#, -32600, "Bad Request: Unsupported protocol version")),
            (400, error("7", -32022, "No")),
            (400, error("7", -32602, "_meta lacks io.modelcontextprotocol/protocolVersion")),
        ] {
            assert!(
                Rejection::read(status, body.as_bytes(), 7).proves_unread(Era::Legacy, true),
                "{body}"
            );
        }
    }

    #[test]
    fn a_call_that_may_have_run_is_never_taken_for_unread() {
        for (status, body) in [
            (400, String::new()),
            (400, "The title is too long".into()),
            (400, error("null", -32700, "Parse error")),
            (400, error("null", -32603, "The database session failed")),
            (400, error("7", -32602, "invalid session id")),
            (400, error("7", -32000, "invalid session id")),
            (404, error("7", -32002, "No such ticket")),
            (500, error("null", -32000, "Session terminated")),
        ] {
            let rejection = Rejection::read(status, body.as_bytes(), 7);
            assert!(
                !rejection.proves_unread(Era::Legacy, true) && rejection.casts_doubt(),
                "{body}"
            );
        }
        assert!(!Rejection::read(404, b"", 7).proves_unread(Era::Legacy, false));
        let echo = error("7", -32602, "No project io.modelcontextprotocol/protocolVersion");
        assert!(!Rejection::read(400, echo.as_bytes(), 7).proves_unread(Era::Modern, false));
    }
}
