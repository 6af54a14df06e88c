//! The large replies that the filter has given one caller from the catalogue.
//!
//! The host takes such a reply whole, and never says whether the client has read it. Each therefore
//! counts as unread until the host's write timeout, or until its HTTP/1 connection is used again.
//! Past the limit, replies are streamed instead, so that the client's reading paces them.

use std::time::Duration;

use super::Host;

/// A reply of this size costs no more than a connection's own buffers.
const MAX_UNTRACKED_BYTES: usize = 64 * 1024;
const MAX_TRACKED_BYTES: usize = 64 << 20;
/// The default of `results.write_timeout_ms`.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct LocalReplies(Vec<LocalReply>);

struct LocalReply {
    http1_connection_id: Option<u64>,
    size: usize,
    expires_at: Duration,
}

impl LocalReplies {
    /// Whether a reply of `size` bytes may be given to the host whole. If so, it is recorded.
    pub(super) fn try_add(&mut self, size: usize, host: &impl Host) -> bool {
        if size <= MAX_UNTRACKED_BYTES {
            return true;
        }
        let (now, http1_connection_id) = (host.now(), get_http1_connection_id(host));
        self.remove_expired(now);
        if http1_connection_id.is_some() {
            self.0.retain(|earlier| earlier.http1_connection_id != http1_connection_id);
        }
        let fits = self.0.iter().map(|reply| reply.size).sum::<usize>() + size <= MAX_TRACKED_BYTES;
        if fits {
            self.0.push(LocalReply { http1_connection_id, size, expires_at: now + WRITE_TIMEOUT });
        }
        fits
    }

    pub(super) fn remove_expired(&mut self, now: Duration) {
        self.0.retain(|reply| now < reply.expires_at);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn get_http1_connection_id(host: &impl Host) -> Option<u64> {
    host.property(&["request", "protocol"]).filter(|protocol| protocol.starts_with(b"HTTP/1"))?;
    host.property(&["connection", "id"])?.try_into().ok().map(u64::from_le_bytes)
}
