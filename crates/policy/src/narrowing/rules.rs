//! Where a credential may go.

use std::fmt;
use std::net::IpAddr;

use derive_more::{Deref, Display};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolshed_config::document::Place;
use wildmatch::WildMatchPattern;

use super::Destination;
use super::destination::normalise;

const ANY: &str = "*";
/// What a URL's path holds only as an escape, besides all that is not ASCII.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// Only `*` is special: no path holds the character given here for "any one".
type PathPattern = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Whether a request that matches the rule may carry the credential.
    pub effect: Effect,
    /// The hosts that the rule matches. An allow rule requires this key. A deny rule without it
    /// matches every host.
    #[serde(default)]
    pub hosts: Vec<HostPattern>,
    /// The HTTP methods that the rule matches. The default is every method.
    pub methods: Option<Vec<String>>,
    /// The paths that the rule matches, in which `*` matches any text, including slashes. The
    /// default is every path.
    pub paths: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    #[display("allow")]
    Allow,
    #[display("deny")]
    Deny,
}

/// A host, on any port. `*.x.example` covers the subdomains of `x.example`, but not that name itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deref, Serialize, JsonSchema)]
#[deref(forward)]
pub struct HostPattern(String);

pub fn permit(rules: &[Rule], method: &str, to: &Destination) -> bool {
    let Some(lenient) = to.lenient_path() else { return false };
    let mut relevant = rules.iter().filter(|rule| rule.concerns(method, to));
    let is_denied = |rule: &Rule| rule.effect == Effect::Deny && rule.could_mean(&lenient);
    !relevant.clone().any(|rule| is_denied(rule) || rule.is(Effect::Deny, to))
        && relevant.any(|rule| rule.is(Effect::Allow, to))
}

pub fn any_covers(patterns: &[HostPattern], to: &Destination) -> bool {
    patterns.iter().any(|pattern| pattern.covers(&to.host))
}

impl Rule {
    pub fn allowing(hosts: Vec<HostPattern>) -> Self {
        Self { effect: Effect::Allow, hosts, methods: None, paths: None }
    }

    fn concerns(&self, method: &str, to: &Destination) -> bool {
        // Servers answer HEAD with their GET handler.
        let is_head_of = |listed: &str| {
            self.effect == Effect::Deny && method == "HEAD" && listed.eq_ignore_ascii_case("GET")
        };
        let names = |listed: &String| {
            listed == ANY || listed.eq_ignore_ascii_case(method) || is_head_of(listed)
        };
        (any_covers(&self.hosts, to) || (self.hosts.is_empty() && self.effect == Effect::Deny))
            && self.methods.as_ref().is_none_or(|methods| methods.iter().any(names))
    }

    fn is(&self, effect: Effect, to: &Destination) -> bool {
        let matches = |pattern: &String| {
            let pattern = normalise(&utf8_percent_encode(pattern, ESCAPED).to_string());
            PathPattern::new(&pattern).matches(&to.path)
        };
        self.effect == effect && self.paths.as_ref().is_none_or(|paths| paths.iter().any(matches))
    }

    /// A deny rule holds under any spelling that a server might take for one of its paths.
    fn could_mean(&self, lenient_path: &str) -> bool {
        self.paths.iter().flatten().any(|pattern| {
            let pattern = percent_decode_str(pattern).decode_utf8_lossy().to_ascii_lowercase();
            let pattern = PathPattern::new(&pattern);
            pattern.matches(lenient_path) || pattern.matches(&format!("{lenient_path}/"))
        })
    }

    pub fn check(&self, place: &Place) {
        let is_everywhere = self.hosts.is_empty() || self.hosts.iter().any(|host| &**host == ANY);
        place.at("hosts").complain_if(
            self.effect == Effect::Allow && is_everywhere,
            "name the hosts to which the credential may go",
        );
        for (key, list) in [("methods", &self.methods), ("paths", &self.paths)] {
            let is_empty = list.as_ref().is_some_and(Vec::is_empty);
            place.at(key).complain_if(is_empty, "is empty; leave the key out to match all");
        }
        let is_method = |method: &String| {
            method == ANY || (!method.is_empty() && method.bytes().all(|b| b.is_ascii_alphabetic()))
        };
        place.at("methods").complain_if(
            !self.methods.iter().flatten().all(is_method),
            "each must be one method, such as GET",
        );
        let is_path = |path: &String| {
            path.starts_with(['/', '*']) && !path.contains(['?', '#']) && path.trim() == path
        };
        place.at("paths").complain_if(
            !self.paths.iter().flatten().all(is_path),
            "each must start with `/` or `*`, and have no query and no final space",
        );
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<&str> = self.hosts.iter().map(|host| &**host).collect();
        let hosts = if hosts.is_empty() { "any host".into() } else { hosts.join(", ") };
        let list = |list: &Option<Vec<String>>, any: &str| {
            list.as_ref().map_or_else(|| any.to_owned(), |list| list.join(", "))
        };
        let (methods, paths) = (list(&self.methods, "any method"), list(&self.paths, "any path"));
        write!(f, "{} {methods} to {hosts} at {paths}", self.effect)
    }
}

impl HostPattern {
    pub fn exactly(to: &Destination) -> Self {
        Self(to.host.clone())
    }

    fn covers(&self, host: &str) -> bool {
        self.0.strip_prefix(ANY).map_or(self.0 == host, |suffix| host.ends_with(suffix))
    }
}

impl std::str::FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self(address.to_canonical().to_string()));
        }
        let pattern = text.trim_end_matches('.').to_ascii_lowercase();
        let in_label = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(in_label);
        let is_name = pattern.strip_prefix("*.").unwrap_or(&pattern).split('.').all(is_label);
        (is_name || pattern == ANY).then_some(Self(pattern)).ok_or(
            "must be a host such as api.x.example or *.x.example, in ASCII, with no scheme, port or path",
        )
    }
}

toolshed_config::impl_deserialize_by_parsing!(HostPattern);
