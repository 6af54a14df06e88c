//! Where the two halves listen, and which requests are ours.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::{Endpoint, FilePath, Place, Seconds};

pub(super) fn default_listen() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 8080).into()
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListenerTls {
    /// A PEM file with the gateway's certificate chain.
    pub cert_file: FilePath,
    /// A PEM file with the gateway's private key.
    pub key_file: FilePath,
    /// A PEM file with a CA certificate. If it is set, every client must present a certificate that
    /// this CA signed.
    pub client_ca_file: Option<FilePath>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// The path of the MCP endpoint. The filter's readiness probe is at this path followed by
    /// `/ready`.
    pub path: String,
    /// The URL that agents use, which appears in HTTP 401 responses and in the login metadata. The
    /// default is the URL of the request.
    pub public_url: Option<Endpoint>,
    /// The accepted values of the `Host` header. Any other value gets HTTP 403. An entry without a
    /// port matches every port. The default is the loopback names and the host of `public_url` if
    /// `listen` is on loopback, and otherwise any host.
    pub allowed_hosts: Vec<String>,
    /// The accepted values of the `Origin` header, besides the gateway's own origin on an allowed
    /// host. Any other value gets HTTP 403. A request without the header is accepted.
    pub allowed_origins: Vec<String>,
    /// Whether the filter keeps a request's headers from the dispatcher until it has checked the
    /// body. Set it to `false` where Envoy's `allow_on_headers_stop_iteration` cannot be set.
    pub hold_headers: bool,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            path: "/mcp".into(),
            public_url: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            hold_headers: true,
        }
    }
}

impl Route {
    pub(super) fn check(&self, place: &Place) {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
        let path = &self.path;
        place.at("path").complain_if(
            !path.starts_with('/') || path.ends_with('/') || !path.bytes().all(plain),
            "must be a plain path such as /mcp",
        );
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dispatcher {
    /// The address on which `toolshed dispatcher` listens, as `ADDRESS:PORT` or
    /// `unix:/absolute/path`. `toolshed up` ignores it and creates a private socket. The default is
    /// `127.0.0.1:50051`.
    pub listen: LinkAddress,
    /// How long new calls are still accepted after SIGTERM, while the readiness probes already
    /// fail. The default is no delay.
    pub drain_delay_seconds: Option<Seconds>,
    /// How long calls in flight may take to finish after the listener has closed.
    pub drain_seconds: Seconds,
    /// The interval at which MCP providers' tools are compared with their contracts in the
    /// registry. The default is no check.
    pub drift_check_seconds: Option<Seconds>,
}

impl Default for Dispatcher {
    fn default() -> Self {
        Self {
            listen: LinkAddress::Tcp((Ipv4Addr::LOCALHOST, 50051).into()),
            drain_delay_seconds: None,
            drain_seconds: Seconds::new(25),
            drift_check_seconds: None,
        }
    }
}

/// `ADDRESS:PORT`, or `unix:` and an absolute path.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub enum LinkAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl std::str::FromStr for LinkAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:") {
            Some(path) if path.starts_with('/') => Ok(Self::Unix(path.into())),
            _ => {
                text.parse().map(Self::Tcp).or(Err("expected ADDRESS:PORT or unix:/absolute/path"))
            }
        }
    }
}

impl fmt::Display for LinkAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

crate::impl_deserialize_by_parsing!(LinkAddress);
