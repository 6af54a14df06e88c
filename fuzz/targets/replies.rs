//! What a provider or an inspector answers. The input is a media type, a line break and a body.

#![no_main]

use std::time::Duration;

use toolshed_filter::simulation::checks;
use toolshed_fuzz::{CREDENTIAL, assert_clean, second_opinion, split_line, with_credential};
use toolshed_mcp::json::{Json, mend_surrogates};
use toolshed_mcp::wire::Era;
use toolshed_mcp::wire::upstream::{self, Incoming};
use toolshed_policy::inspect::{Answer, Verdict, opa};
use toolshed_policy::output::{Output, Scrubber};
use toolshed_policy::refusal::Refusal;
use toolshed_policy::result::Stamp;
use toolshed_policy::schema::Schema;
use toolshed_redact::{FieldRules, KnownSecrets, Redactor};

const SCHEMA: &str = r#"{"type":"object","required":["n"],"properties":{"n":{"type":"number"}}}"#;

thread_local! {
    static SECRETS: KnownSecrets = KnownSecrets::new([CREDENTIAL]).unwrap();
    static PROMISED: Schema = serde_json::from_value(SCHEMA.into()).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = with_credential(input);
    let (media_type, body) = split_line(&input);
    SECRETS.with(|secrets| {
        let redactor = Redactor { fields: &FieldRules::default(), secrets };
        PROMISED.with(|promised| {
            for schema in [None, Some(promised)] {
                let scrubber = Scrubber { redactor, schema, clock: &|| Duration::ZERO };
                for status in [200, 500] {
                    let media_type = String::from_utf8_lossy(media_type);
                    check(scrubber.http_reply(status, &media_type, body), scrubber);
                }
                as_mcp(&mend_surrogates(body), scrubber);
            }
        });
    });
    as_inspector(body);
});

fn as_mcp(body: &[u8], scrubber: Scrubber) {
    let Ok(message) = Json::parse_bytes(body, 64) else { return };
    assert_eq!(upstream::era_from_probe(503, Some(&message)), None);
    match upstream::classify(&message, 7) {
        Incoming::Result(result) => {
            assert!(message.get("id").and_then(Json::as_scalar).unwrap().ends_with('7'));
            check(scrubber.mcp_result(result), scrubber);
        }
        Incoming::Error { code, message } => check(Ok(scrubber.mcp_error(code, message)), scrubber),
        Incoming::Progress(params) => {
            scrubber.progress(params, "1", true).inspect(|(_, params)| assert_clean(params));
        }
        Incoming::Question { answer } => assert!(Json::parse(&answer).is_ok()),
        Incoming::Unrelated => {}
    }
}

fn check(output: Result<Output, Refusal>, scrubber: Scrubber) {
    let output = match output {
        Ok(output) => output,
        Err(refusal) => return assert!(!refusal.message.contains(CREDENTIAL)),
    };
    for era in [Era::Legacy, Era::Modern] {
        let released = Stamp { event_id: "ours", era }.output(&output, false);
        assert_clean(&released);
        let result = Json::parse(&released).unwrap();
        let mark = |key| result.get("_meta").unwrap().get(key).and_then(Json::as_str);
        assert_eq!(mark("toolshed/trust"), Some("untrusted_tool_output"));
        assert_eq!((mark("toolshed/event_id"), mark("toolshed/reason")), (Some("ours"), None));
        for block in result.get("content").unwrap().as_array().unwrap() {
            let kind = block.get("type").unwrap().as_str().unwrap();
            assert!(kind != "text" || block.get("text").unwrap().as_str().is_some());
        }
        if scrubber.schema.is_some() && !output.is_error {
            assert!(result.at("structuredContent.n").unwrap().as_number().is_some());
        }
    }
}

/// Only an answer that plainly says so allows a call.
fn as_inspector(body: &[u8]) {
    let answer = Answer { status: 200, body: body.to_vec() };
    if checks().firewall.unwrap().verdict(Some(&answer)) == Verdict::Allowed {
        assert!(second_opinion(body).is_none_or(|said| said["decision"] == "allow"));
    }
    if opa::permission(Some(&answer)).is_ok() {
        let allows = |result: &serde_json::Value| *result == true || result["allow"] == true;
        assert!(second_opinion(body).is_none_or(|said| allows(&said["result"])));
    }
}
