//! A socket between two processes of a job, carrying whole values.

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

use crate::{ProcessId, wait_for};

/// Of all that processes send each other, on lines and through providers. Every value on a line
/// begins with it, and always will.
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

/// Why no value came.
#[derive(Debug, PartialEq)]
pub(super) enum Silence {
    Closed,
    /// The far end's wire version, and this end's.
    OtherVersion(u32, u32),
    Garbled,
}

pub(super) struct Line {
    pub(super) far_end: ProcessId,
    socket: File,
    /// Readable once the process at the far end is gone. A program that it started before it took
    /// the line over may have inherited that end, and keeps it from closing.
    far_process: Option<OwnedFd>,
}

impl Line {
    pub(super) fn new(far_end: ProcessId, socket: impl Into<OwnedFd>) -> Self {
        Self { far_end, socket: socket.into().into(), far_process: None }
    }

    /// Has the line end when `child` does, where the kernel can tell (Linux 5.3 and later).
    pub(super) fn watch(&mut self, child: &Child) {
        self.far_process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok();
    }

    /// If either is readable, [`read`](Self::read) does not wait.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket.as_fd(), self.far_process.as_ref().map_or(self.socket.as_fd(), AsFd::as_fd)]
    }

    /// A broken line shows at its next read.
    pub(super) fn write(&self, value: &impl Serialize) {
        let body = postcard::to_stdvec(value).expect("the runtime's own values serialise");
        let length = (body.len() as u64).to_le_bytes();
        _ = send_all(&self.socket, &[&WIRE_VERSION.to_le_bytes()[..], &length, &body].concat());
    }

    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<T, Silence> {
        if !matches!(wait_for([self.socket.as_fd()], Some(Duration::ZERO)), Ok(Some(_))) {
            return Err(Silence::Closed);
        }
        let (mut version, mut length, mut body) = ([0; 4], [0; 8], Vec::new());
        self.socket.read_exact(&mut version).map_err(|_| Silence::Closed)?;
        if version != WIRE_VERSION.to_le_bytes() {
            return Err(Silence::OtherVersion(u32::from_le_bytes(version), WIRE_VERSION));
        }
        self.socket.read_exact(&mut length).map_err(|_| Silence::Closed)?;
        let length = u64::from_le_bytes(length);
        match (&self.socket).take(length).read_to_end(&mut body) {
            Ok(read) if read as u64 == length => {
                postcard::from_bytes(&body).map_err(|_| Silence::Garbled)
            }
            _ => Err(Silence::Closed),
        }
    }
}

/// CloseStep the socket is not enough for the far end to notice, as it may be a duplicate.
impl Drop for Line {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn read(version: u32, length: u64, body: &[u8]) -> Result<bool, Silence> {
        let (near, far) = UnixStream::pair().unwrap();
        send_all(far, &[&version.to_le_bytes()[..], &length.to_le_bytes(), body].concat()).unwrap();
        Line::new(ProcessId(1), near).read()
    }

    #[test]
    fn version_length_and_contents_are_checked() {
        assert_eq!(read(WIRE_VERSION, 1, &[1]), Ok(true));
        assert_eq!(read(99, 1, &[1]), Err(Silence::OtherVersion(99, WIRE_VERSION)));
        assert_eq!(read(WIRE_VERSION, u64::MAX, &[1]), Err(Silence::Closed));
        assert_eq!(read(WIRE_VERSION, 1, &[7]), Err(Silence::Garbled));
    }
}
