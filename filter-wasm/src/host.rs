//! Every host call that the filter makes.
//!
//! These use `hostcalls` and its byte getters: the SDK's convenience methods unwrap, and its string
//! getters trap on a header that is not UTF-8. A call that fails leaves the request without the
//! filter's proof, so the dispatcher refuses it.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, LogLevel, MapType, MetricType};
use strum::VariantArray;
use toolshed_filter::state_machine::{Counter, Host, Reply, Side};
use toolshed_mcp::headers::Headers;
use toolshed_policy::inspect::{Answer, MAX_ANSWER_BYTES};

pub(crate) struct Proxy {
    metric_ids: Vec<(Counter, u32)>,
}

impl Proxy {
    pub(crate) fn new() -> Self {
        let define = |&counter: &Counter| {
            let name = format!("toolshed.{}", <&str>::from(counter));
            Some((counter, hostcalls::define_metric(MetricType::Counter, &name).ok()?))
        };
        Self { metric_ids: Counter::VARIANTS.iter().filter_map(define).collect() }
    }
}

impl Host for Proxy {
    fn now(&self) -> Duration {
        let now = hostcalls::get_current_time().ok();
        now.and_then(|now| now.duration_since(UNIX_EPOCH).ok()).unwrap_or_default()
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.to_vec()).ok()?
    }

    fn headers(&self, side: Side) -> Headers {
        Headers(hostcalls::get_map_bytes(header_map(side)).unwrap_or_default())
    }

    fn set_headers(&self, side: Side, headers: Vec<(&str, &[u8])>) {
        let _ = hostcalls::set_map_bytes(header_map(side), headers);
    }

    fn body(&self, side: Side, size: usize) -> Vec<u8> {
        read(body_buffer(side), size)
    }

    fn replace_body(&self, side: Side, old_size: usize, body: &[u8]) {
        let _ = hostcalls::set_buffer(body_buffer(side), 0, old_size, body);
    }

    fn reply(&self, reply: &Reply) {
        let headers = reply.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let _ = hostcalls::send_http_response(
            reply.status.into(),
            headers,
            Some(reply.body.as_bytes()),
        );
    }

    fn call_out(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        timeout: Duration,
    ) -> bool {
        hostcalls::dispatch_http_call(cluster, headers, Some(body), Vec::new(), timeout).is_ok()
    }

    fn warn(&self, message: &str) {
        let _ = hostcalls::log(LogLevel::Warn, message);
    }

    fn count(&self, counter: Counter) {
        if let Some((_, id)) = self.metric_ids.iter().find(|(defined, _)| *defined == counter) {
            let _ = hostcalls::increment_metric(*id, 1);
        }
    }
}

pub(crate) fn plugin_configuration(size: usize) -> Vec<u8> {
    read(BufferType::PluginConfiguration, size)
}

pub(crate) fn callout_answer(header_count: usize, body_size: usize) -> Option<Answer> {
    // A callout that was reset arrives with no headers, and asking for them would trap.
    if header_count == 0 || body_size > MAX_ANSWER_BYTES {
        return None;
    }
    let status =
        hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status").ok()??;
    let status = str::from_utf8(&status).ok()?.parse().ok()?;
    Some(Answer { status, body: read(BufferType::HttpCallResponseBody, body_size) })
}

pub(crate) fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

pub(crate) fn tick_every(period: Duration) {
    let _ = hostcalls::set_tick_period(period);
}

pub(crate) fn log_error(message: &str) {
    let _ = hostcalls::log(LogLevel::Error, message);
}

fn read(buffer: BufferType, size: usize) -> Vec<u8> {
    if size == 0 {
        return Vec::new();
    }
    hostcalls::get_buffer(buffer, 0, size).ok().flatten().unwrap_or_default()
}

fn header_map(side: Side) -> MapType {
    match side {
        Side::Request => MapType::HttpRequestHeaders,
        Side::Response => MapType::HttpResponseHeaders,
    }
}

fn body_buffer(side: Side) -> BufferType {
    match side {
        Side::Request => BufferType::HttpRequestBody,
        Side::Response => BufferType::HttpResponseBody,
    }
}
