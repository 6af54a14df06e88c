//! What the fence and Envoy's configuration are both made from.

use std::path::PathBuf;

use derive_more::Display;
use secrecy::SecretString;
use toolshed_config::settings::Settings;

use super::Access;
use crate::profile::Server;
use crate::profile::traffic::Traffic;

/// Set by the gate, for Envoy's routes.
pub const LANE_HEADER: &str = "x-toolshed-lane";
/// Set by Envoy inside a tunnel, and by the gate for the relay: the scheme and what was connected to.
pub const ORIGIN_HEADER: &str = "x-toolshed-origin";

#[derive(Clone, Copy, Display)]
pub enum Lane<'a> {
    /// A tunnel that Envoy ends, to ask again about each request in it.
    #[display("inspect")]
    Inspect,
    #[display("server-{_0}")]
    Server(&'a str),
    #[display("relay")]
    Relay,
    #[display("direct")]
    Direct,
    /// Through the corporate proxy for this scheme.
    #[display("proxy-{_0}")]
    Proxy(&'a str),
}

/// All that one run is made of.
pub struct Plan {
    /// The profile's name, which the audit log shows as the agent's.
    pub agent: String,
    pub traffic: Traffic,
    pub access: Access,
    /// For each server's filter and dispatcher.
    pub settings: Settings,
    /// What the agent must send to use the proxy.
    pub proxy_authorization: SecretString,
    /// By which the filter knows the gate, and the dispatchers know the filter.
    pub proof: SecretString,
    pub sockets: Sockets,
}

impl Plan {
    /// The servers whose tools are served on this machine.
    pub fn local_servers(&self) -> impl Iterator<Item = &Server> {
        self.traffic.profile.servers.values().filter(|_| self.access.remote.is_none())
    }
}

/// The folder of the sockets on which Envoy reaches us.
#[derive(Clone)]
pub struct Sockets(pub PathBuf);

impl Sockets {
    pub fn gate(&self) -> PathBuf {
        self.0.join("gate")
    }

    pub fn relay(&self) -> PathBuf {
        self.0.join("relay")
    }

    /// By position, since a socket's path must be short.
    pub fn server(&self, position: usize) -> PathBuf {
        self.0.join(format!("link-{position}"))
    }
}
