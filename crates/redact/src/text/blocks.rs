//! Values that start after the line of their name: YAML's blocks, sequences and nested mappings.

use super::assignments::check_string;
use super::lines::{Line, following_lines};
use super::literals::{Extent, is_expression, open_string};
use super::{MAX_CONTEXT_BYTES, Scan, Site};
use crate::names::{NameKind, is_metadata_field, is_value_field};
use crate::slices::{first_line, head, range_in};
use crate::verdict::{Context, Syntax};

/// Reads the lines below `site`, if `rest`, the text after its operator, leaves the value to them.
pub(super) fn read_block<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    rest: &'t str,
    is_yaml_key: bool,
) -> bool {
    let header = first_line(head(rest, MAX_CONTEXT_BYTES)).trim_ascii_end();
    if !opens_block(header) || range_in(scan.text, rest).start < scan.block_end {
        return false;
    }
    let key_line = range_in(scan.text, site.before).start..range_in(scan.text, rest).start;
    let key_indent = Line::parse(scan.text.get(key_line).unwrap_or_default()).indent;
    let lines = following_lines(rest).filter(|line| !line.content.is_empty());
    let (mut has_secret, mut is_mapping) = (false, false);
    for (index, line) in lines.take_while(|line| line.indent > key_indent).enumerate() {
        // A nested name has a block of its own, which is read when the scan reaches it.
        let nested = line.split_entry().filter(|(_, value)| opens_block(value));
        if nested.is_some_and(|(key, _)| scan.redactor.fields.classify_name(key).is_some()) {
            break;
        }
        scan.block_end = range_in(scan.text, line.content).end;
        if is_block_indicator(header) {
            // A block that starts with a secret is one wrapped value. Others are files or prose.
            if has_secret {
                scan.remove(line.content);
            } else if index == 0
                && line.split_entry().is_none()
                && !line.content.starts_with("-----")
            {
                has_secret = scan.check(site.context(Syntax::Setting), line.content);
            }
        } else if let Some((key, value)) = line.split_entry() {
            is_mapping = true;
            has_secret |= read_member(scan, site, key, value, is_yaml_key);
        } else if open_string(line.content).is_some() && (index == 0 || header == "[") {
            has_secret |= check_string(scan, site.context(Syntax::Literal), line.content);
        } else if is_yaml_key && header.is_empty() && (index == 0 || line.is_item && !is_mapping) {
            has_secret |= check_plain(scan, site.context(Syntax::Adjacent), line.content);
        }
        // Only a collection has more than one value, and other blocks are the bodies of statements.
        if !is_yaml_key && header != "[" {
            break;
        }
    }
    has_secret
}

fn opens_block(text: &str) -> bool {
    is_block_indicator(text) || matches!(text, "" | "(" | "[" | "{" | "\\")
}

/// Whether the text after a colon is `|`, `>-` or the like.
pub(super) fn is_block_indicator(text: &str) -> bool {
    let modifiers = text.strip_prefix(['|', '>']);
    modifiers
        .is_some_and(|rest| rest.len() <= 2 && rest.bytes().all(|b| b"+-123456789".contains(&b)))
}

/// A member of a mapping such as `passwords`. One with a credential's name is read on its own.
fn read_member<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    key: &str,
    value: &'t str,
    is_yaml_key: bool,
) -> bool {
    let fields = scan.redactor.fields;
    if fields.classify_name(key).is_some() {
        return false;
    }
    let is_inherited = site.kind == NameKind::Configured
        || is_value_field(key)
        || site.kind >= NameKind::Credential && !is_metadata_field(key) && !key.contains(' ');
    let context = site.context(Syntax::Adjacent);
    is_yaml_key
        && is_inherited
        && !fields.exempts(key)
        && (check_string(scan, context, value) || check_plain(scan, context, value))
}

fn check_plain<'t>(scan: &mut Scan<'t>, context: Context, text: &'t str) -> bool {
    let value = Extent::Line.read(text);
    open_string(text).is_none()
        && !is_expression(text)
        && !value.ends_with([',', ';'])
        && !value.contains(' ')
        && scan.check(context, value)
}
