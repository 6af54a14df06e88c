//! Finding secrets in parsed JSON, whose structure says exactly which name a value has.

use std::borrow::Cow;
use std::cell::LazyCell;

use ahash::AHashSet;
use toolshed_mcp::json::{Json, Kind, Member, quoted};

use super::{Pass, escapes};
use crate::blobs::{Blob, is_base64, redact_blob};
use crate::edits::{Edit, apply, merged};
use crate::keywords::Keywords;
use crate::names::{NameKind, is_label_field, is_metadata_field, is_value_field};
use crate::slices::{is_one_of, range_in};
use crate::verdict::{Context, Syntax, is_secret_data};

/// What the position of a value in the document says about it.
#[derive(Clone, Copy)]
enum Role<'t> {
    Ordinary,
    Named(Context<'t>),
    /// Base64 that may be text.
    Blob,
    /// Base64 of an image or audio, even if that is text, as SVG is.
    Media,
    /// A Kubernetes Secret. In a `SecretList`, it does not state its kind.
    Secret,
    /// Under a Secret's `data` or `stringData`.
    SecretData,
}

struct Walk<'t> {
    pass: Pass<'t>,
    source: &'t str,
    keywords: Keywords<'t>,
    /// The offset of the first keyword that the walk has not passed.
    next_keyword: Option<usize>,
    edits: Vec<Edit>,
}

/// The edits of `json.raw`.
pub(super) fn find_edits(pass: Pass, json: &Json) -> Vec<Edit> {
    let mut keywords = Keywords::new(json.raw);
    let next_keyword = keywords.find_from(0);
    let mut walk = Walk { pass, source: json.raw, keywords, next_keyword, edits: Vec::new() };
    walk.visit(json, Role::Ordinary);
    walk.edits
}

impl<'t> Walk<'t> {
    fn visit(&mut self, json: &'t Json, role: Role<'t>) {
        if matches!(role, Role::Ordinary) && !self.may_hold_secret(json.raw) {
            return;
        }
        match &json.kind {
            Kind::Null | Kind::Bool(_) => {}
            Kind::Number(digits) => self.visit_number(json, digits, role),
            Kind::String(text) => self.visit_string(json, text, role),
            Kind::Array(elements) => self.visit_array(elements, role, &[]),
            Kind::Object(members) => self.visit_object(json, members, role),
        }
    }

    /// `part` is a slice of the source. Successive parts must not start earlier.
    fn may_hold_secret(&mut self, part: &str) -> bool {
        let range = range_in(self.source, part);
        if self.next_keyword.is_some_and(|offset| offset < range.start) {
            self.next_keyword = self.keywords.find_from(range.start);
        }
        !self.pass.can_skip() || self.next_keyword.is_some_and(|offset| offset < range.end)
    }

    fn visit_number(&mut self, json: &Json, digits: &str, role: Role) {
        let secrets = self.pass.redactor.secrets;
        let is_secret = match role {
            Role::Named(context) => !context.find_secrets(digits, secrets).is_empty(),
            Role::SecretData => true,
            _ => false,
        };
        if is_secret || self.pass.is_exhaustive && secrets.occur_in(digits) {
            self.edits.push(Edit::value(json, self.source));
        }
    }

    fn visit_string(&mut self, json: &Json, text: &str, role: Role) {
        let redactor = self.pass.redactor;
        let mut edits = Vec::new();
        match role {
            Role::Named(context) => {
                let secrets = context.find_secrets(text, redactor.secrets);
                edits.extend(secrets.iter().map(|secret| Edit::remove(text, secret)));
            }
            Role::SecretData if is_secret_data(text) => edits.push(Edit::remove(text, text)),
            Role::Blob => return self.visit_blob(json, text),
            Role::Media if is_base64(text) => return self.visit_binary(json, text),
            _ => {}
        }
        let is_whole = edits.first().is_some_and(|edit| edit.range.len() == text.len());
        if !is_whole && self.may_hold_secret(json.raw) {
            // At the last layer, the text is still searched as it stands.
            edits.extend(match self.pass.enter_layer() {
                Some(pass) => pass.scan_document(text),
                None => self.pass.scan_text(text),
            });
        }
        self.add_string_edits(json, edits);
    }

    fn visit_blob(&mut self, json: &Json, encoded: &str) {
        let Some(Pass { redactor, remaining_layers, .. }) = self.pass.enter_layer() else {
            return self.visit_string(json, encoded, Role::Ordinary);
        };
        match redact_blob(redactor, remaining_layers, encoded) {
            Blob::NotBase64 => self.visit_string(json, encoded, Role::Ordinary),
            Blob::Unchanged => self.visit_binary(json, encoded),
            Blob::Redacted(with) => {
                self.add_string_edits(
                    json,
                    vec![Edit { range: 0..encoded.len(), with: with.into() }],
                );
            }
        }
    }

