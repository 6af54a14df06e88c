//! Who may call a tool, and with which arguments. One function decides, and explains.

mod condition;
mod normalization;

use std::fmt;

pub use condition::Condition;
use condition::{Effort, Finding};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolshed_config::document::Place;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::excerpt;

use crate::caller::Caller;

/// Lets the named agents, groups and scopes call a tool. A caller needs to match only one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Grant {
    /// The agents to which the grant applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// The grant applies to callers in any of these groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The grant applies to callers with any of these scopes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// Conditions that must all hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Condition>,
    /// Conditions that refuse the call if any of them holds, even if another grant allows it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Condition>,
    /// The only top-level arguments that a call may contain. The default is any argument.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
}

/// One of the names that a caller answers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject<'a> {
    Agent(&'a str),
    Group(&'a str),
    Scope(&'a str),
}

fn subjects<'a>(
    agents: &'a [String],
    groups: &'a [String],
    scopes: &'a [String],
) -> impl Iterator<Item = Subject<'a>> {
    let named = |names: &'a [String], kind: fn(&'a str) -> Subject<'a>| {
        names.iter().map(move |name| kind(name))
    };
    named(agents, Subject::Agent)
        .chain(named(groups, Subject::Group))
        .chain(named(scopes, Subject::Scope))
}

impl Caller {
    pub fn subjects(&self) -> impl Iterator<Item = Subject<'_>> {
        subjects(std::slice::from_ref(&self.agent), &self.groups, &self.scopes)
    }
}

impl Grant {
    pub fn subjects(&self) -> impl Iterator<Item = Subject<'_>> {
        subjects(&self.agents, &self.groups, &self.scopes)
    }

    /// Its rules, in words.
    pub fn rules(&self) -> impl Iterator<Item = String> {
        let allow = self.allow.iter().map(|rule| format!("only when {rule}"));
        let deny = self.deny.iter().map(|rule| format!("never when {rule}"));
        let fields =
            self.fields.iter().map(|fields| format!("only the fields [{}]", fields.join(", ")));
        allow.chain(deny).chain(fields)
    }

    pub fn covers<'a>(&'a self, caller: &Caller) -> Option<Subject<'a>> {
        self.subjects().find(|subject| caller.subjects().any(|own| own == *subject))
    }

    fn has_group_deny_rule(&self) -> bool {
        !self.groups.is_empty() && !self.deny.is_empty()
    }

    /// The first thing that this grant asks for and `arguments` do not give.
    fn unmet<'a>(&'a self, arguments: &'a Json, effort: &Effort) -> Option<Denial<'a>> {
        let keys = arguments.as_object().unwrap_or_default().iter().map(|(key, _)| key.as_ref());
        if let Some(permitted) = &self.fields
            && let Some(key) = keys.clone().find(|key| !permitted.iter().any(|field| field == key))
        {
            return Some(Denial::Field { key, permitted });
        }
        let failed =
            self.allow.iter().find(|rule| rule.on_every(arguments, effort) != Finding::Holds);
        failed.map(|rule| if effort.ran_out() { Denial::TooLarge } else { Denial::Unmet(rule) })
    }

    pub fn check(&self, place: &Place, properties: Option<&Json>) {
        place.complain_if(self.subjects().next().is_none(), "needs `agents`, `groups` or `scopes`");
        for (list, conditions) in [("allow", &self.allow), ("deny", &self.deny)] {
            for (index, condition) in conditions.iter().enumerate() {
                condition.check(&place.at(&format!("{list}.{index}")), properties);
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision<'a> {
    Allowed(Subject<'a>),
    Denied(Subject<'a>, Denial<'a>),
    NotGranted,
}

#[derive(Debug, PartialEq)]
pub enum Denial<'a> {
    Unmet(&'a Condition),
    Forbidden(&'a Condition),
    /// The value that a deny rule is about is missing or of another type.
    Undecidable(&'a Condition),
    TooLarge,
    /// A group has a deny rule, and the caller's token omits its groups.
    UnknownGroups,
    Field {
        key: &'a str,
        permitted: &'a [String],
    },
}

/// Decides a call. Without `arguments` it decides only whether the tool is granted.
pub fn decide<'a>(
    grants: &'a [Grant],
    caller: &Caller,
    arguments: Option<&'a Json>,
) -> Decision<'a> {
    let (mut decision, effort) = (Decision::NotGranted, Effort::full());
    for grant in grants {
        let Some(subject) = grant.covers(caller) else { continue };
        let Some(arguments) = arguments else { return Decision::Allowed(subject) };
        if caller.has_unknown_groups && grants.iter().any(Grant::has_group_deny_rule) {
            return Decision::Denied(subject, Denial::UnknownGroups);
        }
        for rule in &grant.deny {
            match rule.on_any(arguments, &effort) {
                _ if effort.ran_out() => return Decision::Denied(subject, Denial::TooLarge),
                Finding::Holds => return Decision::Denied(subject, Denial::Forbidden(rule)),
                Finding::Unclear => return Decision::Denied(subject, Denial::Undecidable(rule)),
                Finding::Fails => {}
            }
        }
        decision = match (decision, grant.unmet(arguments, &effort)) {
            (allowed @ Decision::Allowed(_), _) => allowed,
            (_, None) => Decision::Allowed(subject),
            (Decision::NotGranted, Some(denial)) => Decision::Denied(subject, denial),
            (first_denial, Some(_)) => first_denial,
        };
    }
    decision
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = match self {
            Self::Agent(name) => ("agent", name),
            Self::Group(name) => ("group", name),
            Self::Scope(name) => ("scope", name),
        };
        write!(f, "{kind} `{}`", excerpt(name))
    }
}

impl fmt::Display for Denial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmet(rule) => write!(f, "calls are allowed only when {rule}"),
            Self::Forbidden(rule) => write!(f, "calls are denied when {rule}"),
            Self::Undecidable(rule) => write!(
                f,
                "calls are denied when {rule}, and that cannot be ruled out: \
                 give the field a plain value of the right type"
            ),
            Self::TooLarge => f.write_str("the arguments hold too much to check against the rules"),
            Self::UnknownGroups => f.write_str(
                "a deny rule depends on the user's groups, which the identity provider left out \
                 of the token; no arguments can pass until the token lists them",
            ),
            Self::Field { key, permitted } => {
                let (key, permitted) = (excerpt(key), permitted.join(", "));
                write!(f, "`{key}` may not be given; the permitted fields are [{permitted}]")
            }
        }
    }
}

#[cfg(test)]
mod tests;
