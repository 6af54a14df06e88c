//! A listening socket, TCP or Unix.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;
use toolshed_config::settings::LinkAddress;

/// Anyone who can reach the socket can open these, and each takes a descriptor that calls need.
const MAX_SILENT_CONNECTIONS: usize = 64;
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Listener {
    socket: Either<TcpListener, UnixListener>,
    address: LinkAddress,
    /// Connections that have sent nothing yet, oldest first.
    silent_connections: Mutex<VecDeque<BoxFuture<'static, Option<Connection>>>>,
}

type Connection = Either<tokio::net::TcpStream, tokio::net::UnixStream>;

impl Listener {
    pub async fn bind(address: &LinkAddress) -> io::Result<Self> {
        let (socket, address) = match address {
            LinkAddress::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                let bound = LinkAddress::Tcp(listener.local_addr()?);
                (Either::Left(listener), bound)
            }
            LinkAddress::Unix(path) => {
                // A socket that nobody answers on was left by a process that was killed.
                let connected = tokio::net::UnixStream::connect(path).await;
                let is_socket = path
                    .metadata()
                    .is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_socket(&file.file_type()));
                if is_socket && connected.is_err() {
                    std::fs::remove_file(path)?;
                }
                (Either::Right(UnixListener::bind(path)?), address.clone())
            }
        };
        Ok(Self { socket, address, silent_connections: Mutex::default() })
    }

    pub fn address(&self) -> &LinkAddress {
        &self.address
    }

    /// Returns the next connection whose peer has sent something. It is safe to cancel, and outlasts
    /// a shortage of file descriptors.
    pub async fn accept(&self) -> Connection {
        loop {
            let accepted = tokio::select! {
                biased;
                connection = poll_fn(|context| self.poll_first_bytes(context)) => return connection,
                accepted = self.try_accept() => accepted,
            };
            match accepted {
                Ok(connection) => {
                    self.add_silent_connection(connection);
                    // Lets the runtime notice first bytes, before a burst can evict their connection.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn add_silent_connection(&self, connection: Connection) {
        let mut connections = self.silent_connections.lock();
        if connections.len() >= MAX_SILENT_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(Box::pin(wait_for_first_byte(connection)));
    }

    fn poll_first_bytes(&self, context: &mut Context) -> Poll<Connection> {
        let mut readable = None;
        self.silent_connections.lock().retain_mut(|waiting| {
            if readable.is_none()
                && let Poll::Ready(connection) = waiting.as_mut().poll(context)
            {
                readable = connection;
                return false;
            }
            true
        });
        readable.map_or(Poll::Pending, Poll::Ready)
    }

    async fn try_accept(&self) -> io::Result<Connection> {
        match &self.socket {
            Either::Left(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true).map(|()| Either::Left(stream))
            }
            Either::Right(listener) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

/// A Unix socket is exempt, since its file's permissions keep strangers out.
async fn wait_for_first_byte(connection: Connection) -> Option<Connection> {
    if let Either::Left(stream) = &connection {
        tokio::time::timeout(FIRST_BYTE_TIMEOUT, stream.peek(&mut [0])).await.ok()?.ok()?;
    }
    Some(connection)
}
