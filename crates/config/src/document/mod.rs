//! Reading the files that people write, and reporting every mistake with its line.

mod read;
mod toml_tree;
mod values;

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};

use toolshed_mcp::json::{Json, MAX_DEPTH};
use toolshed_mcp::text::{excerpt, visible};
pub use values::{
    Endpoint, EnvName, FilePath, HeaderName, Millis, RawJson, Seconds, deserialize_by_parsing,
};

const SLIPS: [(&str, &str); 4] = [
    ("\u{201c}", "this is a curly quote"),
    ("\u{a0}", "this is a no-break space"),
    ("//", "JSON has no comments, and TOML's start with `#`"),
    (",", "is there a comma too many?"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub file: PathBuf,
    pub line: usize,
    pub message: String,
}

impl Problem {
    /// The keys that [`Place::complain`] put before the message, such as `tools.search.risk`.
    pub fn get_key_path(&self) -> &str {
        self.message.split_once(": ").map_or("", |(key_path, _)| key_path)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.display();
        f.write_str(&visible(&format!("{file}:{}: {}", self.line, self.message)))
    }
}

/// Every mistake found, one to a line.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn or<T>(self, value: Option<T>) -> Result<T, Self> {
        value.filter(|_| self.0.is_empty()).ok_or(self)
    }
}

/// A file's name and content. Paths inside it are relative to its folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Toml,
}

impl Source {
    /// The bytes after any byte order mark.
    pub fn content(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }

    /// Parses the file and hands its root to `interpret`, adding whatever is wrong to `problems`.
    pub fn interpret<T>(
        &self,
        format: Format,
        problems: &mut Problems,
        interpret: impl FnOnce(Place<'_>) -> Option<T>,
    ) -> Option<T> {
        let bytes = self.content();
        let mut report = Report { path: &self.path, text: "", found: RefCell::default() };
        let value = match str::from_utf8(bytes) {
            Ok(text) => {
                report.text = text;
                let root = report.parse(format);
                root.and_then(|node| interpret(Place::root(&report, &node)))
            }
            Err(error) => {
                report.note(error.valid_up_to(), "not UTF-8 text; save the file as UTF-8".into());
                None
            }
        };
        let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', bytes).collect();
        let mut found = report.found.take();
        found.sort();
        found.dedup();
        problems.0.extend(found.into_iter().map(|(offset, message)| Problem {
            file: self.path.clone(),
            line: line_ends.partition_point(|&end| end < offset) + 1,
            message,
        }));
        value
    }
}

struct Report<'a> {
    path: &'a Path,
    text: &'a str,
    found: RefCell<Vec<(usize, String)>>,
}

impl<'a> Report<'a> {
    fn parse(&self, format: Format) -> Option<Json<'a>> {
        let Format::Json = format else {
            return toml_tree::parse(self.text, |at, message| self.note_syntax(at, message));
        };
        let parsed = Json::parse_noting_repeats(self.text, MAX_DEPTH);
        let (root, repeats) =
            parsed.map_err(|error| self.note_syntax(error.offset, error.cause.to_string())).ok()?;
        for repeat in repeats {
            self.note(repeat.offset, repeat.cause.to_string());
        }
        Some(root)
    }

    /// A parser says what it expected, which does not help with a slip that is hard to see.
    fn note_syntax(&self, offset: usize, message: String) {
        let (before, rest) = self.text.split_at_checked(offset).unwrap_or_default();
        // A comma too many is noticed only at the bracket, which may be lines further on.
        let comma = before.trim_end().strip_suffix(',').filter(|_| rest.starts_with([']', '}']));
        let offset = comma.map_or(offset, str::len);
        let word = rest.split([' ', '\n', '"']).next().unwrap_or_default();
        let hint = SLIPS.iter().find(|(slip, _)| word.contains(slip));
        self.note(offset, hint.map_or(message.clone(), |(_, hint)| format!("{message} ({hint})")));
    }

    fn note(&self, offset: usize, message: String) {
        self.found.borrow_mut().push((offset, message));
    }
}

/// A spot in a file: something to read, and to complain about.
#[derive(Clone)]
pub struct Place<'a> {
    report: &'a Report<'a>,
    /// The value here or, where there is none, the nearest one around it.
    node: &'a Json<'a>,
    present: bool,
    keys: String,
}

impl<'a> Place<'a> {
    fn root(report: &'a Report<'a>, node: &'a Json<'a>) -> Self {
        Self { report, node, present: true, keys: String::new() }
    }

    /// The place at a path such as `firewall.url`, whether or not the file has it.
    pub fn at(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |place, key| {
            place.child(key, place.node.child(key).filter(|_| place.present))
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let members = self.node.as_object().filter(|_| self.present).unwrap_or_default();
        let parent = self.clone();
        members.iter().map(move |(key, node)| (key.as_ref(), parent.child(key, Some(node))))
    }

    pub fn is_present(&self) -> bool {
        self.present
    }

    pub fn complain(&self, message: impl fmt::Display) {
        let separator = if self.keys.is_empty() { "" } else { ": " };
        let offset = self.node.offset_in(self.report.text);
        self.report.note(offset, format!("{}{separator}{message}", self.keys));
    }

    pub fn complain_if(&self, wrong: bool, message: impl fmt::Display) {
        if wrong {
            self.complain(message);
        }
    }

    /// Passes on what was read for `key`, complaining if the file left it out.
    pub fn require<T>(&self, key: &str, value: Option<T>) -> Option<T> {
        let left_out = self.node.get(key).is_none_or(Json::is_null);
        self.complain_if(left_out, format_args!("missing key `{key}`"));
        value
    }

    pub fn accept<T>(&self, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.complain(error)).ok()
    }

    fn child(&self, key: &str, node: Option<&'a Json<'a>>) -> Self {
        let separator = if self.keys.is_empty() { "" } else { "." };
        Self {
            report: self.report,
            node: node.unwrap_or(self.node),
            present: node.is_some(),
            keys: format!("{}{separator}{}", self.keys, excerpt(key)),
        }
    }
}
