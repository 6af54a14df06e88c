//! Keeping a YAML document valid. Unquoted, the marker's brackets would start a sequence.

use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use crate::edits::{Edit, apply, merged};
use crate::slices::{first_line, head};

/// A scalar that an edit overlaps.
struct Scalar {
    /// Without the quotes.
    content: Range<usize>,
    is_plain: bool,
    in_flow_collection: bool,
}

/// If `text` is a YAML mapping or sequence, confines `edits` to its scalars and quotes the plain
/// scalars that need it.
pub(super) fn preserve_structure(text: &str, edits: Vec<Edit>) -> Vec<Edit> {
    let edits = merged(edits);
    if edits.iter().all(|edit| is_quoted(text, &edit.range)) {
        return edits;
    }
    let Some(scalars) = find_edited_scalars(text, &edits) else { return edits };
    let mut adjusted = Vec::new();
    let mut edits = edits.into_iter().peekable();
    let mut previous_end = 0;
    for scalar in scalars {
        let Range { start, end } = scalar.content;
        // These are in comments.
        let preceding = std::iter::from_fn(|| edits.next_if(|edit| edit.range.end <= start));
        adjusted.extend(preceding.filter(|edit| edit.range.start >= previous_end));
        previous_end = end;
        let first_index = adjusted.len();
        while let Some(edit) = edits.peek().filter(|edit| edit.range.start < end) {
            let range = edit.range.start.max(start)..edit.range.end.min(end);
            adjusted.push(Edit { range, with: edit.with.clone() });
            if edits.next_if(|edit| edit.range.end <= end).is_none() {
                break;
            }
        }
        if adjusted.get(first_index).is_some_and(|first| needs_quotes(text, &scalar, first)) {
            let inner = adjusted.split_off(first_index);
            adjusted.push(quote_scalar(text, scalar.content, inner));
        }
    }
    adjusted.extend(edits.filter(|edit| edit.range.start >= previous_end));
    adjusted.retain(|edit| !edit.range.is_empty());
    adjusted
}

fn is_quoted(text: &str, range: &Range<usize>) -> bool {
    let before = text.get(..range.start).unwrap_or_default();
    let quote = text.get(range.end..).and_then(|after| after.chars().next());
    quote.is_some_and(|quote| matches!(quote, '"' | '\'') && before.ends_with(quote))
}

/// `None` if `text` is not valid YAML, or is only a scalar, as most prose is.
fn find_edited_scalars(text: &str, edits: &[Edit]) -> Option<Vec<Scalar>> {
    let mut scalars = Vec::new();
    let is_single_line = !text.contains('\n');
    let mut is_flow_stack = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        match event {
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                is_flow_stack.push(matches!(style, StructureStyle::Flow));
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => drop(is_flow_stack.pop()),
            Event::Scalar { style, .. } if !span.is_empty() => {
                let Range { start, end } = span.byte_range()?;
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let has_quotes = text.get(start..)?.starts_with(['"', '\'']) && !is_block(&style);
                let content = if has_quotes { start + 1..end - 1 } else { start..end };
                let next = edits.get(edits.partition_point(|edit| edit.range.end <= content.start));
                // A single line may parse as a mapping only because its secret has a colon in it.
                if is_single_line && next.is_some_and(|edit| edit.range.start < start) {
                    return None;
                }
                if next.is_some_and(|edit| edit.range.start < content.end) {
                    let in_flow_collection = *is_flow_stack.last()?;
                    scalars.push(Scalar { content, is_plain, in_flow_collection });
                }
            }
            _ => {}
        }
    }
    Some(scalars)
}

fn is_block(style: &ScalarStyle) -> bool {
    matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. })
}

fn needs_quotes(text: &str, scalar: &Scalar, first_edit: &Edit) -> bool {
    // A single line such as `Error: SECRET has expired` is a message, though it parses as YAML.
    let is_message =
        first_edit.range != scalar.content && first_line(head(text, 4096)).len() + 2 >= text.len();
    let starts_scalar = first_edit.range.start == scalar.content.start;
    scalar.is_plain && (scalar.in_flow_collection || starts_scalar && !is_message)
}

/// One edit that applies `inner` to a plain scalar and puts it in quotes.
fn quote_scalar(text: &str, content: Range<usize>, inner: Vec<Edit>) -> Edit {
    let scalar = text.get(content.clone()).unwrap_or_default();
    let relative = inner.into_iter().map(|Edit { range, .. }| {
        Edit::marker(range.start - content.start..range.end - content.start)
    });
    let redacted = apply(scalar, relative.collect()).unwrap_or_default();
    let with = if redacted.contains(['"', '\\']) {
        format!("'{}'", redacted.replace('\'', "''"))
    } else {
        format!("\"{redacted}\"")
    };
    Edit { range: content, with: with.into() }
}
