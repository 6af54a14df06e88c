//! Base64 content. Text in it is decoded, redacted and encoded again; binary data is never altered.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Pass, Redactor};
use crate::edits::apply;
use crate::slices::{first_line, head, is_base64_byte};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Whether `text` has only the characters of base64 and line breaks.
pub fn is_base64(text: &str) -> bool {
    // Without an early exit, the compiler vectorizes the loop.
    text.bytes()
        .fold(true, |all, byte| all & (is_base64_byte(byte) | matches!(byte, b'\r' | b'\n')))
}

pub(super) enum Blob {
    NotBase64,
    /// Binary data, or text with no secret.
    Unchanged,
    Redacted(String),
}

pub(super) fn redact_blob(redactor: Redactor, remaining_layers: usize, encoded: &str) -> Blob {
    if !is_base64(encoded) {
        return Blob::NotBase64;
    }
    // Most binary formats show themselves in their first bytes, so the rest need not be decoded.
    if decode(head(first_line(encoded), 16)).is_some_and(|start| has_binary_signature(&start)) {
        return Blob::Unchanged;
    }
    let Some(bytes) = decode(encoded) else { return Blob::NotBase64 };
    let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
        return Blob::Unchanged;
    };
    let pass = Pass { remaining_layers, ..redactor.start_pass(text) };
    match apply(text, pass.scan_document(text)) {
        Some(redacted) => Blob::Redacted(wrap_like(encoded, BASE64.encode(redacted))),
        None => Blob::Unchanged,
    }
}

fn decode(encoded: &str) -> Option<Vec<u8>> {
    BASE64.decode(encoded.replace(['\r', '\n'], "")).ok()
}

/// A PDF may be valid UTF-8, but it holds offsets into itself.
fn has_binary_signature(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-") || start.contains(&0)
}

/// Wraps `encoded` at the line length of `original`.
fn wrap_like(original: &str, encoded: String) -> String {
    let width = first_line(original).len();
    if width == original.len() || width == 0 {
        return encoded;
    }
    let line_break = if original.contains('\r') { "\r\n" } else { "\n" };
    let lines: Vec<_> = encoded.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join(line_break) + if original.ends_with('\n') { line_break } else { "" }
}
