//! One write for all that a connection has to say at one time.
//!
//! The HTTP/2 library flushes after nearly every message. Each reply and its trailers would cost a
//! write of their own, and wake the proxy twice.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// Larger writes pass straight through.
const HELD_BYTES: usize = 32 * 1024;

pub(crate) struct Corked<S>(Arc<Mutex<BufWriter<S>>>);

/// Runs what `converse` makes of `stream`, and flushes the stream whenever that has to wait.
pub(crate) fn corked<S: AsyncWrite + Unpin, F: Future>(
    stream: S,
    converse: impl FnOnce(Corked<S>) -> F,
) -> impl Future<Output = ()> {
    let stream = Arc::new(Mutex::new(BufWriter::with_capacity(HELD_BYTES, stream)));
    let conversation = converse(Corked(stream.clone()));
    async move {
        let mut conversation = pin!(conversation);
        let mut is_over = false;
        poll_fn(|context| {
            is_over = is_over || conversation.as_mut().poll(context).is_ready();
            match Pin::new(&mut *stream.lock()).poll_flush(context) {
                Poll::Ready(flushed) if is_over || flushed.is_err() => Poll::Ready(()),
                _ => Poll::Pending,
            }
        })
        .await;
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn all_is_sent_before_a_wait_and_at_the_end_however_little_the_peer_takes() {
        let (ours, mut peer) = tokio::io::duplex(2);
        tokio::spawn(corked(ours, async |mut stream| {
            stream.write_all(b"question").await.unwrap();
            let answer = stream.read_u8().await.unwrap();
            stream.write_all(&[answer; 5]).await.unwrap();
        }));
        let (mut question, mut rest) = ([0; 8], String::new());
        peer.read_exact(&mut question).await.unwrap();
        peer.write_u8(b'!').await.unwrap();
        peer.read_to_string(&mut rest).await.unwrap();
        assert_eq!((&question, rest.as_str()), (b"question", "!!!!!"));
    }
}
