//! Two requests on one worker, under any order of events. The first byte sets the scene; each
//! other byte is an event, and its top bit says for which request.

#![no_main]

use std::time::Duration;

use serde_json::json;
use toolshed_filter::link::{CallFrame, SECRET_ENV};
use toolshed_filter::simulation::{Simulated, allow, answer, on_the_wire, worker};
use toolshed_filter::state_machine::{Exchange, Flow, Worker};
use toolshed_policy::inspect::Answer;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((scene, events)) = input.split_first() else { return };
    let mut worker = worker(scene & 1 == 1);
    let mut requests = [scene >> 1, scene >> 3].map(Request::new);
    for event in events.iter().take(48) {
        requests[usize::from(event >> 7)].step(event & 0x0f, &mut worker);
    }
});

/// A request, and what a watcher outside the filter has seen of it.
struct Request {
    exchange: Exchange,
    host: Simulated,
    body: Vec<u8>,
    is_foreign: bool,
    is_granted: bool,
    has_begun: bool,
    is_dispatched: bool,
    /// For each callout that has been answered, whether that allowed the call.
    answers: Vec<bool>,
}

impl Request {
    fn new(choice: u8) -> Self {
        let cases =
            [("/mcp", "granted"), ("/mcp", "granted"), ("/mcp", "other"), ("/x", "granted")];
        let (path, tool) = cases[usize::from(choice & 3)];
        let host = Simulated::with_request(path, tool);
        Self {
            exchange: Exchange::default(),
            body: host.body.take(),
            host,
            is_foreign: path != "/mcp",
            is_granted: tool == "granted",
            has_begun: false,
            is_dispatched: false,
            answers: Vec::new(),
        }
    }

    fn step(&mut self, event: u8, worker: &mut Worker) {
        let had_replied = !self.host.replies.borrow().is_empty();
        self.host.body.replace(self.body.clone());
        let is_released = self.on_request(event, worker) == Flow::Continue;
        if self.host.dispatched().is_some() {
            assert!(is_released && !self.is_dispatched && !had_replied && !self.is_foreign);
            self.is_dispatched = true;
            let is_admitted = self.host.refusal().is_none();
            assert_eq!(is_admitted, self.is_granted && self.answers == [true, true]);
        } else {
            assert!(!is_released || self.is_foreign, "a body went on unjudged");
        }
        self.on_other(event, worker);
        let replies = self.host.replies.borrow();
        assert!(replies.len() <= usize::from(!self.is_foreign));
        assert!(replies.iter().all(|(_, body)| !body.contains(SECRET_ENV)));
        assert!(self.host.callouts.borrow().len() <= self.answers.len() + 1);
    }

    /// The events after which the request's body may go on.
    fn on_request(&mut self, event: u8, worker: &mut Worker) -> Flow {
        let Self { exchange, host, body, answers, .. } = self;
        match event {
            1 | 2 => exchange.on_request_body(worker, body.len(), event == 2, host),
            3 => exchange.on_request_body(worker, usize::MAX, true, host),
            4 => exchange.on_request_trailers(host),
            5..=7 => {
                if answers.len() < host.callouts.borrow().len() && !host.callouts_fail.get() {
                    answers.push(event == 5);
                }
                let given = [allow(), answer(json!({})), None].into_iter().nth((event - 5).into());
                exchange.on_callout_answer(worker, given.unwrap(), host)
            }
            _ => Flow::Pause,
        }
    }

    fn on_other(&mut self, event: u8, worker: &mut Worker) {
        let Self { exchange, host, .. } = self;
        match event {
            // No host announces a request twice.
            0 if !std::mem::replace(&mut self.has_begun, true) => {
                let _ = exchange.on_request_headers(worker, false, host);
            }
            8..=10 => {
                let status = ["200", "408", "503"][usize::from(event - 8)];
                let headers = [(":status", status), ("content-type", "application/grpc")];
                let requests = host.headers.replace(headers.into_iter().collect());
                let before = host.replies.borrow().len();
                let is_paused = exchange.on_response_headers(false, host) == Flow::Pause;
                assert_eq!(is_paused, host.replies.borrow().len() > before);
                host.headers.replace(requests);
            }
            11 => {
                let frame =
                    CallFrame { exhausted_ms: 1500, json: "{}".into(), ..Default::default() };
                host.body.replace(on_the_wire(&frame));
                exchange.on_response_body(1, host);
            }
            12 => host.now.set(host.now.get() + Duration::from_secs(1)),
            13 if host.callouts.borrow().is_empty() => host.callouts_fail.set(true),
            14 => worker.on_tick(&Simulated::default()),
            15 => {
                let garbled = Answer { status: 200, body: self.body.clone() };
                worker.on_catalogue_answer(Some(garbled), &Simulated::default());
            }
            _ => {}
        }
    }
}
