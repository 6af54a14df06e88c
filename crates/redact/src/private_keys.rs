//! The extent of a PEM private key, which may be cut short, quoted in code or shown in a diff.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::patterns::compile;
use crate::slices::{head, is_base64_byte, range_in, split_while, text_after, text_before};
use crate::words::Randomness;

/// The longest text between two lines of a key: indentation, quotes, a file name and a line number.
const MAX_GAP_BYTES: usize = 160;
const MIN_LINE_BYTES: usize = 32;

/// A key whose lines are separated only by whitespace or its escapes.
static PLAIN_BODY: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?x) ^
        (?: (?:\s|\\+[nr])+ (?:Proc-Type|DEK-Info|Version|Comment): [\w\x20,.()]* (?:-[\w,]+)* )*
        (?: (?:\s|\\+[nr])* (?:[A-Za-z0-9+/=]|\\+/){16,} )+
        (?: (?: (?:\s|\\+[nr])+ [A-Za-z0-9+/=]+ ){0,2} (?:\s|\\+[nr])* -----END[A-Z0-9\x20]+-----
          | \r?\n [A-Za-z0-9+/=]+ (?: $ | \.\.\. )
        )?
        ",
    )
});

/// What to remove of the key that starts with `header`: the whole block if nothing else is in it,
/// and otherwise the base64 of each line.
pub(super) fn find_key_material<'t>(text: &'t str, header: &'t str) -> Vec<&'t str> {
    let rest = text_after(text, header);
    let Range { start, end } = range_in(text, header);
    let body = PLAIN_BODY.find(rest.as_bytes()).and_then(|body| rest.get(body.range()));
    let block = body.and_then(|body| text.get(start..end + body.len()));
    // The marker of a diff's line is a character of base64 too.
    let block = block.filter(|_| !text_before(text, header).ends_with('+'));
    if let Some(block) = block.filter(|block| block.ends_with("-----")) {
        return vec![block];
    }
    let lines = find_base64_lines(rest);
    // A key that was cut short is a block too.
    let covers = |block: &str, line: &str| range_in(text, line).end <= start + block.len();

    match (block, lines.last()) {
        (Some(block), Some(last)) if covers(block, last) => vec![block],
        _ => lines,
    }
}

fn find_base64_lines(mut rest: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = Vec::new();
    let mut gap_start = rest;
    loop {
        let (separator, start) = split_while(head(rest, MAX_GAP_BYTES), |b| !is_base64_byte(b));
        let gap = gap_start.get(..gap_start.len() - rest.len() + separator.len()).unwrap_or(rest);
        if start.is_empty() || gap.len() > MAX_GAP_BYTES || separator.contains("-----") {
            return lines;
        }
        let (run, after) = split_while(text_after(rest, separator), is_base64_byte);
        let line = match separator.as_bytes() {
            // The run starts with the letter of an escape, or with the marker of a diff.
            [.., b'\\'] => run.get(1..).unwrap_or(run),
            [.., b'\n'] if run.len() % 4 == 1 => run.strip_prefix('+').unwrap_or(run),
            _ => run,
        };
        let is_last = !lines.is_empty() && is_last_line(line, after);
        if is_last || line.len() >= MIN_LINE_BYTES && is_key_line(line) {
            lines.push(line);
            gap_start = after;
        }
        rest = after;
    }
}

fn is_key_line(line: &str) -> bool {
    line.contains(char::is_uppercase) && Randomness::measure(head(line, 64)).is_high()
}

/// The last line may be short. It is known by the footer on the line after it.
fn is_last_line(line: &str, after: &str) -> bool {
    let gap = head(after, MAX_GAP_BYTES).split_once("-----END").map(|(gap, _)| gap);
    let line_break_count = |gap: &str| gap.matches('\n').count().max(gap.matches("\\n").count());
    line.len() >= 4
        && line.len().is_multiple_of(4)
        && after.starts_with(['\r', '\n', '\\', '"', '\''])
        && gap.is_some_and(|gap| line_break_count(gap) == 1)
}
