//! What becomes of each request that an agent makes under `toolshed run`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;
use toolshed_mcp::headers::Headers;
use toolshed_policy::narrowing::{Destination, Effect, HostPattern, Obstacle, rules};

use super::{Binding, Profile, Server};

/// A profile in force.
pub struct Traffic {
    pub profile: Profile,
    /// By the binding's name.
    pub placeholders: BTreeMap<String, String>,
}

pub enum Course<'a> {
    /// Another host: no concern of ours, and given no credential.
    Untouched,
    Tools(&'a Server),
    /// An ordinary request to one of the profile's hosts, and the bindings whose placeholders it has.
    Relay(Vec<&'a Binding>),
}

impl Profile {
    /// The hosts whose traffic is read.
    pub fn hosts(&self) -> BTreeSet<HostPattern> {
        let rules = self.bindings.values().flat_map(|binding| &binding.rules);
        let allowed = rules.filter(|rule| rule.effect == Effect::Allow);
        let servers = self.servers.values().map(|server| HostPattern::exactly(&server.destination));
        allowed.flat_map(|rule| rule.hosts.clone()).chain(servers).collect()
    }

    /// Whether traffic to a host that may be reached is read, rather than passed on untouched.
    pub fn inspects(&self, to: &Destination) -> Result<bool, Obstacle> {
        self.check_not_denied(to)?;
        let is_own = rules::any_covers(&Vec::from_iter(self.hosts()), to);
        let is_listed = self.egress_hosts.as_ref().is_none_or(|hosts| rules::any_covers(hosts, to));
        if is_own || is_listed { Ok(is_own) } else { Err(Obstacle::UnlistedHost) }
    }

    /// Two servers whose requests could not be told apart.
    pub fn twin_servers(&self) -> Option<(&Server, &Server)> {
        let pairs = self.servers.values().enumerate().flat_map(|(position, server)| {
            self.servers.values().take(position).map(move |earlier| (earlier, server))
        });
        pairs.into_iter().find(|(earlier, server)| {
            earlier.is_at(&server.destination)
                && earlier.destination.query == server.destination.query
        })
    }

    /// The server whose endpoint this is, under any spelling. Only a query can choose among several.
    fn server_at(&self, to: &Destination) -> Result<Option<&Server>, Obstacle> {
        let found: Vec<_> = self.servers.values().filter(|server| server.is_at(to)).collect();
        if found.len() < 2 {
            return Ok(found.first().copied());
        }
        let exact = found.into_iter().find(|server| server.destination.query == to.query);
        exact.map(Some).ok_or(Obstacle::CouldBeMcp)
    }

    /// The servers that an ordinary request might reach: by their host, or by another name for it
    /// to which their credential may go.
    fn servers_near<'a>(
        &'a self,
        to: &'a Destination,
        carried: &'a [&Binding],
    ) -> impl Iterator<Item = &'a Server> {
        self.servers.values().filter(|server| {
            server.destination.host == to.host
                || carried.iter().any(|binding| server.binding.as_ref() == Some(&binding.name))
        })
    }

    /// Refuses an ordinary request that would be a tool call, should a server take those at any path.
    pub fn check_body(
        &self,
        to: &Destination,
        carried: &[&Binding],
        headers: &Headers,
        body: &[u8],
    ) -> Result<(), Obstacle> {
        if self.servers_near(to, carried).next().is_none() {
            return Ok(());
        }
        let is_plain = matches!(headers.single("content-encoding"), Ok(None | Some("identity")));
        if is_plain && !names_a_tool_method(body) { Ok(()) } else { Err(Obstacle::CouldBeMcp) }
    }
}

impl Server {
    fn is_at(&self, to: &Destination) -> bool {
        self.destination.is_on(to) && self.destination.lenient_path() == to.lenient_path()
    }

