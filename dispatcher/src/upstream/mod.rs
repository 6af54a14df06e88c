//! Calling a provider: its fixed endpoint, its own credential, its permitted route.

pub(crate) mod arguments;
mod attempt;
mod credential;
pub mod injected_credentials;
pub(crate) mod mcp;
mod offers;
mod rest;

use std::sync::{Arc, OnceLock};

use arguments::Arguments;
pub(crate) use attempt::Attempt;
use attempt::Stage;
pub use credential::Credential;
use credential::Credentials;
pub(crate) use credential::OnBehalf;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, request};
use injected_credentials::Loans;
pub(crate) use mcp::SessionPools;
use mcp::session_scope::SessionReset;
use parking_lot::Mutex;
use toolshed_config::settings::Settings;
use toolshed_config::settings::egress::Route;
use toolshed_filter::state_machine::EVENT_ID_HEADER;
use toolshed_mcp::json::Json;
use toolshed_mcp::wire::TraceContext;
use toolshed_policy::caller::{Caller, CallerId};
use toolshed_policy::output::{Output, Scrubber};
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_redact::Redactor;
use toolshed_registry::model::{Binding, Provider, Tool};
use toolshed_registry::rest::RestRequest;

use crate::clock::uptime;
use crate::limits::breaker::Breaker;
use crate::net::{self, Fault, HttpClient, Sign};
use crate::setup::SetupError;
use crate::throttle::Throttle;

/// A provider, with the state that its calls share.
pub struct Upstream {
    pub provider: Arc<Provider>,
    pub(crate) credentials: Arc<Credentials>,
    mcp_endpoint: OnceLock<Arc<mcp::Endpoint>>,
    session_pool: OnceLock<Arc<mcp::Pool>>,
    /// What a stateless provider agreed when its tools were listed, so that calls need no handshake.
    stateless_session: OnceLock<Arc<mcp::Session>>,
    loans: OnceLock<Arc<Loans>>,
    client: HttpClient,
    is_blocked: bool,
    endpoint: Uri,
    headers: HeaderMap,
    breaker: Mutex<Breaker>,
    warnings: Throttle,
}

