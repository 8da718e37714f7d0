//! A socket between process 0 and another process, carrying whole values.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{FileType, fstat};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::provider::{Error, Result};

pub(super) struct Line(UnixStream);

impl Line {
    /// A line, and its far end for a new process's standard input.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(near, far)| (Self(near), far.into()))
    }

    /// Whether standard input could be a line.
    pub(super) fn is_inherited() -> bool {
        fstat(io::stdin()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_socket())
    }

    /// Takes the line from standard input, which then reads as empty.
    pub(super) fn inherit() -> Result<Self> {
        let take = || -> io::Result<Self> {
            let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);

            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
            Ok(Self(stream))
        };
        take().map_err(|cause| Error::system("reach process 0", cause))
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
