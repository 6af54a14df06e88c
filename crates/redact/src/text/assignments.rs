//! Reading the value that an operator, a tag or a space binds to a name.

use super::literals::{Extent, is_expression, is_identifier, open_string};
use super::operators::{Operator, has_quoted_name, read_operator, skip_blanks};
use super::{MAX_CONTEXT_BYTES, Scan, Site, blocks, commands, lines, urls};
use crate::edits::Edit;
use crate::names::{NameKind, is_cookie_name};
use crate::slices::{
    BLANKS, QUOTES, SAMPLE_BYTES, first_line, head, is_identifier_byte, is_one_of, prefix_while,
    range_in, split_while, strip_prefix_ignore_case, text_after,
};
use crate::values::{ValueKind, classify_value};
use crate::verdict::{Context, Syntax, is_cookie_list};

/// Removes the value of the name at `site` if it is a secret, and returns whether it was.
pub(super) fn read_value<'t>(scan: &mut Scan<'t>, site: Site<'t>) -> bool {
    let Some((operator, rest)) = read_operator(site) else { return false };
    match operator {
        // The token of a status badge is meant to be published.
        Operator::TightEquals if site.before.ends_with(".svg?") => false,
        Operator::TightEquals if site.before.ends_with("alias ") => false,
        // `go test` reports a result in this form.
        Operator::Colon if site.name == "PASS" && site.before.ends_with("--- ") => false,
        Operator::TightEquals if urls::is_query_parameter(site.before, site.after) => {
            scan.check_value(site.context(Syntax::Setting), rest, Extent::Word(b"&;#)>]<"))
        }
        Operator::TightEquals | Operator::Assignment | Operator::Colon => {
            read_assigned(scan, site, operator, rest)
        }
        Operator::Operand => check_string(scan, site.context(Syntax::Adjacent), rest),
        Operator::ShellDefault => {
            scan.check_value(site.context(Syntax::Setting), rest, Extent::Word(b"}"))
        }
        Operator::Tag => read_element_text(scan, site.context(Syntax::Setting), rest),
        Operator::Call => commands::read_call_arguments(scan, site, rest),
        Operator::Space => match skip_type_annotation(rest) {
            Some(value) => check_string(scan, site.context(Syntax::Literal), value),
            None => read_after_space(scan, site, rest),
        },
    }
}

/// The text after the `=` of `: &str = "…"`, `string = "…"` or `[32] = "…"`.
fn skip_type_annotation(text: &str) -> Option<&str> {
    let text = text.strip_prefix("{ get; set; }").unwrap_or(text);
    let is_type_byte = |byte| is_identifier_byte(byte) || b" &'<>[]()?|.:*".contains(&byte);
    let annotation = prefix_while(head(text, 40), is_type_byte);
    let value = text.get(annotation.len()..)?.strip_prefix('=')?;
    let is_type = annotation.ends_with([' ', ']']) || is_one_of(annotation, &["str", "string"]);
    let value = skip_blanks(value);
    (is_type && annotation.matches(' ').count() <= 3 && open_literal(value).is_some())
        .then_some(value)
}

/// Like `open_string`, but also inside conversions such as `Some("…")` and `[]byte("…")`.
fn open_literal(text: &str) -> Option<(&str, Extent, Syntax)> {
    if let Some((content, extent)) = open_string(text) {
        return Some((content, extent, Syntax::Literal));
    }
    let call = text.strip_prefix("new ").unwrap_or(text);
    let is_callee_byte = |byte| is_identifier_byte(byte) || b".:[]!(&".contains(&byte);
    let callee = prefix_while(head(call, 48), is_callee_byte);
    let callee = callee.get(..callee.rfind(['(', '['])? + 1)?;
    let (content, extent) = open_string(call.get(callee.len()..)?)?;
    // The argument of a look-up is a name, which may have digits in it.
    let lowercase = callee.to_ascii_lowercase();
    let is_conversion = ["str", "secret", "some", "byte", "from", "new", "of("]
        .iter()
        .any(|part| lowercase.contains(part));
    let is_lookup = ["get", "env", "read"].iter().any(|part| lowercase.contains(part));
    (callee == "(" || callee == "[" || is_conversion && !is_lookup).then_some((
        content,
        extent,
        Syntax::Adjacent,
    ))
}

