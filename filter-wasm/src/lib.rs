//! The proxy-wasm adapter. Every decision is made in `toolshed_filter::state_machine`.

// Only a proxy-wasm host provides what this crate imports.
#![cfg(target_family = "wasm")]

mod host;

use std::cell::RefCell;
use std::rc::Rc;

use host::Proxy;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};
use toolshed_filter::state_machine::{Exchange, Flow, Host, Worker};

#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Root(None)));
}}

struct Plugin {
    worker: RefCell<Worker>,
    proxy: Proxy,
}

impl Plugin {
    fn start(configuration_size: usize) -> Result<Self, String> {
        let configuration = host::plugin_configuration(configuration_size);
        let config = serde_json::from_slice(&configuration).map_err(|error| error.to_string())?;
        let seed = getrandom::u64().map_err(|error| error.to_string())?;
        let proxy = Proxy::new();
        let worker = Worker::new(config, |name| std::env::var(name).ok(), seed, &proxy);
        host::tick_every(Worker::TICK);
        Ok(Self { worker: RefCell::new(worker), proxy })
    }

    /// A host that called back into us from inside a host call would find the worker in use.
    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker, &Proxy) -> T) -> Option<T> {
        self.worker.try_borrow_mut().ok().map(|mut worker| work(&mut worker, &self.proxy))
    }
}

struct Root(Option<Rc<Plugin>>);

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let plugin = Plugin::start(size);
        let plugin =
            plugin.inspect_err(|error| host::log_error(&format!("bad configuration: {error}")));
        self.0 = plugin.ok().map(Rc::new);
        self.0.is_some()
    }

    fn on_tick(&mut self) {
        self.0
            .as_ref()
            .and_then(|plugin| plugin.with_worker(|worker, proxy| worker.on_tick(proxy)));
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream { plugin: self.0.clone()?, exchange: Exchange::default() }))
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, _: u32, headers: usize, body_size: usize, _: usize) {
        let Some(plugin) = &self.0 else { return };
        plugin.with_worker(|worker, proxy| {
            worker.on_catalogue_answer(host::callout_answer(headers, body_size), proxy);
        });
    }
}

struct Stream {
    plugin: Rc<Plugin>,
    exchange: Exchange,
}

impl Stream {
    fn step(&mut self, event: impl FnOnce(&mut Exchange, &mut Worker, &Proxy) -> Flow) -> Action {
        match self.plugin.with_worker(|worker, proxy| event(&mut self.exchange, worker, proxy)) {
            Some(Flow::Continue) => Action::Continue,
            Some(Flow::Pause) => Action::Pause,
            None => {
                self.plugin.proxy.warn("the host re-entered the filter; the request is held");
                Action::Pause
            }
        }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, ended: bool) -> Action {
        self.step(|exchange, worker, proxy| exchange.on_request_headers(worker, ended, proxy))
    }

    fn on_http_request_body(&mut self, size: usize, ended: bool) -> Action {
        self.step(|exchange, worker, proxy| exchange.on_request_body(worker, size, ended, proxy))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.step(|exchange, _, proxy| exchange.on_request_trailers(proxy))
    }

    fn on_http_response_headers(&mut self, _: usize, ended: bool) -> Action {
        self.step(|exchange, _, proxy| exchange.on_response_headers(ended, proxy))
    }

    fn on_http_response_body(&mut self, size: usize, _: bool) -> Action {
        self.step(|exchange, _, proxy| {
            exchange.on_response_body(size, proxy);
            Flow::Continue
        })
    }
}

impl Context for Stream {
    fn on_http_call_response(&mut self, _: u32, headers: usize, body_size: usize, _: usize) {
        let answer = host::callout_answer(headers, body_size);
        let action =
            self.step(|exchange, worker, proxy| exchange.on_callout_answer(worker, answer, proxy));
        if action == Action::Continue {
            host::resume_request();
        }
    }
}
