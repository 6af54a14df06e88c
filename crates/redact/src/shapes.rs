//! Tokens and private keys that are known by their shape alone.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;
use toolshed_mcp::byte_scanner::{Sieve, any_of};
use wide::u8x16;

use super::private_keys;
use crate::patterns::compile;
use crate::slices::{
    SAMPLE_BYTES, head, is_base64_byte, suffix_while, tail, text_after, text_before,
};
use crate::words::{Randomness, is_masked};

// Each shape starts with a literal, which lets the search skip ahead, and none can fail after an
// unbounded run, which keeps repeated searches linear. The search skips by its shortest literal, so
// the shapes with a short prefix are only tried where `keywords` has found that prefix.
static WITH_SHORT_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?x) ^ (?:
          SG\.[\w-]{22}\.[\w-]{40,}                                      # SendGrid
        | sk-[\w-]{20,} | hf_[A-Za-z0-9]{30,}                            # model providers
        | eyJ[\w-]{8,}(?:\.[\w-]+){0,4}                                  # JWT, JWE
        )",
    )
});

static WITH_LONG_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?x)
          A(?:KIA|SIA)[A-Z0-9]{16}\b                                     # AWS
        | AIza[\w-]{35,} | ya29\.[\w.-]{20,} | GOCSPX-[\w-]{20,}         # Google
        | do[por]_v1_[a-f0-9]{40,} | dapi[a-f0-9]{32,} | hvs\.[\w-]{24,} # DigitalOcean, Databricks, Vault
        | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{22,}                # GitHub
        | gl(?:pat|rt|dt)-[\w-]{20,} | ATATT3[\w=-]{30,}                 # GitLab, Atlassian
        | npm_[A-Za-z0-9]{36,} | pypi-AgE[\w-]{40,}                      # package registries
        | xox[abeprs]-[A-Za-z0-9-]{10,} | xapp-\d-[A-Za-z0-9-]{10,}      # Slack
        | hooks\.slack\.com/services/[\w/]{20,}
        | discord\.com/api/webhooks/[\w/-]{40,}
        | [sr]k_(?:live|test)_[A-Za-z0-9]{16,} | whsec_[A-Za-z0-9+/]{24,} # Stripe
        | shp(?:at|ss|ca)_[a-fA-F0-9]{32,} | sq0(?:atp|csp)-[\w-]{22,}   # Shopify, Square
        | gsk_[A-Za-z0-9]{40,} | xai-[A-Za-z0-9]{40,}                    # model providers
        | AGE-SECRET-KEY-1[A-Z0-9]{58}
        | LS0tLS1CRUdJTi[A-Za-z0-9+/]{66,}=*                             # PEM in base64
        | -----BEGIN\x20[A-Z0-9\x20]{0,20}PRIVATE\x20KEY(?:\x20BLOCK)?-----
        ",
    )
});

/// Whether `find_tokens` could find anything.
pub(super) fn may_occur_in(text: &str) -> bool {
    /// More than the headers of a private key, which precede its first long run.
    const BYTES_BEFORE: usize = 256;
    /// More than the shortest match of any shape.
    const BYTES_AFTER: usize = 96;
    // Every token has 16 bytes in a row from `+` to `z`, with no backslash. Prose seldom has, and a
    // search for that takes a third of the time.
    let in_token = |lanes: u8x16| {
        let in_range = (lanes - u8x16::splat(b'+')).simd_le(u8x16::splat(b'z' - b'+'));
        in_range ^ any_of(*b"\\")(lanes)
    };
    let sieve = Sieve::new(text, in_token);
    let (mut searched_end, mut window_bytes) = (0, BYTES_AFTER);
    while let Some(start) = sieve.find_run(searched_end) {
        // Where such runs are dense, the windows grow.
        let is_dense = start < searched_end + BYTES_BEFORE;
        window_bytes = if is_dense { window_bytes.saturating_mul(2) } else { BYTES_AFTER };
        searched_end = text.len().min(start.saturating_add(window_bytes));
        let window = start.saturating_sub(BYTES_BEFORE)..text.len().min(searched_end + BYTES_AFTER);
        if WITH_LONG_PREFIX.is_match(text.as_bytes().get(window).unwrap_or_default()) {
            return true;
        }
    }
    false
}

/// The private keys, and the tokens with a long prefix.
pub(super) fn find_tokens(text: &str) -> Vec<&str> {
    let mut secrets = Vec::new();
    for found in WITH_LONG_PREFIX.find_iter(text.as_bytes()) {
        match text.get(found.range()) {
            Some(header) if header.starts_with("-----") => {
                secrets.extend(private_keys::find_key_material(text, header));
            }
            token => secrets.extend(token.filter(|token| is_token(text, token))),
        }
    }
    secrets
}

/// What has the shape of a token with a short prefix at `offset`. `is_token` confirms it.
pub(super) fn match_short_prefix(text: &str, offset: usize) -> Option<&str> {
    let (before, rest) = text.split_at_checked(offset)?;
    starts_word(before).then(|| rest.get(WITH_SHORT_PREFIX.find(rest.as_bytes())?.range()))?
}

/// Tells tokens from slugs, placeholders and base64 that begin the same way.
pub(super) fn is_token(text: &str, token: &str) -> bool {
    let is_plausible = match token.as_bytes() {
        [b'e', b'y', b'J', ..] => token.matches('.').count() >= 2,
        [b'L', b'S', b'0', ..] => is_encoded_private_key(token),
        [b's', b'k', b'-', ..] => token.split(['-', '_']).any(is_long_and_random),
        [b'x', b'o', b'x', ..] => token.contains(char::is_numeric),
        _ => true,
    };
    // Long random text has a run of equal letters now and then, so only the start is tested.
    is_plausible
        && !is_masked(head(token, SAMPLE_BYTES))
        && starts_word(text_before(text, token))
        && !is_inside_base64(text, token)
}

pub(super) fn has_private_key_header(text: &str) -> bool {
    head(text, 60).contains("PRIVATE KEY")
}

pub(super) fn is_encoded_private_key(base64: &str) -> bool {
    let start = BASE64_STANDARD.decode(head(base64, 60)).unwrap_or_default();
    str::from_utf8(&start).is_ok_and(has_private_key_header)
}

fn is_long_and_random(part: &str) -> bool {
    part.len() >= 16
        && (part.contains(char::is_numeric) || Randomness::measure(head(part, 64)).is_high())
}

fn starts_word(before: &str) -> bool {
    match before.as_bytes() {
        [.., b'%', _, _] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

/// In the base64 of an image or an archive, any prefix occurs by chance after a `+` or a `/`.
fn is_inside_base64(text: &str, token: &str) -> bool {
    const CONTEXT_BYTES: usize = 24;
    let in_alphabet = |byte| is_base64_byte(byte) && byte != b'=' || matches!(byte, b'-' | b'_');
    let is_base64 = |context: &str| {
        suffix_while(context, in_alphabet).len() == CONTEXT_BYTES
            && context.contains(char::is_uppercase)
            && Randomness::measure(context).is_high()
    };
    !token.contains('.')
        && (is_base64(tail(text_before(text, token), CONTEXT_BYTES))
            || is_base64(head(text_after(text, token), CONTEXT_BYTES)))
}
