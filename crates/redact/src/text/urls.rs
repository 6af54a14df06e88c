//! Credentials in URLs and connection strings.

use super::{MAX_CONTEXT_BYTES, Scan};
use crate::names::NameKind;
use crate::slices::{head, prefix_while, split_while, suffix_while, text_after};
use crate::verdict::{Context, Syntax};

/// Whether the name between `before` and `after` is that of a query's parameter.
pub(super) fn is_query_parameter(before: &str, after: &str) -> bool {
    after.starts_with('=') && (before.ends_with(['?', '&', '#']) || before.ends_with("&amp;"))
}

/// Reads the user information after the `://`, or before the `@tcp(`, at `offset`.
pub(super) fn read_user_info(scan: &mut Scan, offset: usize) {
    let rest = scan.get_text_from(offset);
    if rest.starts_with(":5432:") {
        return read_pgpass_line(scan, rest);
    }
    let user_info = match rest.strip_prefix("://") {
        Some(authority) => find_user_info(authority),
        None => Some(suffix_while(scan.get_text_before(offset), is_url_byte)),
    };
    let Some(user_info) = user_info else { return };
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let context = Context::unnamed_password(Syntax::Setting);
    // `${USER:-app}:${PASSWORD}` has colons of its own.
    let password =
        if user.contains('{') { user_info.split_once("}:").map_or("", |p| p.1) } else { password };
    if !scan.check(context, password) && matches!(password, "" | "x-oauth-basic") {
        // Some services take a token as the user name.
        scan.check(Context { kind: NameKind::Weak, ..context }, user);
    }
}

/// `host:5432:database:user:password`, from the port on.
fn read_pgpass_line<'t>(scan: &mut Scan<'t>, rest: &'t str) {
    let line = prefix_while(head(rest, MAX_CONTEXT_BYTES), is_url_byte);
    // An IPv6 address has more fields, or shorter ones.
    if let [_, _, _, _, password] = line.split(':').collect::<Vec<_>>().as_slice() {
        scan.check(Context::unnamed_password(Syntax::Adjacent), password);
    }
}

fn find_user_info(rest: &str) -> Option<&str> {
    let ends_host = |byte| !is_url_byte(byte) || matches!(byte, b'/' | b':' | b'?' | b'#');
    let host = prefix_while(head(rest, MAX_CONTEXT_BYTES), |byte| !ends_host(byte));
    let Some(after_colon) = text_after(rest, host).strip_prefix(':') else {
        return host.split_once('@').map(|(user, _)| user);
    };
    let (port, after_port) = split_while(head(after_colon, 8), |byte| byte.is_ascii_digit());
    if !port.is_empty() && after_port.starts_with(['/', '?']) || host.starts_with('[') {
        return None;
    }
    // A password may have a raw `@` or `/` in it, and a path may have an `@`.
    let ends_url = |(index, byte): (usize, u8)| {
        !is_url_byte(byte) || rest.as_bytes().get(index..index + 3) == Some(b"://")
    };
    let url = head(rest, rest.bytes().enumerate().position(ends_url).unwrap_or(rest.len()));
    let first_at = host.len() + url.get(host.len()..)?.find('@')?;
    let authority_end =
        url.get(first_at..)?.find(['/', ',']).map_or(url.len(), |end| first_at + end);
    url.get(..url.get(..authority_end)?.rfind('@')?)
}

fn is_url_byte(byte: u8) -> bool {
    byte > b' ' && !matches!(byte, b'"' | b'\'' | b'`' | b'\\')
}
