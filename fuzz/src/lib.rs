//! What the fuzz targets share.

use serde_json::Value;
use toolshed_mcp::json::Json;

pub const CREDENTIAL: &str = "Zq7/kV+x9 w-secret";

/// `$` stands for the credential, which a fuzzer would seldom spell.
pub fn with_credential(input: &[u8]) -> Vec<u8> {
    input.split(|&byte| byte == b'$').collect::<Vec<_>>().join(CREDENTIAL.as_bytes())
}

/// Checks that `json` is strict JSON in which no reader finds the credential.
pub fn assert_clean(json: &str) {
    let parsed = Json::parse(json).unwrap_or_else(|error| panic!("{error}: {json}"));
    assert!(!parsed.any_text(&|text| text.contains(CREDENTIAL)), "leaked: {json}");
}

/// Another parser's reading. It has none for a number beyond a double's range.
pub fn second_opinion(json: &[u8]) -> Option<Value> {
    let beyond_it =
        |error: &serde_json::Error| error.to_string().starts_with("number out of range");
    serde_json::from_slice(json).inspect_err(|error| assert!(beyond_it(error), "{error}")).ok()
}

/// The input's first line, and the rest.
pub fn split_line(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
