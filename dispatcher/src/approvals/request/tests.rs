use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;
use toolshed_config::fixtures::source;
use toolshed_config::settings::{Environment, Settings};
use toolshed_policy::caller::Caller;
use toolshed_policy::fixtures::caller;
use toolshed_registry::fixtures::registry;
use toolshed_registry::model::Tool;

use super::*;

const TTL: Duration = Duration::from_secs(60);

fn tool(entry: serde_json::Value) -> Tool {
    registry(json!({ "restart": entry })).tools.remove("restart").unwrap()
}

fn call(caller: &Caller, tool: &Tool, environment: Environment, arguments: &str) -> Call {
    let text = "environment = 'development'\nregistry = 'r.json'\nidentity.mode = 'local'";
    let settings = Settings { environment, ..Settings::load(&source("t.toml", text)).unwrap() };
    Call::new(caller, tool, &settings, &Json::parse(arguments).unwrap())
}

fn request() -> Request {
    let caller = Caller { user: Some("Owner".into()), ..caller("agent") };
    Request {
        id: "r1".into(),
        call: call(&caller, &tool(json!({})), Environment::Production, "{}"),
        event_id: "e1".into(),
        requested_at_ms: 0,
        expires_at_ms: 1,
        state: State::Pending { arguments: "{}".into() },
    }
}

#[test]
fn every_part_of_a_call_binds_its_approval() {
    use Environment::*;
    let (agent, plain) = (caller("a"), || tool(json!({})));
    let mut moved = plain();
    Arc::make_mut(&mut moved.provider).endpoint = "http://other/".parse().unwrap();
    let arguments = r#"{"n":9007199254740992,"s":"x"}"#;
    let calls = [
        call(&agent, &plain(), Production, arguments),
        call(&caller("b"), &plain(), Production, arguments),
        call(&Caller { user: Some("u".into()), ..caller("a") }, &plain(), Production, arguments),
        call(&agent, &plain(), Development, arguments),
        call(&agent, &tool(json!({ "description": "Other" })), Production, arguments),
        call(&agent, &tool(json!({ "remote_name": "wipe" })), Production, arguments),
        call(&agent, &moved, Production, arguments),
        call(&agent, &plain(), Production, r#"{"n":9007199254740993,"s":"x"}"#),
    ];
    assert_eq!(calls.iter().map(|call| &call.binding).collect::<HashSet<_>>().len(), calls.len());
    assert_eq!(call(&agent, &plain(), Production, r#"{"s":"x", "n":9007199254740992}"#), calls[0]);
    let regranted = tool(json!({ "grants": [{ "groups": ["other"] }], "tags": ["new"] }));
    assert_eq!(call(&agent, &regranted, Production, arguments), calls[0]);
}

#[test]
fn a_request_is_decided_once_and_never_approved_by_its_own_user() {
    let pending = request();
    assert_eq!(pending.approver().unwrap_err().reason, Reason::ApprovalRequired);
    for own in ["owner", "agent"] {
        assert_eq!(pending.decided(Decision::Approve, own, 5, TTL), Err(Undecidable::OwnCall));
    }
    let denied = pending.decided(Decision::Deny, "owner", 5, TTL).unwrap();
    assert_eq!(denied.approver().unwrap_err().reason, Reason::ApprovalDenied);
    assert_eq!(
        denied.decided(Decision::Approve, "other", 6, TTL),
        Err(Undecidable::AlreadyDecided)
    );
    let approved = pending.decided(Decision::Approve, "other", 5, TTL).unwrap();
    assert_eq!((approved.approver(), approved.expires_at_ms), (Ok("other"), 60_005));
}

#[test]
fn a_record_of_another_version_is_not_read() {
    let stored = request().encode();
    assert_eq!(Request::decode(&stored), Some(request()));
    assert_eq!(Request::decode(&stored.replace(r#""version":"1""#, r#""version":"2""#)), None);
}

#[test]
fn held_arguments_are_visible_and_bounded() {
    let settings = Approvals { max_argument_bytes: 24, ..Approvals::default() };
    let held = |text| State::pending(&Json::parse(text).unwrap(), &settings).ok();
    let arguments = r#"{"b":1.10,"a":"\u202e"}"#.into();
    assert_eq!(held("{\"b\": 1.10,\n\"a\": \"\u{202e}\"}"), Some(State::Pending { arguments }));
    assert_eq!(held("{\"a\":\"\u{202e}\u{202e}\u{202e}\"}"), None);
}
