//! Speaking MCP to a provider. Every envelope is built here; an agent's is never forwarded.

use super::{
    CAPABILITIES_KEY, CLIENT_INFO_KEY, IMPLEMENTATION, LEGACY_VERSIONS, MODERN_VERSION,
    NEWEST_LEGACY_VERSION, RpcError, VERSION_KEY,
};
use crate::json::{Json, ObjectWriter};
use crate::wire::{Era, TraceContext};

/// What a request says beside its params, in `_meta`.
#[derive(Clone, Copy, Default)]
pub struct Meta<'a> {
    pub trace: Option<&'a TraceContext>,
    pub wants_progress: bool,
}

/// A request under our own `id`, which is also its progress token.
pub fn request(
    id: u64,
    method: &str,
    params: impl FnOnce(ObjectWriter) -> ObjectWriter,
    Meta { trace, wants_progress }: Meta,
    era: Era,
) -> String {
    let id = id.to_string();
    let meta = |meta: ObjectWriter| {
        let fields = trace.into_iter().flat_map(TraceContext::fields);
        let meta = fields.fold(meta, |meta, (key, value)| meta.string(key, value));
        let meta = meta.raw_if("progressToken", wants_progress.then_some(&id));
        match era {
            Era::Legacy => meta,
            Era::Modern => meta
                .string(VERSION_KEY, MODERN_VERSION)
                .raw(CAPABILITIES_KEY, "{}")
                .raw(CLIENT_INFO_KEY, IMPLEMENTATION),
        }
    };
    let has_meta = trace.is_some() || wants_progress || era == Era::Modern;
    // The arguments come last, so that nothing makes the buffer grow after them.
    let params =
        |empty: ObjectWriter| params(if has_meta { empty.object("_meta", meta) } else { empty });
    message(method).raw("id", &id).object("params", params).finish()
}

/// A request with no params.
pub fn plain_request(id: u64, method: &str, era: Era) -> String {
    request(id, method, |params| params, Meta::default(), era)
}

/// We declare no capability, since none can be relayed to a stateless agent.
pub fn initialize(id: u64) -> String {
    let params = |params: ObjectWriter| {
        params
            .string("protocolVersion", NEWEST_LEGACY_VERSION)
            .raw("capabilities", "{}")
            .raw("clientInfo", IMPLEMENTATION)
    };
    request(id, "initialize", params, Meta::default(), Era::Legacy)
}

pub fn notification(method: &str, params: &str) -> String {
    message(method).raw("params", params).finish()
}

fn message(method: &str) -> ObjectWriter {
    ObjectWriter::with_capacity(512).string("jsonrpc", "2.0").string("method", method)
}

/// The revision that a provider chose in its `initialize` result, if we speak it.
pub fn agreed_version(result: &Json) -> Option<&'static str> {
    find_legacy_version(result.get("protocolVersion")?.as_str()?)
}

pub fn find_legacy_version(name: &str) -> Option<&'static str> {
    LEGACY_VERSIONS.into_iter().chain(["2024-11-05"]).find(|known| *known == name)
}

/// Whether to open a session's own event stream, given the provider's `initialize` result.
///
/// Once that stream is opened, Playwright's server pings on it and ends the session at the first
/// missed ping, so a gateway restart would close every caller's browser. From 1.63 it sends no
/// ping to a client that never opens the stream.
pub fn should_open_session_stream(result: &Json) -> bool {
    let get_text = |path| result.at(path).and_then(Json::as_str).unwrap_or_default();
    let version =
        get_text("serverInfo.version").split('.').map_while(|part| part.parse::<u32>().ok());
    get_text("serverInfo.name") != "Playwright" || version.lt([1, 63])
}

/// One message from a provider, while it works on our request.
pub enum Incoming<'j, 'a> {
    Result(&'j Json<'a>),
    Error {
        code: &'j str,
        message: &'j str,
    },
    Progress(&'j Json<'a>),
    /// A request to us, and the answer that it gets at once.
    Question {
        answer: String,
    },
    Unrelated,
}