    /// Binary data cannot be released in part, so all of it goes if it holds a known secret.
    fn visit_binary(&mut self, json: &Json, encoded: &str) {
        if self.pass.is_exhaustive && self.pass.redactor.secrets.occur_in(encoded) {
            self.edits.push(Edit::value(json, self.source));
        }
    }

    /// Adds edits of a string's decoded text.
    fn add_string_edits(&mut self, string: &Json, edits: Vec<Edit>) {
        if !edits.is_empty() {
            let start = string.offset_in(self.source) + 1;
            let spelling = string.raw.get(1..).unwrap_or_default();
            self.edits.extend(escapes::lift(edits, spelling).map(|edit| edit.shifted(start)));
        }
    }

    /// `columns` has the roles of each row's cells, if a sibling of the array names them.
    fn visit_array(&mut self, elements: &'t [Json], role: Role<'t>, columns: &[Role<'t>]) {
        let header = elements.first().and_then(Json::as_array).filter(|_| columns.is_empty());
        let header = header.map(|names| self.classify_columns(names)).unwrap_or_default();
        let mut previous: Option<&Json> = None;
        for element in elements {
            let columns = if previous.is_some() && columns.is_empty() { &header } else { columns };
            match (element.as_array(), role) {
                (Some(cells), Role::Ordinary)
                    if cells.len() == columns.len() && !cells.is_empty() =>
                {
                    cells.iter().zip(columns).for_each(|(cell, role)| self.visit(cell, *role));
                }
                (None, Role::Ordinary) => {
                    let name =
                        previous.and_then(Json::as_str).filter(|_| element.as_str().is_some());
                    let role = name.and_then(|name| self.classify_argument(name, elements.len()));
                    self.visit(element, role.unwrap_or(Role::Ordinary));
                }
                _ => self.visit(element, role),
            }
            previous = Some(element);
        }
    }

    /// The role of what follows `name` in `["--token", "…"]` or in the pair `["password", "…"]`.
    fn classify_argument(&self, name: &'t str, element_count: usize) -> Option<Role<'t>> {
        let is_option = name.starts_with('-') && !name.contains(['=', ' ']);
        let is_pair = element_count == 2 && name.len() <= 64 && !name.contains([' ', '=']);
        (is_option || is_pair).then(|| self.classify(name, Syntax::Adjacent))?
    }

    /// The roles of the cells under a table's header, or none if no column holds credentials.
    fn classify_columns(&self, names: &'t [Json]) -> Vec<Role<'t>> {
        let classify = |column: &'t Json| {
            let name = column.get("name").unwrap_or(column).as_str()?;
            self.classify(name, Syntax::Setting)
        };
        // The first of a list of pairs, such as `["Authorization", "…"]`, is not a header.
        let is_pair = matches!(names, [first, _] if classify(first).is_some());
        if is_pair || !names.iter().any(|name| classify(name).is_some()) {
            return Vec::new();
        }
        names.iter().map(|name| classify(name).unwrap_or(Role::Ordinary)).collect()
    }

    fn classify(&self, name: &'t str, syntax: Syntax) -> Option<Role<'t>> {
        let kind = self.pass.redactor.fields.classify_name(name)?;
        Some(Role::Named(Context { name, kind, syntax }))
    }

    fn visit_object(&mut self, object: &'t Json, members: &'t [Member], role: Role<'t>) {
        let get_text = |key| object.get(key).and_then(Json::as_str);
        let is_secret = LazyCell::new(|| {
            matches!(role, Role::Secret)
                || get_text("kind")
                    .map_or(get_text("type") == Some("Opaque"), |kind| kind == "Secret")
        });
        let mut label = None;
        let mut renamer = KeyRenamer::new(members);
        let mut gap_start = object.offset_in(self.source);
        for (key, value) in members {
            let gap = self.source.get(gap_start..value.offset_in(self.source)).unwrap_or_default();
            gap_start = range_in(self.source, value.raw).end;
            let key_is_suspect = self.may_hold_secret(gap);
            if key_is_suspect {
                self.edits.extend(renamer.redact_key(self.pass, key, gap, self.source));
            }
            let own_role = match key.as_ref() {
                _ if matches!(role, Role::SecretData) => Some(role),
                "data" | "stringData" if *is_secret => Some(Role::SecretData),
                "items" if get_text("kind") == Some("SecretList") => Some(Role::Secret),
                "blob" | "data" if get_text("mimeType").is_some_and(is_media_type) => {
                    Some(Role::Media)
                }
                "blob" => Some(Role::Blob),
                "content" if get_text("encoding") == Some("base64") => Some(Role::Blob),

                key if is_value_field(key) => {
                    *label.get_or_insert_with(|| self.classify_label(members))
                }
                key => key_is_suspect.then(|| self.classify(key, Syntax::Field)).flatten(),
            };
            let role = self.select_role(own_role, role, key);
            match (value.as_array(), role) {
                (Some(rows), Role::Ordinary) if is_one_of(key, &["rows", "data", "values"]) => {
                    let names = object.get("columns").or(object.get("fields"));
                    let columns =
                        self.classify_columns(names.and_then(Json::as_array).unwrap_or(&[]));
                    if !columns.is_empty() || self.may_hold_secret(value.raw) {
                        self.visit_array(rows, role, &columns);
                    }
                }
                _ => self.visit(value, role),
            }
        }
    }

    /// The role of `value` in `{"name": "DB_PASSWORD", "value": "…"}`.
    fn classify_label(&self, members: &'t [Member]) -> Option<Role<'t>> {
        let mut labels = members.iter().filter(|(key, _)| is_label_field(key));
        labels.find_map(|(_, label)| self.classify(label.as_str()?, Syntax::Field))
    }

    /// A member of an object under a credential's name is often not the credential itself.
    fn select_role(&self, own: Option<Role<'t>>, parent: Role<'t>, key: &str) -> Role<'t> {
        let inherited = match parent {
            Role::Named(_) if self.pass.redactor.fields.exempts(key) => None,
            Role::Named(Context { kind: NameKind::Configured, .. }) => return parent,
            Role::Named(_) if is_value_field(key) => Some(parent),
            Role::Named(context) if context.kind > NameKind::Weak && !is_metadata_field(key) => {
                Some(Role::Named(Context { syntax: Syntax::Adjacent, ..context }))
            }
            _ => None,
        };
        own.or(inherited).unwrap_or(Role::Ordinary)
    }
}

fn is_media_type(media_type: &str) -> bool {
    ["image/", "audio/", "video/"].iter().any(|prefix| media_type.starts_with(prefix))
}

/// Redacts the keys of one object, and numbers those that would otherwise become equal.
struct KeyRenamer<'t> {
    members: &'t [Member<'t>],
    used_keys: Option<AHashSet<Cow<'t, str>>>,
    last_number: usize,
}

impl<'t> KeyRenamer<'t> {
    fn new(members: &'t [Member<'t>]) -> Self {
        Self { members, used_keys: None, last_number: 1 }
    }

