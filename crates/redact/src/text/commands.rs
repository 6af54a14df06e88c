//! Passwords that are known by their position in a command, a statement or a call.

use super::assignments::check_string;
use super::lines::starts_line;
use super::literals::{Extent, open_string};
use super::operators::skip_blanks;
use super::{MAX_CONTEXT_BYTES, Scan, Site};
use crate::names::NameKind;
use crate::slices::{
    SAMPLE_BYTES, first_line, head, is_one_of, last_line, prefix_while, range_in,
    strip_prefix_ignore_case, strip_suffix_ignore_case, text_after,
};
use crate::verdict::{Context, Syntax};

/// The programs and subcommands that take a password after each option.
const PASSWORD_OPTIONS: &[(&str, &[&str])] = &[
    ("-p", &["mysql", "mariadb", "sshpass", "login", "mongo"]),
    ("-P", &["sqlcmd", "bcp ", "mosquitto_", "ipmitool", "zip "]),
    ("-a", &["redis-cli", "valkey-cli"]),
    ("-w", &["ldap", "-password"]),
];

/// Reads the option at `offset`, such as the `-u` of `curl -u user:password`.
pub(super) fn read_short_option(scan: &mut Scan, offset: usize) {
    let rest = scan.get_text_from(offset);
    let (option, attached) = match rest.strip_prefix("--user") {
        Some(attached) => ("-u", attached.strip_prefix('=').unwrap_or(attached)),
        None => rest.split_at_checked(2).unwrap_or_default(),
    };
    let argument = skip_blanks(attached.strip_prefix("\",").unwrap_or(attached));
    let (argument, extent) = open_string(argument).unwrap_or((argument, Extent::Word(b"")));
    let earlier = scan.get_text_before(offset);
    // A command may be continued over several lines.
    let command = if earlier.contains("\\\n") || earlier.contains("\\\r\n") {
        earlier
    } else {
        last_line(earlier)
    };
    let context = Context::unnamed_password(Syntax::Setting);
    if matches!(option, "-u" | "-U") {
        let user_info = extent.read(head(argument, SAMPLE_BYTES));
        let Some((user, password)) = user_info.split_once(':').filter(|_| command.contains("curl"))
        else {
            return;
        };
        if password.is_empty() {
            scan.check(Context { kind: NameKind::Weak, ..context }, user);
        } else if !user.contains(['{', ' ']) {
            scan.check_value(
                context,
                text_after(argument, user).get(1..).unwrap_or_default(),
                extent,
            );
        }
        return;
    }
    let programs = PASSWORD_OPTIONS.iter().find(|(name, _)| *name == option);
    let takes_password =
        programs.is_some_and(|(_, names)| names.iter().any(|name| command.contains(name)));
    // With a space, MySQL's `-p` prompts for the password, and `docker run -p` publishes a port.
    let is_other = attached.starts_with(' ')
        && ["mysql", "mariadb", " run "].iter().any(|name| command.contains(name));
    if takes_password && !is_other && !argument.starts_with('-') {
        let is_attached_word = attached.starts_with(char::is_lowercase);
        let syntax = if is_attached_word { Syntax::Adjacent } else { Syntax::Setting };
        scan.check_value(Context { syntax, ..context }, argument, extent);
    }
}

/// Whether a password follows `word`, though that is not a credential's name.
pub(super) fn introduces_password(word: &str, after: &str) -> bool {
    word.eq_ignore_ascii_case("identified")
        || matches!(word, "--password-stdin" | "chpasswd" | "htpasswd" | "ConvertTo-SecureString")
        || after.starts_with('(')
            && (takes_user_and_password(word)
                || word.ends_with("getConnection")
                || is_jwt_function(word))
}

