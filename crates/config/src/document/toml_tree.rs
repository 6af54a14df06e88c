//! TOML as the same tree that JSON parses to, so that one reader serves both.

use std::ops::Range;

use toml::de::{DeTable, DeValue};
use toolshed_mcp::json::{Json, Kind};

pub(super) fn parse(source: &str, complain: impl Fn(usize, String)) -> Option<Json<'_>> {
    match DeTable::parse(source) {
        Ok(table) => Some(lower(source, 0..0, DeValue::Table(table.into_inner()))),
        Err(error) => {
            // The full error quotes the line, which could hold a secret.
            complain(error.span().map_or(0, |span| span.start), error.message().to_owned());
            None
        }
    }
}

/// A node's `raw` only gives its position here: it is the key, or the element's own text.
fn lower<'a>(source: &'a str, span: Range<usize>, value: DeValue<'a>) -> Json<'a> {
    let kind = match value {
        DeValue::String(text) => Kind::String(text),
        DeValue::Boolean(value) => Kind::Bool(value),
        DeValue::Datetime(time) => Kind::String(time.to_string().into()),
        DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Kind::Number(number.to_string().into()),
            Err(_) => Kind::Number(number.as_str().to_owned().into()),
        },
        DeValue::Float(number) => {
            Kind::Number(number.as_str().trim_start_matches('+').to_owned().into())
        }
        DeValue::Array(items) => Kind::Array(
            items.into_iter().map(|item| lower(source, item.span(), item.into_inner())).collect(),
        ),
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.into_iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let members = entries.into_iter().map(|(key, value)| {
                let node = lower(source, key.span(), value.into_inner());
                (key.into_inner(), node)
            });
            Kind::Object(members.collect())
        }
    };
    Json { raw: source.get(span).unwrap_or(source), kind }
}
