//! A JSON value as a set's key, for `uniqueItems`. All spellings of a value are one key.

use std::hash::{Hash, Hasher};

use ahash::RandomState;
use toolshed_mcp::json::{Decimal, Json, Kind};

pub(super) struct HashedValue<'a> {
    hash: u64,
    json: &'a Json<'a>,
}

impl<'a> HashedValue<'a> {
    pub(super) fn new(json: &'a Json<'a>, hasher: &RandomState) -> Self {
        Self { hash: hash_value(json, hasher), json }
    }
}

impl Hash for HashedValue<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl PartialEq for HashedValue<'_> {
    /// The canonical forms are costly, and are written only for values that are almost surely equal.
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.json.canonical() == other.json.canonical()
    }
}

impl Eq for HashedValue<'_> {}

fn hash_value(json: &Json, hasher: &RandomState) -> u64 {
    match &json.kind {
        Kind::Null | Kind::Bool(_) => hasher.hash_one(('k', json.raw)),
        Kind::String(text) => hasher.hash_one(('s', text)),
        Kind::Number(text) => hash_number(text, hasher),
        Kind::Array(elements) => elements.iter().fold(hasher.hash_one('a'), |hash, element| {
            hasher.hash_one((hash, hash_value(element, hasher)))
        }),
        Kind::Object(members) => {
            let hashes = members.iter().map(|(key, value)| (key, hash_value(value, hasher)));
            // A sum does not depend on the order of the members.
            let sum = hashes.map(|member| hasher.hash_one(member)).fold(0, u64::wrapping_add);
            hasher.hash_one(('o', sum))
        }
    }
}

fn hash_number(text: &str, hasher: &RandomState) -> u64 {
    const MAX_I64_CHARS: usize = 20;
    // The usual spelling of an integer is read with no allocation.
    if let Ok(integer) = text.parse::<i64>() {
        return hasher.hash_one(integer);
    }
    let Some(value) = Decimal::parse(text) else { return hasher.hash_one(text) };
    let plain = value.is_integer().then(|| value.to_plain(MAX_I64_CHARS)).flatten();
    match plain.and_then(|plain| plain.parse::<i64>().ok()) {
        Some(integer) => hasher.hash_one(integer),
        None => hasher.hash_one(value),
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn values_are_equal_exactly_when_their_canonical_forms_are() {
        let source = r#"[10, 1e1, 10.0, "10", -0, 0.0, 1.5, 15e-1, 1e30, 10e29, null, "null", [], {},
            [1, 2], [2, 1], [1.0, 2], {"a": 1, "b": [2]}, {"b": [2.0], "\u0061": 1}, {"a": [2], "b": 1},
            9007199254740993, 9007199254740992]"#;
        let (json, hasher) = (Json::parse(source).unwrap(), RandomState::new());
        let values = json.as_array().unwrap();
        for (left, right) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            let have_one_hash = hash_value(left, &hasher) == hash_value(right, &hasher);
            assert_eq!(have_one_hash, left.canonical() == right.canonical(), "{left:?} {right:?}");
        }
    }
}
