//! A simulated host and ready-made fixtures, for the unit tests and the fuzz targets.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};
use toolshed_config::document::Millis;
use toolshed_config::settings::FirewallSettings;
use toolshed_mcp::headers::Headers;
use toolshed_mcp::json::{Json, MAX_DEPTH};
use toolshed_policy::inspect::{Answer, Checks, Firewall};
use toolshed_registry::fixtures::registry;
use toolshed_registry::model::Registry;

use crate::link::call_request::Verdict;
use crate::link::{CallFrame, CallRequest, CatalogueRequest, Published};
use crate::state_machine::{Counter, Host, Reply, Side, Worker};

#[derive(Default)]
pub struct Simulated {
    pub now: Cell<Duration>,
    /// How far the clock moves each time that it is read.
    pub clock_step: Cell<Duration>,
    pub headers: RefCell<Headers>,
    pub body: RefCell<Vec<u8>>,
    pub replies: RefCell<Vec<(u16, String)>>,
    pub callouts: RefCell<Vec<(String, Vec<u8>)>>,
    pub callouts_fail: Cell<bool>,
}

impl Host for Simulated {
    fn now(&self) -> Duration {
        self.now.replace(self.now.get() + self.clock_step.get())
    }
    fn property(&self, _: &[&str]) -> Option<Vec<u8>> {
        None
    }
    fn headers(&self, _: Side) -> Headers {
        self.headers.borrow().clone()
    }
    fn set_headers(&self, _: Side, headers: Vec<(&str, &[u8])>) {
        self.headers
            .replace(Headers(headers.iter().map(|(k, v)| (k.to_string(), v.to_vec())).collect()));
    }
    fn body(&self, _: Side, _: usize) -> Vec<u8> {
        self.body.borrow().clone()
    }
    fn replace_body(&self, _: Side, _: usize, body: &[u8]) {
        self.body.replace(body.to_vec());
    }
    fn reply(&self, reply: &Reply) {
        self.replies.borrow_mut().push((reply.status, reply.body.clone()));
    }
    fn call_out(&self, cluster: &str, _: Vec<(&str, &str)>, body: &[u8], _: Duration) -> bool {
        self.callouts.borrow_mut().push((cluster.into(), body.to_vec()));
        !self.callouts_fail.get()
    }
    fn warn(&self, _: &str) {}
    fn count(&self, _: Counter) {}
}

impl Simulated {
    pub fn with_request(path: &str, tool: &str) -> Self {
        let headers = [
            (":method", "POST"),
            (":path", path),
            (":authority", "gateway"),
            ("content-type", "Application/JSON; charset=utf-8"),
            ("x-toolshed-agent", "a"),
            ("x-toolshed-enforcer-secret", "ENFORCER"),
            ("x-envoy-retry-on", "unavailable"),
        ];
        let params = json!({ "name": tool, "arguments": { "note": "private" } });
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let headers = RefCell::new(headers.into_iter().collect());
        Self { headers, body: RefCell::new(body.to_string().into()), ..Self::default() }
    }

    /// The message for the dispatcher, if the body has become one.
    pub fn dispatched(&self) -> Option<CallRequest> {
        let body = self.body.borrow();
        CallRequest::decode(body.strip_prefix(&[0])?.get(4..)?).ok()
    }

    pub fn refusal(&self) -> Option<String> {
        match self.dispatched()?.verdict? {
            Verdict::Refused(refused) => Some(refused.reason),
            Verdict::Admitted(_) => None,
        }
    }

    /// Checks that OPA was shown this value, and then the firewall these very bytes.
    pub fn assert_inspected(&self, arguments: &str) {
        let callouts = self.callouts.borrow();
        assert_eq!(
            Vec::from_iter(callouts.iter().map(|(cluster, _)| cluster)),
            ["opa", "firewall"]
        );
        let bodies = callouts.iter().map(|(_, body)| Json::parse_bytes(body, MAX_DEPTH).unwrap());
        let [for_opa, for_firewall] = Vec::from_iter(bodies).try_into().unwrap();
        let expected = Json::parse(arguments).unwrap().canonical();
        assert_eq!(for_opa.at("input.arguments").unwrap().canonical(), expected);
        assert_eq!(for_firewall.get("content").unwrap().raw, arguments);
    }
}

/// A ready worker that consults OPA and an enforcing firewall. Each secret is its variable's name.
pub fn worker(hold_headers: bool) -> Worker {
    let config = json!({
        "identity": { "trusted_headers": { "secret_env": "ENFORCER" } },
        "hold_headers": hold_headers,
        "dispatcher": { "cluster": "dispatcher" },
        "opa": { "cluster": "opa" },
        "firewall": { "cluster": "firewall" },
    });
    let schema = json!({ "type": "object", "properties": { "note": { "type": "string" } } });
    let tools = json!({
        "granted": { "agents": ["a"], "input_schema": schema },
        "other": { "description": "withheld" },
    });
    let published = publish(&registry(tools), &checks(), 1);
    let host = Simulated::default();
    let mut worker =
        Worker::new(serde_json::from_value(config).unwrap(), |name| Some(name.into()), 1, &host);
    worker.on_tick(&host);
    while let Some((_, poll)) = host.callouts.take().pop() {
        let body = published.answer(&CatalogueRequest::decode(&poll[..]).unwrap()).encode_to_vec();
        worker.on_catalogue_answer(Some(Answer { status: 200, body }), &host);
    }
    worker
}

pub fn checks() -> Checks {
    let firewall =
        FirewallSettings { url: "http://f/".parse().ok(), ..FirewallSettings::default() };
    Checks {
        firewall: Firewall::from_settings(&firewall),
        opa_timeout: Some(Millis::new(1)),
        ..Checks::default()
    }
}

pub fn answer(body: Value) -> Option<Answer> {
    Some(Answer { status: 200, body: body.to_string().into() })
}

pub fn allow() -> Option<Answer> {
    answer(json!({ "result": true, "decision": "allow" }))
}

pub fn on_the_wire(frame: &CallFrame) -> Vec<u8> {
    [&[0][..], &(frame.encoded_len() as u32).to_be_bytes(), &frame.encode_to_vec()].concat()
}

pub fn publish(registry: &Registry, checks: &Checks, loaded_at_ms: u64) -> Published {
    Published::new(registry.get_catalogue_source(), checks, 3, loaded_at_ms).unwrap()
}