    /// `gap` is the slice of `source` between the previous value and the value of `key`.
    fn redact_key(&mut self, pass: Pass, key: &str, gap: &str, source: &str) -> Option<Edit> {
        let redacted = apply(key, pass.scan_text(key))?;
        let spelling = gap.get(gap.find('"')?..=gap.rfind('"')?)?;
        let keys = || self.members.iter().map(|(key, _)| key.clone()).collect();
        let used_keys = self.used_keys.get_or_insert_with(keys);
        let mut name = redacted.clone();
        while !used_keys.insert(name.clone().into()) {
            self.last_number += 1;
            name = format!("{redacted}#{}", self.last_number);
        }
        Some(Edit { range: range_in(source, spelling), with: quoted(&name).into() })
    }
}

/// Replaces the edits of each string and number with what `substitute` returns for it.
pub(super) fn substitute_scalars(
    root: &Json,
    edits: Vec<Edit>,
    substitute: &dyn Fn(&Json, &str) -> String,
) -> Vec<Edit> {
    let mut substituted = Vec::new();
    let mut edits = merged(edits).into_iter().peekable();
    let mut pending = vec![root];
    while let Some(json) = pending.pop() {
        match &json.kind {
            Kind::Array(elements) => pending.extend(elements.iter().rev()),
            Kind::Object(members) => pending.extend(members.iter().rev().map(|(_, value)| value)),
            _ => {
                let range = range_in(root.raw, json.raw);
                let mut take_before = |end: usize| -> Vec<_> {
                    std::iter::from_fn(|| edits.next_if(|edit| edit.range.start < end)).collect()
                };
                substituted.extend(take_before(range.start));
                let own =
                    take_before(range.end).into_iter().map(|edit| edit.relative_to(range.start));
                if let Some(redacted) = apply(json.raw, own.collect()) {
                    let with = substitute(json, &redacted);
                    substituted.push(Edit { range, with: with.into() });
                }
            }
        }
    }
    substituted.extend(edits);
    substituted
}
