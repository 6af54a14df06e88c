//! Made-up credentials in the source code of tests, and in examples in its documentation.

use std::cell::OnceCell;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;

use super::Scan;
use crate::patterns::compile;
use crate::slices::{QUOTES, SAMPLE_BYTES, head, last_line, range_in};
use crate::values::{ValueKind, classify_value};
use crate::words::has_descriptive_stem;

/// A line that starts a test or a doctest, also after a line number.
static TEST_START: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?x) \n [\x20\t\d]* (?:
          (?: async\x20 )? def\x20test | func\x20(?: Test | Benchmark ) | public\x20function\x20test
        | class\x20\w+Tests?\b | (?: public | final ) \x20class\x20\w+Tests?\b
        | @Test\b | \[ (?: Fact | Theory | Test ) | \#\[ (?: cfg\( | tokio:: )? test
        | (?: RSpec\. )? (?: describe | it | test ) [(\x20] ["'`] | RSpec\.describe\x20
        | TEST (?: _F | _CASE )? \( | //[/!]\x20```
        )"#,
    )
});

/// The part of a text from its first test on. It is searched for only once a secret is found.
pub(crate) struct TestRegion<'t> {
    text: &'t str,
    start: OnceCell<Option<usize>>,
}

impl<'t> TestRegion<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { text, start: OnceCell::new() }
    }

    pub(crate) fn contains(&self, offset: usize) -> bool {
        let find_start = || TEST_START.find(self.text.as_bytes()).map(|found| found.start());
        self.start.get_or_init(find_start).is_some_and(|start| start < offset)
    }
}

/// Whether `value` is a made-up credential in a string of a test. A realistic one may be in use.
pub(super) fn is_fixture(scan: &Scan, value: &str) -> bool {
    let offset = range_in(scan.text, value).start;
    let is_quoted = || last_line(scan.get_text_before(offset)).contains(QUOTES);
    (scan.is_test_string || is_quoted() && scan.tests.contains(offset))
        && is_made_up(head(value, SAMPLE_BYTES))
        && !scan.redactor.secrets.is_weak_secret(value)
}

fn is_made_up(value: &str) -> bool {
    let decoded = decode_base64_password(value);
    let decoded = decoded.unwrap_or_else(|| percent_decode_str(value).decode_utf8_lossy().into());
    let value = decoded.as_str();
    match classify_value(value) {
        _ if has_counting_run(value) => true,
        ValueKind::Random => false,
        ValueKind::Mixed => {
            !value.contains(char::is_uppercase) && value.len() < 10
                || has_descriptive_stem(&replace_leetspeak(value))
        }
        ValueKind::Phrase => value.split(['-', ' ']).count() < 4,
        _ => true,
    }
}

/// The password in the credentials of `Basic dXNlcjpwYXNz`, or else all of the encoded text.
fn decode_base64_password(value: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok()?;
    let password = text.split_once(':').map_or(text.as_str(), |(_, password)| password);
    // An encoded document or URL may hold a secret of its own.
    let is_password =
        text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.contains(['{', '/']);
    is_password.then(|| password.to_owned())
}

/// Whether eight bytes in a row count up or repeat: `12345678`, `abcdefgh`, `aaaaaaaa`.
fn has_counting_run(value: &str) -> bool {
    value.as_bytes().windows(8).any(|run| {
        let steps = || run.iter().zip(run.iter().skip(1)).map(|(a, b)| b.wrapping_sub(*a));
        steps().all(|step| step == 0) || steps().all(|step| step == 1)
    })
}

fn replace_leetspeak(value: &str) -> String {
    let replace = |character| match character {
        '@' | '4' => 'a',
        '3' => 'e',
        '$' | '5' => 's',
        other => other,
    };
    value.chars().map(replace).collect()
}
