//! One request through the filter. The input is `name=value` header lines, a blank line and a body.

#![no_main]

use std::cell::RefCell;

use serde_json::{Value, json};
use toolshed_filter::link::call_request::Verdict;
use toolshed_filter::link::{CallRequest, SECRET_ENV};
use toolshed_filter::simulation::{Simulated, allow, worker};
use toolshed_filter::state_machine::{Exchange, Flow, Worker};
use toolshed_fuzz::{second_opinion, split_line};
use toolshed_mcp::headers::Headers;
use toolshed_mcp::json::Json;

thread_local!(static WORKER: RefCell<Worker> = RefCell::new(worker(false)));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let host = request(input);
    let (headers, body) = (host.headers.borrow().clone(), host.body.borrow().clone());
    WORKER.with_borrow_mut(|worker| serve(worker, &host));
    match host.replies.take().as_slice() {
        [(_, reply)] => check_reply(reply, &body),
        [] if *host.body.borrow() == body => {
            assert!(host.headers.take().0 == headers.0 && headers.get(":path") != Some("/mcp"));
        }
        [] => check_call(&host.dispatched().unwrap(), &headers, &body, &host),
        _ => panic!("two replies"),
    }
});

/// A sound request, in which the input's headers take the place of their namesakes.
fn request(mut input: &[u8]) -> Simulated {
    let mut given = Vec::new();
    loop {
        let line;
        (line, input) = split_line(input);
        let Some(equals) = line.iter().position(|&byte| byte == b'=') else { break };
        let name = String::from_utf8_lossy(&line[..equals]).to_ascii_lowercase();
        given.push((name, line[equals + 1..].to_vec()));
    }
    let host = Simulated::with_request("/mcp", "granted");
    host.headers.borrow_mut().0.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
    host.headers.borrow_mut().0.extend(given);
    host.body.replace(input.to_vec());
    host
}

fn serve(worker: &mut Worker, host: &Simulated) {
    let (mut exchange, size) = (Exchange::default(), host.body.borrow().len());
    let _ = exchange.on_request_headers(worker, size == 0, host);
    if exchange.on_request_body(worker, size, true, host) == Flow::Pause {
        for _ in 0..2 {
            let _ = exchange.on_callout_answer(worker, allow(), host);
        }
    }
}

fn check_reply(reply: &str, request: &[u8]) {
    if reply.is_empty() {
        return;
    }
    let parsed = Json::parse(reply).unwrap();
    assert_ne!(parsed.get("result").is_some(), parsed.get("error").is_some());
    let id = parsed.get("id").unwrap();
    let sent = Json::parse_bytes(request, 64);
    assert!(id.is_null() || id.raw == sent.as_ref().unwrap().get("id").unwrap().raw);
    assert!(reply.len() < 8192, "an unbounded reply");
    for private in [SECRET_ENV, "ENFORCER", "withheld"] {
        let is_echo = sent.as_ref().map_or(true, |sent| sent.any_text(&|t| t.contains(private)));
        assert!(is_echo || !reply.contains(private), "{reply}");
    }
}

fn check_call(call: &CallRequest, headers: &Headers, body: &[u8], host: &Simulated) {
    assert_eq!(headers.get("x-toolshed-enforcer-secret").map(str::trim), Some("ENFORCER"));
    let Some(Verdict::Admitted(admitted)) = &call.verdict else {
        return assert!(host.callouts.borrow().is_empty());
    };
    assert_eq!(
        (call.tool.as_str(), call.caller.as_ref().unwrap().agent.as_str()),
        ("granted", "a")
    );
    host.assert_inspected(str::from_utf8(&admitted.arguments).unwrap());
    let body = Json::parse_bytes(body, 64).unwrap();
    let Some(sent) = second_opinion(body.normalize_integers().as_bytes()) else { return };
    assert_eq!(sent["method"], "tools/call");
    let is_wrapped = sent["params"]["name"] == "call_tool";
    let params = if is_wrapped { &sent["params"]["arguments"] } else { &sent["params"] };
    let arguments: Value = serde_json::from_slice(&admitted.arguments).unwrap();
    assert_eq!(params["name"], "granted");
    assert!(params["arguments"] == arguments || arguments == json!({}));
    assert!(arguments.is_object() && arguments.get("note").is_none_or(Value::is_string));
}