    /// A server may also answer below its path, or at that path with a file name's ending.
    fn could_answer(&self, to: &Destination, has_credential: bool) -> bool {
        let paths = to.lenient_path().zip(self.destination.lenient_path());
        paths.is_none_or(|(path, own)| match path.strip_prefix(&own) {
            Some("") => true,
            Some(rest) => has_credential && !own.is_empty() && rest.starts_with(['/', '.']),
            None => false,
        })
    }
}

impl Traffic {
    /// Each with its placeholder.
    pub fn bindings(&self) -> impl Iterator<Item = (&Binding, &String)> {
        let bindings = self.profile.bindings.values();
        bindings.filter_map(|binding| Some((binding, self.placeholders.get(&binding.name)?)))
    }

    pub fn course(
        &self,
        method: &str,
        to: &Destination,
        headers: &Headers,
    ) -> Result<Course<'_>, Obstacle> {
        let is_inspected = self.profile.inspects(to)?;
        if let Some(server) = self.profile.server_at(to)? {
            // Whatever the agent sent, only the server's own URL and credential are used.
            return self.profile.admit(server, "POST").map(|()| Course::Tools(server));
        }
        let carried = self.carried(to, headers)?;
        carried.iter().try_for_each(|binding| binding.admit(method, to))?;
        if !is_inspected {
            return Ok(Course::Untouched);
        }
        to.check_private()?;
        let could_answer = |server: &Server| server.could_answer(to, !carried.is_empty());
        if self.profile.servers_near(to, &carried).any(could_answer) {
            return Err(Obstacle::CouldBeMcp);
        }
        Ok(Course::Relay(carried))
    }

    /// The bindings whose placeholders a request has. Each counts only in its own header, since a
    /// service may publish what it finds elsewhere.
    fn carried(&self, to: &Destination, headers: &Headers) -> Result<Vec<&Binding>, Obstacle> {
        let (url, mut carried) = (to.url(), Vec::new());
        for (binding, placeholder) in self.bindings() {
            let holds = |value| substitute(&String::from_utf8_lossy(value), placeholder, "");
            let holders = headers.pairs().filter(|(_, value)| holds(value).is_some());
            let holders: Vec<_> = holders.map(|(name, _)| name).collect();
            let header = &*binding.auth.header;
            if url.contains(placeholder) || holders.iter().any(|name| *name != header) {
                let (binding, header) = (binding.name.clone(), header.to_owned());
                return Err(Obstacle::MisplacedPlaceholder { binding, header });
            }
            carried.extend(holders.first().map(|_| binding));
        }
        Ok(carried)
    }
}

/// A header's value with `secret` for `placeholder`, also inside Basic credentials, if it has one.
pub fn substitute(value: &str, placeholder: &str, secret: &str) -> Option<String> {
    let replace =
        |text: &str| text.contains(placeholder).then(|| text.replace(placeholder, secret));
    replace(value).or_else(|| {
        let (scheme, encoded) = value.split_once(' ')?;
        let decoded = BASE64_STANDARD.decode(encoded).ok();
        let decoded = decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        Some(format!(
            "{scheme} {}",
            BASE64_STANDARD.encode(replace(str::from_utf8(&decoded).ok()?)?)
        ))
    })
}

/// Searches rather than parses, so that what only a lenient parser accepts is found too.
fn names_a_tool_method(body: &[u8]) -> bool {
    static MEMBER: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let letter = |letter: char| format!(r"(?:\\?{letter}|\\u00[2-7]{:x})", letter as u8 % 16);
        let spelled = |word: &str| word.chars().map(letter).collect::<String>();
        let (key, value) = (spelled("method"), spelled("tools/"));
        Regex::new(&format!(r#"(?i-u)["']{key}["']\s*:\s*["']{value}"#)).ok()
    });
    // Without its zero bytes, UTF-16 or UTF-32 reads as ASCII.
    let text: Vec<u8> = body.iter().copied().filter(|&byte| byte != 0).collect();
    MEMBER.as_ref().is_none_or(|member| member.is_match(&text))
}
