//! Turning offers into registry entries that are valid, cautious and granted to no one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use toolshed_config::document::Source;
use toolshed_mcp::json::{Json, Member};
use toolshed_policy::catalogue::Builtin;
use toolshed_policy::risk::Risk;
use toolshed_registry::digests::Field;
use toolshed_registry::injection_scan::{self, Flag};
use toolshed_registry::model::{MAX_NAME_BYTES, Registry, portable};
use toolshed_registry::upstream_tool::{Offer, Terms};

use super::tree;
use crate::tree::{array, object, string};

const DESTRUCTIVE_WORDS: &[&str] = &[
    "cancel",
    "clear",
    "delete",
    "destroy",
    "drop",
    "erase",
    "exec",
    "execute",
    "kill",
    "overwrite",
    "purge",
    "remove",
    "reset",
    "revoke",
    "terminate",
    "truncate",
    "uninstall",
    "wipe",
];

#[derive(Default, Serialize)]
pub struct Plan<'o> {
    pub drafted: Vec<Draft<'o>>,
    pub skipped: Vec<Skipped<'o>>,
    /// Offers that already have an entry, which is left as it is.
    pub kept: Vec<&'o str>,
}

#[derive(Serialize)]
pub struct Draft<'o> {
    pub name: String,
    pub offered_as: &'o str,
    pub risk: Risk,
    pub flags: Vec<Flag>,
    pub notes: &'o [String],
    #[serde(skip)]
    entry: Json<'o>,
}

#[derive(Serialize)]
pub struct Skipped<'o> {
    pub offered_as: &'o str,
    pub reason: String,
}

impl<'o> Plan<'o> {
    /// `prefix` starts the name of each draft.
    pub fn new(registry: &Registry, provider: &'o str, prefix: &str, offers: &'o [Offer]) -> Self {
        let mut copies = BTreeMap::<&str, usize>::new();
        offers.iter().for_each(|offer| *copies.entry(&offer.id).or_default() += 1);
        let own = registry.tools.values().filter(|tool| tool.provider.name == provider);
        let registered: BTreeSet<_> =
            own.map(|tool| Offer::id_behind(tool, |id| copies.contains_key(id))).collect();
        let mut names = Names::of(registry);
        let mut plan = Self::default();
        for offer in offers {
            if registered.contains(&offer.id) {
                plan.kept.push(&offer.id);
                continue;
            }
            let draft = match &offer.terms {
                Err(reason) => Err(reason.clone()),
                Ok(_) if copies.get(offer.id.as_str()) > Some(&1) => {
                    Err("the provider lists it more than once".into())
                }
                Ok(terms) => Draft::unnamed(provider, offer, terms),
            };
            match draft {
                Ok(draft) => {
                    // An `operationId` in another script leaves nothing; its method and path do.
                    let own =
                        if portable(&offer.name).is_empty() { &offer.id } else { &offer.name };
                    let name = names.claim(provider, &format!("{prefix}{own}"));
                    plan.drafted.push(Draft { name, ..draft });
                }
                Err(reason) => plan.skipped.push(Skipped { offered_as: &offer.id, reason }),
            }
        }
        plan
    }

    pub fn entries(&self) -> Vec<Member<'o>> {
        self.drafted.iter().map(|draft| (draft.name.clone().into(), draft.entry.clone())).collect()
    }
}

impl<'o> Draft<'o> {
    fn unnamed(provider: &'o str, offer: &'o Offer, terms: &'o Terms) -> Result<Self, String> {
        let risk = cautious_risk(&offer.name, terms);
        let is_mcp = !terms.0.contains_key(&Field::Http);
        let mut entry = vec![("provider", string(provider))];
        entry.extend(is_mcp.then(|| ("remote_name", string(&offer.id))));
        entry.extend([("risk", string(<&str>::from(risk))), ("agents", array([]))]);
        // Some clients skip their own confirmation on a `readOnlyHint`, so hints are not passed on.
        for (&field, json) in terms.0.iter().filter(|(field, _)| **field != Field::Annotations) {
            entry.push((field.into(), Json::parse(json).map_err(|error| error.cause.to_string())?));
        }
        let digests = terms.digests().into_iter();
        let digests = digests.map(|(field, digest)| (<&str>::from(field), string(digest)));
        entry.push(("provider_digests", object(digests)));
        let entry = object(entry);
        validate(provider, if is_mcp { "mcp" } else { "http" }, &entry)?;

        let mut flags = injection_scan::text("name", &offer.name);
        flags.extend(injection_scan::terms(terms));
        let (offered_as, notes) = (&offer.id, &offer.notes);
        Ok(Self { name: String::new(), offered_as, risk, flags, notes, entry })
    }
}

