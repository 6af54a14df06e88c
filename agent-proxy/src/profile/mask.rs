//! Keeping known credentials out of bytes that arrive in pieces, such as a relayed response.

use std::sync::Arc;

use toolshed_redact::{KnownSecrets, MARKER, SecretTooLong};

/// Far more than any spelling of a credential that fits in a header.
const OVERLAP_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct Mask {
    secrets: Arc<KnownSecrets>,
    /// The end of what has arrived, which may be the start of a credential.
    held: Vec<u8>,
}

impl Mask {
    pub fn new<'s>(values: impl IntoIterator<Item = &'s str>) -> Result<Self, SecretTooLong> {
        let spellings = |value: &str| {
            let escaped = toolshed_mcp::json::quoted(value).trim_matches('"').to_owned();
            [value.to_owned(), escaped.replace('/', r"\/"), escaped]
        };
        let values: std::collections::BTreeSet<_> =
            values.into_iter().flat_map(spellings).collect();
        let secrets = KnownSecrets::matching_anywhere(values.iter().map(String::as_str))?.into();
        Ok(Self { secrets, held: Vec::new() })
    }

    /// What can be passed on now. No credential spans lines, so an event stream is never held up.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let line_end = memchr::memrchr(b'\n', chunk).map(|at| self.held.len() + at + 1);
        self.held.extend_from_slice(chunk);
        let overflow =
            (self.held.len() > 2 * OVERLAP_BYTES).then(|| self.held.len() - OVERLAP_BYTES);
        let Some(cut) = line_end.max(overflow) else { return Vec::new() };
        let spanning = self.secrets.find_in_bytes(&self.held).find(|found| found.contains(&cut));
        let rest = self.held.split_off(spanning.map_or(cut, |found| found.start));
        let passed = std::mem::replace(&mut self.held, rest);
        self.apply(&passed)
    }

    pub fn finish(self) -> Vec<u8> {
        self.apply(&self.held)
    }

    /// For something that has arrived whole.
    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let (mut masked, mut copied) = (Vec::with_capacity(bytes.len()), 0);
        for found in self.secrets.find_in_bytes(bytes) {
            masked.extend_from_slice(bytes.get(copied..found.start).unwrap_or_default());
            masked.extend_from_slice(MARKER.as_bytes());
            copied = found.end;
        }
        masked.extend_from_slice(bytes.get(copied..).unwrap_or_default());
        masked
    }

    pub fn hides_any_of(&self, bytes: &[u8]) -> bool {
        self.secrets.find_in_bytes(bytes).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str, chunk_size: usize) -> String {
        let mut mask = Mask::new(["sec/ret-value"]).unwrap();
        let mut out: Vec<u8> =
            text.as_bytes().chunks(chunk_size).flat_map(|c| mask.push(c)).collect();
        out.extend(mask.finish());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn no_split_lets_a_credential_through() {
        let text = "a sec/ret-value\nb sec\\/ret-value sec%2Fret-value";
        for size in 1..text.len() {
            assert_eq!(masked(text, size), format!("a {MARKER}\nb {MARKER} {MARKER}"));
        }
        let long_line =
            |middle| "x".repeat(OVERLAP_BYTES) + middle + &"x".repeat(OVERLAP_BYTES - 5);
        assert!(masked(&long_line("sec/ret-value"), usize::MAX) == long_line(MARKER));
    }

    #[test]
    fn a_whole_event_is_passed_on_at_once() {
        assert_eq!(Mask::new(["secret"]).unwrap().push(b"data: 1\n\nda"), b"data: 1\n\n");
    }
}
