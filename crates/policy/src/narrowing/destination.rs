//! Where a request goes, normalised once. Every check reads this form, and this form is sent.

use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use toolshed_mcp::text::is_authority;
use url::{Host, Url};

use super::Obstacle;

/// How many layers of percent-encoding the servers along a path might undo.
const MAX_DECODINGS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub is_https: bool,
    /// In lower case, with no final dot and no brackets.
    pub host: String,
    pub port: u16,
    pub path: String,
    pub query: Option<String>,
}

impl Destination {
    pub fn parse(scheme: &str, authority: &str, path_and_query: &str) -> Result<Self, Obstacle> {
        let is_plain = matches!(scheme, "http" | "https")
            && is_authority(authority)
            && path_and_query.starts_with('/');
        let url = Url::parse(&format!("{scheme}://{authority}{path_and_query}"));
        url.ok().filter(|_| is_plain).map(|url| Self::of(&url)).ok_or(Obstacle::Malformed)
    }

    /// `origin` is a scheme and an authority.
    pub fn at(origin: &str, path_and_query: &str) -> Result<Self, Obstacle> {
        let (scheme, authority) = origin.split_once("://").ok_or(Obstacle::Malformed)?;
        Self::parse(scheme, authority, path_and_query)
    }

    pub fn of(url: &Url) -> Self {
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_canonical().to_string(),
            _ => url.host_str().unwrap_or_default().trim_end_matches('.').to_owned(),
        };
        Self {
            is_https: url.scheme() == "https",
            host,
            port: url.port_or_known_default().unwrap_or_default(),
            path: normalise(url.path()),
            query: url.query().map(str::to_owned),
        }
    }

    pub fn url(&self) -> String {
        let (scheme, usual_port) = if self.is_https { ("https", 443) } else { ("http", 80) };
        let Self { host, port, path, query, .. } = self;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let port = if *port == usual_port { String::new() } else { format!(":{port}") };
        let query = query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{scheme}://{host}{port}{path}{query}")
    }

    /// A front server could route by a `Host` that names another site than the one that was judged.
    pub fn check_host_header(&self, authority: &str) -> Result<(), Obstacle> {
        let named = Self::parse(if self.is_https { "https" } else { "http" }, authority, "/")?;
        if self.is_on(&named) { Ok(()) } else { Err(Obstacle::HostMismatch) }
    }

    pub fn is_on(&self, other: &Self) -> bool {
        (self.is_https, &self.host, self.port) == (other.is_https, &other.host, other.port)
    }

    /// Refuses a destination on whose way others could read a credential.
    pub fn check_private(&self) -> Result<(), Obstacle> {
        let is_loopback = self.host == "localhost"
            || self.host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        if self.is_https || is_loopback { Ok(()) } else { Err(Obstacle::Unencrypted) }
    }

    /// The path as the most lenient of servers might read it. `None` if that reading climbs to a
    /// parent folder, so that nobody can say where the path ends up.
    pub fn lenient_path(&self) -> Option<String> {
        let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().into_owned();
        let decoded = (0..MAX_DECODINGS).fold(self.path.clone(), decode).to_ascii_lowercase();
        let climbs = |part: &str| part.len() > 1 && part.bytes().all(|byte| byte == b'.');
        // Also past a decoded `?`, which ends the path for some servers only.
        if decoded.split(['/', '\\', ';', '?', '#', '\0']).map(str::trim).any(climbs) {
            return None;
        }
        let mut path = String::new();
        for segment in decoded.split(['?', '#', '\0']).next()?.split(['/', '\\']) {
            match segment.split(';').next()?.trim().trim_end_matches('.') {
                "" => {}
                name => path.extend(["/", name]),
            }
        }
        Some(path)
    }
}

/// `Url` has resolved dot segments. This merges slashes and gives each escape one spelling.
pub(super) fn normalise(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut normal = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = piece.split_at_checked(2).and_then(|(hex, rest)| {
            let is_hex = hex.bytes().all(|digit| digit.is_ascii_hexdigit());
            Some((u8::from_str_radix(hex, 16).ok().filter(|_| is_hex)?, rest))
        });
        match escape {
            Some((byte, rest)) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                normal.push(byte.into());
                normal.push_str(rest);
            }
            Some((byte, rest)) => normal += &format!("%{byte:02X}{rest}"),
            None => normal.extend(["%25", piece]),
        }
    }
    let mut previous = None;
    normal.retain(|character| previous.replace(character) != Some('/') || character != '/');
    normal
}
