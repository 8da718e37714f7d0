//! A socket between two processes of a job, carrying whole values.
//!
//! Each value is framed by the wire version (4 bytes) and its length (8 bytes). Both ends may write at once, so
//! neither a read nor a [`post`](ControlSocket::post) waits for the other end.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::topology::ProcessId;
use crate::wait::wait_for;

/// The version of all that processes send each other, here and through providers. Every release must
/// put it first in each frame, so that any two releases can tell that they differ.
pub(super) const WIRE_VERSION: u32 = 4;
/// The bytes of the version and the length.
const PREFIX: usize = 12;
/// The most that one call reads, so that a garbled length takes no memory.
const LONGEST_READ: usize = 64 << 10;
/// How long a socket that is closed waits for room for what was posted to it.
const LAST_WRITE: Duration = Duration::from_millis(500);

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
    socket: OwnedFd,
    /// What has been posted, and the socket has had no room for.
    unsent: VecDeque<u8>,
    /// The part of the next value's frame that has been read.
    partial: Vec<u8>,
    /// A pidfd that is readable once the peer is gone. The socket alone may not show that, as a
    /// program that the peer started early can have inherited its end.
    peer_process: Option<OwnedFd>,
}

impl ControlSocket {
    pub(super) fn new(peer: ProcessId, socket: impl Into<OwnedFd>) -> Self {
        let (unsent, partial, peer_process) = Default::default();
        Self { peer, socket: socket.into(), unsent, partial, peer_process }
    }

    /// Has the socket count as closed when `child` ends, where the kernel can tell (Linux 5.3 and later).
    pub(super) fn watch(&mut self, child: &Child) {
        self.peer_process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok();
    }

    /// The descriptors to poll. If either is readable, [`read`](Self::read) makes progress.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket.as_fd(), self.peer_process.as_ref().map_or(self.socket.as_fd(), AsFd::as_fd)]
    }

    /// Sends a value, and waits until the socket has taken all of it. A failure is ignored, since it shows at the
    /// next read.
    pub(super) fn write(&mut self, value: &impl Serialize) {
        self.post(value);
        _ = send_all(&self.socket, &Vec::from(std::mem::take(&mut self.unsent)));
    }

    /// Sends a value without waiting. What the socket has no room for goes with a later [`flush`](Self::flush).
    pub(super) fn post(&mut self, value: &impl Serialize) {
        let body = postcard::to_stdvec(value).expect("the runtime's own values serialise");
        let length = (body.len() as u64).to_le_bytes();
        self.unsent.extend([&WIRE_VERSION.to_le_bytes()[..], &length, &body].concat());
        self.flush();
    }

    /// Sends as much of what was posted as the socket takes, and tells whether some is left.
    pub(super) fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            match rustix::net::send(&self.socket, self.unsent.as_slices().0, flags) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::INTR | Errno::AGAIN) => return true,
                Err(_) => self.unsent.clear(),
            }
        }
        false
    }

    /// Reads what has come of the next value, and returns that if it is whole.
    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ReadError> {
        while let missing @ 1.. = self.missing()? {
            let had = self.partial.len();
            self.partial.resize(had + missing.min(LONGEST_READ as u64) as usize, 0);
            // The peer's death is looked for first, since it may write just before it dies.
            let is_gone = self.peer_process.as_ref().is_some_and(is_readable);
            let read =
                rustix::net::recv(&self.socket, &mut self.partial[had..], RecvFlags::DONTWAIT);
            self.partial.truncate(had + read.map_or(0, |(bytes, _)| bytes));
            match read {
                Ok((1.., _)) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if !is_gone => return Ok(None),
                _ => return Err(ReadError::Closed),
            }
        }
        let frame = std::mem::take(&mut self.partial);
        postcard::from_bytes(&frame[PREFIX..]).map(Some).map_err(|_| ReadError::Garbled)
    }

    /// How many more bytes the next value's frame is known to have.
    fn missing(&self) -> Result<u64, ReadError> {
        let Some((version, rest)) = self.partial.split_first_chunk() else {
            return Ok((PREFIX - self.partial.len()) as u64);
        };
        if *version != WIRE_VERSION.to_le_bytes() {
            return Err(ReadError::OtherVersion(u32::from_le_bytes(*version), WIRE_VERSION));
        }
        Ok(match rest.split_first_chunk() {
            Some((length, body)) => u64::from_le_bytes(*length) - body.len() as u64,
            None => (PREFIX - self.partial.len()) as u64,
        })
    }
}

fn is_readable(descriptor: &OwnedFd) -> bool {
    matches!(wait_for([descriptor.as_fd()], Some(Duration::ZERO)), Ok(Some(_)))
}

/// Sends what is left, and shuts the socket down. Closing is not enough for the peer to notice, as it may be a duplicate.
impl Drop for ControlSocket {
    fn drop(&mut self) {
        if self.flush() && set_socket_timeout(&self.socket, Timeout::Send, Some(LAST_WRITE)).is_ok()
        {
            _ = send_all(&self.socket, self.unsent.make_contiguous());
        }
        _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn read(version: u32, length: u64, body: &[u8]) -> Result<Option<bool>, ReadError> {
        let (near, far) = UnixStream::pair().unwrap();
        send_all(far, &[&version.to_le_bytes()[..], &length.to_le_bytes(), body].concat()).unwrap();
        ControlSocket::new(ProcessId(1), near).read()
    }

    #[test]
    fn version_length_and_contents_are_checked() {
        assert_eq!(read(WIRE_VERSION, 1, &[1]), Ok(Some(true)));
        assert_eq!(read(99, 1, &[1]), Err(ReadError::OtherVersion(99, WIRE_VERSION)));
        assert_eq!(read(WIRE_VERSION, u64::MAX, &[1]), Err(ReadError::Closed));
        assert_eq!(read(WIRE_VERSION, 1, &[7]), Err(ReadError::Garbled));
    }

    #[test]
    fn both_ends_can_post_more_than_the_socket_holds() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut ends = [near, far].map(|end| ControlSocket::new(ProcessId(1), end));
        let (long, mut received) = ("x".repeat(2 << 20), Vec::<String>::new());
        ends.iter_mut().for_each(|end| end.post(&long));
        assert!(ends.iter_mut().all(ControlSocket::flush));
        while received.len() < 2 {
            for end in &mut ends {
                end.flush();
                received.extend(end.read().unwrap());
            }
        }
        assert!(received.iter().all(|it| *it == long));
    }
}
