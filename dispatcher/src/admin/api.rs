//! What people can change: approvals, and their own credentials.

use std::time::Duration;

use futures_util::TryFutureExt;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use toolshed_config::settings::Environment;
use toolshed_mcp::json::{Json, MAX_DEPTH};
use toolshed_policy::refusal::Reason;
use toolshed_policy::risk::Risk;
use toolshed_registry::model::Auth;

use super::Admin;
use super::reply::{self, Rejection, Reply};
use crate::admin::access::Person;
use crate::approvals::request::{self, Decision, Undecidable};
use crate::audit::event::{Event, Outcome};
use crate::clock::{timestamp, wall_clock_ms};
use crate::dispatcher::Dispatcher;
use crate::store::redis::retry;
use crate::store::vault::{Destination, Owner};
use crate::upstream::Credential;

const MAX_BODY_BYTES: usize = 16 << 10;
const READ_PATIENCE: Duration = Duration::from_secs(10);

/// A pending request, as approvers see it.
#[derive(Serialize)]
struct Listed<'a> {
    id: &'a str,
    agent: &'a str,
    user: Option<&'a str>,
    tool: &'a str,
    risk: Risk,
    environment: Environment,
    arguments: Option<&'a RawValue>,
    arguments_digest: &'a str,
    event_id: &'a str,
    requested_at: jiff::Timestamp,
    expires_at: jiff::Timestamp,
}

impl<'a> From<&'a request::Request> for Listed<'a> {
    fn from(request: &'a request::Request) -> Self {
        let call = &request.call;
        Self {
            id: &request.id,
            agent: &call.agent,
            user: call.user.as_deref(),
            tool: &call.tool,
            risk: call.risk,
            environment: call.environment,
            arguments: request.arguments().and_then(|text| serde_json::from_str(text).ok()),
            arguments_digest: &call.arguments_digest,
            event_id: &request.event_id,
            requested_at: timestamp(request.requested_at_ms),
            expires_at: timestamp(request.expires_at_ms),
        }
    }
}

impl Admin {
    pub(super) async fn list(&self) -> Result<Reply, Rejection> {
        let pending = self.dispatcher.approvals.pending().await?;
        reply::json(&pending.iter().map(Listed::from).collect::<Vec<_>>())
    }

    pub(super) async fn decide(
        &self,
        person: &Person,
        id: &str,
        verb: &str,
    ) -> Result<Reply, Rejection> {
        let decision = match verb {
            "approve" => Decision::Approve,
            "deny" => Decision::Deny,
            _ => return Err(Rejection::no_such_page()),
        };
        if decision == Decision::Approve {
            let environment = self.dispatcher.settings.environment;
            person.check_may_approve(environment).map_err(Rejection::forbidden)?;
        }
        self.run_locked(&format!("approval:{id}"), self.apply_decision(person, id, decision)).await
    }

    async fn apply_decision(
        &self,
        person: &Person,
        id: &str,
        decision: Decision,
    ) -> Result<Reply, Rejection> {
        let Dispatcher { approvals, settings, .. } = &*self.dispatcher;
        let pending = retry(|| approvals.get(id)).await?.ok_or(Undecidable::Unknown)?;
        let ttl = settings.approvals.ttl_seconds.duration();
        let decided = pending.decided(decision, &person.name, wall_clock_ms(), ttl)?;
        let outcome = match decision {
            Decision::Approve => Outcome::Approved,
            Decision::Deny => Outcome::Denied,
        };
        let call = &decided.call;
        let event = Event {
            agent: &call.agent,
            user: call.user.as_deref(),
            tool: &call.tool,
            risk: Some(call.risk),
            outcome,
            approval_id: Some(decided.id.clone()),
            approver: Some(person.name.clone()),
            ..Event::default()
        };
        let write = || approvals.save_decision(&pending, &decided);
        self.commit_change(event, Reason::ApprovalUnavailable, write).await?;
        reply::json(
            &json!({ "id": id, "outcome": outcome, "agent": call.agent, "tool": call.tool }),
        )
    }

    /// The body is `{"value": …}` to store one, and may name a `user`.
    pub(super) async fn change_credential(
        &self,
        person: &Person,
        provider: &str,
        is_new: bool,
        request: Request<Incoming>,
    ) -> Result<Reply, Rejection> {
        let body = read_body(request).await?;
        let body = Json::parse_bytes(if body.is_empty() { b"{}" } else { &body }, MAX_DEPTH)
            .map_err(|_| Rejection::new(StatusCode::BAD_REQUEST, "the body is not JSON"))?;
        let text = |key| body.get(key).and_then(Json::as_str);
        let user = person
            .credential_owner(text("user"), self.dispatcher.settings.environment)
            .map_err(Rejection::forbidden)?;
        let outcome = if is_new { Outcome::CredentialSet } else { Outcome::CredentialRevoked };
        let event =
            Event { user: Some(user), provider: Some(provider), outcome, ..Event::default() };
        let owner = Owner::new(user, provider);
        if is_new {
            let value = text("value").unwrap_or_default().trim();
            self.run_locked(owner.as_str(), self.store_credential(&owner, provider, value, event))
                .await?;
        } else {
            self.run_locked(owner.as_str(), self.revoke_credential(&owner, event)).await?;
        }
        reply::json(&json!({ "outcome": outcome, "provider": provider, "user": user }))
    }

    async fn store_credential(
        &self,
        owner: &Owner,
        provider: &str,
        value: &str,
        event: Event<'_>,
    ) -> Result<(), Rejection> {
        let (auth, destination) = self.find_personal_provider(provider).ok_or_else(|| {
            Rejection::new(StatusCode::NOT_FOUND, "no provider of that name has `auth_personal`")
        })?;
        check_credential(&auth, value)?;
        let write = || self.dispatcher.vault.set(owner, &destination, value).map_ok(|()| true);
        self.commit_change(event, Reason::CredentialUnavailable, write).await
    }

    async fn revoke_credential(&self, owner: &Owner, event: Event<'_>) -> Result<(), Rejection> {
        let vault = &self.dispatcher.vault;
        if !retry(|| vault.contains(owner)).await? {
            return Err(Rejection::new(StatusCode::NOT_FOUND, "no such credential is stored"));
        }
        let write = || vault.revoke(owner).map_ok(|()| true);
        self.commit_change(event, Reason::CredentialUnavailable, write).await
    }

    fn find_personal_provider(&self, name: &str) -> Option<(Auth, Destination)> {
        let snapshot = self.dispatcher.snapshot.load();
        let provider = snapshot.registry.providers.get(name)?;
        Some((provider.auth.clone().filter(Auth::is_personal)?, Destination::from(&**provider)))
    }
}

async fn read_body(request: Request<Incoming>) -> Result<bytes::Bytes, Rejection> {
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect();
    match tokio::time::timeout(READ_PATIENCE, body).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(Rejection::new(
            StatusCode::BAD_REQUEST,
            format_args!("the body must arrive whole, and be at most {MAX_BODY_BYTES} bytes"),
        )),
    }
}

fn check_credential(auth: &Auth, value: &str) -> Result<(), Rejection> {
    if value.is_empty() {
        return Err(Rejection::new(StatusCode::BAD_REQUEST, "the credential is empty"));
    }
    let usable = Credential::new(auth, value, "the credential");
    usable.map(drop).map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, error))
}
