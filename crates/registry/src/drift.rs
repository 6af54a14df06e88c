//! How what providers offer today differs from the pinned contracts.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use strum::VariantArray;
use toolshed_mcp::json::Json;

use super::injection_scan;
use crate::digests::Field;
use crate::injection_scan::Flag;
use crate::model::{Provider, Registry, Tool, Transport};
use crate::upstream_tool::{Offer, Terms};

/// It quotes providers, so whatever shows it must show it as text.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Report {
    pub providers: BTreeMap<String, Status>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Status {
    Compared {
        drifted: Vec<Drift>,
        /// Offered tools that have no entry. No agent can see them, so they are not drift.
        unregistered: Vec<String>,
    },
    Unreachable {
        reason: String,
    },
    NotChecked {
        reason: &'static str,
    },
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Drift {
    pub tool: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    Removed,
    Unusable { reason: String },
    Changed { differences: Vec<Difference>, flags: Vec<Flag> },
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `input_schema.properties.id.type`.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered: Option<Value>,
}

/// JSON that is serialized as it was written.
#[derive(Debug, Serialize, derive_more::Display)]
pub struct Value(Box<RawValue>);

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Status {
    /// The status of a provider that there is no way to ask.
    pub fn without_asking(provider: &Provider) -> Option<Self> {
        let reason = if provider.transport == Transport::Http {
            "an HTTP provider can only be compared with an OpenAPI document"
        } else if provider.exchanges_tokens() || provider.has_personal_credentials() {
            "its credential belongs to each user"
        } else {
            return None;
        };
        Some(Self::NotChecked { reason })
    }

    pub fn compare(registry: &Registry, provider: &str, offers: &[Offer]) -> Self {
        let mut offered = BTreeMap::<&str, (Vec<&Offer>, bool)>::new();
        for offer in offers {
            offered.entry(&offer.id).or_default().0.push(offer);
        }
        let mut drifted = Vec::new();
        for (name, tool) in registry.tools.iter().filter(|(_, t)| t.provider.name == provider) {
            let id = Offer::id_behind(tool, |id| offered.contains_key(id));
            let change = match offered.get_mut(id.as_str()) {
                // A changed copy must not hide behind an unchanged one of the same name.
                Some((copies, registered)) => {
                    *registered = true;
                    copies.iter().find_map(|offer| change(tool, offer))
                }
                None => Some(Change::Removed),
            };
            drifted.extend(change.map(|change| Drift { tool: name.clone(), change }));
        }
        let unregistered = offered.into_iter().filter(|(_, (_, registered))| !registered);
        Self::Compared { drifted, unregistered: unregistered.map(|(id, _)| id.into()).collect() }
    }

    pub fn drifted(&self) -> &[Drift] {
        match self {
            Self::Compared { drifted, .. } => drifted,
            _ => &[],
        }
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

fn change(tool: &Tool, offer: &Offer) -> Option<Change> {
    let offered = match &offer.terms {
        Ok(terms) => terms,
        Err(reason) => return Some(Change::Unusable { reason: reason.clone() }),
    };
    let pinned = Terms::pinned(tool);
    let (now, served) = (offered.digests(), pinned.digests());
    let has_drifted = |field: &Field| {
        let was_accepted = match &tool.provider_digests {
            Some(reviewed) => reviewed.get(field) == now.get(field),
            // An entry written by hand promises nothing about the parts that it leaves out.
            None => !served.contains_key(field),
        };
        !was_accepted && served.get(field) != now.get(field)
    };
    let (mut differences, mut flags) = (Vec::new(), Vec::new());
    for field in Field::VARIANTS.iter().copied().filter(has_drifted) {
        let (pinned, offered) = (pinned.get(field), offered.get(field));
        differ(field.into(), pinned.as_ref(), offered.as_ref(), &mut differences);
        flags.extend(offered.iter().flat_map(|value| injection_scan::value(field.into(), value)));
    }
    (!differences.is_empty()).then_some(Change::Changed { differences, flags })
}

fn differ(path: &str, pinned: Option<&Json>, offered: Option<&Json>, found: &mut Vec<Difference>) {
    if let Some((pinned, offered)) =
        pinned.and_then(Json::as_object).zip(offered.and_then(Json::as_object))
    {
        let mut pairs = BTreeMap::<&str, (Option<&Json>, Option<&Json>)>::new();
        pinned.iter().for_each(|(key, value)| pairs.entry(key).or_default().0 = Some(value));
        offered.iter().for_each(|(key, value)| pairs.entry(key).or_default().1 = Some(value));
        for (key, (pinned, offered)) in pairs {
            differ(&injection_scan::step(path, key), pinned, offered, found);
        }
    } else if pinned.map(Json::canonical) != offered.map(Json::canonical) {
        let value = |json: Option<&Json>| RawValue::from_string(json?.compact()).ok().map(Value);
        found.push(Difference {
            path: path.into(),
            pinned: value(pinned),
            offered: value(offered),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use toolshed_testing::test;

    use super::*;
    use crate::fixtures::registry;

    fn offer(tool: &Value) -> Offer {
        Offer::from_mcp(&(&Json::parse(&tool.to_string()).unwrap()).into())
    }

    fn compare(entry: &Value, listed: &[Value]) -> Value {
        let offers: Vec<_> = listed.iter().map(offer).collect();
        json!(Status::compare(&registry(json!({ "t": entry })), "p", &offers))
    }

    fn listed(description: &str) -> Value {
        json!({ "name": "t", "description": description, "inputSchema": { "type": "object" } })
    }

    #[test]
    fn an_operators_own_wording_is_not_drift_until_the_provider_changes() {
        let digests = offer(&listed("theirs")).terms.unwrap().digests();
        let tightened = json!({ "type": "object", "maxProperties": 0 });
        let entry = json!({ "description": "ours", "input_schema": tightened, "provider_digests": digests });
        assert_eq!(compare(&entry, &[listed("theirs")])["drifted"], json!([]));
        assert_eq!(compare(&entry, &[listed("ours")])["drifted"], json!([]));
        assert_eq!(
            compare(&entry, &[listed("new")])["drifted"][0]["differences"],
            json!([{ "path": "description", "pinned": "ours", "offered": "new" }])
        );
    }

    #[test]
    fn an_entry_without_digests_is_compared_in_what_it_pins() {
        assert_eq!(compare(&json!({}), &[listed("any")])["drifted"], json!([]));
        let copies = [listed("ours"), listed("other")];
        assert_eq!(compare(&json!({ "description": "ours" }), &copies)["drifted"][0]["tool"], "t");
    }

    #[test]
    fn a_missing_tool_is_drift_and_a_new_one_is_not() {
        let status = compare(&json!({ "remote_name": "gone" }), &[listed("")]);
        assert_eq!(status["drifted"], json!([{ "tool": "t", "change": "removed" }]));
        assert_eq!(status["unregistered"], json!(["t"]));
    }
}
