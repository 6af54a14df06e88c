//! A name that is itself a value, and whose secret is in a sibling: `name: DB_PASSWORD` with
//! `value: …`, in YAML, JSON, XML or HCL.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::assignments::{check_string, read_element_text};
use super::lines::following_lines;
use super::literals::{Extent, is_expression, open_string};
use super::{MAX_CONTEXT_BYTES, Scan, Site};
use crate::names::is_label_field;
use crate::patterns::compile;
use crate::slices::{
    QUOTES, first_line, head, is_identifier_byte, is_one_of, range_in, suffix_while,
};
use crate::verdict::Syntax;

/// The name of the sibling and its operator, or else what ends the object before any sibling.
static SIBLING: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?xi)
          \b (?:parameter)? value ["']? [\x20\t]* (?: => | [:=>] ) [\x20\t]*
        | \b default \x20* = \x20* | <string>
        | (?: \} | /> | \n [\x20+]* -\x20\w | \b (?:name|key) ["']? \x20* [:=] | <(?:name|key)> | \n\r?\n ) ()
        "#,
    )
});

pub(super) fn read_sibling_value<'t>(scan: &mut Scan<'t>, site: Site<'t>) {
    let after_quote = site.after.trim_start_matches(QUOTES);
    if site.name.starts_with('-') && first_line(head(after_quote, 2)).trim_matches(',').is_empty() {
        return read_next_argument(scan, site);
    }
    let opens_object = site.after.starts_with(QUOTES)
        && head(after_quote, 4).trim_start_matches([':', ' ']).starts_with('{');
    if !opens_object && !is_label(site.before) {
        return;
    }
    let following = head(site.after, MAX_CONTEXT_BYTES);
    let sibling = SIBLING.captures(following.as_bytes()).filter(|found| found.get(1).is_none());
    let value = sibling.and_then(|found| site.after.get(found.get(0)?.end()..));
    let Some(value) = value.or_else(|| find_earlier_value(scan, site)) else { return };
    let context = site.context(Syntax::Setting);
    let operator = scan.get_text_before(range_in(scan.text, value).start);
    if operator.ends_with('>') && !operator.ends_with("=>") {
        read_element_text(scan, context, value);
    } else if open_string(value).is_some() {
        check_string(scan, context, value);
    } else if !is_expression(value) && !opens_object {
        let extent = if operator.ends_with('=') { Extent::Word(b",") } else { Extent::Line };
        let extent = if site.before.contains('{') { Extent::Word(b",}") } else { extent };
        scan.check_value(context, value, extent);
    }
}

/// Whether `before` ends with `name: `, `key="`, `<name>` or the like.
fn is_label(before: &str) -> bool {
    let path = suffix_while(before, |byte| is_identifier_byte(byte) || byte == b'/');
    let before = before.strip_suffix(path).unwrap_or(before);
    let field = before.trim_end_matches([' ', '"', '\'', ':', '=', '>']);
    let field_name = suffix_while(field, is_identifier_byte);
    let has_operator = before.get(field.len()..).is_some_and(|operator| operator != " ");
    has_operator && (is_label_field(field_name) || is_one_of(field_name, &["output", "type"]))
}

/// In JSON, the value may precede its name.
fn find_earlier_value<'t>(scan: &Scan<'t>, site: Site<'t>) -> Option<&'t str> {
    let earlier = scan.get_text_before(range_in(scan.text, site.name).start);
    let (_, value) =
        earlier.rsplit_once("\"value\":").or_else(|| earlier.rsplit_once("\"Value\":"))?;
    let value = value.trim_ascii_start();
    let (content, extent) = open_string(value)?;
    let between = content.get(extent.read(content).len()..)?;
    (!between.contains(['{', '}'])).then_some(value)
}

/// An option and its argument on lines of their own, as in a container's `args`.
fn read_next_argument<'t>(scan: &mut Scan<'t>, site: Site<'t>) {
    let Some(line) = following_lines(head(site.after, 2 * MAX_CONTEXT_BYTES)).next() else {
        return;
    };
    let argument = scan.get_text_from(range_in(scan.text, line.content).start);
    let context = site.context(Syntax::Adjacent);
    if !check_string(scan, context, argument)
        && line.is_item
        && !argument.starts_with(['-', '"', '\''])
    {
        scan.check_value(context, argument, Extent::Line);
    }
}
