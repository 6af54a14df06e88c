//! Reading an agent's request. Policy is applied to the body; headers need only agree with it.

use super::{
    CAPABILITIES_KEY, LEGACY_VERSIONS, METHOD_HEADER, MODERN_VERSION, NAME_HEADER, RpcError,
    VERSION_HEADER, VERSION_KEY, mirror,
};
use crate::headers::Headers;
use crate::json::{Cause, EMPTY_OBJECT, Json, Kind, SyntaxError, differ_only_in_case};
use crate::text::{excerpt, is_printable_ascii, shorten};
use crate::wire::{Era, TraceContext};

const MAX_ID_BYTES: usize = 1024;
const MAX_TRACESTATE_BYTES: usize = 512;

pub struct Request<'a> {
    /// JSON text, to be echoed as it is.
    pub id: &'a str,
    pub method: &'a str,
    pub params: &'a Json<'a>,
    pub era: Era,
}

pub struct ToolCall<'a> {
    pub name: &'a str,
    pub arguments: &'a Json<'a>,
}

impl From<SyntaxError> for RpcError {
    fn from(error: SyntaxError) -> Self {
        match error.cause {
            Cause::NotUtf8 | Cause::Malformed(_) => {
                Self::new(400, Self::PARSE, format!("The body is not valid JSON: {error}."))
            }
            Cause::DuplicateKey(_) | Cause::TooDeep(_) => malformed(format!("Refused: {error}.")),
        }
    }
}

/// The id to answer under, as JSON text, if `message` has a usable one.
pub fn id_of<'a>(message: &Json<'a>) -> Option<&'a str> {
    message.get("id").and_then(as_identifier)
}

fn as_identifier<'a>(value: &Json<'a>) -> Option<&'a str> {
    let usable = matches!(value.kind, Kind::String(_) | Kind::Number(_));
    (usable && value.raw.len() <= MAX_ID_BYTES).then_some(value.raw)
}

impl<'a> Request<'a> {
    /// `None` for a notification or a response, which needs no answer.
    pub fn read(message: &'a Json<'a>, headers: &Headers) -> Result<Option<Self>, RpcError> {
        if message.as_array().is_some() {
            return Err(malformed("Batches are not supported; send one request at a time."));
        }
        refuse_lookalikes(message, &["jsonrpc", "id", "method", "params"])?;
        if message.get("jsonrpc").and_then(Json::as_str) != Some("2.0") {
            return Err(malformed("The body must be a JSON-RPC 2.0 message."));
        }
        let is_response = message.get("result").or(message.get("error")).is_some();
        let method = match message.get("method").map(Json::as_str) {
            Some(Some(method)) => method,
            None if is_response => return Ok(None),
            _ => return Err(malformed("`method` must be a string.")),
        };
        if message.get("id").is_none() {
            // Nothing is run without an id, and the sender should not think otherwise.
            let runs = method == "tools/call";
            return if runs { Err(malformed("`tools/call` needs an `id`.")) } else { Ok(None) };
        }
        let id =
            id_of(message).ok_or_else(|| malformed("`id` must be a short string or a number."))?;
        let params = object_or_empty(message.get("params"))
            .ok_or_else(|| malformed("`params` must be an object."))?;
        refuse_lookalikes(params, &["name", "arguments", "cursor", "_meta"])?;
        let era = negotiate(method, params, headers)?;
        Ok(Some(Self { id, method, params, era }))
    }

    pub fn tool_call(&self) -> Result<ToolCall<'a>, RpcError> {
        let name = self.params.get("name").and_then(Json::as_str);
        let given = self.params.get("arguments").filter(|arguments| !arguments.is_null());
        Ok(ToolCall {
            name: name.ok_or_else(|| RpcError::invalid_params("`name` must be a string."))?,
            arguments: given.unwrap_or(&EMPTY_OBJECT),
        })
    }

    /// As JSON text.
    pub fn progress_token(&self) -> Option<&'a str> {
        self.meta("progressToken").and_then(as_identifier)
    }

    /// The W3C trace context from `_meta`, or else from the headers, if it is well formed.
    pub fn trace_context(&self, headers: &Headers) -> Option<TraceContext> {
        let in_meta = self.meta("traceparent").is_some();
        let read = |key| if in_meta { self.meta(key)?.as_str() } else { headers.get(key) };
        let parent = read("traceparent").filter(|parent| is_traceparent(parent))?;
        let state = read("tracestate")
            .filter(|state| state.len() <= MAX_TRACESTATE_BYTES && is_printable_ascii(state));
        Some(TraceContext { traceparent: parent.to_owned(), tracestate: state.map(str::to_owned) })
    }

    fn meta(&self, key: &str) -> Option<&'a Json<'a>> {
        self.params.get("_meta")?.get(key)
    }
}

