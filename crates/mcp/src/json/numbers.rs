//! Spellings of a number that every reader takes for the same value.
//!
//! `10`, `10.0` and `1e1` are one value to the rules and to the digest, but a server that parses a
//! URL with `atoi` reads the last as 1.

use std::borrow::Cow;

use super::{Decimal, Json, Kind};

/// The length of the longest 64-bit integer. Longer values are left to parsers to read as doubles.
const MAX_INTEGER_CHARS: usize = 20;
/// A double holds every integer of this many digits exactly.
const EXACT_DOUBLE_DIGITS: usize = 15;
/// Long enough for any double.
const MAX_PLAIN_CHARS: usize = 400;

impl Json<'_> {
    /// The text of a scalar in a URL or a header. A number has no exponent there, and an integer has
    /// no fraction; any other number keeps its text. `None` for a number that is too long that way.
    pub fn to_parameter_text(&self) -> Option<Cow<'_, str>> {
        let text = self.as_scalar()?;
        if self.as_number().is_none() || text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(Cow::Borrowed(text));
        }
        let value = Decimal::parse(text)?;
        if has_exponent(text) || value.is_integer() {
            return value.to_plain(MAX_PLAIN_CHARS.max(text.len())).map(Cow::Owned);
        }
        Some(Cow::Borrowed(text))
    }

    /// The source text, with plain digits for each integer that a JSON parser could misread: one
    /// with an exponent, or one with a zero fraction that a double would round.
    pub fn normalize_integers(&self) -> Cow<'_, str> {
        self.replace_numbers(&mut |text| {
            let may_be_rounded = text.find('.').is_some_and(|digits| digits > EXACT_DOUBLE_DIGITS);
            if !has_exponent(text) && !may_be_rounded {
                return None;
            }
            Decimal::parse(text).filter(Decimal::is_integer)?.to_plain(MAX_INTEGER_CHARS)
        })
    }

    /// The source text, with another spelling for each number for which `respell` returns one.
    pub fn replace_numbers(
        &self,
        respell: &mut impl FnMut(&str) -> Option<String>,
    ) -> Cow<'_, str> {
        let (mut replaced, mut copied_to) = (String::new(), 0);
        self.visit_numbers(&mut |number| {
            let Some(text) = respell(number.raw) else { return };
            let offset = number.offset_in(self.raw);
            replaced.extend([self.raw.get(copied_to..offset).unwrap_or_default(), &text]);
            copied_to = offset + number.raw.len();
        });
        if copied_to == 0 {
            return Cow::Borrowed(self.raw);
        }
        Cow::Owned(replaced + self.raw.get(copied_to..).unwrap_or_default())
    }

    fn visit_numbers(&self, visit: &mut impl FnMut(&Self)) {
        match &self.kind {
            Kind::Number(_) => visit(self),
            Kind::Array(elements) => elements.iter().for_each(|child| child.visit_numbers(visit)),
            Kind::Object(members) => {
                members.iter().for_each(|(_, child)| child.visit_numbers(visit))
            }
            Kind::Null | Kind::Bool(_) | Kind::String(_) => {}
        }
    }
}

fn has_exponent(number: &str) -> bool {
    number.bytes().any(|byte| matches!(byte, b'e' | b'E'))
}

#[cfg(test)]
mod tests {
    use toolshed_testing::{for_all, test};

    use super::*;

    #[test]
    fn a_parameter_has_no_exponent_and_no_zero_fraction() {
        let cases = [
            ("1e1", Some("10")),
            ("10.00", Some("10")),
            ("-0.0", Some("0")),
            ("-15E-1", Some("-1.5")),
            ("1e-7", Some("0.0000001")),
            ("1.10", Some("1.10")),
            ("-12345678901234567890123", Some("-12345678901234567890123")),
            (r#""1e1""#, Some("1e1")),
            ("1e999999", None),
            ("1e-99999999999", None),
        ];
        for (source, expected) in cases {
            let json = Json::parse(source).unwrap();
            assert_eq!(json.to_parameter_text().as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn only_integers_that_could_be_misread_are_normalized() {
        let source = r#"{"a": [1e1, 9007199254740993.0], "b": "1e1", "c": -2.5E+3 }"#;
        let expected = r#"{"a": [10, 9007199254740993], "b": "1e1", "c": -2500 }"#;
        assert_eq!(Json::parse(source).unwrap().normalize_integers(), expected);
        let kept = Json::parse("[1.10, 10.0, 1e-7, 6.02e23, 12345678901234567890123]").unwrap();
        assert!(matches!(kept.normalize_integers(), Cow::Borrowed(_)));
    }

    #[test]
    fn no_new_spelling_changes_a_value() {
        for_all(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,3}0{0,2})?([eE][+-]?[0-9]{1,2})?", |source| {
            let json = Json::parse(&source).unwrap();
            for text in [json.normalize_integers(), json.to_parameter_text().unwrap()] {
                assert_eq!(Json::parse(&text).unwrap().canonical(), json.canonical());
            }
        });
    }
}
