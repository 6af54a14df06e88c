//! The audit log's two threads. One writes and one syncs, so a read never waits for a write's sync.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, iter};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Shared;
use super::queue::{Durability, Entry, Receipt};
use super::sink::{LogFile, Sink};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const AGGREGATION_INTERVAL: Duration = Duration::from_secs(5);
/// Reached only when a sync hangs. Further receipts then fail at once.
const MAX_SYNC_REQUESTS: usize = 4096;

struct Writer {
    shared: Arc<Shared>,
    sink: Sink,
    buffer: Vec<u8>,
    written: UnboundedSender<Vec<Receipt>>,
    sync_requests: mpsc::SyncSender<SyncRequest>,
}

struct SyncRequest {
    file: Arc<LogFile>,
    receipts: Vec<Receipt>,
}

/// The threads end with the runtime.
pub(super) fn spawn(shared: Arc<Shared>, sink: Sink) -> io::Result<()> {
    let (written, written_receiver) = unbounded_channel();
    let (sync_requests, sync_receiver) = mpsc::sync_channel(MAX_SYNC_REQUESTS);
    let writer =
        Writer { shared: shared.clone(), sink, buffer: Vec::new(), written, sync_requests };
    let writer = thread::Builder::new().name("audit-write".into()).spawn(|| writer.run())?;
    tokio::spawn(wake_writer(shared.clone(), writer.thread().clone()));
    tokio::spawn(send_receipts(written_receiver));
    let sync = move || sync_batches(&shared, &sync_receiver);
    thread::Builder::new().name("audit-sync".into()).spawn(sync).map(drop)
}

/// Waking a thread costs more than a write, so every call that is ready queues its line first.
async fn wake_writer(shared: Arc<Shared>, writer: Thread) {
    loop {
        shared.has_entries.notified().await;
        tokio::task::yield_now().await;
        if !shared.queue.lock().is_empty() {
            writer.unpark();
        }
    }
}

/// Sent from the writer's thread, each receipt would wake the runtime with a system call.
async fn send_receipts(mut written: UnboundedReceiver<Vec<Receipt>>) {
    while let Some(receipts) = written.recv().await {
        send_all(receipts);
    }
}

fn send_all(receipts: impl IntoIterator<Item = Receipt>) {
    receipts.into_iter().for_each(|receipt| receipt.send(()).unwrap_or_default());
}

impl Writer {
    fn run(mut self) {
        let mut aggregated_at = Instant::now();
        while !self.written.is_closed() {
            thread::park_timeout(RETRY_INTERVAL);
            // While the log fails, counts take less room in the aggregator than in the queue.
            if self.write_queue().is_ok() && aggregated_at.elapsed() >= AGGREGATION_INTERVAL {
                aggregated_at = Instant::now();
                self.shared.push_counted_events();
            }
        }
    }

    fn write_queue(&mut self) -> io::Result<()> {
        while !self.shared.queue.lock().is_empty() {
            let max_bytes = self.sink.wait_for_capacity();
            let batch = self.shared.queue.lock().take_batch(max_bytes);
            self.write_batch(batch)?;
        }
        Ok(())
    }

    fn write_batch(&mut self, mut batch: Vec<Entry>) -> io::Result<()> {
        self.buffer.clear();
        batch.iter().for_each(|entry| self.buffer.extend_from_slice(&entry.line));
        let mut remaining = self.buffer.as_slice();
        let outcome = self.sink.write(&mut remaining);
        match &outcome {
            Ok(()) if self.buffer.is_empty() => {}
            Ok(()) => self.shared.is_failing.store(false, Ordering::Relaxed),
            Err(error) => {
                self.shared.report_failure(error);
                let written_count = count_written(&batch, self.buffer.len() - remaining.len());
                self.shared.queue.lock().restore_and_fail(batch.split_off(written_count));
            }
        }
        self.acknowledge(batch);
        outcome
    }

    fn acknowledge(&self, entries: Vec<Entry>) {
        let (mut complete, mut unsynced) = (Vec::new(), Vec::new());
        for Entry { durability, receipt, .. } in entries {
            match durability {
                Durability::Written => complete.extend(receipt),
                Durability::Synced => unsynced.extend(receipt),
            }
        }
        if !unsynced.is_empty() {
            match self.sink.get_syncable_file() {
                Some(file) => {
                    drop(self.sync_requests.try_send(SyncRequest { file, receipts: unsynced }))
                }
                None => complete.extend(unsynced),
            }
        }
        if !complete.is_empty() {
            let _ = self.written.send(complete);
        }
    }
}

/// Counts the entries within the first `byte_count` bytes. One that lacks only its line break is
/// among them, since the next write adds that.
fn count_written(batch: &[Entry], byte_count: usize) -> usize {
    let line_ends = batch.iter().scan(0, |end, entry| {
        *end += entry.line.len();
        Some(*end)
    });
    line_ends.take_while(|end| *end <= byte_count + 1).count()
}

/// All requests that arrive during one sync share the next.
fn sync_batches(shared: &Shared, requests: &mpsc::Receiver<SyncRequest>) {
    while let Ok(first) = requests.recv() {
        let batch: Vec<_> = iter::once(first).chain(requests.try_iter()).collect();
        // There are several only after a rotation.
        let mut files: Vec<_> = batch.iter().map(|request| &request.file).collect();
        files.dedup_by(|left, right| Arc::ptr_eq(left, right));
        match files.into_iter().try_for_each(|file| file.sync()) {
            Ok(()) => send_all(batch.into_iter().flat_map(|request| request.receipts)),
            Err(error) => shared.report_failure(error),
        }
    }
}