fn negotiate(method: &str, params: &Json, headers: &Headers) -> Result<Era, RpcError> {
    let meta = |key| params.get("_meta").and_then(|meta| meta.get(key));
    let is_legacy = |sent: Option<&str>| sent.is_none_or(|sent| LEGACY_VERSIONS.contains(&sent));
    if meta(VERSION_KEY).is_none() && headers.single(VERSION_HEADER).is_ok_and(is_legacy) {
        return Ok(Era::Legacy);
    }
    let has_capabilities = meta(CAPABILITIES_KEY).and_then(Json::as_object).is_some();
    let version = meta(VERSION_KEY).and_then(Json::as_str).filter(|_| has_capabilities);
    let version = version.ok_or_else(|| {
        let message = format!("`params._meta` needs `{VERSION_KEY}` and `{CAPABILITIES_KEY}`.");
        RpcError::new(400, RpcError::INVALID_PARAMS, message)
    })?;
    mirror::verify(headers, VERSION_HEADER, |sent| sent == Some(version))?;
    mirror::verify(headers, METHOD_HEADER, |sent| sent == Some(method))?;
    if method == "tools/call" {
        let name = params.get("name").and_then(Json::as_str);
        mirror::verify(headers, NAME_HEADER, |sent| sent == name)?;
    }
    if version != MODERN_VERSION {
        let data = super::start_error_data()
            .array("supported", super::supported_versions())
            .string("requested", &shorten(version, 80));
        let error =
            RpcError::new(400, RpcError::UNSUPPORTED_VERSION, "Unsupported protocol version.");
        return Err(RpcError { data: Some(data.finish()), ..error });
    }
    Ok(Era::Modern)
}

fn object_or_empty<'a>(value: Option<&'a Json<'a>>) -> Option<&'a Json<'a>> {
    let value = value.filter(|value| !value.is_null()).unwrap_or(&EMPTY_OBJECT);
    value.as_object().map(|_| value)
}

/// Something in front of us that ignores case could take `Name` for the `name` that we act on.
fn refuse_lookalikes(object: &Json, known: &[&str]) -> Result<(), RpcError> {
    let mut keys = object.as_object().unwrap_or_default().iter().map(|(key, _)| key);
    match keys.find(|key| known.iter().any(|known| differ_only_in_case(key, known))) {
        Some(key) => Err(malformed(format!("`{}` must be in lower case.", excerpt(key)))),
        None => Ok(()),
    }
}

fn is_traceparent(text: &str) -> bool {
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.split('-').map(str::len).eq([2, 32, 16, 2]) && text.split('-').all(is_hex)
}

fn malformed(message: impl Into<String>) -> RpcError {
    RpcError::invalid_request(400, message)
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    fn read(body: &str, headers: &[(&str, &str)]) -> Result<Option<Era>, i32> {
        let message = Json::parse(body).map_err(|error| RpcError::from(error).code)?;
        let request = Request::read(&message, &headers.iter().copied().collect());
        request.map(|request| request.map(|request| request.era)).map_err(|error| error.code)
    }

    #[test]
    fn the_envelope_is_strict() {
        let cases = [
            (r#""id":1,"method":"ping""#, Ok(Some(Era::Legacy))),
            (r#""method":"notifications/initialized""#, Ok(None)),
            (r#""id":1,"result":{}"#, Ok(None)),
            (r#""id":null,"method":"ping""#, Err(-32600)),
            (r#""method":"tools/call""#, Err(-32600)),
            (r#""id":1,"method":"ping","method":"ping""#, Err(-32600)),
            (r#""id":1,"method":"ping","Method":"tools/call""#, Err(-32600)),
            (r#""id":1,"method":"tools/call","params":{"name":"a","Name":"b"}"#, Err(-32600)),
            (r#""id":1,"method":"ping","params":[]"#, Err(-32600)),
            (r#""id":1,"#, Err(-32700)),
        ];
        for (members, expected) in cases {
            assert_eq!(
                read(&format!(r#"{{"jsonrpc":"2.0",{members}}}"#), &[]),
                expected,
                "{members}"
            );
        }
        assert_eq!(read(r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, &[]), Err(-32600));
    }

    #[test]
    fn a_modern_request_is_checked_in_the_specified_order() {
        let body = |version| {
            let meta = format!(r#"{{"{VERSION_KEY}":"{version}","{CAPABILITIES_KEY}":{{}}}}"#);
            let params = format!(r#"{{"name":"é","_meta":{meta}}}"#);
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
        };
        let headers = |version, name| {
            [(VERSION_HEADER, version), (METHOD_HEADER, "tools/call"), (NAME_HEADER, name)]
        };
        let (now, name) = (MODERN_VERSION, "=?base64?w6k=?=");
        assert_eq!(read(&body(now), &headers(now, name)), Ok(Some(Era::Modern)));
        assert_eq!(read(&body(now), &headers(now, "other")), Err(-32020));
        assert_eq!(read(&body("2099-01-01"), &headers(now, name)), Err(-32020));
        assert_eq!(read(&body("2099-01-01"), &headers("2099-01-01", name)), Err(-32022));
        let bare = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
        assert_eq!(read(bare, &headers(now, name)), Err(-32602));
    }
}
