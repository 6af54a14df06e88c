//! Which network route a provider's traffic takes, and which addresses it may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::{Endpoint, EnvName, Place};
use crate::settings::{ClientTls, Environment};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkScope {
    Internal,
    External,
}

/// The route of providers whose `network_scope` is `external`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    /// How external providers are reached. The default is `blocked` in production and `direct` in
    /// development.
    pub mode: Option<Mode>,
    /// The only address ranges to which external providers may resolve in `private` mode, which
    /// requires this key.
    #[schemars(with = "Vec<String>")]
    pub allowed_cidrs: Vec<IpNet>,
    /// Public address ranges that belong to you, and that `internal` providers may therefore use in
    /// production.
    #[schemars(with = "Vec<String>")]
    pub internal_cidrs: Vec<IpNet>,
    /// The URL of the HTTP CONNECT proxy in `proxy` mode, which requires this key.
    pub proxy_url: Option<Endpoint>,
    /// The environment variable that holds the proxy's `user:password`.
    pub proxy_auth_env: Option<EnvName>,
    /// The TLS files for connections to the proxy.
    pub proxy_tls: ClientTls,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Blocked,
    Private,
    Proxy,
    Mesh,
    Direct,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// Refused before any name is looked up.
    Blocked,
    Dial(Reach),
    Proxy {
        url: Endpoint,
        auth_env: Option<EnvName>,
        tls: ClientTls,
    },
}

/// The addresses that may be dialled.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Anywhere,
    Only(Vec<IpNet>),
    PrivateOr(Vec<IpNet>),
}

impl Route {
    /// To the operator's own services, such as the firewall, which `[egress]` does not govern.
    pub const DIRECT: Self = Self::Dial(Reach::Anywhere);
}

impl Egress {
    pub fn route(&self, scope: NetworkScope, environment: Environment) -> Route {
        use Environment::*;
        use NetworkScope::*;
        match (scope, self.mode, environment) {
            (Internal, _, Production) => Route::Dial(Reach::PrivateOr(self.internal_cidrs.clone())),
            (Internal, _, Development)
            | (External, Some(Mode::Mesh), _)
            | (External, Some(Mode::Direct) | None, Development) => Route::DIRECT,
            (External, Some(Mode::Private), _) => {
                Route::Dial(Reach::Only(self.allowed_cidrs.clone()))
            }
            (External, Some(Mode::Proxy), _) => {
                self.proxy_url.clone().map_or(Route::Blocked, |url| Route::Proxy {
                    url,
                    auth_env: self.proxy_auth_env.clone(),
                    tls: self.proxy_tls.clone(),
                })
            }
            (External, Some(Mode::Blocked | Mode::Direct) | None, _) => Route::Blocked,
        }
    }

    pub(crate) fn check(&self, place: &Place, environment: Environment) {
        place.at("mode").complain_if(
            self.mode == Some(Mode::Direct) && environment == Environment::Production,
            "`direct` is for development only; use `private`, `proxy` or `mesh`",
        );
        let companions = [
            (Mode::Private, "private", "allowed_cidrs", !self.allowed_cidrs.is_empty()),
            (Mode::Proxy, "proxy", "proxy_url", self.proxy_url.is_some()),
        ];
        for (mode, name, key, given) in companions {
            let message = format!("`{key}` and `mode = \"{name}\"` go together");
            place.at(key).complain_if(given != (self.mode == Some(mode)), message);
        }
        self.proxy_tls.check(&place.at("proxy_tls"));
    }
}

impl Reach {
    /// Judges the address about to be dialled, not the name that it came from.
    pub fn permits(&self, address: IpAddr) -> bool {
        let address = embedded_ipv4(address).map_or(address, IpAddr::V4);
        let listed = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        !is_forbidden(address)
            && match self {
                Self::Anywhere => true,
                Self::Only(ranges) => listed(ranges),
                Self::PrivateOr(ranges) => is_private(address) || listed(ranges),
            }
    }
}

/// The IPv4 address that a mapped or NAT64 address really reaches.
fn embedded_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    let [.., a, b, c, d] = address.octets();
    let translated = matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]);
    address.to_ipv4_mapped().or(translated.then_some(Ipv4Addr::new(a, b, c, d)))
}

/// Link-local addresses, the metadata services outside that range, and what is no host at all.
fn is_forbidden(address: IpAddr) -> bool {
    const METADATA_V4: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const METADATA_V6: [Ipv6Addr; 2] = [
        Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
        Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
    ];
    address.is_unspecified()
        || address.is_multicast()
        || match address {
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4 == METADATA_V4,
            IpAddr::V6(v6) => v6.is_unicast_link_local() || METADATA_V6.contains(&v6),
        }
}

fn is_private(address: IpAddr) -> bool {
    address.is_loopback()
        || match address {
            IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..=127, _, _]),
            IpAddr::V6(v6) => v6.is_unique_local(),
        }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    fn ranges(range: &str) -> Vec<IpNet> {
        vec![range.parse().unwrap()]
    }

    #[test]
    fn link_local_is_refused_in_every_mode() {
        let everything = [ranges("0.0.0.0/0"), ranges("::/0")].concat();
        let reaches =
            [Reach::Anywhere, Reach::Only(everything.clone()), Reach::PrivateOr(everything)];
        let forbidden = ["169.254.1.1", "::ffff:169.254.1.1", "64:ff9b::a9fe:101", "fe80::1", "::"];
        for reach in reaches {
            assert!(reach.permits("10.0.0.1".parse().unwrap()));
            for address in forbidden {
                assert!(!reach.permits(address.parse().unwrap()), "{address} under {reach:?}");
            }
        }
    }

    #[test]
    fn internal_cannot_reach_a_public_address_in_production() {
        let egress = Egress { internal_cidrs: ranges("203.0.113.0/24"), ..Egress::default() };
        let Route::Dial(reach) = egress.route(NetworkScope::Internal, Environment::Production)
        else {
            panic!("internal providers are dialled");
        };
        let cases = [
            ("10.1.2.3", true),
            ("100.64.0.1", true),
            ("fd12::1", true),
            ("203.0.113.9", true),
            ("198.51.100.1", false),
            ("::ffff:198.51.100.1", false),
            ("2001:db8::1", false),
        ];
        for (address, permitted) in cases {
            assert_eq!(reach.permits(address.parse().unwrap()), permitted, "{address}");
        }
    }

    #[test]
    fn external_is_blocked_by_default_in_production_only() {
        let route = |environment| Egress::default().route(NetworkScope::External, environment);
        assert_eq!(route(Environment::Production), Route::Blocked);
        assert_eq!(route(Environment::Development), Route::Dial(Reach::Anywhere));
    }

    #[test]
    fn private_mode_reaches_only_its_ranges() {
        let reach = Reach::Only(ranges("10.8.0.0/16"));
        assert!(reach.permits("10.8.0.1".parse().unwrap()));
        assert!(!reach.permits("10.9.0.1".parse().unwrap()));
        assert!(!reach.permits("127.0.0.1".parse().unwrap()));
    }
}
