//! Combines an entry in force with its new version, key by key, into the stricter of the two.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::de::DeserializeOwned;
use toolshed_config::settings::Rate;
use toolshed_mcp::json::{Json, ObjectWriter, quoted};
use toolshed_policy::risk::Risk;

use super::files::{find_member, is_spelling_of};
use super::grants::Grants;

/// A change of these keys either does not affect access or is combined below. For any other key,
/// such as a schema, a route or a credential, nothing shows which version is the stricter.
const COMPARABLE_TOOL_KEYS: &[&str] = &[
    "agents",
    "allow_redaction_marker",
    "annotations",
    "approval",
    "budget",
    "description",
    "grants",
    "max_concurrency",
    "max_output_bytes",
    "provider_digests",
    "rate_limit",
    "risk",
    "tags",
    "title",
];
const COMPARABLE_PROVIDER_KEYS: &[&str] = &[
    "budget",
    "circuit_breaker",
    "max_concurrency",
    "max_sessions",
    "session_idle_seconds",
    "shared_concurrency",
    "timeout_ms",
];
const RISKS_ASCENDING: [Risk; 3] = [Risk::Read, Risk::Write, Risk::Destructive];

/// Keys of the old entry to set, with their JSON text.
type Overrides = BTreeMap<&'static str, String>;

pub(super) struct Change<'a> {
    pub(super) old: &'a Json<'a>,
    pub(super) new: &'a Json<'a>,
    /// Whether a key of `new` has a mistake.
    pub(super) is_invalid: &'a dyn Fn(&str) -> bool,
}

impl Change<'_> {
    /// Returns `None` if the tool must be withdrawn.
    pub(super) fn restrict_tool(&self) -> Option<String> {
        if self.changes_other_keys_than(COMPARABLE_TOOL_KEYS) {
            return None;
        }
        let mut overrides = Overrides::new();
        let old_grants = Grants::read(self.old);
        let grants = old_grants.intersect(&Grants::read(self.new));
        if grants != old_grants {
            overrides.extend([("agents", "[]".to_owned()), ("grants", grants.to_json())]);
        }
        self.restrict_risk_and_approval(&mut overrides)?;
        let allows_marker = |entry| read_member(entry, "allow_redaction_marker") == Some(true);
        if allows_marker(self.old) && !allows_marker(self.new) {
            overrides.insert("allow_redaction_marker", false.to_string());
        }
        self.restrict_rate("rate_limit", None, &mut overrides);
        self.restrict_rate("budget", None, &mut overrides);
        self.restrict_concurrency(&mut overrides);
        Some(self.apply_overrides(&overrides))
    }

    /// Returns `None` if the provider must be withdrawn.
    pub(super) fn restrict_provider(&self) -> Option<String> {
        if self.changes_other_keys_than(COMPARABLE_PROVIDER_KEYS) {
            return None;
        }
        let mut overrides = Overrides::new();
        self.restrict_rate("budget", None, &mut overrides);
        self.restrict_concurrency(&mut overrides);
        Some(self.apply_overrides(&overrides))
    }

    pub(super) fn restrict_agent(&self, default_budget: Option<Rate>) -> String {
        let mut overrides = Overrides::new();
        self.restrict_rate("budget", default_budget, &mut overrides);
        self.apply_overrides(&overrides)
    }

    /// An invalid value is no change: the old one stays.
    fn changes_other_keys_than(&self, comparable_keys: &[&str]) -> bool {
        let members = [self.old, self.new].into_iter().filter_map(Json::as_object).flatten();
        members
            .map(|(key, _)| key.as_ref())
            .filter(|key| !comparable_keys.contains(key) && !(self.is_invalid)(key))
            .any(|key| {
                let read_value = |entry| find_member(entry, key).map(Json::canonical);
                read_value(self.old) != read_value(self.new)
            })
    }

    fn restrict_risk_and_approval(&self, overrides: &mut Overrides) -> Option<()> {
        let old_risk = read_risk(self.old)?;
        let new_risk = read_risk(self.new).unwrap_or(old_risk);
        let risk = RISKS_ASCENDING.into_iter().rfind(|risk| [old_risk, new_risk].contains(risk))?;
        let needs_approval = |entry, risk| match find_member(entry, "approval") {
            Some(value) => value.as_scalar() != Some("false"),
            None => risk == Risk::Destructive,
        };
        let old_approval = needs_approval(self.old, old_risk);
        let approval = old_approval || needs_approval(self.new, new_risk);
        if (risk, approval) != (old_risk, old_approval) {
            overrides.extend([("risk", quoted(risk.into())), ("approval", approval.to_string())]);
        }
        Some(())
    }

    /// `default` is the rate of an entry that lacks `key`.
    fn restrict_rate(&self, key: &'static str, default: Option<Rate>, overrides: &mut Overrides) {
        let read_rate = |entry| match find_member(entry, key) {
            Some(_) => read_member::<Rate>(entry, key),
            None => default,
        };
        let (old_rate, Some(new_rate)) = (read_rate(self.old), read_rate(self.new)) else { return };
        let to_pair = |rate: Rate| (rate.calls, rate.per_seconds.duration().as_secs());
        let (old_calls, old_seconds) = to_pair(old_rate.unwrap_or(new_rate));
        let (new_calls, new_seconds) = to_pair(new_rate);
        let (calls, seconds) = (old_calls.min(new_calls), old_seconds.max(new_seconds));
        if old_rate.map(to_pair) != Some((calls, seconds)) {
            overrides.insert(key, format!(r#"{{"calls":{calls},"per_seconds":{seconds}}}"#));
        }
    }

    fn restrict_concurrency(&self, overrides: &mut Overrides) {
        let read_limit = |entry| read_member::<NonZeroU32>(entry, "max_concurrency");
        if let Some(new_limit) = read_limit(self.new)
            && read_limit(self.old).is_none_or(|old_limit| new_limit < old_limit)
        {
            overrides.insert("max_concurrency", new_limit.to_string());
        }
    }

    fn apply_overrides(&self, overrides: &Overrides) -> String {
        if overrides.is_empty() {
            return self.old.raw.to_owned();
        }
        let members = self.old.as_object().unwrap_or_default().iter();
        let kept = members.map(|(key, value)| (key.as_ref(), value.raw));
        kept.filter(|(key, _)| !overrides.contains_key(key))
            .chain(overrides.iter().map(|(key, value)| (*key, value.as_str())))
            .fold(ObjectWriter::default(), |object, (key, value)| object.raw(key, value))
            .finish()
    }
}

fn read_member<T: DeserializeOwned>(entry: &Json, key: &str) -> Option<T> {
    serde_json::from_str(find_member(entry, key)?.raw).ok()
}

fn read_risk(entry: &Json) -> Option<Risk> {
    let word = find_member(entry, "risk")?.as_str()?;
    RISKS_ASCENDING.into_iter().find(|risk| is_spelling_of(word, risk.into()))
}
