mod invariants;
mod kept;
mod removed;

use toolshed_mcp::json::quoted;

use super::*;

fn redact_json(source: &str, fields: &FieldRules, secrets: &KnownSecrets) -> Option<String> {
    let redacted = Redactor { fields, secrets }.json(&Json::parse(source).unwrap())?;
    Json::parse(&redacted).unwrap();
    Some(redacted)
}

fn redact_json_text(source: &str) -> Option<String> {
    redact_json(source, &FieldRules::default(), &KnownSecrets::default())
}

fn redact_text(source: &str) -> Option<String> {
    Redactor { fields: &FieldRules::default(), secrets: &KnownSecrets::default() }.text(source)
}

/// A case marks each secret as «secret», or as ‹secret› where the marker needs quotes.
fn split_case(case: &str) -> (String, Option<String>) {
    let marked = case.replace('‹', "\"«").replace('›', "»\"");
    let kept: Vec<_> = marked.split(['«', '»']).step_by(2).collect();
    (case.replace(['«', '»', '‹', '›'], ""), (kept.len() > 1).then(|| kept.join(MARKER)))
}

/// Checks each case as text, with CRLF line breaks, and inside one to three layers of JSON strings.
fn check(cases: impl IntoIterator<Item = impl AsRef<str>>) {
    let wrap = |inner: &str| format!(r#"{{"text": {}, "n": 1.0}}"#, quoted(inner));
    let mut failures = Vec::new();
    let with_crlf =
        |case: &str| [case.to_owned(), case.replace("\r\n", "\n").replace('\n', "\r\n")];
    for case in cases.into_iter().flat_map(|case| with_crlf(case.as_ref())) {
        let (mut source, mut expected) = split_case(&case);
        for layer in 0..4 {
            let is_json = Json::parse(&source).is_ok();
            let results = [Some(redact_text(&source)), is_json.then(|| redact_json_text(&source))];
            if let Some(wrong) = results.into_iter().flatten().find(|result| *result != expected) {
                failures.push(format!("layer {layer}: {source}\n  gave {wrong:?}"));
                break;
            }
            (source, expected) = (wrap(&source), expected.as_deref().map(wrap));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
