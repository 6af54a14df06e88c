//! The intersection of two versions of a tool's grants. Rules stay JSON text, and are not evaluated.

use std::collections::{BTreeMap, BTreeSet};

use toolshed_mcp::json::{Json, ObjectWriter};

use super::files::find_member;

const AGENTS: &str = "agents";
const SUBJECT_KINDS: [&str; 3] = [AGENTS, "groups", "scopes"];

/// One of `SUBJECT_KINDS`, and a name.
type Subject = (&'static str, String);
type JsonSet = BTreeSet<String>;

#[derive(Default, PartialEq)]
pub(super) struct Grants(BTreeMap<Subject, Access>);

#[derive(Default, PartialEq)]
struct Access {
    /// A call must meet one of these.
    alternatives: BTreeSet<Requirements>,
    /// These bind the subject's members, whichever grant allows their call.
    deny: JsonSet,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Requirements {
    allow: JsonSet,
    fields: Option<JsonSet>,
}

impl Grants {
    pub(super) fn read(tool_entry: &Json) -> Self {
        let mut grants = Self::default();
        for agent in read_set(tool_entry, AGENTS) {
            grants.add((AGENTS, agent), &Requirements::default(), &JsonSet::new());
        }
        for grant in list_elements(tool_entry, "grants") {
            let fields = find_member(grant, "fields").map(|_| read_set(grant, "fields"));
            let requirements = Requirements { allow: read_set(grant, "allow"), fields };
            let deny = read_set(grant, "deny");
            for kind in SUBJECT_KINDS {
                for name in read_set(grant, kind) {
                    grants.add((kind, name), &requirements, &deny);
                }
            }
        }
        grants
    }

    /// Allows a call only if both `self` and `new` do.
    pub(super) fn intersect(&self, new: &Self) -> Self {
        let is_shared = |subject| self.0.contains_key(subject) && new.0.contains_key(subject);
        let with_deny = self.0.iter().chain(&new.0).filter(|(_, access)| !access.deny.is_empty());
        let unshared: Vec<_> = with_deny.filter(|(subject, _)| !is_shared(subject)).collect();
        let mut grants = Self::default();
        for (subject, old_access) in &self.0 {
            let Some(new_access) = new.0.get(subject) else { continue };
            let mut deny = &old_access.deny | &new_access.deny;
            // A subject that is left out may have members who call through this one.
            for (_, access) in unshared.iter().filter(|(other, _)| may_overlap(subject, other)) {
                deny.extend(access.deny.iter().cloned());
            }
            for old in &old_access.alternatives {
                let combined: Vec<_> =
                    new_access.alternatives.iter().map(|new| old.combine(new)).collect();
                // Any other combination is stricter than `old`, and would allow nothing more.
                let is_kept = combined.contains(old);
                for requirements in combined.iter().filter(|each| !is_kept || *each == old) {
                    grants.add(subject.clone(), requirements, &deny);
                }
            }
        }
        grants
    }

    /// The value of a tool's `grants`.
    pub(super) fn to_json(&self) -> String {
        let mut names_by_rules = BTreeMap::<_, Vec<_>>::new();
        for ((kind, name), Access { alternatives, deny }) in &self.0 {
            for requirements in alternatives {
                names_by_rules.entry((*kind, requirements, deny)).or_default().push(name);
            }
        }
        let grants = names_by_rules.into_iter().map(|((kind, requirements, deny), names)| {
            let grant = ObjectWriter::default().array(kind, names);
            let grant = grant.array("allow", &requirements.allow).array("deny", deny);
            match &requirements.fields {
                Some(fields) => grant.array("fields", fields).finish(),
                None => grant.finish(),
            }
        });
        format!("[{}]", grants.collect::<Vec<_>>().join(","))
    }

    fn add(&mut self, subject: Subject, requirements: &Requirements, deny: &JsonSet) {
        let access = self.0.entry(subject).or_default();
        access.alternatives.insert(requirements.clone());
        access.deny.extend(deny.iter().cloned());
    }
}

impl Requirements {
    fn combine(&self, other: &Self) -> Self {
        let fields = match (&self.fields, &other.fields) {
            (Some(own_fields), Some(other_fields)) => Some(own_fields & other_fields),
            (own_fields, other_fields) => own_fields.clone().or_else(|| other_fields.clone()),
        };
        Self { allow: &self.allow | &other.allow, fields }
    }
}

/// A caller has any number of groups and scopes, but is only one agent.
fn may_overlap((kind, _): &Subject, (other_kind, _): &Subject) -> bool {
    *kind != AGENTS || *other_kind != AGENTS
}

fn read_set(object: &Json, key: &str) -> JsonSet {
    list_elements(object, key).iter().map(Json::compact).collect()
}

/// A value without its brackets counts as a list of one.
fn list_elements<'j, 'a>(object: &'j Json<'a>, key: &str) -> &'j [Json<'a>] {
    let Some(value) = find_member(object, key) else { return &[] };
    value.as_array().unwrap_or(std::slice::from_ref(value))
}
