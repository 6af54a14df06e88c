//! A call that waits for a person: what an approval is bound to, and how its state may change.

mod binding;
mod capacity;
mod ledger;

use std::time::Duration;

pub(crate) use binding::Call;
pub(crate) use capacity::FIRST_REQUEST_WEIGHT;
pub(crate) use ledger::{Filing, Ledger};
use serde::{Deserialize, Serialize};
use toolshed_config::settings::Approvals;
use toolshed_mcp::json::Json;
use toolshed_mcp::{digest, text};
use toolshed_policy::refusal::{Reason, Refusal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: String,
    pub call: Call,
    /// The audit event of the attempt that asked.
    pub event_id: String,
    pub requested_at_ms: u64,
    pub expires_at_ms: u64,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    /// The arguments are JSON that is safe to show. They are held only until the decision.
    Pending {
        arguments: String,
    },
    Decided {
        decision: Decision,
        by: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    Approve,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Undecidable {
    #[error("no such request; it may have expired or been used")]
    Unknown,
    #[error("the request has already been decided")]
    AlreadyDecided,
    #[error("the call was made on your own behalf, so someone else must approve it")]
    OwnCall,
}

/// A release refuses a stored form that it does not know, rather than guess at it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum Stored<T> {
    #[serde(rename = "1")]
    First(T),
}

impl State {
    pub(crate) fn pending(arguments: &Json, settings: &Approvals) -> Result<Self, Refusal> {
        let limit = settings.max_argument_bytes;
        let shown = Some(arguments.compact())
            .filter(|compact| compact.len() <= limit)
            .map(|compact| text::visible(&compact))
            .filter(|shown| shown.len() <= limit);
        shown.map(|arguments| Self::Pending { arguments }).ok_or_else(|| {
            Reason::InvalidArguments.because(format!(
                "A person must read and approve this call, so its arguments may be at most \
                 {limit} bytes. Send less."
            ))
        })
    }
}

impl Request {
    /// Who approved the call, or what to tell its agent.
    pub(crate) fn approver(&self) -> Result<&str, Refusal> {
        let id = &self.id;
        let refusal = match &self.state {
            State::Decided { decision: Decision::Approve, by } => return Ok(by),
            State::Decided { decision: Decision::Deny, .. } => Reason::ApprovalDenied
                .because(format!("A person denied this call (request {id}). Do not repeat it.")),
            State::Pending { .. } => Reason::ApprovalRequired.because(format!(
                "The tool did not run: a person must approve request {id} first. Tell the user, \
                 and repeat the call with the same arguments once it is approved."
            )),
        };
        Err(Refusal { approval_id: Some(id.clone()), ..refusal })
    }

    /// The request after a decision, which starts its time to live again.
    pub(crate) fn decided(
        &self,
        decision: Decision,
        by: &str,
        now_ms: u64,
        ttl: Duration,
    ) -> Result<Self, Undecidable> {
        if !self.is_pending() {
            return Err(Undecidable::AlreadyDecided);
        }
        if decision == Decision::Approve && self.is_on_behalf_of(by) {
            return Err(Undecidable::OwnCall);
        }
        Ok(Self {
            state: State::Decided { decision, by: by.to_owned() },
            expires_at_ms: now_ms + ttl.as_millis() as u64,
            ..self.clone()
        })
    }

    /// Identity providers differ on whether case matters, so here it does not.
    pub(crate) fn is_on_behalf_of(&self, person: &str) -> bool {
        let mut names = self.call.user.iter().chain([&self.call.agent]);
        names.any(|name| name.to_lowercase() == person.to_lowercase())
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.arguments().is_some()
    }

    pub(crate) fn arguments(&self) -> Option<&str> {
        match &self.state {
            State::Pending { arguments } => Some(arguments),
            State::Decided { .. } => None,
        }
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(&Stored::First(self)).unwrap_or_default()
    }

    pub(crate) fn decode(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok().map(|Stored::First(request)| request)
    }
}

/// Accepts an enforcer's approval only if it is of these very arguments.
pub(crate) fn check_enforcers_digest(approved: &str, arguments: &Json) -> Result<(), Refusal> {
    let matches = approved == digest::of_arguments(arguments);
    matches.then_some(()).ok_or_else(|| {
        Reason::ApprovalDenied.because(
            "The tool did not run: the approval that came with this call is for other arguments. \
             Send the approved ones, or ask for a new approval.",
        )
    })
}

#[cfg(test)]
mod tests;
