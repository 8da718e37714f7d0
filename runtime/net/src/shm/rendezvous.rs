//! Rendezvous: moving long data between two processes of a host.
//!
//! ```text
//! read:      sender ─ announces ─► receiver, which has the kernel copy the data ─ Return ─► sender
//! streamed:  sender ─ announces ─► receiver ─ Request ─► sender ─ Chunk, Chunk, ... ─► receiver
//! ```
//!
//! Data is streamed where the kernel will not copy it, as in many containers and under Yama's `ptrace_scope`.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::error::{Error, ProtocolError, Result};
use crate::packets::{Header, Held, Rendezvous, Target};
use crate::trim::trim;

/// A rendezvous that is being streamed to this PE.
struct Inflow {
    announced: Header,
    target: Target,
    received: usize,
}

/// What one PE has held, and what is being streamed to it. The keys of both are numbers that it gives once.
#[derive(Default)]
pub(super) struct RendezvousTable {
    held: FxHashMap<u64, Held>,
    inflows: FxHashMap<u64, Inflow>,
    numbers: u64,
}

impl RendezvousTable {
    fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub(super) fn keep(&mut self, data: Held) -> Rendezvous {
        let (id, memory) = (self.next_number(), data.data());
        self.held.insert(id, data);
        Rendezvous { id, address: memory.expose_provenance() as u64, bytes: memory.len() }
    }

    pub(super) fn take(&mut self, rendezvous: Rendezvous) -> Result<Held> {
        Ok(self.held.remove(&rendezvous.id).ok_or(ProtocolError::Malformed)?)
    }

    /// Keeps the target of a rendezvous that is to be streamed, and returns the key that its chunks must have.
    ///
    /// # Panics
    ///
    /// If the rendezvous is empty or does not fit.
    pub(super) fn expect(&mut self, announced: Header, mut target: Target) -> u64 {
        assert!((1..=target.room().len()).contains(&announced.rendezvous.bytes));
        let key = self.next_number();
        self.inflows.insert(key, Inflow { announced, target, received: 0 });
        key
    }

    /// Copies a chunk into its target. If it was the last, returns that with the rendezvous's announcement.
    pub(super) fn add_chunk(
        &mut self,
        header: Header,
        chunk: &[u8],
    ) -> Result<Option<(Header, Target)>> {
        let is_next = |it: &&mut Inflow| {
            header.sequence == it.received as u64
                && chunk.len() <= it.announced.rendezvous.bytes - it.received
        };
        let inflow = self.inflows.get_mut(&header.key).filter(is_next);
        let Inflow { announced, target, received } = inflow.ok_or(ProtocolError::Malformed)?;
        // SAFETY: the chunk lies within the rendezvous, which fits the target. That is this table's alone.
        unsafe {
            let start = target.room().cast::<u8>().add(*received);
            start.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
        }
        *received += chunk.len();
        let done =
            (*received == announced.rendezvous.bytes).then(|| self.inflows.remove(&header.key));
        Ok(done.flatten().map(|it| (it.announced, it.target)))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.inflows.is_empty()
    }

    /// Drops all that is held, once no peer will read it.
    pub(super) fn end_all(&mut self) {
        self.held.clear();
    }

    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        trim!(self.held, self.inflows);
    }
}

/// A peer may still read what is held, and must not find other data there.
impl Drop for RendezvousTable {
    fn drop(&mut self) {
        self.held.drain().for_each(std::mem::forget);
    }
}

/// Reads a rendezvous of the process `pid` into its target, and tells whether the kernel has done that. If it never will,
/// that is noted in `is_refused`.
///
/// # Panics
///
/// If the rendezvous does not fit.
pub(super) fn try_read(
    pid: u32,
    announced: Header,
    target: &mut Target,
    is_refused: &AtomicBool,
) -> Result<bool> {
    let (Header { from, rendezvous, .. }, room) = (announced, target.room());
    assert!(rendezvous.bytes <= room.len());
    if is_refused.load(Relaxed) {
        return Ok(false);
    }
    // SAFETY: the target is exclusively borrowed, and has room for the rendezvous.
    let Err(cause) = (unsafe { read_process(pid, rendezvous, room.cast()) }) else {
        return Ok(true);
    };
    match cause.raw_os_error() {
        Some(libc::ESRCH) => {
            return Err(Error::system(format!("read the memory of {from}"), cause));
        }
        // The kernel cannot pin some memory, such as a driver's, which says nothing of other rendezvous.
        Some(libc::EFAULT) => {}
        _ => is_refused.store(true, Relaxed),
    }
    Ok(false)
}

/// Has the kernel copy a rendezvous from the process `pid`.
///
/// # Safety
///
/// The caller must be free to write as many bytes at `to` as the rendezvous has.
unsafe fn read_process(pid: u32, rendezvous: Rendezvous, to: *mut u8) -> io::Result<()> {
    let mut copied = 0;
    while copied < rendezvous.bytes {
        let iov_len = rendezvous.bytes - copied;
        let local = libc::iovec { iov_base: to.wrapping_add(copied).cast(), iov_len };
        let address = (rendezvous.address as usize).wrapping_add(copied);
        let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len };
        // SAFETY: the local range is within the caller's, and the kernel checks the remote one.
        match unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) } {
            more @ 1.. => copied += more as usize,
            0 => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}
