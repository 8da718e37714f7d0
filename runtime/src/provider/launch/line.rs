//! A socket between process 0 and another process, carrying whole values.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::provider::{Error, Result};

pub(super) struct Line(UnixStream);

impl Line {
    /// A line to the process that `command` will start, and the descriptor that it will have there.
    pub(super) fn pass_to(command: &mut Command) -> io::Result<(Self, RawFd)> {
        let (near, far) = UnixStream::pair()?;
        let descriptor = far.as_raw_fd();
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&far, FdFlags::empty())?)) };
        Ok((Self(near), descriptor))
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
        Ok(Self(stream))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub(super) fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.0.write_all(&[&(body.len() as u64).to_le_bytes()[..], &body].concat())
    }

    pub(super) fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (mut length, mut body) = ([0; 8], Vec::new());
        self.0.read_exact(&mut length)?;
        (&self.0).take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }
}
