//! What is known of one request through the fence, and how it is refused.

use http::StatusCode;
use toolshed_dispatcher::random;
use toolshed_mcp::wire::ExecutionStatus;
use toolshed_policy::narrowing::Obstacle;
use toolshed_policy::refusal::Reason;

use crate::profile::Server;

/// What the audit log is told of a request, filled in as it becomes known.
pub(super) struct Passage<'a> {
    pub(super) event_id: String,
    pub(super) host: Option<String>,
    pub(super) server: Option<&'a Server>,
    pub(super) binding: Option<String>,
    pub(super) tool: String,
    pub(super) execution_status: ExecutionStatus,
}

impl<'a> Passage<'a> {
    pub(super) fn new() -> Self {
        Self {
            event_id: random::hex::<16>(),
            host: None,
            server: None,
            binding: None,
            tool: String::new(),
            execution_status: ExecutionStatus::NotExecuted,
        }
    }

    pub(super) fn is_to(&mut self, server: &'a Server) {
        (self.server, self.binding) = (Some(server), server.binding.clone());
    }

    pub(super) fn meets(&mut self, obstacle: Obstacle) -> Denial {
        self.binding = obstacle.binding().map(str::to_owned).or(self.binding.take());
        obstacle.into()
    }
}

/// Our own answer to a request that goes no further.
pub(super) struct Denial {
    pub(super) status: StatusCode,
    pub(super) challenge: Option<(http::HeaderName, String)>,
    pub(super) reason: Reason,
    pub(super) message: String,
}

impl Denial {
    pub(super) fn new(status: StatusCode, reason: Reason, message: impl ToString) -> Self {
        Self { status, challenge: None, reason, message: message.to_string() }
    }

    pub(super) fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, Reason::ProviderUnavailable, cause)
    }

    pub(super) fn text(&self) -> String {
        format!("toolshed: {}\n", self.message)
    }
}

impl From<Obstacle> for Denial {
    fn from(obstacle: Obstacle) -> Self {
        let reason = match obstacle {
            Obstacle::DeniedHost | Obstacle::UnlistedHost => Reason::EgressBlocked,
            _ => Reason::PolicyDenied,
        };
        Self::new(StatusCode::FORBIDDEN, reason, format_args!("refused by the profile: {obstacle}"))
    }
}
