//! Changing registry files where they stand. Every byte around a change is kept.

use std::ops::Range;

use toolshed_config::document::Source;
use toolshed_mcp::json::{Json, Member};
use toolshed_mcp::text::without_bom;
use toolshed_policy::grants::{Grant, Subject};
use toolshed_policy::risk::Risk;
use toolshed_registry::digests::Digests;
use toolshed_registry::model::Tool;

use super::{pretty_print, tree};
use crate::tree::{array, object, string};

pub const EMPTY_REGISTRY: &str = "{\n  \"version\": 1\n}\n";

pub fn declares(source: &Source, section: &str, name: &str) -> bool {
    let root = parse(source).map(|(_, root)| root);
    root.is_some_and(|root| root.get(section).is_some_and(|all| all.get(name).is_some()))
}

/// Adds `entries` to the end of a section such as `tools`.
pub fn add(source: &mut Source, section: &str, entries: &[Member]) -> Option<()> {
    if entries.is_empty() {
        return Some(());
    }
    let (text, root) = parse(source)?;
    let change = match root.get(section) {
        Some(existing) => append(text, existing, entries)?,
        None => append(text, &root, &[(section.into(), object(entries.to_vec()))])?,
    };
    apply(source, change);
    Some(())
}

/// Lets those whom `wanted` names call a tool. Whoever has a grant keeps it, with its rules.
pub fn grant(source: &mut Source, tool: &Tool, wanted: &Grant) -> Option<()> {
    let held: Vec<_> = tool.contract.grants.iter().flat_map(Grant::subjects).collect();
    let (mut agents, mut grants) = (Vec::new(), Vec::new());
    for subject in wanted.subjects().filter(|subject| !held.contains(subject)) {
        let to = |kind, name: &str| object([(kind, array([string(name.to_owned())]))]);
        match subject {
            Subject::Agent(name) => agents.push(string(name)),
            Subject::Group(name) => grants.push(to("groups", name)),
            Subject::Scope(name) => grants.push(to("scopes", name)),
        }
    }
    for (key, added) in [("agents", agents), ("grants", grants)] {
        if !added.is_empty() {
            set(source, &tool.contract.name, key, |entry| {
                array(tree::list(entry, key).iter().cloned().chain(added)).compact()
            })?;
        }
    }
    Some(())
}

pub fn set_risk(source: &mut Source, tool: &str, risk: Risk) -> Option<()> {
    set(source, tool, "risk", |_| toolshed_mcp::json::quoted(risk.into()))
}

pub fn set_digests(source: &mut Source, tool: &str, digests: &Digests) -> Option<()> {
    let digests = serde_json::to_string(digests).ok()?;
    set(source, tool, "provider_digests", |_| digests)
}

/// Gives a tool's `key` the JSON that `value` makes from its entry.
fn set(
    source: &mut Source,
    tool: &str,
    key: &str,
    value: impl FnOnce(&Json) -> String,
) -> Option<()> {
    let (text, root) = parse(source)?;
    let entry = root.get("tools")?.get(tool)?;
    let value = value(entry);
    let value = Json::parse(&value).ok()?;
    let change = match entry.get(key) {
        Some(old) => (span(text, old), pretty_print::pretty(&value, &indent_at(text, old)?)),
        None => append(text, entry, &[(key.into(), value)])?,
    };
    apply(source, change);
    Some(())
}

type Change = (Range<usize>, String);

fn append(text: &str, parent: &Json, members: &[Member]) -> Option<Change> {
    let Some((_, last)) = parent.as_object()?.last() else {
        let indent = indent_at(text, parent)?;
        return Some((
            span(text, parent),
            pretty_print::pretty(&object(members.to_vec()), &indent),
        ));
    };
    let (indent, end) = (indent_at(text, last)?, span(text, last).end);
    let line =
        |(key, value): &Member| format!(",\n{indent}{}", pretty_print::member(key, value, &indent));
    Some((end..end, members.iter().map(line).collect()))
}

fn apply(source: &mut Source, (range, mut text): Change) {
    if memchr::memmem::find(&source.bytes, b"\r\n").is_some() {
        text = text.replace('\n', "\r\n");
    }
    source.bytes.splice(range, text.bytes());
}

/// Offsets are into the whole text, byte order mark included.
fn parse(source: &Source) -> Option<(&str, Json<'_>)> {
    let text = str::from_utf8(&source.bytes).ok()?;
    Some((text, Json::parse(without_bom(text)).ok()?))
}

fn span(text: &str, json: &Json) -> Range<usize> {
    let start = json.offset_in(text);
    start..start + json.raw.len()
}

/// The indentation of the line on which `json` starts.
fn indent_at(text: &str, json: &Json) -> Option<String> {
    let line = text.get(..json.offset_in(text))?.rsplit('\n').next()?;
    Some(line.chars().take_while(|blank| matches!(blank, ' ' | '\t')).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolshed_config::fixtures::source;
    use toolshed_registry::fixtures::registry;
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn an_edit_keeps_the_files_own_spelling() {
        let before = "\u{feff}{\r\n\t\"tools\": {\r\n\t\t\"é\": {\"n\":1.10}\r\n\t}\r\n}";
        let mut file = source("r.json", before);
        add(&mut file, "tools", &[("b".into(), object([("d", string("\u{202e}"))]))]).unwrap();
        let after =
            before.replace("1.10}", "1.10},\r\n\t\t\"b\": {\r\n\t\t  \"d\": \"\\u202e\"\r\n\t\t}");
        assert_eq!(String::from_utf8(file.bytes).unwrap(), after);
    }

    #[test]
    fn a_grant_never_lifts_the_rules_of_an_earlier_one() {
        let ruled = json!({ "agents": ["limited"], "fields": [] });
        let tools = json!({ "t": { "grants": [ruled] } });
        let mut file = source("r.json", &json!({ "tools": tools }).to_string());
        let agents = vec!["limited".into(), "new".into()];
        let wanted = Grant { agents, groups: vec!["ops".into()], ..Grant::default() };
        grant(&mut file, &registry(tools).tools["t"], &wanted).unwrap();
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&file.bytes).unwrap()["tools"]["t"],
            json!({ "agents": ["new"], "grants": [ruled, { "groups": ["ops"] }] })
        );
    }
}
