//! The lines that wait for the audit log, in order and within a memory bound.

use std::collections::VecDeque;

use tokio::sync::oneshot;

const MAX_QUEUED_BYTES: usize = 8 << 20;

/// Sent when its line is in the log, and dropped if that fails.
pub(super) type Receipt = oneshot::Sender<()>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId(u64);

/// What must happen to a line before its receipt is sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    Written,
    Synced,
}

pub(super) struct Entry {
    id: EntryId,
    pub(super) line: Vec<u8>,
    pub(super) durability: Durability,
    pub(super) receipt: Option<Receipt>,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    byte_count: usize,
    last_id: EntryId,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns `None` if the queue is full. An empty line always fits.
    pub(super) fn push(
        &mut self,
        line: Vec<u8>,
        durability: Durability,
        receipt: Option<Receipt>,
    ) -> Option<EntryId> {
        if self.byte_count >= MAX_QUEUED_BYTES && !line.is_empty() {
            return None;
        }
        self.last_id.0 += 1;
        self.byte_count += line.len();
        self.entries.push_back(Entry { id: self.last_id, line, durability, receipt });
        Some(self.last_id)
    }

    /// Returns whether the entry was still queued.
    pub(super) fn remove(&mut self, id: EntryId) -> bool {
        let index = self.entries.binary_search_by_key(&id, |entry| entry.id).ok();
        let removed = index.and_then(|index| self.entries.remove(index));
        removed.inspect(|entry| self.byte_count -= entry.line.len()).is_some()
    }

    /// Takes the oldest entry, and as many more as fit in `max_bytes`.
    pub(super) fn take_batch(&mut self, max_bytes: usize) -> Vec<Entry> {
        let (mut entry_count, mut batch_bytes) = (0, 0);
        for Entry { line, .. } in &self.entries {
            if entry_count > 0 && batch_bytes + line.len() > max_bytes {
                break;
            }
            entry_count += 1;
            batch_bytes += line.len();
        }
        self.byte_count -= batch_bytes;
        self.entries.drain(..entry_count).collect()
    }

    /// After a failed write: keeps `unwritten` for the next attempt, and fails every receipt.
    pub(super) fn restore_and_fail(&mut self, unwritten: Vec<Entry>) {
        for entry in unwritten.into_iter().rev() {
            self.byte_count += entry.line.len();
            self.entries.push_front(entry);
        }
        self.entries.iter_mut().for_each(|entry| entry.receipt = None);
    }
}