pub(super) fn check_string<'t>(scan: &mut Scan<'t>, context: Context, text: &'t str) -> bool {
    open_literal(text).is_some_and(|(content, extent, syntax)| {
        let syntax = if syntax == Syntax::Adjacent { syntax } else { context.syntax };
        scan.check_value(Context { syntax, ..context }, content, extent)
    })
}

pub(super) fn read_element_text<'t>(scan: &mut Scan<'t>, context: Context, rest: &'t str) -> bool {
    let leading = prefix_while(head(rest, MAX_CONTEXT_BYTES), |byte| byte.is_ascii_whitespace());
    let rest = rest.get(leading.len()..).unwrap_or(rest);
    if let Some(data) = rest.strip_prefix("<![CDATA[") {
        let value = first_line(head(data, 4 * SAMPLE_BYTES)).split_once("]]>");
        return value.is_some_and(|(value, _)| scan.check(context, value));
    }
    // `<password>` with no closing tag is a placeholder in a usage message.
    let (content, after) = split_while(head(rest, SAMPLE_BYTES), |byte| byte != b'<');
    let is_closed = after.starts_with("</") || after.is_empty() && !content.contains([' ', '\n']);
    is_closed && scan.check_value(context, rest, Extent::Until(b"<"))
}

fn read_assigned<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    operator: Operator,
    rest: &'t str,
) -> bool {
    let rest = if operator == Operator::Colon { skip_yaml_properties(rest) } else { rest };
    if let Some(tuple) = rest.strip_prefix('(')
        && commands::read_password_argument(scan, site, tuple)
    {
        return true;
    }
    let is_member = has_quoted_name(site);
    let starts_line = lines::starts_line(site.before.trim_end_matches(QUOTES));
    if open_literal(rest).is_some() {
        return read_assigned_string(scan, site, operator, rest);
    }
    if let Some(value) = skip_type_annotation(rest).filter(|_| operator == Operator::Colon) {
        return check_string(scan, site.context(Syntax::Literal), value);
    }
    if blocks::read_block(scan, site, rest, starts_line && operator == Operator::Colon) {
        return true;
    }
    if is_member && operator == Operator::Colon && site.after.starts_with('"') {
        return read_json_number(scan, site, rest);
    }
    if is_cookie_name(site.name) && operator == Operator::Colon && is_cookie_list(rest) {
        return scan.check_value(site.context(Syntax::Setting), rest, Extent::Until(b""));
    }
    let is_variable = operator == Operator::TightEquals && !site.name.contains(char::is_lowercase);
    let extent = match site.before.bytes().next_back() {
        _ if starts_line && !is_in_connection_string(rest) => Extent::Line,
        Some(b'&') => Extent::Word(b"&"),
        Some(b'(' | b'{' | b',') => Extent::Word(b",;)}"),
        Some(b';') => Extent::Word(b";"),
        _ if is_in_connection_string(rest) || site.before.ends_with("; ") => Extent::Word(b";"),
        _ => Extent::Word(b""),
    };
    let value = extent.read(head(rest, SAMPLE_BYTES));
    if site.kind != NameKind::Configured
        && is_expression(rest)
        && !(is_variable && is_dotted(value))
    {
        return false;
    }
    let trimmed = trim_enclosing_punctuation(site.before, value, extent);
    let is_punctuated = trimmed.len() < value.len();
    let may_be_code = is_identifier(trimmed)
        && !is_variable
        && !site.name.starts_with('-')
        && (is_punctuated
            || site.before.ends_with(['(', '{', ',', '$'])
            || is_member_access(site.name));
    if may_be_code && site.kind != NameKind::Configured && is_credential_type(trimmed) {
        return false;
    }
    let context = match operator {
        _ if may_be_code && !has_irregular_digits(trimmed) => {
            Context { kind: demote(site.kind), ..site.context(Syntax::Adjacent) }
        }
        _ if !is_identifier(trimmed) && !trimmed.contains(' ') && starts_line => {
            site.context(Syntax::Setting)
        }
        Operator::TightEquals if is_variable || !site.before.ends_with("  ") => {
            site.context(Syntax::Setting)
        }
        Operator::Colon if starts_line && !is_type_name(trimmed) => site.context(Syntax::Setting),
        _ => site.context(Syntax::Adjacent),
    };
    if is_punctuated {
        return scan.check(context, trimmed);
    }
    // In `PGPASSWORD=value psql -h db`, the rest of the line is a command.
    let may_precede_command = is_variable && extent == Extent::Line && value.contains(' ');
    scan.check_value(context, rest, extent)
        || may_precede_command
            && scan.check_value(site.context(Syntax::Adjacent), rest, Extent::Word(b""))
}

