//! One server of a run. Its tools are pinned as it first lists them, in a dispatcher of its own, so
//! they keep their names whatever other servers call theirs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use toolshed_dispatcher::dispatcher::Dispatcher;
use toolshed_dispatcher::net::listener::Listener;
use toolshed_dispatcher::setup::SetupError;
use toolshed_dispatcher::upstream::injected_credentials::{Loan, Loans, Standing};
use toolshed_dispatcher::upstream::{Credential, Upstream};
use toolshed_mcp::digest;
use toolshed_policy::refusal::Reason;
use toolshed_registry::model::Auth;

use super::{Denial, Plan};
use crate::profile::Server;

/// How long the server's word on an agent's login is taken. After that it may have expired.
const LOGIN_TRUSTED_FOR: Duration = Duration::from_secs(5);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// Envoy's one worker, and its main thread.
const FILTER_COPIES: usize = 2;

pub(super) struct Pinned {
    upstream: Upstream,
    loans: Arc<Loans>,
    /// Bound from the start, so that the filter's polls wait rather than fail.
    listener: Mutex<Option<Listener>>,
    dispatcher: OnceCell<Arc<Dispatcher>>,
}

impl Pinned {
    pub(super) fn new(
        plan: &Plan,
        server: &Server,
        listener: Listener,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            upstream: Upstream::of_profile(plan.traffic.profile.provider(server).into())?,
            loans: Arc::default(),
            listener: Mutex::new(Some(listener)),
            dispatcher: OnceCell::new(),
        })
    }

    /// Readies the server for a request with the agent's own `login`, if any, and gives the handle
    /// of the credential that its calls are to use.
    pub(super) async fn admit(
        &self,
        plan: &Plan,
        server: &Server,
        login: Option<&str>,
    ) -> Result<String, Denial> {
        let login = login.filter(|_| server.binding.is_none());
        if server.binding.is_none() {
            self.check_login(self.loan(plan, server, login)?).await?;
        }
        self.pin(plan, server, login).await?.followed_by(FILTER_COPIES).await;
        Ok(digest::of_parts(login))
    }

    pub(super) async fn pin(
        &self,
        plan: &Plan,
        server: &Server,
        login: Option<&str>,
    ) -> Result<&Arc<Dispatcher>, Denial> {
        let start = || async {
            let Loan { credential, .. } = self.loan(plan, server, login)?;
            let listed = plan.access.list_with(&self.upstream, &credential).await;
            let listed = listed.map_err(|error| {
                Denial::unavailable(format_args!("cannot list the server's tools: {error}"))
            })?;
            let registry = server.pin(&self.upstream.provider, &listed, &plan.agent);
            let (settings, proofs) = (plan.settings.clone(), vec![plan.proof.clone()]);
            // It opens the audit log, whose volume may be stalled.
            let dispatcher = spawn_blocking(|| Dispatcher::new(settings, registry, proofs));
            let dispatcher = timeout(OPEN_TIMEOUT, dispatcher).await.map_err(|_| {
                let status = StatusCode::SERVICE_UNAVAILABLE;
                Denial::new(status, Reason::AuditUnavailable, "the audit log cannot be opened")
            })?;
            let dispatcher =
                dispatcher.map_err(Denial::unavailable)?.map_err(Denial::unavailable)?;
            for (upstream, _) in dispatcher.snapshot.load().providers() {
                upstream.borrow_from(&self.loans);
                upstream.inherit_handshake(&self.upstream);
            }
            if let Some(listener) = self.listener.lock().take() {
                tokio::spawn(dispatcher.clone().serve(listener, std::future::pending()));
            }
            Ok(dispatcher)
        };
        self.dispatcher.get_or_try_init(start).await
    }

    pub(super) async fn flush(&self) {
        if let Some(dispatcher) = self.dispatcher.get() {
            dispatcher.lifecycle.wait_for_cancellations().await;
            tokio::join!(dispatcher.audit.flush(), dispatcher.sessions.close_transient());
        }
    }

    fn loan(&self, plan: &Plan, server: &Server, login: Option<&str>) -> Result<Loan, Denial> {
        let make = || {
            let Some(login) = login else { return plan.access.credential(server) };
            // The scheme is no secret, and a result that repeats the token may leave it out.
            let token = login.rsplit(' ').next().unwrap_or(login);
            let template = format!("{}{{value}}", login.strip_suffix(token).unwrap_or_default());
            let Auth { source, header, .. } = server.auth.clone();
            Credential::new(&Auth::new(source, Some(header), Some(template)), token, "the login")
        };
        self.loans.lend(&digest::of_parts(login), make).map_err(Denial::unavailable)
    }

    /// The filter answers much by itself, so the server is asked whether it wants a new login. Its
    /// challenge is the agent's cue to get one.
    async fn check_login(&self, Loan { credential, standing }: Loan) -> Result<(), Denial> {
        if matches!(standing, Standing::Accepted(at) if at.elapsed() < LOGIN_TRUSTED_FOR) {
            return Ok(());
        }
        let answer = self.upstream.knock(&credential).await.map_err(Denial::unavailable)?;
        let challenges = answer.headers.get_all(header::WWW_AUTHENTICATE).iter();
        let challenges: Vec<_> = challenges.filter_map(|value| value.to_str().ok()).collect();
        let status = match answer.status {
            StatusCode::FORBIDDEN if !challenges.is_empty() => answer.status,
            StatusCode::UNAUTHORIZED => answer.status,
            // Some servers ask for a login only once a tool is called.
            _ if standing == Standing::Rejected => StatusCode::UNAUTHORIZED,
            _ => {
                self.loans.note(&credential, Standing::Accepted(Instant::now()));
                return Ok(());
            }
        };
        self.loans.note(&credential, Standing::Untried);
        let challenge = if challenges.is_empty() { "Bearer".into() } else { challenges.join(", ") };
        Err(Denial {
            challenge: Some((header::WWW_AUTHENTICATE, challenge)),
            ..Denial::new(status, Reason::CredentialUnavailable, "the server asks for a login")
        })
    }
}
