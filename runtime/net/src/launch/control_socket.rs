//! A socket between two processes of a job, carrying whole values.
//!
//! Each value is framed by the wire version (4 bytes) and its length (8 bytes).

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::topology::ProcessId;
use crate::wait::wait_for;

/// The version of all that processes send each other, here and through providers. Every release must
/// put it first in each frame, so that any two releases can tell that they differ.
const WIRE_VERSION: u32 = 3;

/// As `write_all`, but with no `SIGPIPE`, which the program may not be ignoring.
pub(super) fn send_all(socket: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::net::send(&socket, bytes, SendFlags::NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

/// Why no value could be read.
#[derive(Debug, PartialEq)]
pub(super) enum ReadError {
    Closed,
    /// The peer's wire version, and this process's.
    OtherVersion(u32, u32),
    Garbled,
}

/// A connection to this process's parent or to one of its children.
pub(super) struct ControlSocket {
    pub(super) peer: ProcessId,
    socket: File,
    /// A pidfd that is readable once the peer is gone. The socket alone may not show that, as a
    /// program that the peer started early can have inherited its end.
    peer_process: Option<OwnedFd>,
}

impl ControlSocket {
    pub(super) fn new(peer: ProcessId, socket: impl Into<OwnedFd>) -> Self {
        Self { peer, socket: socket.into().into(), peer_process: None }
    }

    /// Has the socket count as closed when `child` ends, where the kernel can tell (Linux 5.3 and later).
    pub(super) fn watch(&mut self, child: &Child) {
        self.peer_process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok();
    }

    /// The descriptors to poll. If either is readable, [`read`](Self::read) does not wait.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket.as_fd(), self.peer_process.as_ref().map_or(self.socket.as_fd(), AsFd::as_fd)]
    }

    /// Sends a value. A failure is ignored, since it shows at the next read.
    pub(super) fn write(&self, value: &impl Serialize) {
        let body = postcard::to_stdvec(value).expect("the runtime's own values serialise");
        let length = (body.len() as u64).to_le_bytes();
        _ = send_all(&self.socket, &[&WIRE_VERSION.to_le_bytes()[..], &length, &body].concat());
    }

    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<T, ReadError> {
        if !matches!(wait_for([self.socket.as_fd()], Some(Duration::ZERO)), Ok(Some(_))) {
            return Err(ReadError::Closed);
        }
        let (mut version, mut length, mut body) = ([0; 4], [0; 8], Vec::new());
        self.socket.read_exact(&mut version).map_err(|_| ReadError::Closed)?;
        if version != WIRE_VERSION.to_le_bytes() {
            return Err(ReadError::OtherVersion(u32::from_le_bytes(version), WIRE_VERSION));
        }
        self.socket.read_exact(&mut length).map_err(|_| ReadError::Closed)?;
        let length = u64::from_le_bytes(length);
        match (&self.socket).take(length).read_to_end(&mut body) {
            Ok(read) if read as u64 == length => {
                postcard::from_bytes(&body).map_err(|_| ReadError::Garbled)
            }
            _ => Err(ReadError::Closed),
        }
    }
}

/// Shuts the socket down. Closing is not enough for the peer to notice, as it may be a duplicate.
impl Drop for ControlSocket {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn read(version: u32, length: u64, body: &[u8]) -> Result<bool, ReadError> {
        let (near, far) = UnixStream::pair().unwrap();
        send_all(far, &[&version.to_le_bytes()[..], &length.to_le_bytes(), body].concat()).unwrap();
        ControlSocket::new(ProcessId(1), near).read()
    }

    #[test]
    fn version_length_and_contents_are_checked() {
        assert_eq!(read(WIRE_VERSION, 1, &[1]), Ok(true));
        assert_eq!(read(99, 1, &[1]), Err(ReadError::OtherVersion(99, WIRE_VERSION)));
        assert_eq!(read(WIRE_VERSION, u64::MAX, &[1]), Err(ReadError::Closed));
        assert_eq!(read(WIRE_VERSION, 1, &[7]), Err(ReadError::Garbled));
    }
}
