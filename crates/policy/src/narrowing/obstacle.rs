//! Why a profile refuses a request.

/// Why a request may not be sent.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("`deny_hosts` names this host")]
    DeniedHost,
    #[error("`egress_hosts` does not name this host")]
    UnlistedHost,
    #[error("plain HTTP is only for loopback; use https")]
    Unencrypted,
    #[error("the rules of `{0}` do not allow this host, method and path")]
    Rules(String),
    #[error("the placeholder of `{binding}` is replaced only in the `{header}` header")]
    MisplacedPlaceholder { binding: String, header: String },
    #[error("`{0}` is resolved by the remote gateway, which serves only MCP servers")]
    HeldRemotely(String),
    #[error("this could be an MCP request; send it to a URL that the profile names")]
    CouldBeMcp,
    #[error("the Host header must name the host and port that were connected to")]
    HostMismatch,
    #[error("the request's host or path is malformed")]
    Malformed,
}

impl Obstacle {
    pub fn binding(&self) -> Option<&str> {
        match self {
            Self::Rules(binding)
            | Self::MisplacedPlaceholder { binding, .. }
            | Self::HeldRemotely(binding) => Some(binding),
            _ => None,
        }
    }
}
