//! The filter against a simulated host.

use std::cell::RefCell;

use proptest::prelude::*;
use serde_json::json;
use toolshed_policy::inspect::Answer;
use toolshed_testing::{any_json, for_all, test};

use super::*;
use crate::link::call_frame::Kind;
use crate::link::call_request::Verdict;
use crate::link::{CallFrame, SECRET_ENV};
use crate::simulation::{Simulated, allow, answer, on_the_wire, worker};

/// Sends the whole request, and answers its callouts from `answers`.
fn send(worker: &mut Worker, host: &Simulated, answers: Vec<Option<Answer>>) -> Exchange {
    let mut exchange = Exchange::default();
    assert_eq!(exchange.on_request_headers(worker, false, host), Flow::Continue);
    let mut flow = exchange.on_request_body(worker, 1, true, host);
    for answer in answers {
        assert_eq!(flow, Flow::Pause);
        flow = exchange.on_callout_answer(worker, answer, host);
    }
    assert_eq!(flow, Flow::Continue);
    exchange
}

#[test]
fn an_admitted_call_carries_the_proof_and_none_of_the_agents_headers() {
    let host = Simulated::with_request("/mcp?x=1", "granted");
    send(&mut worker(false), &host, vec![allow(), allow()]);
    assert_eq!((host.dispatched().unwrap().secret.as_str(), host.refusal()), (SECRET_ENV, None));
    let names: Vec<_> = host.headers.take().0.into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["content-type", "te", ":method", ":path", ":authority"]);
}

