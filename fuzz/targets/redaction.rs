//! The input as free text, as a JSON string, and as JSON if it is that.

#![no_main]

use toolshed_fuzz::{CREDENTIAL, assert_clean, with_credential};
use toolshed_mcp::json::{Json, Kind, quoted};
use toolshed_redact::{FieldRules, KnownSecrets, MARKER, Redactor};

thread_local!(static SECRETS: KnownSecrets = KnownSecrets::new([CREDENTIAL]).unwrap());

libfuzzer_sys::fuzz_target!(|input: &str| {
    let text = String::from_utf8(with_credential(input.as_bytes())).unwrap();
    SECRETS.with(|secrets| {
        let redactor = Redactor { fields: &FieldRules::default(), secrets };
        let redacted = redactor.text(&text).unwrap_or_else(|| text.clone());
        assert!(!redacted.contains(CREDENTIAL));
        if !has_base64(&text) {
            assert_only_cut(&text, &redacted);
        }
        if !text.contains("PRIVATE KEY") {
            assert_eq!(redacted.matches('\n').count(), text.matches('\n').count());
        }
        for source in [quoted(&text), quoted(&quoted(&text).replace('/', r"\/")), text.clone()] {
            let Ok(before) = Json::parse(&source) else { continue };
            let redacted = redactor.json(&before).unwrap_or_else(|| source.clone());
            assert_clean(&redacted);
            if !has_base64(&text) {
                assert_same_but_for_markers(&before, &Json::parse(&redacted).unwrap());
            }
        }
    });
});

/// Text that is redacted inside base64 is encoded again, which changes more than the secret.
fn has_base64(text: &str) -> bool {
    text.contains("blob") || text.contains("base64")
}

/// What stands between the markers stood in `before`, in that order. A marker may bring quotes, and
/// a number where it is in a key.
fn assert_only_cut(before: &str, after: &str) {
    assert!(after.contains(MARKER) || before == after);

    let [before, after] = [before, after].map(|text| text.replace(['"', '\'', '\\'], ""));
    let mut kept = after.split(MARKER).map(|kept| {
        kept.strip_prefix('#').map_or(kept, |number| number.trim_start_matches(char::is_numeric))
    });
    kept.try_fold(before.as_str(), |rest, kept| Some(rest.split_once(kept)?.1)).expect("only cuts");
}

fn assert_same_but_for_markers(before: &Json, after: &Json) {
    match (&before.kind, &after.kind) {
        (Kind::String(before), Kind::String(after)) => assert_only_cut(before, after),
        (_, Kind::String(after)) => assert_eq!(after, MARKER),
        (Kind::Array(before), Kind::Array(after)) => {
            assert_eq!(before.len(), after.len());
            before.iter().zip(after).for_each(|(old, new)| assert_same_but_for_markers(old, new));
        }
        (Kind::Object(before), Kind::Object(after)) => {
            assert_eq!(before.len(), after.len());
            for ((old_key, old), (new_key, new)) in before.iter().zip(after) {
                assert!(old_key == new_key || new_key.contains(MARKER));
                assert_same_but_for_markers(old, new);
            }
        }
        _ => assert_eq!(before.raw, after.raw),
    }
}
