//! Columns of credentials: in CSV, Markdown, a database client's output, SQL and HTML.

use super::lines::{is_c_definition, strip_framing};
use super::literals::{is_expression, open_string};
use super::{MAX_CONTEXT_BYTES, Scan, Site};
use crate::names::NameKind;
use crate::slices::{
    QUOTES, first_line, head, last_line, range_in, strip_prefix_ignore_case, tail, text_after,
    text_before,
};
use crate::verdict::{Context, Syntax};

/// What may separate cells. Two spaces stand for any longer run of them.
const DELIMITERS: [&str; 6] = ["|", "│", "\t", ",", ";", "  "];

/// If the name at `site` is a cell of a table's header, reads the table's columns of credentials.
pub(super) fn read_column<'t>(scan: &mut Scan<'t>, site: Site<'t>) {
    let offset = range_in(scan.text, site.name).start;
    let Some(earlier) = scan.text.get(scan.table_end..offset) else { return };
    if strip_prefix_ignore_case(site.after, "</th>").is_some() {
        return read_html_table(scan, site, earlier);
    }
    let after = head(site.after, 40).trim_start_matches(QUOTES);
    let ends_cell = after.is_empty()
        || after.starts_with("  ")
        || after.trim_start_matches(' ').starts_with(['|', '│', '\t', ',', ';', ')', '\r', '\n']);
    if !ends_cell || is_c_definition(site.before) {
        return;
    }
    let line = first_line(scan.get_text_from(offset - last_line(earlier).len()));
    scan.table_end = range_in(scan.text, line).end;
    if !read_sql_rows(scan, line) {
        read_delimited_table(scan, line);
    }
}

fn read_delimited_table<'t>(scan: &mut Scan<'t>, header_line: &'t str) {
    let header = strip_framing(header_line).trim_start_matches(['+', ' ', '\t']);
    let mut rows = text_after(scan.text, header_line).lines().skip(1).peekable();
    let has_rule = rows.peek().is_some_and(|row| is_rule(row));
    let delimiter = DELIMITERS.into_iter().find(|delimiter| header.trim_end().contains(delimiter));
    let Some(delimiter) = delimiter.or(has_rule.then_some("|")) else { return };
    let names = split_cells(header, delimiter);
    // A list in code has spaces after its commas, or ends with one.
    let is_csv = matches!(delimiter, "," | ";");
    if is_csv && (header.contains(", ") || header.contains("; ") || names.last() == Some(&"")) {
        return;
    }
    let is_header = names.iter().all(|name| is_column_name(name))
        && (has_rule || !is_body_row(scan, header_line));
    let has_row_headers = names.len() == 2 || !is_csv && header.starts_with(['|', '│']);
    if has_row_headers && !(has_rule && is_header) {
        read_row_header(scan, &names);
    }
    // Without a rule, aligned text may be code, and a single name may be a member of a union type.
    let is_aligned_code = delimiter == "  "
        && !header.starts_with(char::is_uppercase)
        && header_line.starts_with('\t');
    let name_count = names.iter().filter(|name| !name.is_empty()).count();
    if !is_header || !has_rule && (is_aligned_code || name_count < 2) {
        return;
    }
    let syntax = if has_rule || delimiter != "  " { Syntax::Setting } else { Syntax::Adjacent };
    let columns = classify_columns(scan, &names, syntax);
    let is_framed = header_line.len() != strip_framing(header_line).len();
    for row in rows.filter(|row| !is_rule(row)).take_while(|_| !columns.is_empty()) {
        let row = if is_framed { strip_framing(row) } else { row };
        let mut cells = split_cells(row.trim_start_matches(['+', ' ', '\t']), delimiter);
        if delimiter == "  " && cells.len() != names.len() {
            cells = row.split_ascii_whitespace().collect();
            // A data frame's rows start with an index that has no header.
            cells.drain(..usize::from(cells.len() == names.len() + 1));
        }
        if cells.len() != names.len() || row.trim_ascii().is_empty() {
            return;
        }
        scan.table_end = range_in(scan.text, row).end;
        if has_row_headers {
            read_row_header(scan, &cells);
        }
        check_cells(scan, &columns, &cells);
    }
}

/// Whether `line` continues a Markdown table, so that its cells are not the names of columns.
fn is_body_row(scan: &Scan, line: &str) -> bool {
    let earlier = tail(text_before(scan.text, line), 2 * MAX_CONTEXT_BYTES);
    let previous = last_line(earlier.strip_suffix('\n').unwrap_or(earlier));
    line.starts_with('|') && previous.starts_with('|')
}

/// A table may have a row for each setting, with the value after the name.
fn read_row_header<'t>(scan: &mut Scan<'t>, cells: &[&'t str]) {
    for (name, value) in cells.iter().zip(cells.iter().skip(1)) {
        if let Some(kind) = scan.redactor.fields.classify_name(name)
            && is_column_name(name)
            && !is_expression(value)
            && !value.contains(' ')
            && kind != NameKind::Configured
        {
            scan.check(Context { name, kind, syntax: Syntax::Adjacent }, value);
        }
    }
}

fn is_column_name(cell: &str) -> bool {
    let is_name_character = |each: char| each.is_alphanumeric() || " _-./#()*?".contains(each);
    cell.len() <= 40
        && !cell.starts_with('(')
        && cell.chars().all(is_name_character)
        && cell.matches(' ').count() <= 3
}

