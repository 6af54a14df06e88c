//! Short ways to make JSON that has no source text, and to read a member that may be absent.

use std::borrow::Cow;

use toolshed_mcp::json::{Json, Kind, Member};

pub(super) fn node(kind: Kind) -> Json {
    Json { raw: "", kind }
}

pub(super) fn string<'a>(text: impl Into<Cow<'a, str>>) -> Json<'a> {
    node(Kind::String(text.into()))
}

pub(super) fn array<'a>(elements: impl IntoIterator<Item = Json<'a>>) -> Json<'a> {
    node(Kind::Array(elements.into_iter().collect()))
}

pub(super) fn object<'a, K: Into<Cow<'a, str>>>(
    members: impl IntoIterator<Item = (K, Json<'a>)>,
) -> Json<'a> {
    node(Kind::Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect()))
}

pub(super) fn set<'a>(members: &mut Vec<Member<'a>>, key: &'a str, value: Json<'a>) {
    match members.iter_mut().find(|(name, _)| name == key) {
        Some((_, old)) => *old = value,
        None => members.push((key.into(), value)),
    }
}

pub(super) fn text<'j>(json: &'j Json, key: &str) -> Option<&'j str> {
    json.get(key)?.as_str()
}

pub(super) fn list<'j, 'a>(json: &'j Json<'a>, key: &str) -> &'j [Json<'a>] {
    json.get(key).and_then(Json::as_array).unwrap_or_default()
}

pub(super) fn members<'j, 'a>(json: &'j Json<'a>, key: &str) -> &'j [Member<'a>] {
    json.get(key).and_then(Json::as_object).unwrap_or_default()
}

pub(super) fn is_set(json: &Json, key: &str) -> bool {
    json.get(key).and_then(Json::as_bool) == Some(true)
}