/// A call in the form that its provider takes. Making one sends nothing.
pub(crate) enum Prepared<'a> {
    Rest { method: &'static str, request: RestRequest },
    Mcp { name: &'a str, arguments: &'a str, mirrored: Vec<(&'a str, String)> },
}

pub(crate) struct Invocation<'a> {
    pub(crate) tool: &'a Tool,
    pub(crate) caller: &'a Caller,
    pub(crate) caller_id: CallerId,
    pub(crate) attempt: &'a Attempt,
    pub(crate) credential: &'a Credential,
    pub(crate) sessions: &'a SessionPools,
    /// Set once the call has opened a session in place of an earlier one.
    pub(crate) session_reset: OnceLock<SessionReset>,
    pub(crate) event_id: &'a str,
    pub(crate) trace: Option<&'a TraceContext>,
    /// Given the params of each progress notification, if the agent wants them.
    pub(crate) on_progress: Option<&'a ProgressRelay>,
}

type ProgressRelay = dyn Fn(&Json, Scrubber) + Sync;

impl<'a> Prepared<'a> {
    pub(crate) fn new(tool: &'a Tool, arguments: &Arguments<'a>) -> Result<Self, Refusal> {
        match &tool.binding {
            Binding::Rest(binding) => {
                let request = binding.request(&tool.provider.endpoint, arguments.tree()?)?;
                Ok(Self::Rest { method: binding.method.into(), request })
            }
            Binding::Mcp { remote_name } => {
                let mut mirrored = Vec::new();
                if tool.mirrors_parameters {
                    let (parsed, declared) =
                        (arguments.tree()?, tool.contract.input_schema.parameter_headers());
                    let sent = declared
                        .iter()
                        .filter_map(|p| Some((p.header.as_str(), p.value(parsed)?.into_owned())));
                    mirrored.extend(sent);
                }
                Ok(Self::Mcp { name: remote_name, arguments: arguments.text, mirrored })
            }
        }
    }
}

impl Upstream {
    pub fn new(provider: Arc<Provider>, settings: &Settings) -> Result<Self, SetupError> {
        let route = settings.egress.route(provider.network_scope, settings.environment);
        Self::on_route(provider, route, Credentials::new)
    }

    pub fn of_profile(provider: Arc<Provider>) -> Result<Self, SetupError> {
        Self::on_route(provider, Route::DIRECT, |_, _| Ok(Credentials::Fixed(Arc::default())))
    }

    fn on_route(
        provider: Arc<Provider>,
        route: Route,
        credentials: impl FnOnce(&Provider, &HttpClient) -> Result<Credentials, SetupError>,
    ) -> Result<Self, SetupError> {
        let endpoint = net::uri(&provider.endpoint)?;
        let header = |(name, value): (&toolshed_config::document::HeaderName, &String)| {
            Ok((HeaderName::try_from(&**name)?, HeaderValue::try_from(value)?))
        };
        let headers: Result<_, http::Error> = provider.headers.iter().map(header).collect();
        let is_blocked = route == Route::Blocked;
        let client = match &provider.provenance {
            Some(profile) => HttpClient::ambient(&endpoint, Some(&profile.methods))?,
            None => HttpClient::new(route, &provider.tls, provider.timeout)?,
        };
        Ok(Self {
            credentials: credentials(&provider, &client)?.into(),
            mcp_endpoint: OnceLock::new(),
            session_pool: OnceLock::new(),
            stateless_session: OnceLock::new(),
            loans: OnceLock::new(),
            is_blocked,
            client,
            endpoint,
            headers: headers.map_err(|error| SetupError::unusable("a header", error))?,
            breaker: Mutex::new(Breaker::new(provider.circuit_breaker)),
            warnings: Throttle::default(),
            provider,
        })
    }

    pub(crate) fn is_circuit_open(&self) -> bool {
        self.breaker.lock().is_open(uptime())
    }

    pub(crate) async fn credential_for(
        &self,
        call: &OnBehalf<'_>,
    ) -> Result<Arc<Credential>, Refusal> {
        match self.lent(call.subject_token) {
            Some(lent) => Ok(lent),
            None => self.credentials.for_call(call).await,
        }
    }

    /// Refuses at once what could not reach the provider anyway.
    pub(crate) fn check_route(&self, tool: &Tool, caller: CallerId) -> Result<(), Refusal> {
        if self.is_blocked {
            return Err(Fault::Blocked.refuse_unexecuted());
        }
        self.breaker.lock().admit(&tool.contract.name, caller, uptime()).map_err(|wait| {
            let message = "The provider is down, so the tool did not run. Retry later.";
            Reason::ProviderUnavailable.because(message).retry_after(wait)
        })
    }

    /// Makes the call, and hands its scrubbed output to `render` while the reply is still in memory.
    pub(crate) async fn call<T>(
        &self,
        prepared: Prepared<'_>,
        invocation: &Invocation<'_>,
        render: impl Fn(Output) -> T + Sync,
    ) -> Result<T, Refusal> {
        let render = |mut output: Output| {
            invocation.session_reset.get().inspect(|reset| reset.annotate(&mut output));
            render(output)
        };
        let exchange = async {
            match prepared {
                Prepared::Rest { method, request } => {
                    rest::call(self, method, request, invocation, &render).await
                }
                Prepared::Mcp { name, arguments, mirrored } => {
                    mcp::call(self, name, arguments, &mirrored, invocation, &render).await
                }
            }
        };
        let outcome = net::within(self.provider.timeout, exchange).await;
        if let Err(Fault::Status(status)) = outcome {
            invocation.credential.note_status(status);
            self.loans.get().inspect(|loans| loans.note_status(invocation.credential, status));
        }
        if let Some(sign) = outcome.as_ref().map_or_else(Fault::sign, |_| Some(Sign::Answered)) {
            self.breaker.lock().note(
                &invocation.tool.contract.name,
                invocation.caller_id,
                sign,
                uptime(),
            );
        }
        if outcome.is_ok() {
            invocation.attempt.set_stage(Stage::Answered);
        }
        let outcome = outcome.unwrap_or_else(|fault| {
            if let Some(suppressed) = self.warnings.pass() {
                let (event_id, provider) = (invocation.event_id, &self.provider.name);
                tracing::warn!(event_id, provider, suppressed, "{fault}");
            }
            Err(invocation.attempt.fail(&fault, invocation.tool.max_output_bytes))
        });
        outcome.map_err(|refusal| match invocation.session_reset.get() {
            Some(reset) => Refusal {
                message: format!("{} {}", refusal.message, reset.get_notice()),
                ..refusal
            },
            None => refusal,
        })
    }

    /// Every header that a provider sees comes from the registry or from here, never from an agent.
    fn headers_for(&self, credential: &Credential) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers.extend(credential.header.clone());
        headers
    }
}

impl Invocation<'_> {
    fn scrubber(&self) -> Scrubber<'_> {
        let redactor = Redactor { fields: &self.tool.redact, secrets: &self.credential.secrets };
        Scrubber { redactor, schema: self.tool.contract.output_schema.as_ref(), clock: &uptime }
    }

    fn report_progress(&self, params: &Json) {
        self.on_progress.iter().for_each(|report| report(params, self.scrubber()));
    }

    /// Lets the provider tie its own logs and traces to this call.
    fn label(&self, request: request::Builder) -> request::Builder {
        let labels = self
            .trace
            .into_iter()
            .flat_map(TraceContext::fields)
            .chain([(EVENT_ID_HEADER, self.event_id)]);
        labels.fold(request, |request, (name, value)| request.header(name, value))
    }
}