/// Whether an identifier names a credential too, as `Ed448PrivateKey` does.
fn is_credential_type(identifier: &str) -> bool {
    ["Key", "Token", "Secret", "Password", "Credentials"]
        .iter()
        .any(|word| identifier.ends_with(word))
}

/// The text after an anchor or a tag, as in `password: &database value`.
fn skip_yaml_properties(text: &str) -> &str {
    let (property, rest) = split_while(head(text, 64), |byte| byte > b' ');
    let is_property = property.starts_with("!!") || property.starts_with('&') && property != "&mut";
    match text.get(property.len() + 1..) {
        Some(value)
            if is_property
                && !property.contains('\'')
                && rest.starts_with(' ')
                && !value.starts_with('=') =>
        {
            value
        }
        _ => text,
    }
}

fn read_assigned_string<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    operator: Operator,
    rest: &'t str,
) -> bool {
    let is_member = has_quoted_name(site);
    // In `"bad token: " + error`, the quote ends a string.
    if !is_member && let Some((content, extent @ Extent::Quoted(quote))) = open_string(rest) {
        let value = extent.read(head(content, SAMPLE_BYTES));
        let is_code = value.starts_with([' ', '+', ',', ')', '.', ';', '}', ']', '\\', '>', '%']);
        let is_closed = content.get(value.len()..).is_some_and(|after| after.starts_with(QUOTES));
        let is_cut = value.len() + 4 >= SAMPLE_BYTES || value.len() == content.len();
        if !is_closed && !is_cut || is_code && is_inside_string(site.before, quote) {
            return false;
        }
    }
    let is_setting = match operator {
        Operator::TightEquals => {
            !site.name.contains(char::is_lowercase) || site.name.starts_with('-')
        }
        // In an object literal, a comma or a brace follows.
        Operator::Colon => {
            let mut lines = head(rest, SAMPLE_BYTES).lines();
            !lines.next().is_some_and(|line| line.contains([',', ')', '}']))
                && !lines.next().is_some_and(|line| line.trim_ascii_start().starts_with(['}', ')']))
        }
        _ => false,
    };
    let is_setting = is_setting && !is_member;
    check_string(
        scan,
        site.context(if is_setting { Syntax::Setting } else { Syntax::Literal }),
        rest,
    )
}

fn is_inside_string(line_start: &str, quote: u8) -> bool {
    line_start.bytes().filter(|byte| *byte == quote).count() % 2 == 1
        || line_start.len() + 4 >= MAX_CONTEXT_BYTES
}

/// In JSON, the marker needs quotes where a number stood.
fn read_json_number<'t>(scan: &mut Scan<'t>, site: Site<'t>, rest: &'t str) -> bool {
    let (digits, after) = split_while(head(rest, SAMPLE_BYTES), |byte| byte.is_ascii_digit());
    let is_whole = after.is_empty() || after.starts_with([',', '}', ' ', '\r', '\n']);
    let secrets = site.context(Syntax::Literal).find_secrets(digits, scan.redactor.secrets);
    let is_secret = is_whole && !secrets.is_empty();
    scan.edits.extend(is_secret.then(|| Edit::string(range_in(scan.text, digits))));
    is_secret
}

/// Whether another `Name=value` follows after a semicolon.
fn is_in_connection_string(rest: &str) -> bool {
    let next = first_line(head(rest, SAMPLE_BYTES)).split_once(';').map(|(_, next)| next);
    let name = next.and_then(|next| next.split_once('=')).map(|(name, _)| name);
    name.is_some_and(|name| {
        name.len() > 2 && name.bytes().all(|b| b.is_ascii_alphabetic() || b == b' ')
    })
}

/// Drops the punctuation that belongs to the sentence or the call around a value.
fn trim_enclosing_punctuation<'t>(before: &str, value: &'t str, extent: Extent) -> &'t str {
    let is_random_line = extent == Extent::Line && !is_identifier(value);
    if is_random_line || value.len() + 4 >= SAMPLE_BYTES {
        return value;
    }
    let mut trimmed = value.trim_end_matches([',', ';']);
    for (open, close) in [('{', '}'), ('[', ']'), ('(', ')'), ('<', '>')] {
        if before.contains(open) || is_identifier(trimmed) && !has_irregular_digits(trimmed) {
            trimmed = trimmed.trim_end_matches(close);
        }
    }
    if extent == Extent::Line { trimmed } else { trimmed.trim_end_matches(['.', ':']) }
}

