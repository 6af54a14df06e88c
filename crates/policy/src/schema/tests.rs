use std::cell::Cell;
use std::time::Duration;

use toolshed_testing::{any_json, for_all, test};

use super::*;

fn schema(text: &str) -> Result<Schema, String> {
    Schema::checked(RawJson::from(&Json::parse(text).unwrap()))
}

fn validate(schema_text: &str, value: &str) -> Result<(), Mismatch> {
    schema(schema_text).unwrap().validate(&Json::parse(value).unwrap(), &|| Duration::ZERO)
}

fn first_explanation(mismatch: Mismatch) -> String {
    let Mismatch::Invalid(mut violations) = mismatch else { panic!("{mismatch:?}") };
    violations.remove(0).explanation
}

#[test]
fn messages_say_where_and_what_without_echoing_values() {
    let text = r#"{"properties":{"a":{"maxLength":2},"b":{"enum":["x","y"]}},"required":["c"]}"#;
    let Err(Mismatch::Invalid(found)) = validate(text, r#"{"a":"hunter2","b":1}"#) else {
        panic!("should be invalid");
    };
    let all: String = found.iter().map(|violation| violation.explanation.as_str()).collect();
    for expected in ["at /a: the value is longer than 2", r#""x" or "y""#, r#""c" is a required"#] {
        assert!(all.contains(expected) && !all.contains("hunter2"), "{all}");
    }
}

