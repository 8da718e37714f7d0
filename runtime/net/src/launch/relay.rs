//! Passing other processes' output on, a whole line at a time.
//!
//! `eprintln!` writes each piece of its text by itself, and so does a long `println!`. Each holds its
//! stream's lock meanwhile, so lines written under that lock, in one process, cannot mix.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::wait::{EventFd, wait_for};

/// The longest line that is kept whole. A longer one is passed on in pieces.
const LONGEST_LINE: usize = 16 << 20;
/// The bytes read at once: as much as a pipe holds, unless it was enlarged.
const CHUNK: usize = 64 << 10;

/// Standard output or standard error.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Output,
    Errors,
}

/// One output stream of one other process.
struct Pipe {
    pipe: File,
    stream: Stream,
    /// The bytes of a line whose end has not come yet.
    pending: Vec<u8>,
}

impl Pipe {
    /// Reads once, and tells whether there may be more.
    fn pass_on(&mut self, chunk: &mut [u8]) -> bool {
        let fresh = match self.pipe.read(chunk) {
            Ok(0) => return false,
            Ok(len) => &chunk[..len],
            Err(cause) => return cause.kind() == io::ErrorKind::Interrupted,
        };
        self.pending.extend_from_slice(fresh);
        let unfinished = fresh.iter().rev().position(|&byte| byte == b'\n');
        let unfinished = unfinished.or((self.pending.len() > LONGEST_LINE).then_some(0));
        // If nobody reads the output, closing the pipe lets the writer know.
        unfinished.is_none_or(|unfinished| self.write(self.pending.len() - unfinished).is_ok())
    }

    fn write(&mut self, len: usize) -> io::Result<()> {
        let lines = self.pending.drain(..len);
        match self.stream {
            Stream::Output => io::stdout().write_all(lines.as_slice()),
            Stream::Errors => io::stderr().write_all(lines.as_slice()),
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if !self.pending.is_empty() {
            self.pending.push(b'\n');
            _ = self.write(self.pending.len());
        }
    }
}

/// The thread that copies other processes' output to this one's.
pub(super) struct Relay {
    stop: Arc<EventFd>,
    /// A channel that disconnects when the thread is done.
    done: mpsc::Receiver<()>,
}

impl Relay {
    pub(super) fn start(pipes: Vec<(OwnedFd, Stream)>) -> Result<Self> {
        let source = |(pipe, stream)| Pipe { pipe: File::from(pipe), stream, pending: Vec::new() };
        let (stop, (working, done)) = (Arc::new(EventFd::new()?), mpsc::channel());
        let (sources, stopped) = (pipes.into_iter().map(source).collect(), stop.clone());
        let work = move || {
            relay(sources, &stopped);
            drop(working);
        };
        let started = std::thread::Builder::new().name("output".into()).spawn(work);
        started.map(|_| Self { stop, done }).map_err(|cause| Error::system("start a thread", cause))
    }

    /// Stops the thread after what the pipes hold now, as programs that the job started may keep them open.
    pub(super) fn finish(self, timeout: Option<Duration>) {
        self.stop.signal();
        _ = self.done.recv_timeout(timeout.unwrap_or(Duration::MAX));
    }
}

fn relay(mut sources: Vec<Pipe>, stop: &EventFd) {
    let mut chunk = vec![0; CHUNK];
    loop {
        let pipes = sources.iter().map(|source| source.pipe.as_fd());
        match wait_for([stop.as_fd()].into_iter().chain(pipes), None) {
            Ok(Some(0)) | Err(_) => break,
            Ok(Some(position)) => {
                // The pipe moves to the back, so that one that never pauses keeps no other waiting.
                let mut source = sources.remove(position - 1);
                if source.pass_on(&mut chunk) {
                    sources.push(source);
                }
            }
            Ok(None) => {}
        }
    }
    for mut source in sources {
        let mut left = rustix::io::ioctl_fionread(&source.pipe).unwrap_or(0) as usize;
        while left > 0 && source.pass_on(&mut chunk[..left.min(CHUNK)]) {
            left = left.saturating_sub(CHUNK);
        }
    }
}
