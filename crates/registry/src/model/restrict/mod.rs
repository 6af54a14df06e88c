//! Applies the restrictions in invalid registry files to the registry in force.
//!
//! The result allows a call only if the registry in force allows it and nothing readable in the
//! new files forbids it. So a mistake delays no withdrawal, and widens no access.

mod entry;
mod files;
mod grants;

use std::collections::BTreeSet;
use std::path::Path;

use entry::Change;
use files::{Files, Section};
use toolshed_config::document::{Problems, Source};
use toolshed_config::settings::{Limits, Rate};
use toolshed_mcp::json::{EMPTY_OBJECT, Json, ObjectWriter};

use super::{Deployment, FORMAT_VERSION, Registry};

struct Restriction<'a> {
    new_files: Files<'a>,
    invalid_keys: InvalidKeys,
    default_budget: Option<Rate>,
    has_changes: bool,
}

/// The entries and keys that have a mistake, such as `tools.search` and `tools.search.risk`.
struct InvalidKeys(BTreeSet<String>);

impl Registry {
    /// Returns `None` if `new_sources` restrict nothing. `default_budget` is `quotas.per_agent`.
    pub fn restrict(
        &self,
        new_sources: &[Source],
        deployment: Deployment,
        limits: &Limits,
        default_budget: Option<Rate>,
    ) -> Option<Self> {
        let new_sources: Vec<_> = new_sources.iter().map(repair_syntax).collect();
        let (_, problems) = Self::read(&new_sources, deployment, limits);
        let mut restriction = Restriction {
            new_files: Files::parse(&new_sources),
            invalid_keys: InvalidKeys::collect(&problems),
            default_budget,
            has_changes: false,
        };
        let sources = restriction.restrict_files(&self.sources);
        restriction.has_changes.then(|| Self::load_valid_tools(&sources, deployment, limits))
    }

    /// Loads the `sources` of a registry in force. A restricted tool is left out if its provider is
    /// gone, or if one of its new rules is invalid.
    pub fn load_valid_tools(sources: &[Source], deployment: Deployment, limits: &Limits) -> Self {
        let (mut registry, problems) = Self::read(sources, deployment, limits);
        let invalid_keys = InvalidKeys::collect(&problems);
        registry.tools.retain(|name, _| !invalid_keys.0.contains(&format!("tools.{name}")));
        registry
    }
}

/// Deleting a list's last element leaves a trailing comma, and people comment lines out.
fn repair_syntax(source: &Source) -> Source {
    let mut bytes = source.content().to_vec();
    let is_repaired = json_strip_comments::strip_slice(&mut bytes).is_ok();
    if is_repaired { Source { path: source.path.clone(), bytes } } else { source.clone() }
}

impl Restriction<'_> {
    fn restrict_files(&mut self, old_sources: &[Source]) -> Vec<Source> {
        let old_files = Files::parse(old_sources);
        // An agent with no entry has the default budget, which a new entry may lower.
        let mut added_agents: BTreeSet<_> = self.new_files.list_names(Section::Agents).collect();
        added_agents.retain(|name| old_files.find_entries(Section::Agents, name).is_empty());
        let mut sources = Vec::new();
        for Source { path, .. } in old_sources {
            let mut file = ObjectWriter::default().raw("version", &FORMAT_VERSION.to_string());
            for section in Section::ALL {
                let mut entries = old_files.list_entries(section, path);
                if section == Section::Agents {
                    let added = std::mem::take(&mut added_agents).into_iter();
                    entries.extend(added.map(|name| (name, &EMPTY_OBJECT)));
                }
                file = file.raw(section.key(), &self.restrict_section(section, path, &entries));
            }
            sources.push(Source { path: path.clone(), bytes: file.finish().into_bytes() });
        }
        sources
    }

    fn restrict_section(
        &mut self,
        section: Section,
        path: &Path,
        old_entries: &[(String, &Json)],
    ) -> String {
        let mut object = ObjectWriter::default();
        for (name, old_entry) in old_entries {
            let entry = self.restrict_entry(section, path, name, old_entry);
            self.has_changes |= entry.as_deref() != Some(old_entry.raw);
            object = object.raw_if(name, entry.as_deref());
        }
        object.finish()
    }

    /// Returns the entry's JSON text, or `None` if it is withdrawn.
    fn restrict_entry(
        &self,
        section: Section,
        path: &Path,
        name: &str,
        old_entry: &Json,
    ) -> Option<String> {
        let mut new_entries = self.new_files.find_entries(section, name);
        // An entry that another team's file repeats by mistake is not this one.
        if new_entries.iter().any(|(new_path, _)| *new_path == path) {
            new_entries.retain(|(new_path, _)| *new_path == path);
        }
        if new_entries.is_empty() && !self.new_files.is_unreadable(section, path) {
            // It was removed, which leaves an agent with the defaults.
            if section != Section::Agents {
                return None;
            }
            new_entries.push((path, &EMPTY_OBJECT));
        }
        let is_invalid =
            |key: &str| self.invalid_keys.0.contains(&format!("{}.{name}.{key}", section.key()));
        let mut text = old_entry.raw.to_owned();
        for (_, new) in new_entries.into_iter().filter(|(_, new)| new.raw != old_entry.raw) {
            let old = Json::parse(&text).ok()?;
            let change = Change { old: &old, new, is_invalid: &is_invalid };
            text = match section {
                Section::Providers => change.restrict_provider()?,
                Section::Tools => change.restrict_tool()?,
                Section::Agents => change.restrict_agent(self.default_budget),
            };
        }
        Some(text)
    }
}

impl InvalidKeys {
    fn collect(problems: &Problems) -> Self {
        let mut keys = BTreeSet::new();
        for problem in &problems.0 {
            let segments: Vec<_> = problem.get_key_path().split('.').collect();
            let prefixes = [2, 3].into_iter().filter_map(|length| segments.get(..length));
            keys.extend(prefixes.map(|prefix| prefix.join(".")));
        }
        Self(keys)
    }
}

#[cfg(test)]
mod tests;
