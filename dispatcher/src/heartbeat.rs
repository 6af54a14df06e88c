//! Keeps a burst of costly calls from starving the runtime's I/O.
//!
//! Ready tasks run in order, so a connection could wait behind thousands of large results. Envoy
//! would take its unanswered PING for a frozen dispatcher, and end every caller's calls.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(200);
const MAX_SILENCE_MS: u64 = 500;

/// The uptime at which the runtime last served its timers, and so its sockets.
static LAST_BEAT_MS: AtomicU64 = AtomicU64::new(0);

/// Must run for as long as any future of [`yield_when_overdue`] does.
pub(crate) async fn run_heartbeat() {
    loop {
        LAST_BEAT_MS.store(get_uptime_ms(), Ordering::Relaxed);
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Runs `work`, but gives its turn away while the heartbeat is overdue.
pub(crate) async fn yield_when_overdue<F: Future>(mut work: Pin<Box<F>>) -> F::Output {
    poll_fn(|context| {
        if get_uptime_ms() > LAST_BEAT_MS.load(Ordering::Relaxed) + MAX_SILENCE_MS {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        work.as_mut().poll(context)
    })
    .await
}

fn get_uptime_ms() -> u64 {
    crate::clock::uptime().as_millis() as u64
}