#[test]
fn what_is_dispatched_is_what_was_validated_and_inspected() {
    let worker = RefCell::new(worker(false));
    for_all((any_json(), any_json(), any::<bool>()), |(note, other, is_wrapped)| {
        let arguments = format!(r#"{{ "n\u006fte": {note:#}, "x": [1.10, {other}] }}"#);
        let mut params = format!(r#"{{"name":"granted","arguments":{arguments}}}"#);
        if is_wrapped {
            params = format!(r#"{{"name":"call_tool","arguments":{params}}}"#);
        }
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        let host = Simulated::with_request("/mcp", "granted");
        host.body.replace(body.into());
        let answers = if note.is_string() { vec![allow(), allow()] } else { vec![] };
        send(&mut worker.borrow_mut(), &host, answers);
        match host.dispatched().unwrap().verdict.unwrap() {
            Verdict::Admitted(admitted) => {
                assert!(note.is_string() && admitted.arguments == arguments);
                host.assert_inspected(&arguments);
            }
            Verdict::Refused(_) => assert!(!note.is_string()),
        }
    });
}

#[test]
fn a_refused_call_goes_on_without_its_arguments() {
    let cases = [
        ("other", vec![], "not_granted"),
        ("absent", vec![], "unknown_tool"),
        ("granted", vec![answer(json!({}))], "policy_denied"),
        ("granted", vec![None], "policy_unavailable"),
        ("granted", vec![allow(), answer(json!({ "decision": "no" }))], "inspection_blocked"),
        ("granted", vec![allow(), None], "inspection_unavailable"),
    ];
    for (tool, answers, reason) in cases {
        let host = Simulated::with_request("/mcp", tool);
        send(&mut worker(false), &host, answers);
        assert_eq!(host.refusal().as_deref(), Some(reason));
        assert!(!String::from_utf8_lossy(&host.body.borrow()).contains("private"));
    }
}

#[test]
fn a_callout_that_cannot_be_sent_refuses_the_call() {
    let host = Simulated::with_request("/mcp", "granted");
    host.callouts_fail.set(true);
    send(&mut worker(false), &host, vec![]);
    assert_eq!(host.refusal().as_deref(), Some("policy_unavailable"));
}

#[test]
fn an_exhausted_agent_costs_no_callout_until_its_quota_returns() {
    let (mut worker, host) = (worker(false), Simulated::with_request("/mcp", "granted"));
    let mut exchange = send(&mut worker, &host, vec![allow(), allow()]);
    let frame =
        CallFrame { kind: Kind::Result.into(), more: false, exhausted_ms: 1000, json: "{}".into() };
    host.body.replace(on_the_wire(&frame));
    exchange.on_response_body(1, &host);

    let soon = Simulated::with_request("/mcp", "granted");
    send(&mut worker, &soon, vec![]);
    assert_eq!((soon.refusal().as_deref(), soon.callouts.take().len()), (Some("rate_limited"), 0));
    let later = Simulated::with_request("/mcp", "granted");
    later.now.set(Duration::from_millis(1001));
    send(&mut worker, &later, vec![allow(), allow()]);
    assert_eq!(later.refusal(), None);
}

#[test]
fn a_quota_hint_expires_within_seconds_and_its_own_refusals_do_not_renew_it() {
    let mut worker = worker(false);
    let frame = CallFrame { exhausted_ms: 86_400_000, json: "{}".into(), ..CallFrame::default() };
    for (seconds, is_refused) in [(0, false), (1, true), (2, true), (3, false)] {
        let host = Simulated::with_request("/mcp", "granted");
        host.now.set(Duration::from_secs(seconds));
        let answers = if is_refused { vec![] } else { vec![allow(), allow()] };
        let mut exchange = send(&mut worker, &host, answers);
        assert_eq!(host.refusal().is_some(), is_refused);
        host.body.replace(on_the_wire(&frame));
        exchange.on_response_body(1, &host);
    }
}

fn build_request_at(seconds: u64, agent: &str) -> Simulated {
    let host = Simulated::with_request("/mcp", "other");
    host.now.set(Duration::from_secs(seconds));
    let mut headers = host.headers.borrow_mut();
    headers.0.iter_mut().find(|(name, _)| name == "x-toolshed-agent").unwrap().1 = agent.into();
    drop(headers);
    host
}

/// Sends a request that seems to take 400 ms, and that is served with no delay.
fn send_costly(worker: &mut Worker, seconds: u64) {
    let host = build_request_at(seconds, "costly");
    host.clock_step.set(Duration::from_millis(400));
    send(worker, &host, vec![]);
}

#[test]
fn a_costly_caller_waits_only_on_a_shared_worker_and_only_for_so_long() {
    let (mut worker, timer_answer) = (worker(false), || Some(Answer { status: 204, body: vec![] }));
    (0..5).for_each(|_| send_costly(&mut worker, 0));
    send(&mut worker, &build_request_at(1, "ordinary"), vec![]);

    let (host, mut exchange) = (build_request_at(1, "costly"), Exchange::default());
    let _ = exchange.on_request_headers(&mut worker, false, &host);
    assert_eq!(exchange.on_request_body(&mut worker, 1, true, &host), Flow::Pause);
    // Another request of the same caller takes its turn each time.
    for seconds in [9, 18] {
        assert!(host.replies.borrow().is_empty());
        send_costly(&mut worker, seconds);
        host.now.set(Duration::from_secs(seconds + 1));
        assert_eq!(exchange.on_callout_answer(&mut worker, timer_answer(), &host), Flow::Pause);
    }
    assert_eq!(host.callouts.borrow().len(), 2);
    assert!(
        matches!(host.replies.take().as_slice(), [(429, body)] if body.contains("not_executed"))
    );
}

#[test]
fn another_route_is_left_untouched() {
    let host = Simulated::with_request("/mcp-other", "granted");
    let before = (host.headers.borrow().0.clone(), host.body.borrow().clone());
    send(&mut worker(false), &host, vec![]);
    assert_eq!((host.headers.take().0, host.body.take()), before);
}

#[test]
fn no_order_of_events_admits_a_call_without_both_answers() {
    let worker = RefCell::new(worker(false));
    for_all(prop::collection::vec(0..7_u8, 0..10), |events| {
        let (worker, host) =
            (&mut *worker.borrow_mut(), Simulated::with_request("/mcp", "granted"));
        let mut exchange = Exchange::default();
        let _ = exchange.on_request_headers(worker, false, &host);
        for event in &events {
            let _ = match event {
                0 => exchange.on_request_body(worker, 1, false, &host),
                1 => exchange.on_request_body(worker, 1, true, &host),
                2 | 3 => exchange.on_callout_answer(worker, allow(), &host),
                4 => exchange.on_callout_answer(worker, None, &host),
                5 => exchange.on_request_trailers(&host),
                _ => exchange.on_response_headers(true, &host),
            };
        }
        let admitted = host.dispatched().is_some() && host.refusal().is_none();
        let allowed = events.iter().filter(|event| matches!(event, 2 | 3)).count();
        assert!(!admitted || (allowed >= 2 && host.callouts.borrow().len() == 2));
        assert!(host.replies.borrow().len() <= 1);
    });
}
