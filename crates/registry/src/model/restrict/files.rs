//! Finds entries in registry files that may be invalid.

use std::collections::BTreeMap;
use std::path::Path;

use toolshed_config::document::Source;
use toolshed_mcp::json::{Json, MAX_DEPTH, Member};
use toolshed_mcp::text::is_typo_of;

const ROOT_KEYS: [&str; 5] = ["$schema", "version", "providers", "tools", "agents"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Section {
    Providers,
    Tools,
    Agents,
}

pub(super) struct Files<'a> {
    /// A name has several entries if it is declared more than once.
    entries: BTreeMap<(Section, String), Vec<(&'a Path, Json<'a>)>>,
    unreadable_sections: Vec<(Section, &'a Path)>,
}

impl Section {
    pub(super) const ALL: [Self; 3] = [Self::Providers, Self::Tools, Self::Agents];

    pub(super) fn key(self) -> &'static str {
        self.into()
    }
}

impl<'a> Files<'a> {
    pub(super) fn parse(sources: &'a [Source]) -> Self {
        let mut files = Self { entries: BTreeMap::new(), unreadable_sections: Vec::new() };
        for source in sources {
            let text = str::from_utf8(source.content()).unwrap_or_default();
            let root = Json::parse_noting_repeats(text, MAX_DEPTH).ok().map(|(root, _)| root);
            for section in Section::ALL {
                let Some(members) = root.as_ref().and_then(|root| read_section(root, section))
                else {
                    files.unreadable_sections.push((section, &source.path));
                    continue;
                };
                for (name, entry) in members {
                    let entries = files.entries.entry((section, name.into_owned())).or_default();
                    entries.push((&source.path, entry));
                }
            }
        }
        files
    }

    pub(super) fn is_unreadable(&self, section: Section, path: &Path) -> bool {
        self.unreadable_sections.contains(&(section, path))
    }

    pub(super) fn find_entries(&self, section: Section, name: &str) -> Vec<(&Path, &Json<'_>)> {
        let entries = self.entries.get(&(section, name.to_owned())).into_iter().flatten();
        entries.map(|(path, entry)| (*path, entry)).collect()
    }

    pub(super) fn list_names(&self, section: Section) -> impl Iterator<Item = String> {
        let keys = self.entries.keys().filter(move |(own_section, _)| *own_section == section);
        keys.map(|(_, name)| name.clone())
    }

    pub(super) fn list_entries(&self, section: Section, path: &Path) -> Vec<(String, &Json<'_>)> {
        let mut found = Vec::new();
        for ((own_section, name), entries) in &self.entries {
            let in_file = entries.iter().filter(|(own_path, _)| {
                *own_section == section && own_path.as_os_str() == path.as_os_str()
            });
            found.extend(in_file.map(|(_, entry)| (name.clone(), entry)));
        }
        found
    }
}

/// Returns `None` if the file does not show which entries the section has.
fn read_section<'a>(root: &Json<'a>, section: Section) -> Option<Vec<Member<'a>>> {
    let root = root.as_object()?;
    let mut members = Vec::new();
    for (_, value) in root.iter().filter(|(key, _)| is_spelling_of(key, section.key())) {
        members.extend_from_slice(value.as_object()?);
    }
    let is_present = root.iter().any(|(key, _)| is_spelling_of(key, section.key()));
    let is_known = |key: &str| ROOT_KEYS.iter().any(|known| is_spelling_of(key, known));
    let may_be_misnamed =
        root.iter().any(|(key, value)| !is_known(key) && value.as_object().is_some());
    (is_present || !may_be_misnamed).then_some(members)
}

/// The last member of `object` that is named `key`, or a typo of it. `null` counts as absent.
pub(super) fn find_member<'j, 'a>(object: &'j Json<'a>, key: &str) -> Option<&'j Json<'a>> {
    let (_, value) = object.as_object()?.iter().rfind(|(name, _)| is_spelling_of(name, key))?;
    (!value.is_null()).then_some(value)
}

pub(super) fn is_spelling_of(word: &str, expected: &str) -> bool {
    word == expected || is_typo_of(word, expected)
}
