//! A socket between process 0 and another process, carrying whole values.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::provider::{Error, Result, wait_for};

pub(super) struct Line {
    stream: UnixStream,
    /// Readable once the process at the far end is gone. A program that it started before it took
    /// the line over may have inherited that end, and keeps it from closing.
    far_process: Option<OwnedFd>,
}

impl Line {
    /// A line to the process that `command` will start, and the descriptor that it will have there.
    pub(super) fn pass_to(command: &mut Command) -> io::Result<(Self, RawFd)> {
        let (near, far) = UnixStream::pair()?;
        let descriptor = far.as_raw_fd();
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&far, FdFlags::empty())?)) };
        Ok((Self { stream: near, far_process: None }, descriptor))
    }

    pub(super) fn is_socket(descriptor: RawFd) -> bool {
        std::fs::metadata(format!("/proc/self/fd/{descriptor}"))
            .is_ok_and(|file| file.file_type().is_socket())
    }

    /// # Safety
    ///
    /// The descriptor must be open, and have no other owner.
    pub(super) unsafe fn inherit(descriptor: RawFd) -> Result<Self> {
        // SAFETY: the caller's promise.
        let stream = unsafe { UnixStream::from_raw_fd(descriptor) };
        fcntl_setfd(&stream, FdFlags::CLOEXEC)
            .map_err(|cause| Error::system("reach process 0", cause))?;
        Ok(Self { stream, far_process: None })
    }

    /// Has the line end when `child` does, where the kernel can tell (Linux 5.3 and later).
    pub(super) fn watch(&mut self, child: &Child) {
        self.far_process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok();
    }

    /// If either is readable, [`read`](Self::read) does not wait.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.stream.as_fd(), self.far_process.as_ref().map_or(self.stream.as_fd(), AsFd::as_fd)]
    }

    pub(super) fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.stream.write_all(&[&(body.len() as u64).to_le_bytes()[..], &body].concat())
    }

    pub(super) fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (mut length, mut body) = ([0; 8], Vec::new());
        while wait_for(self.descriptors(), None).map_err(io::Error::other)?.is_none() {}
        if wait_for([self.stream.as_fd()], Some(Duration::ZERO))
            .map_err(io::Error::other)?
            .is_none()
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.stream.read_exact(&mut length)?;
        (&self.stream).take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }
}