pub fn classify<'j, 'a>(message: &'j Json<'a>, our_id: u64) -> Incoming<'j, 'a> {
    let is_ours = |id: &Json| is_id(id, our_id);
    let id = message.get("id").filter(|id| !id.is_null());
    let error = message.get("error").filter(|error| !error.is_null());
    match (message.get("method").and_then(Json::as_str), id, error) {
        (Some(_), Some(_), _) => {
            answer_to(message).map_or(Incoming::Unrelated, |answer| Incoming::Question { answer })
        }
        (Some("notifications/progress"), None, _) => message
            .get("params")
            .filter(|params| params.get("progressToken").is_some_and(is_ours))
            .map_or(Incoming::Unrelated, Incoming::Progress),
        // A server that could not read a request has no id to answer under.
        (None, id, Some(error)) if id.is_none_or(is_ours) => Incoming::Error {
            code: error.get("code").and_then(Json::as_number).unwrap_or("0"),
            message: error.get("message").and_then(Json::as_str).unwrap_or_default(),
        },
        (None, Some(id), None) if is_ours(id) => {
            message.get("result").map_or(Incoming::Unrelated, Incoming::Result)
        }
        _ => Incoming::Unrelated,
    }
}

/// Our response, if `message` is a request to us.
pub fn answer_to(message: &Json) -> Option<String> {
    let id = message.get("id").filter(|id| !id.is_null())?.raw;
    Some(match message.get("method")?.as_str()? {
        "ping" => super::response(id, Ok("{}")),
        method => super::response(id, Err(&RpcError::unknown_method(method, Era::Legacy))),
    })
}

/// Some servers echo a numeric id as a string.
pub(super) fn is_id(echoed: &Json, id: u64) -> bool {
    echoed.as_scalar().and_then(|echoed| echoed.parse().ok()) == Some(id)
}

/// What the reply to `server/discover` shows. An outage or a refused credential shows nothing.
pub fn era_from_probe(status: u16, reply: Option<&Json>) -> Option<Era> {
    if matches!(status, 300..=399 | 401 | 403 | 407 | 408 | 429 | 502..) {
        return None;
    }
    let at = |path| reply.and_then(|reply| reply.at(path));
    let versions = at("result.supportedVersions").or(at("error.data.supported"));
    let mut versions = versions.and_then(Json::as_array).unwrap_or_default().iter();
    let code = at("error.code").and_then(|code| code.as_number()?.parse().ok());
    let modern = versions.any(|version| version.as_str() == Some(MODERN_VERSION))
        || matches!(code, Some(RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY));
    Some(if modern { Era::Modern } else { Era::Legacy })
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn a_probe_decides_the_era_only_when_the_provider_answered() {
        let cases = [
            (200, r#"{"result":{"supportedVersions":["2026-07-28"]}}"#, Some(Era::Modern)),
            (200, r#"{"result":{"supportedVersions":["2025-11-25"]}}"#, Some(Era::Legacy)),
            (400, r#"{"id":null,"error":{"code":-32000}}"#, Some(Era::Legacy)),
            (400, r#"{"error":{"code":-32020}}"#, Some(Era::Modern)),
            (401, "{}", None),
            (503, "{}", None),
        ];
        for (status, reply, expected) in cases {
            assert_eq!(
                era_from_probe(status, Some(&Json::parse(reply).unwrap())),
                expected,
                "{reply}"
            );
        }
    }

    #[test]
    fn the_session_stream_is_opened_unless_it_would_start_playwrights_heartbeat() {
        let cases = [
            ("Playwright", "1.67.0-alpha-2026-12-17", false),
            ("Playwright", "1.63.0", false),
            ("Playwright", "1.62.1", true),
            ("Playwright", "", true),
            ("other", "2.0.0", true),
        ];
        for (name, version, expected) in cases {
            let result = format!(r#"{{"serverInfo":{{"name":"{name}","version":"{version}"}}}}"#);
            let opens = should_open_session_stream(&Json::parse(&result).unwrap());
            assert_eq!(opens, expected, "{result}");
        }
    }

    #[test]
    fn only_the_response_with_our_id_is_the_result() {
        let is_result =
            |text| matches!(classify(&Json::parse(text).unwrap(), 7), Incoming::Result(_));
        assert!(is_result(r#"{"id":7,"result":{}}"#));
        assert!(!is_result(r#"{"id":8,"result":{}}"#));
        assert!(!is_result(r#"{"id":7,"method":"ping"}"#));
    }
}