/// Whether a line only draws a border: `|---|---|`, `+====+`, `├──┼──┤`.
fn is_rule(line: &str) -> bool {
    let is_border = |each: char| "-=+|: ".contains(each) || ('─'..='╿').contains(&each);
    let line = strip_framing(line);
    line.chars().all(is_border) && line.contains(['-', '=', '─', '━', '═'])
}

/// The cells of a row, without their padding and quotes.
fn split_cells<'t>(row: &'t str, delimiter: &str) -> Vec<&'t str> {
    let mut cells = Vec::new();
    let mut rest = Some(row.trim_end_matches(' '));
    while let Some(text) = rest.map(|rest| rest.trim_start_matches(' ')) {
        let quoted = open_string(text).map(|(content, extent)| extent.read(content));
        let unread = quoted.map_or(text, |cell| text_after(text, cell));
        let (unquoted, next) =
            unread.split_once(delimiter).map_or((unread, None), |(a, b)| (a, Some(b)));
        cells.push(quoted.unwrap_or(unquoted.trim_ascii()));
        rest = next;
    }
    cells
}

fn classify_columns<'t>(
    scan: &Scan,
    names: &[&'t str],
    syntax: Syntax,
) -> Vec<(usize, Context<'t>)> {
    let classify = |(index, name): (usize, &&'t str)| {
        Some((index, Context { name, kind: scan.redactor.fields.classify_name(name)?, syntax }))
    };
    names.iter().enumerate().filter_map(classify).collect()
}

fn check_cells<'t>(scan: &mut Scan<'t>, columns: &[(usize, Context)], cells: &[&'t str]) {
    for (index, context) in columns {
        if let Some(cell) = cells.get(*index).filter(|cell| !is_expression(cell)) {
            scan.check(*context, cell);
        }
    }
}

/// Reads `INSERT INTO t (columns) VALUES (…), (…)` or `COPY t (columns) FROM stdin;`.
fn read_sql_rows<'t>(scan: &mut Scan<'t>, line: &'t str) -> bool {
    let Some((list, _)) = line.split_once(')') else { return false };
    let Some((_, list)) = list.rsplit_once('(') else { return false };
    let statement = text_after(scan.text, list).get(1..).unwrap_or_default().trim_ascii_start();
    let names = split_cells(list, ",");
    let columns = classify_columns(scan, &names, Syntax::Setting);
    if statement.starts_with("FROM stdin;") {
        for row in statement.lines().skip(1) {
            let cells: Vec<_> = row.split('\t').collect();
            if cells.len() != names.len() || row == "\\." {
                break;
            }
            check_cells(scan, &columns, &cells);
            scan.table_end = range_in(scan.text, row).end;
        }
        return true;
    }
    let Some(mut rest) = strip_prefix_ignore_case(statement, "values") else { return false };
    while let Some(tuple) = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']).strip_prefix('(')
    {
        let (literals, after) = split_sql_tuple(tuple);
        check_cells(scan, &columns, &literals);
        rest = after;
        scan.table_end = scan.table_end.max(scan.text.len() - rest.len());
    }
    true
}

/// The string literal of each value in a tuple, and the text after the tuple.
fn split_sql_tuple(mut rest: &str) -> (Vec<&str>, &str) {
    let (mut literals, mut literal, mut depth) = (Vec::new(), None, 0_usize);
    while let Some(index) = rest.find(['\'', '"', ',', '(', ')', ';']) {
        let token = rest.get(index..).unwrap_or_default();
        rest = token.get(1..).unwrap_or_default();
        if let Some((content, extent)) = open_string(token) {
            let value = extent.read(content);
            literal = literal.or(Some(value));
            rest = text_after(content, value).get(1..).unwrap_or_default();
            continue;
        }
        match (token.as_bytes().first(), depth) {
            (Some(b'('), _) => depth += 1,
            (Some(b')'), 1..) => depth -= 1,
            (Some(b','), 1..) => {}
            (Some(b','), 0) => literals.push(literal.take().unwrap_or_default()),
            _ => break,
        }
    }
    literals.extend(literal);
    (literals, rest)
}

fn read_html_table<'t>(scan: &mut Scan<'t>, site: Site<'t>, earlier: &'t str) {
    let header_start = earlier.rsplit_once("<tr").map_or(earlier, |(_, row)| row);
    let rest = scan.get_text_from(range_in(scan.text, header_start).start);
    let table = rest.split_once("</table").map_or(rest, |(table, _)| table);
    scan.table_end = range_in(scan.text, table).end.max(range_in(scan.text, site.name).end);
    let mut rows = table.split("<tr").map(|row| {
        let cells = row.split("<t").skip(1).filter_map(|cell| cell.split_once('>'));
        cells
            .map(|(_, cell)| first_line(cell.split('<').next().unwrap_or(cell).trim_ascii()))
            .collect::<Vec<_>>()
    });
    let names = rows.next().unwrap_or_default();
    let columns = classify_columns(scan, &names, Syntax::Setting);
    read_row_header(scan, &names);
    rows.filter(|cells| cells.len() == names.len())
        .for_each(|cells| check_cells(scan, &columns, &cells));
}
