//! Why a call was not served, in words that tell a model what to do next.

use std::time::Duration;

use toolshed_mcp::wire::ExecutionStatus;

/// The stable code in `_meta["toolshed/reason"]` and in the audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// Only the audit log sees this code or the next two: to an agent, all are JSON-RPC -32602.
    UnknownTool,
    NotGranted,
    /// The message is the name by which the agent called the tool.
    ProfileDenied,
    InvalidArguments,
    PolicyDenied,
    PolicyUnavailable,
    InspectionBlocked,
    InspectionUnavailable,
    CatalogueChanged,
    RateLimited,
    QuotaUnavailable,
    Busy,
    ApprovalRequired,
    ApprovalDenied,
    ApprovalUnavailable,
    CredentialUnavailable,
    EgressBlocked,
    ProviderUnavailable,
    ProviderTimeout,
    OutputTooLarge,
    InvalidOutput,
    AuditUnavailable,
    GatewayUnavailable,
}

impl Reason {
    pub fn code(self) -> &'static str {
        self.into()
    }

    /// A refusal of a call that did not run. See [`Refusal::with_execution_status`].
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            message: message.into(),
            execution_status: ExecutionStatus::NotExecuted,
            retry_after: None,
            approval_id: None,
        }
    }

    /// Whether the agent must not learn that the tool exists.
    pub fn hides_the_tool(self) -> bool {
        matches!(self, Self::UnknownTool | Self::NotGranted | Self::ProfileDenied)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    /// Toolshed's own words: never a provider's text, an address or a secret.
    pub message: String,
    pub execution_status: ExecutionStatus,
    pub retry_after: Option<Duration>,
    pub approval_id: Option<String>,
}

impl Refusal {
    pub fn rate_limited(wait: Duration) -> Self {
        let seconds = wait.as_millis().div_ceil(1000).max(1);
        let message = format!("The quota for this call is used up. Retry in {seconds} s.");
        Reason::RateLimited.because(message).retry_after(wait)
    }

    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    #[must_use]
    pub fn with_execution_status(self, execution_status: ExecutionStatus) -> Self {
        Self { execution_status, ..self }
    }

    pub fn retry_after_ms(&self) -> Option<u32> {
        self.retry_after.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX).max(1))
    }
}
