//! Kubernetes Secrets in text. Every value under `data` and `stringData` is removed.

use super::Scan;
use super::blocks::is_block_indicator;
use super::lines::Line;
use super::literals::{Extent, open_string};
use crate::slices::{QUOTES, first_line, last_line, range_in, text_after};
use crate::verdict::is_secret_data;

/// Reads the object in which `value` is the `Secret` of `kind: Secret`, or the like.
pub(super) fn read_manifest<'t>(scan: &mut Scan<'t>, value: &'t str) {
    let offset = range_in(scan.text, value).start;
    let key = scan.get_text_before(offset).trim_end_matches(QUOTES).trim_end_matches(' ');
    let key = key.strip_suffix(':').unwrap_or_default().trim_end_matches(QUOTES);
    let expected_key = if value == "Opaque" { "type" } else { "kind" };
    let Some(before) = scan.text.get(scan.manifest_end..offset) else { return };
    if !key.ends_with(expected_key) {
        return;
    }
    let line_start = offset - last_line(before).len();
    let own_text = first_line(scan.get_text_from(line_start));
    let own_line = Line::parse(own_text);
    if own_line.split_entry().is_none_or(|(key, _)| key != expected_key) {
        scan.manifest_end = line_start + own_text.len();
        return read_flow_object(scan, own_text);
    }
    let earlier = scan.text.get(scan.manifest_end..line_start).unwrap_or_default();
    let start = find_object_start(earlier, own_line)
        .map_or(line_start, |line| range_in(scan.text, line).start);
    read_block_object(scan, start, own_line, value == "SecretList");
    scan.manifest_end = scan.manifest_end.max(line_start + own_text.len());
}

/// The first line of the object that `member` is in, if that is among the `earlier` lines.
fn find_object_start<'t>(earlier: &'t str, member: Line) -> Option<&'t str> {
    let mut start = None;
    for text in earlier.rsplit('\n').take_while(|_| !member.is_item) {
        let line = Line::parse(text);
        if is_outside_object(line, member.indent) {
            break;
        }
        start = Some(text);
        if line.is_item && line.indent == member.indent {
            break;
        }
    }
    start
}

fn is_outside_object(line: Line, indent: usize) -> bool {
    let is_boundary = line.content.starts_with("```") || line.content.starts_with("--");
    let is_sibling = line.split_entry().is_some() || line.content.starts_with(['}', ']', '{']);
    !line.is_blank()
        && !line.content.starts_with("{{")
        && (line.indent < indent || line.indent <= indent + 1 && (is_boundary || !is_sibling))
}

fn read_block_object<'t>(scan: &mut Scan<'t>, start: usize, member: Line<'t>, is_list: bool) {
    let member_offset = range_in(scan.text, member.content).start;
    let mut data_indent = None;
    let mut block_indent = None;
    for text in scan.get_text_from(start).split('\n') {
        let line = Line::parse(text);
        let starts_next_item = line.is_item && line.indent == member.indent;
        let is_later = range_in(scan.text, text).start > member_offset;
        if is_later && (starts_next_item || is_outside_object(line, member.indent)) {
            return;
        }
        scan.manifest_end = range_in(scan.text, text).end;
        if line.content.is_empty() || line.content.starts_with("{{") {
            continue;
        }
        block_indent = block_indent.filter(|indent| line.indent > *indent);
        if block_indent.is_some() {
            remove_data(scan, line.content);
            continue;
        }
        let Some((key, value)) = line.split_entry().filter(|_| !line.is_blank()) else { continue };
        data_indent = data_indent.filter(|indent| line.indent > *indent);
        if data_indent.is_some() && is_block_indicator(value) {
            block_indent = Some(line.indent);
        } else if data_indent.is_some() {
            remove_data(scan, read_scalar(value, Extent::Line));
        } else if is_data_key(key) && (is_list || line.indent == member.indent) {
            data_indent = Some(line.indent);
            read_flow_object(scan, line.content);
        }
        // `kubectl apply` keeps a copy of the object in an annotation.
        if key.ends_with("last-applied-configuration") {
            let copy = text_after(scan.text, text).get(1..).map(first_line);
            read_flow_object(scan, copy.unwrap_or_default());
        }
    }
}

/// Removes the values of each `"data": {…}` in `line`.
fn read_flow_object<'t>(scan: &mut Scan<'t>, line: &'t str) {
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('{') {
        rest = after;
        let key = before.trim_ascii_end().strip_suffix(':').unwrap_or_default();
        let key = key.trim_end_matches(QUOTES).rsplit(['"', '\'', ' ', ',']).next();
        if !key.is_some_and(is_data_key) || rest.starts_with('{') {
            continue;
        }
        while let Some(index) = rest.find([':', '}'])
            && let Some(entry) = rest.get(index..).and_then(|entry| entry.strip_prefix(':'))
        {
            let value = read_scalar(entry.trim_ascii_start(), Extent::Until(b",}"));
            remove_data(scan, value);
            rest = text_after(entry, value);
        }
    }
}

fn is_data_key(key: &str) -> bool {
    matches!(key, "data" | "stringData")
}

fn read_scalar(text: &str, unquoted: Extent) -> &str {
    open_string(text).map_or_else(|| unquoted.read(text), |(content, extent)| extent.read(content))
}

fn remove_data(scan: &mut Scan, value: &str) {
    if is_secret_data(value) && !value.starts_with(['#', '*', '&', '!']) && value != "{" {
        scan.remove(value);
    }
}
