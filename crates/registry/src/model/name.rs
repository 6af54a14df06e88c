//! The names of tools and providers. Popular clients accept no others.

use toolshed_config::document::Place;

pub const MAX_NAME_BYTES: usize = 64;

pub fn is_portable_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_portable)
}

pub fn check_name(name: &str, place: &Place) {
    place.complain_if(
        !is_portable_name(name),
        "the name must be 1 to 64 characters of A-Z, a-z, 0-9, `_` and `-`",
    );
}

/// What can be kept of `name`. It never starts with `-`, which a command would take for an option.
pub fn portable(name: &str) -> String {
    let parts = name.split(|character| !is_portable(character)).filter(|part| !part.is_empty());
    let joined = parts.collect::<Vec<_>>().join("_");
    joined.trim_start_matches('-').chars().take(MAX_NAME_BYTES).collect()
}

fn is_portable(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}
