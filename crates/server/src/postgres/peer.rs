//! Notices that a client has gone while its statement runs.
//!
//! The session reads no message until it has answered, so it would learn of a closed connection only
//! when it writes the first row. A second handle of the socket can watch for that without reading.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::TcpStream;

/// A short statement has ended before the first look, and costs nothing.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub struct Peer(OwnedFd);

impl Peer {
    pub fn of(stream: &TcpStream) -> io::Result<Self> {
        stream.as_fd().try_clone_to_owned().map(Self)
    }

    /// Returns when the client has closed the connection.
    pub async fn gone(&self) {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            // If the process has no file to spare, it looks again later.
            if self.is_closed().await.unwrap_or(false) {
                return;
            }
        }
    }

    /// Waits until the client has closed the connection or has sent something.
    async fn is_closed(&self) -> io::Result<bool> {
        let stream = TcpStream::from_std(self.0.try_clone()?.into())?;
        Ok(stream.ready(Interest::READABLE).await?.is_read_closed())
    }
}