pub(super) fn read_introduced_password<'t>(scan: &mut Scan<'t>, site: Site<'t>) {
    let context = site.context(Syntax::Literal);
    if is_jwt_function(site.name) {
        let context = Context { kind: NameKind::Credential, ..context };
        if let Some(key) = find_second_argument(site.after) {
            check_string(scan, context, key);
        }
    } else if site.name == "ConvertTo-SecureString" {
        let mut words = first_line(head(site.after, MAX_CONTEXT_BYTES)).split_ascii_whitespace();
        if let Some(argument) = words.find(|word| !word.starts_with('-')) {
            let argument = scan.get_text_from(range_in(scan.text, argument).start);
            check_string(scan, context, argument);
        }
    } else if let Some(arguments) = site.after.strip_prefix('(') {
        // JDBC's `getConnection` takes a URL first.
        let url = head(arguments, SAMPLE_BYTES)
            .split(',')
            .next()
            .filter(|_| site.name.ends_with("getConnection"));
        let arguments =
            url.and_then(|url| text_after(arguments, url).strip_prefix(',')).unwrap_or(arguments);
        read_password_argument(scan, Site { name: "login", ..site }, arguments);
    } else if site.name == "htpasswd" {
        let words: Vec<_> =
            first_line(head(site.after, MAX_CONTEXT_BYTES)).split_ascii_whitespace().collect();
        let takes_password = words.iter().any(|word| word.starts_with('-') && word.contains('b'));
        if let Some(last) = words.last().filter(|_| takes_password) {
            scan.check(site.context(Syntax::Adjacent), last.trim_matches(['"', '\'']));
        }
    } else if let Some((_, piped)) = site.before.split_once("echo ") {
        let (piped, extent) = open_string(piped).unwrap_or((piped, Extent::Word(b"")));
        let input = extent.read(piped);
        let user_and_password = input.split_once(':').filter(|_| site.name == "chpasswd");
        scan.check(context, user_and_password.map_or(input, |(_, password)| password));
    } else {
        // `IDENTIFIED WITH plugin BY 'password'`
        let mut words = first_line(head(site.after, 64)).split(' ').take(5);
        let by = words.find(|word| word.eq_ignore_ascii_case("by"));
        let Some(value) = by.map(|by| skip_blanks(text_after(site.after, by))) else { return };
        // In lowercase, the words are usually prose.
        let is_uppercase = site.name == "IDENTIFIED";
        if value.starts_with('\'') || is_uppercase && value.starts_with('"') {
            check_string(scan, context, value);
        } else if is_uppercase {
            scan.check_value(site.context(Syntax::Adjacent), value, Extent::Word(b";"));
        }
    }
}

/// Whether the function takes a payload or a token, and then the signing key.
fn is_jwt_function(function: &str) -> bool {
    strip_prefix_ignore_case(function, "jwt.")
        .is_some_and(|method| matches!(method, "sign" | "verify" | "encode" | "decode"))
}

/// The text from the second argument on, in `call`, which starts with a parenthesis.
fn find_second_argument(call: &str) -> Option<&str> {
    let mut depth = 0_usize;
    for (index, byte) in head(call, MAX_CONTEXT_BYTES).bytes().enumerate() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.checked_sub(1).filter(|depth| *depth > 0)?,
            b',' if depth == 1 => return call.get(index + 1..).map(skip_blanks),
            _ => {}
        }
    }
    None
}

fn takes_user_and_password(function: &str) -> bool {
    let suffixes = ["auth", "login", "credential", "credentials", "authentication", "authenticate"];
    suffixes.iter().any(|suffix| strip_suffix_ignore_case(function, suffix).is_some())
}

/// The second argument of `basic_auth("user", "…")`, or of `auth=("user", "…")`.
pub(super) fn read_password_argument<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    arguments: &'t str,
) -> bool {
    let user =
        prefix_while(first_line(head(arguments, SAMPLE_BYTES)), |byte| !b",()".contains(&byte));
    let password = text_after(arguments, user).strip_prefix(',').map(skip_blanks);
    let context = Context::unnamed_password(Syntax::Adjacent);
    takes_user_and_password(site.name)
        && password.is_some_and(|text| check_string(scan, context, text))
}

/// The argument of `setPassword("…")`.
pub(super) fn read_call_arguments<'t>(
    scan: &mut Scan<'t>,
    site: Site<'t>,
    arguments: &'t str,
) -> bool {
    let method = site.name.rsplit('.').next().unwrap_or(site.name);
    let is_lookup = ["get", "read", "find", "has", "expect", "delete"]
        .iter()
        .any(|verb| strip_prefix_ignore_case(method, verb).is_some());
    // `passValue` starts with a verb, and `MODULE_PASS` is a compiler's macro.
    let is_other_pass = method.ends_with("_PASS")
        || method
            .strip_prefix("pass")
            .is_some_and(|rest| rest.starts_with(|next: char| next.is_uppercase() || next == '_'))
            && site.kind == NameKind::Ambiguous;
    !is_lookup && !is_other_pass && check_string(scan, site.context(Syntax::Adjacent), arguments)
}

/// Whether `name value` is a line of a file such as `redis.conf` or `.netrc`, or ends a command.
pub(super) fn is_directive(site: Site, rest: &str, value: &str) -> bool {
    let remainder = first_line(head(text_after(rest, value), MAX_CONTEXT_BYTES)).trim_ascii();
    let previous_words = || site.before.split_ascii_whitespace().rev();
    let is_set = previous_words()
        .take(2)
        .any(|word| is_one_of(word, &["login", "set", "setenv", "setx", "user", "username"]));
    is_set
        || matches!(remainder, "" | ";" | "\\")
            && (starts_line(site.before) || site.kind == NameKind::Password)
}
