//! What one proxy thread keeps between requests: its secrets, its catalogue, and its callers' accounts.

use std::cell::RefCell;
use std::time::Duration;

use ahash::AHashMap;
use prost::Message;
use secrecy::{ExposeSecret, SecretString};
use toolshed_mcp::headers::Headers;
use toolshed_mcp::text::excerpt;
use toolshed_policy::caller::Caller;
use toolshed_policy::catalogue::Catalogue;
use toolshed_policy::inspect::{Answer, opa};

use super::accounts::{Account, Accounts};
use super::byte_budget::RequestBudget;
use super::response::UNREAD_BYTES_BEFORE_DELAY;
use super::{Counter, Host, JSON, pacing};
use crate::config::{Config, Service};
use crate::link::{CallRequest, CatalogueReply, CatalogueRequest, Next, SECRET_ENV, Subscription};

const POLL_TIMEOUT: Duration = Duration::from_secs(2);
const TIMER_TIMEOUT: Duration = Duration::from_secs(5);
const TICKS_PER_POLL_WHEN_READY: u32 = 4;
const WARN_EVERY: Duration = Duration::from_secs(10);
const MAX_WARNINGS_AT_ONCE: usize = 64;
const TICKS_PER_SWEEP: u32 = 100;
/// More could slow OPA or the firewall until other callers' callouts time out.
const MAX_CONSULTATIONS_PER_CALLER: usize = 128;
/// A waiting request looks again after a random time, whether its caller's backlog has shrunk. The
/// time grows with the number that wait, so that their timers cost the worker little.
const BACKLOG_DELAY_MS_PER_REQUEST: u64 = 10;
const MIN_BACKLOG_DELAY_MS: u64 = 100;
const MAX_BACKLOG_DELAY_MS: u64 = 5000;
/// Well below the buffer that Envoy gives a request before it applies the route's limit.
const MAX_EARLY_BODY_BYTES: usize = 128 * 1024;
const PROTOBUF: &str = "application/x-protobuf";

pub struct Worker {
    pub(super) config: Config,
    secrets: AHashMap<String, SecretString>,
    id: u64,
    random: fastrand::Rng,
    subscription: Subscription,
    is_polling: bool,
    /// Why the last poll failed. The operator is told when that changes.
    poll_failure: Option<String>,
    ticks: u32,
    quiet_until: RefCell<AHashMap<String, Duration>>,
    pub(super) request_budget: RequestBudget,
    pub(super) accounts: Accounts,
    /// Before 1.37, Envoy applies a route's buffer limit only once the router has the headers.
    is_buffer_limit_late: bool,
}

impl Worker {
    /// It never changes, since some hosts trap when it is set twice.
    pub const TICK: Duration = Duration::from_millis(100);