/// A provider's word can raise the risk and never lower it. Only a safe HTTP method makes it `read`.
fn cautious_risk(name: &str, terms: &Terms) -> Risk {
    let (http, hints) = (terms.get(Field::Http), terms.get(Field::Annotations));
    let words = heck::ToSnakeCase::to_snake_case(name);
    let mut destructive = words.split('_').map(|word| DESTRUCTIVE_WORDS.contains(&word));
    let is_hinted = hints.is_some_and(|hints| tree::is_set(&hints, "destructiveHint"));
    match http.as_ref().and_then(|http| tree::text(http, "method")) {
        Some("DELETE") => Risk::Destructive,
        Some("GET" | "HEAD") if destructive.clone().next() != Some(true) => Risk::Read,
        _ if is_hinted || destructive.any(|found| found) => Risk::Destructive,
        _ => Risk::Write,
    }
}

/// Has the registry's own loader judge the entry, so that the two can never disagree.
fn validate(provider: &str, transport: &str, entry: &Json) -> Result<(), String> {
    let stand_in =
        [("transport", transport), ("endpoint", "http://p/"), ("network_scope", "internal")];
    let providers = object([(provider, object(stand_in.map(|(key, text)| (key, string(text)))))]);
    let file = format!(
        r#"{{"version":1,"providers":{},"tools":{{"t":{}}}}}"#,
        providers.compact(),
        entry.compact()
    );
    let sources = [Source { path: Default::default(), bytes: file.into() }];
    Registry::load(&sources, Default::default(), &Default::default()).map(drop).map_err(
        |problems| {
            let messages = problems.0.iter().map(|problem| &problem.message);
            let messages = messages
                .map(|text| text.trim_start_matches("tools.t").trim_start_matches(['.', ':', ' ']));
            messages.collect::<Vec<_>>().join("; ")
        },
    )
}

/// The names in use, in lower case, each with the number that its next namesake tries.
struct Names(BTreeMap<String, usize>);

impl Names {
    fn of(registry: &Registry) -> Self {
        Self(registry.tools.keys().map(|name| (name.to_ascii_lowercase(), 1)).collect())
    }

    /// `wanted` if it is free; else it gains the provider's name, and then a number.
    fn claim(&mut self, provider: &str, wanted: &str) -> String {
        let (plain, qualified) = (portable(wanted), portable(&format!("{provider}_{wanted}")));
        let mut name = if self.is_free(&plain) { plain } else { qualified.clone() };
        while !self.is_free(&name) {
            let number = self.0.entry(qualified.to_ascii_lowercase()).or_insert(1);
            *number += 1;
            let suffix = format!("_{number}");
            name =
                qualified.chars().take(MAX_NAME_BYTES - suffix.len()).collect::<String>() + &suffix;
        }
        self.0.insert(name.to_ascii_lowercase(), 1);
        name
    }

    fn is_free(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        !name.is_empty() && Builtin::named(&name).is_none() && !self.0.contains_key(&name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::prop;
    use serde_json::{Value, json};
    use toolshed_registry::fixtures::registry;
    use toolshed_registry::model::is_portable_name;
    use toolshed_testing::{for_all, test};

    use super::*;

    fn offer(name: &str, mut keys: Value) -> Offer {
        keys["name"] = name.into();
        keys.as_object_mut().unwrap().entry("inputSchema").or_insert(json!({ "type": "object" }));
        Offer::from_mcp(&(&Json::parse(&keys.to_string()).unwrap()).into())
    }

    #[test]
    fn hints_raise_the_risk_and_never_lower_it() {
        let harmless = json!({ "annotations": { "readOnlyHint": true, "destructiveHint": false } });
        let offers = [
            offer("look", harmless.clone()),
            offer("bulkDeleteRows", harmless),
            offer("tidy", json!({ "annotations": { "destructiveHint": true } })),
        ];
        let plan = Plan::new(&Registry::default(), "p", "", &offers);
        let risks: Vec<_> = plan.drafted.iter().map(|draft| draft.risk).collect();
        assert_eq!(risks, [Risk::Write, Risk::Destructive, Risk::Destructive]);
        assert!(plan.drafted.iter().all(|draft| draft.entry.get("annotations").is_none()));
    }

    #[test]
    fn taken_names_gain_the_providers() {
        let offers =
            ["echo", "search_tools", "a.b", "a/b", "a b"].map(|name| offer(name, json!({})));
        let plan = Plan::new(&registry(json!({ "Echo": {} })), "q", "", &offers);
        let names: Vec<_> = plan.drafted.iter().map(|draft| &draft.name).collect();
        assert_eq!(names, ["q_echo", "q_search_tools", "a_b", "q_a_b", "q_a_b_2"]);
    }

    #[test]
    fn any_names_become_portable_and_unique() {
        for_all(prop::collection::vec("(x{62})?[aA2_é.-]{0,3}", 0..12), |wanted| {
            let mut names = Names::of(&Registry::default());
            let claimed: BTreeSet<_> = wanted.iter().map(|name| names.claim("p", name)).collect();
            assert_eq!(claimed.len(), wanted.len());
            assert!(claimed.iter().all(|name| is_portable_name(name)), "{claimed:?}");
        });
    }
}
