//! The console: a few embedded files, and the data that each of its views shows.

use http::StatusCode;
use serde_json::{Value, json};
use toolshed_config::settings::Environment;
use toolshed_mcp::json::Json;
use toolshed_policy::grants::Grant;
use toolshed_registry::model::Tool;

use super::Admin;
use super::reply::{self, Rejection, Reply};
use crate::admin::access::Person;
use crate::approvals::request::Request;
use crate::clock::wall_clock_ms;

/// The files hold no data, so they are served to anyone.
pub(super) fn file(name: &str) -> Result<Reply, Rejection> {
    let (media_type, text) = match name {
        "" => ("text/html; charset=utf-8", include_str!("index.html")),
        "console.css" => ("text/css; charset=utf-8", include_str!("console.css")),
        "console.js" => ("text/javascript; charset=utf-8", include_str!("console.js")),
        "icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        _ => return Err(Rejection::no_such_page()),
    };
    Ok(reply::content(media_type, text.to_owned()))
}

impl Admin {
    pub(super) fn make_link(&self, person: Person) -> Result<Reply, Rejection> {
        if person.is_console_session {
            return Err(Rejection::new(StatusCode::FORBIDDEN, "a session cannot renew itself"));
        }
        reply::json(&json!({ "code": self.people.link_for(person) }))
    }

    pub(super) fn start_session(&self, code: &str) -> Result<Reply, Rejection> {
        let token = self.people.redeem(code).ok_or_else(|| {
            Rejection::new(StatusCode::UNAUTHORIZED, "the link has expired or been used")
        })?;
        reply::json(&json!({ "token": token }))
    }

    pub(super) async fn view(&self, person: &Person, name: &str) -> Result<Reply, Rejection> {
        let dispatcher = &self.dispatcher;
        let snapshot = dispatcher.snapshot.load_full();
        reply::json(&match name {
            "me" => json!({ "name": person.name, "environment": dispatcher.settings.environment }),
            "approvals" => {
                let pending = dispatcher.approvals.pending().await?;
                let environment = dispatcher.settings.environment;
                pending.iter().map(|request| approval(request, person, environment)).collect()
            }
            "access" => snapshot.registry.tools.values().map(access).collect(),
            "providers" => json!({
                "health": dispatcher.provider_health(),
                "drift": dispatcher.drift_report().as_deref(),
            }),
            "refusals" => json!(dispatcher.recent_refusals()),
            _ => return Err(Rejection::no_such_page()),
        })
    }
}

/// Arguments travel as text, since a browser would round their numbers and reorder their keys.
fn approval(request: &Request, viewer: &Person, environment: Environment) -> Value {
    let arguments = request.arguments().and_then(|text| Json::parse(text).ok());
    let members = arguments.as_ref().and_then(Json::as_object).unwrap_or_default();
    let fields = members.iter().map(|(key, value)| json!([key, value.raw]));
    json!({
        "id": request.id,
        "call": request.call,
        "fields": fields.collect::<Value>(),
        "is_own": request.is_on_behalf_of(&viewer.name),
        "may_approve": viewer.check_may_approve(environment).is_ok(),
        "minutes_left": request.expires_at_ms.saturating_sub(wall_clock_ms()).div_ceil(60_000),
    })
}

fn access(Tool { contract, provider, .. }: &Tool) -> Value {
    let grant = |grant: &Grant| {
        json!({
            "agents": grant.agents,
            "groups": grant.groups,
            "scopes": grant.scopes,
            "rules": grant.rules().collect::<Value>(),
        })
    };
    json!({
        "name": contract.name,
        "provider": provider.name,
        "risk": contract.risk,
        "needs_approval": contract.needs_approval,
        "grants": contract.grants.iter().map(grant).collect::<Value>(),
    })
}