/// An identifier has at most a short number at its end, as `key2` and `sha256` do.
fn has_irregular_digits(value: &str) -> bool {
    let stem = value.trim_end_matches(char::is_numeric);
    value.len() - stem.len() > 3
        || stem.split(char::is_numeric).filter(|run| !run.is_empty()).count() > 2
}

fn demote(kind: NameKind) -> NameKind {
    if kind == NameKind::Configured { kind } else { NameKind::Weak }
}

fn is_dotted(value: &str) -> bool {
    value.bytes().all(|byte| is_identifier_byte(byte) || byte == b'.')
        && value.contains(char::is_numeric)
}

fn is_member_access(name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(owner, _)| owner.len() == 1 || is_one_of(owner, &["self", "this"]))
}

fn is_type_name(value: &str) -> bool {
    const PRIMITIVES: &[&str] =
        &["uint32", "uint64", "int32", "int64", "float32", "float64", "bytes32"];
    let is_camel_case = value.starts_with(char::is_uppercase) && is_identifier(value);
    is_camel_case || is_one_of(value, PRIMITIVES) || value.contains(" | ")
}

/// `--password X`, `PASSWORD 'X'`, `Bearer X`, `the password is X`, and a table's row.
fn read_after_space<'t>(scan: &mut Scan<'t>, site: Site<'t>, rest: &'t str) -> bool {
    // `The key for staging is …`
    let complement = first_line(head(rest, 48)).strip_prefix("for ");
    let subject = complement.and_then(|text| text.split_once(" is ").or(text.split_once(": ")));
    if let Some((subject, _)) = subject {
        let value = text_after(rest, subject).trim_start_matches(':').trim_start_matches(" is");
        let word = Extent::Word(b"").read(head(skip_blanks(value), SAMPLE_BYTES));
        let word = trim_enclosing_punctuation(site.before, word, Extent::Word(b""));
        return !is_expression(word) && scan.check(site.context(Syntax::Adjacent), word);
    }
    let word = prefix_while(head(rest, 8), |byte| byte > b' ');
    let is_verb = matches!(site.name, "pass" | "Pass");
    let is_option =
        site.name.starts_with('-') || site.name.starts_with(char::is_uppercase) && !is_verb;
    let is_link = is_one_of(word, &["is", "is:", "was", "->", "--body", "--value"])
        || word.eq_ignore_ascii_case("to") && !is_verb;
    let rest = if is_link { skip_blanks(rest.get(word.len()..).unwrap_or(rest)) } else { rest };
    let rest = strip_prefix_ignore_case(rest, "now ").unwrap_or(rest);
    if let Some((content, extent)) = open_string(rest) {
        let value = extent.read(head(content, SAMPLE_BYTES));
        let syntax = if is_option && !is_link { Syntax::Literal } else { Syntax::Adjacent };
        let is_code =
            value.starts_with([' ', '+', ',', ')', '.', ';']) && site.before.contains(QUOTES);
        return !is_code && scan.check_value(site.context(syntax), content, extent);
    }
    let extent = Extent::Word(b"");
    let value = extent.read(head(rest, SAMPLE_BYTES));
    if value.starts_with("--")
        || is_expression(rest)
        || lines::is_c_definition(site.before)
        || site.kind == NameKind::Configured && !is_option
    {
        return false;
    }
    // In prose, any term may follow a name: `password SHA-256`, `token (RFC6750)`.
    let is_command = site.name.starts_with('-')
        || is_link
        || site.after.starts_with(BLANKS) && commands::is_directive(site, rest, value);
    let kind = if is_command { site.kind } else { NameKind::Weak };
    let trimmed = if site.name.starts_with('-') && !site.before.contains(['[', '(']) {
        value
    } else {
        trim_enclosing_punctuation(site.before, value, extent)
    };
    let context = Context { kind, ..site.context(Syntax::Adjacent) };
    if !is_command && (classify_value(trimmed) != ValueKind::Random || site.kind == NameKind::Weak)
    {
        return false;
    }
    if trimmed.len() < value.len() {
        scan.check(context, trimmed)
    } else {
        scan.check_value(context, rest, extent)
    }
}
