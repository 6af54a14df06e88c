//! The log, on standard error. A server queues its lines, so a blocked reader delays no call.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

const MAX_QUEUED_LINES: usize = 1024;
const MAX_FORWARDED_LINE_BYTES: u64 = 16 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// No log line is empty, so an empty one marks the end of the queue.
const END_MARKER: &[u8] = b"";

static QUEUE: OnceLock<NonBlocking> = OnceLock::new();
static FAILED_LINE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Waits, when dropped, for the queued lines to be written.
pub(crate) struct FlushGuard {
    end_reached: mpsc::Receiver<()>,
}

struct StderrSink {
    end_reached: mpsc::Sender<()>,
}

pub(crate) fn init_blocking() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
}

pub(crate) fn init_non_blocking() -> FlushGuard {
    let (sender, receiver) = mpsc::channel();
    let (queue, worker_guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .thread_name("log")
        .finish(StderrSink { end_reached: sender });
    // With a full queue, its destructor prints to standard output, which may be the audit log.
    std::mem::forget(worker_guard);
    let queue = QUEUE.get_or_init(|| queue).clone();
    tracing_subscriber::fmt().with_writer(queue).with_target(false).init();
    FlushGuard { end_reached: receiver }
}

/// Counts the lines that found the queue full, or that standard error refused.
pub(crate) fn count_dropped_lines() -> usize {
    let overflow_count = QUEUE.get().map_or(0, |queue| queue.error_counter().dropped_lines());
    overflow_count + FAILED_LINE_COUNT.load(Ordering::Relaxed)
}

/// Writes `line`, which includes its line break, with no timestamp or level.
pub(crate) fn write_line(line: &[u8]) {
    let _ = match QUEUE.get() {
        Some(queue) => queue.clone().write_all(line),
        None => io::stderr().write_all(line),
    };
}

/// Copies a child's `output` to the log, until the child closes it.
pub(crate) fn forward_lines(output: impl Read) -> io::Result<()> {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while output.by_ref().take(MAX_FORWARDED_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        write_line(&line);
        line.clear();
    }
    Ok(())
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        write_line(END_MARKER);
        let _ = self.end_reached.recv_timeout(FLUSH_TIMEOUT);
    }
}

impl Write for StderrSink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.write_all(line).map(|()| line.len())
    }

    fn write_all(&mut self, line: &[u8]) -> io::Result<()> {
        if line == END_MARKER {
            let _ = self.end_reached.send(());
        } else if io::stderr().write_all(line).is_err() {
            FAILED_LINE_COUNT.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