    /// A worker that lacks a secret says so and never becomes ready, so its route stays closed
    /// while the proxy's other routes are served.
    pub fn new(
        mut config: Config,
        env: impl Fn(&str) -> Option<String>,
        seed: u64,
        host: &impl Host,
    ) -> Self {
        if let Some(service) = &mut config.opa {
            service.path = opa::strict_path(&service.path);
        }
        let names = config.secret_names().map(|name| &**name).chain([SECRET_ENV]);
        let secrets = names.map(|name| match env(name).filter(|value| !value.trim().is_empty()) {
            Some(value) => Ok((name.to_owned(), SecretString::from(value.trim()))),
            None => {
                Err(format!("{name} is not set in the VM's environment; the route stays closed"))
            }
        });
        let secrets = secrets.collect::<Result<_, _>>().inspect_err(|missing| host.warn(missing));
        let is_buffer_limit_late =
            config.hold_headers && get_envoy_minor_version(host).is_some_and(|minor| minor < 37);
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            secrets: secrets.unwrap_or_default(),
            request_budget: RequestBudget::new(config.max_request_bytes),
            config,
            id: random.u64(..),
            random,
            subscription: Subscription::default(),
            is_polling: false,
            poll_failure: None,
            ticks: 0,
            quiet_until: RefCell::default(),
            accounts: Accounts::default(),
            is_buffer_limit_late,
        }
    }

    pub fn on_tick(&mut self, host: &impl Host) {
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(TICKS_PER_POLL_WHEN_READY) || self.catalogue().is_none() {
            self.poll(host);
        }
        if self.ticks.is_multiple_of(TICKS_PER_SWEEP) {
            self.accounts.remove_idle(host.now());
        }
    }

    fn poll(&mut self, host: &impl Host) {
        let Some(secret) = self.proof().filter(|_| !self.is_polling) else { return };
        let request = CatalogueRequest { secret, worker: self.id, ..self.subscription.request() };
        self.is_polling = true;
        let body = request.encode_to_vec();
        if !self.post(&self.config.dispatcher, PROTOBUF, &body, POLL_TIMEOUT, host) {
            self.on_catalogue_answer(None, host);
        }
    }

    pub fn on_catalogue_answer(&mut self, answer: Option<Answer>, host: &impl Host) {
        self.is_polling = false;
        let earlier_failure = self.poll_failure.take();
        match self.read_catalogue(answer) {
            Ok(Next::Wait) => {}
            Ok(Next::AskAgain) => self.poll(host),
            Ok(Next::Switched) => {
                host.count(Counter::CatalogueLoads);
                self.accounts.clear_quota_hints();
                // Tells the dispatcher that this worker has it.
                self.poll(host);
            }
            Err(cause) => {
                host.count(Counter::CatalogueFailures);
                if earlier_failure.as_ref() != Some(&cause) {
                    host.warn(&format!("cannot fetch the catalogue: {cause}"));
                }
                self.poll_failure = Some(cause);
            }
        }
    }

    fn read_catalogue(&mut self, answer: Option<Answer>) -> Result<Next, String> {
        match answer {
            Some(Answer { status: 200, body }) => {
                let reply = CatalogueReply::decode(bytes::Bytes::from(body));
                let reply = reply.map_err(|error| error.to_string())?;
                self.subscription.on_reply(reply).map_err(|error| error.to_string())
            }
            Some(Answer { status: 403, .. }) => {
                Err(format!("the dispatcher has another {SECRET_ENV}"))
            }
            _ => Err(format!("no answer from cluster {}", self.config.dispatcher.cluster)),
        }
    }

    pub(super) fn catalogue(&self) -> Option<&Catalogue> {
        self.subscription.catalogue()
    }

    pub(super) fn secret(&self, name: &str) -> Option<&SecretString> {
        self.secrets.get(name)
    }

    pub(super) fn proof(&self) -> Option<String> {
        self.secret(SECRET_ENV).map(|secret| secret.expose_secret().to_owned())
    }

    pub(super) fn new_event_id(&mut self) -> String {
        data_encoding::HEXLOWER.encode(&self.random.u128(..).to_be_bytes())
    }

    pub(super) fn post_json(
        &self,
        to: &Service,
        body: &str,
        timeout: Duration,
        host: &impl Host,
    ) -> bool {
        self.post(to, JSON, body.as_bytes(), timeout, host)
    }

    fn post(
        &self,
        to: &Service,
        media_type: &str,
        body: &[u8],
        timeout: Duration,
        host: &impl Host,
    ) -> bool {
        let token = to.token_env.as_deref().and_then(|name| self.secret(name));
        let bearer = token.map(|token| format!("Bearer {}", token.expose_secret()));
        let mut headers = vec![
            (":method", "POST"),
            (":path", &to.path),
            (":authority", to.authority.as_deref().unwrap_or("toolshed")),
            ("content-type", media_type),
        ];
        headers.extend(bearer.as_deref().map(|bearer| ("authorization", bearer)));
        host.call_out(&to.cluster, headers, body, timeout)
    }

    /// For a fault that every call would meet while it lasts, or that a stranger can raise at will.
    pub(super) fn warn_sparingly(&self, message: &str, host: &impl Host) {
        let (mut quiet_until, now) = (self.quiet_until.borrow_mut(), host.now());
        quiet_until.retain(|_, until| now < *until);
        if quiet_until.len() < MAX_WARNINGS_AT_ONCE && !quiet_until.contains_key(message) {
            quiet_until.insert(message.to_owned(), now + WARN_EVERY);
            host.warn(message);
        }
    }

    pub(super) fn can_hold_headers(&self, headers: &Headers) -> bool {
        let has_small_body = || {
            let length = headers.get("content-length").and_then(|length| length.parse().ok());
            length.is_some_and(|length: usize| length <= MAX_EARLY_BODY_BYTES)
        };
        self.config.hold_headers && (!self.is_buffer_limit_late || has_small_body())
    }

    /// How long a request must wait before it is parsed, if its caller is over a budget.
    pub(super) fn get_delay(&mut self, account: &Account, now: Duration) -> Option<Duration> {
        // A caller that has the worker to itself takes time and callouts from nobody.
        let is_shared = self.accounts.record_request(account, now);
        if is_shared && let Some(delay) = account.cpu.get().get_delay(now) {
            return Some(delay);
        }
        let is_backlogged = account.response_bytes.get() >= UNREAD_BYTES_BEFORE_DELAY
            || (is_shared && account.consultation_count.get() >= MAX_CONSULTATIONS_PER_CALLER);
        is_backlogged.then(|| {
            let spread_ms = account.delayed_count.get() as u64 * BACKLOG_DELAY_MS_PER_REQUEST;
            let max_ms = (MIN_BACKLOG_DELAY_MS + spread_ms).min(MAX_BACKLOG_DELAY_MS);
            Duration::from_millis(self.random.u64(max_ms / 2..=max_ms))
        })
    }

    pub(super) fn warn_of_delay(&self, caller: &Caller, host: &impl Host) {
        let agent = excerpt(&caller.agent);
        let cause =
            "they are too costly, too many are being inspected, or their replies are unread";
        self.warn_sparingly(&format!("delaying requests of agent `{agent}`: {cause}"), host);
    }

    /// Starts a callout that is answered with status 204 after `delay`.
    pub(super) fn start_timer(&self, delay: Duration, host: &impl Host) -> bool {
        let path = pacing::build_timer_path(delay);
        self.post_to_dispatcher(path, CallRequest::default(), delay + TIMER_TIMEOUT, host)
    }

    pub(super) fn start_quota_check(&self, caller: &Caller, tool: &str, host: &impl Host) -> bool {
        let request = CallRequest {
            caller: Some(caller.clone()),
            tool: tool.to_owned(),
            ..CallRequest::default()
        };
        self.post_to_dispatcher(pacing::QUOTA_CHECK_PATH.to_owned(), request, POLL_TIMEOUT, host)
    }

    fn post_to_dispatcher(
        &self,
        path: String,
        request: CallRequest,
        timeout: Duration,
        host: &impl Host,
    ) -> bool {
        let service = Service { path, ..self.config.dispatcher.clone() };
        let request = CallRequest { secret: self.proof().unwrap_or_default(), ..request };
        self.post(&service, PROTOBUF, &request.encode_to_vec(), timeout, host)
    }
}

fn get_envoy_minor_version(host: &impl Host) -> Option<u64> {
    let path = ["xds", "node", "user_agent_build_version", "version", "minor_number"];
    host.property(&path)?.try_into().ok().map(u64::from_le_bytes)
}