#[test]
fn each_dialect_keeps_its_own_meaning() {
    let tuple = r##""items":[{"$ref":"#/definitions/n"}],"definitions":{"n":{"type":"integer"}}"##;
    let draft7 = format!(r#"{{"$schema":"http://json-schema.org/draft-07/schema#",{tuple}}}"#);
    assert_eq!(validate(&draft7, r#"[1,"x"]"#), Ok(()));
    assert!(validate(&draft7, r#"["x"]"#).is_err());
    assert!(validate(r#"{"prefixItems":[{"type":"integer"}]}"#, r#"["x"]"#).is_err());
}

#[test]
fn unusable_schemas_are_refused_with_the_cause() {
    let cases = [
        (r#"{"type":"text"}"#, "not a valid schema"),
        (r#"{"$ref":"https://schemas.example/a.json"}"#, "nothing is fetched"),
        (r#"{"$schema":"https://schemas.example/dialect"}"#, "unsupported `$schema`"),
        (r#"{"pattern":"("}"#, "not a valid schema"),
    ];
    for (text, expected) in cases {
        let error = schema(text).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn numbers_are_judged_by_their_text() {
    assert_eq!(validate(r#"{"type":"integer"}"#, "1.0"), Ok(()));
    assert!(validate(r#"{"type":"integer"}"#, "1.00000000000000000001").is_err());
    assert!(validate(r#"{"maximum":9007199254740992}"#, "9007199254740993").is_err());
    assert!(validate(r#"{"maximum":10}"#, "1e999").is_err());
    assert!(validate(r#"{"uniqueItems":true}"#, "[1,1.0]").is_err());
}

#[test]
fn validation_that_outlasts_its_allowance_is_refused() {
    let list = |element: &str| format!("[{}]", vec![element; 5000].join(","));
    let keys: Vec<_> = (0..1000).map(|number| format!(r#""k{number}":0"#)).collect();
    let (object, text) =
        (format!("{{{}}}", keys.join(",")), format!(r#""{}""#, "a".repeat(50_000)));
    let properties = r#"{"properties":{"a":{},"b":{},"c":{},"d":{}}}"#;
    let cases = [
        (r#"{"items":{"pattern":"^(?!b)"}}"#, list(r#""a""#)),
        (r#"{"items":{"type":"null"}}"#, list("null")),
        (r#"{"pattern":"a[ab]{200}c"}"#, text),
        (properties, object),
    ];
    for (schema_text, value) in cases {
        let now = Cell::new(Duration::ZERO);
        let slow_clock = || now.replace(now.get() + Duration::from_millis(100));
        let value = Json::parse(&value).unwrap();
        let verdict = schema(schema_text).unwrap().validate_arguments(&value, &slow_clock);
        assert_eq!(verdict, Err(Mismatch::TooCostly), "{schema_text}");
    }
}

#[test]
fn explaining_stops_where_branches_multiply_the_mistakes() {
    let branch = r##"{"type":"array","items":{"$ref":"#"}}"##;
    let nested = format!("{}0{}", "[".repeat(60), "]".repeat(60));
    let mismatch = validate(&format!(r#"{{"anyOf":[{branch},{branch}]}}"#), &nested).unwrap_err();
    assert!(first_explanation(mismatch).contains("anyOf"));
}

#[test]
fn a_match_that_was_given_up_does_not_pass_for_a_mismatch() {
    let (denied, text) = (r#"{"not":{"pattern":"^(a+)+\\1b|!"}}"#, "a".repeat(60));
    assert_eq!(validate(denied, &format!(r#""{text}!""#)), Err(Mismatch::TooCostly));
    let names = format!(r#"{{"propertyNames":{denied}}}"#);
    assert_eq!(validate(&names, &format!(r#"{{"{text}!":0}}"#)), Err(Mismatch::TooCostly));
    assert_eq!(validate(denied, r#""c""#), Ok(()));
}

#[test]
fn patterns_match_as_the_validators_own_do() {
    // But for a word boundary, which in ECMA-262 knows only ASCII letters.
    assert_eq!(validate(r#"{"pattern":"\\bab"}"#, r#""éab""#), Ok(()));
    let patterns = [
        "",
        "^$",
        "a",
        "^a",
        "b$",
        "^(a|é)+$",
        r"^\w+\s\d?$",
        r"^\p{L}{2,3}$",
        r"^\S*$",
        "^.{2}$",
        "a.*b",
        "^(?!a).*1",
        r"(.)\1",
    ];
    for pattern in patterns {
        let text = serde_json::json!({ "pattern": pattern });
        let reference = jsonschema::validator_for(&text).unwrap();
        let ours = schema(&text.to_string()).unwrap();
        let letters = proptest::sample::select(&['a', 'b', 'é', '1', ' ', '\n'][..]);
        for_all(proptest::collection::vec(letters, 0..5), |letters| {
            let value = Value::from(String::from_iter(letters));
            let verdict =
                ours.validate(&Json::parse(&value.to_string()).unwrap(), &|| Duration::ZERO);
            assert_eq!(verdict.is_ok(), reference.is_valid(&value), "{pattern} on {value}");
        });
    }
}

#[test]
fn only_a_backtracking_pattern_limits_the_text_that_it_is_matched_against() {
    let long = format!(r#"{{"text":"{}"}}"#, "a".repeat(100_000));
    let cases = [
        (r#""text":{"pattern":"(?=.*b)"}"#, Err(Mismatch::TooCostly)),
        (r#""text":{"pattern":"^a+$"},"id":{"pattern":"^(?!b)"}"#, Ok(())),
        (r#""text":{"pattern":"^.{1,200000}$"}"#, Ok(())),
        (r#""text":{"type":"string","minLength":1},"id":{"pattern":"^(?!b)"}"#, Ok(())),
    ];
    for (properties, expected) in cases {
        assert_eq!(validate(&format!(r#"{{"properties":{{{properties}}}}}"#), &long), expected);
    }
}

#[test]
fn our_tree_is_judged_as_a_plain_value_is() {
    let text = r##"{"anyOf":[{"type":"integer","minimum":0},{"type":"string","maxLength":9},
        {"enum":[null,true,-1,[],[null],{},{"a":1}]},{"type":"array","items":{"$ref":"#"},"uniqueItems":true},
        {"type":"object","propertyNames":{"minLength":2},"additionalProperties":{"$ref":"#"}}]}"##;
    let reference = jsonschema::validator_for(&serde_json::from_str(text).unwrap()).unwrap();
    let ours = schema(text).unwrap();
    for_all(any_json(), |value| {
        let verdict = ours.validate(&Json::parse(&value.to_string()).unwrap(), &|| Duration::ZERO);
        assert_eq!(verdict.is_ok(), reference.is_valid(&value));
    });
}

#[test]
fn keys_that_differ_only_in_case_are_found_at_their_place() {
    let schema = schema(
        r##"{"properties":{"name":{},"ID":{},"labels":{"type":"object"},"rows":{"items":{"$ref":"#/$defs/r"}}},
            "$defs":{"r":{"allOf":[{"properties":{"task":{},"id":{}}}]}}}"##,
    )
    .unwrap();
    let cases = [
        (r#"{"name":1,"Name":2}"#, Some("`Name` must be spelled `name`")),
        (r#"{"rows":[{"task":1},{"taſK":1}]}"#, Some("`taſK` must be spelled `task`")),
        (r#"{"labels":{"Name":1},"other":1}"#, None),
        (r#"{"ID":1,"rows":[{"id":1}]}"#, None),
        (r#"{"id":1}"#, Some("`id` must be spelled `ID`")),
    ];
    for (value, expected) in cases {
        let verdict = schema.validate_arguments(&Json::parse(value).unwrap(), &|| Duration::ZERO);
        assert_eq!(verdict.err().map(first_explanation).as_deref(), expected);
    }
}
