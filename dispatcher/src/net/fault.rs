//! What can go wrong with a request, and the one place where that becomes an agent's refusal.

use std::error::Error;

use hyper_util::client::legacy;
use toolshed_policy::output;
use toolshed_policy::refusal::{Reason, Refusal};

/// The messages are for the operator's log. None holds a URL or anything that a provider sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the egress policy does not permit this destination")]
    Blocked,
    #[error("the request could not be encoded")]
    Unsendable,
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The connection was made, but the call was not sent.
    #[error("the MCP handshake failed: {0}")]
    Handshake(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("unexpected HTTP status {0}")]
    Status(u16),
    #[error("no reply in time")]
    Timeout,
    #[error("the reply is over the size limit")]
    TooLarge,
    #[error("the reply is unusable: {0}")]
    Malformed(&'static str),
    #[error("the reply has no response to the request")]
    NoResponse,
}

impl Fault {
    pub(crate) fn broken(error: &(dyn Error + 'static)) -> Self {
        Self::Broken(root_cause(error).to_string())
    }

    /// What this shows of the provider's health. A slow tool shows nothing.
    pub(crate) fn sign(&self) -> Option<Sign> {
        match self {
            Self::Unreachable(_) => Some(Sign::Unreachable),
            Self::Broken(_) | Self::Handshake(_) | Self::Status(502..=504) => Some(Sign::Dropped),
            Self::Status(_) | Self::TooLarge | Self::Malformed(_) | Self::NoResponse => {
                Some(Sign::Answered)
            }
            Self::Timeout | Self::Blocked | Self::Unsendable => None,
        }
    }

    /// For a call whose tool cannot have run.
    pub(crate) fn refuse_unexecuted(&self) -> Refusal {
        let refuse = |reason: Reason, cause: &str| {
            reason.because(format!("{cause}, so the tool did not run. Retry later."))
        };
        match self {
            Self::Blocked => Reason::EgressBlocked
                .because("The network policy does not allow this tool's provider. Do not retry."),
            Self::Unsendable => Reason::InvalidArguments
                .because("The arguments cannot be sent over HTTP. Simplify them and call again."),
            Self::Status(status @ (300..=399 | 401 | 403)) => refuse_turned_away(*status),
            Self::Status(status) => {
                refuse(Reason::ProviderUnavailable, &format!("The provider answered HTTP {status}"))
            }
            Self::Timeout => refuse(Reason::ProviderTimeout, "The provider did not answer in time"),
            _ => refuse(Reason::ProviderUnavailable, "The provider cannot be reached"),
        }
    }

    /// For a call that was sent to its provider.
    pub(crate) fn refuse_sent(&self, max_output_bytes: usize) -> Refusal {
        let refuse = |reason: Reason, cause: &str| {
            reason.because(format!("{cause}. The tool may have run: retry only if that is safe."))
        };
        match self {
            Self::Status(status @ 300..=399) => refuse_turned_away(*status),
            Self::Status(status) => {
                refuse(Reason::ProviderUnavailable, &format!("The provider answered HTTP {status}"))
            }
            Self::Timeout => refuse(Reason::ProviderTimeout, "The provider did not answer in time"),
            Self::TooLarge => Reason::OutputTooLarge.because(format!(
                "The tool ran, but its result is over the limit of {max_output_bytes} bytes. Ask for less."
            )),
            Self::Malformed(problem) => output::invalid(problem),
            Self::NoResponse => {
                refuse(Reason::InvalidOutput, "The provider's reply has no response to the request")
            }
            _ => refuse(Reason::ProviderUnavailable, "The provider stopped answering"),
        }
    }
}

fn refuse_turned_away(status: u16) -> Refusal {
    Reason::ProviderUnavailable.because(format!(
        "The provider turned the gateway away with HTTP {status}. Tell the gateway's operator."
    ))
}

impl From<legacy::Error> for Fault {
    fn from(error: legacy::Error) -> Self {
        let cause = root_cause(&error);
        match cause.downcast_ref::<Self>() {
            Some(own) => own.clone(),
            None if error.is_connect() => Self::Unreachable(cause.to_string()),
            None => Self::broken(cause),
        }
    }
}

fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

/// What the end of a call shows of its provider's health.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sign {
    /// The provider answered, even if with an error of its own.
    Answered,
    /// No connection could be made, so no tool is to blame.
    Unreachable,
    /// A broken connection or a proxy's error: either a dead provider or one faulty tool.
    Dropped,
}
