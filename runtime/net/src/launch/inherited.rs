//! Descriptors that a launcher has passed to this process.
//!
//! Their numbers come from the environment or the command line, which may be stale: by now a number
//! can name a file that the program has opened itself. So the runtime checks what it can, and works
//! on a duplicate. It never closes a descriptor that it has not opened.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Whether `descriptor` is open and can have come through `exec`. All that Rust's standard library
/// opens is closed on `exec`.
pub(super) fn is_inherited(descriptor: RawFd) -> bool {
    // SAFETY: the call only reads flags, and fails for a number that is not open.
    let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFD) };
    flags >= 0 && flags & libc::FD_CLOEXEC == 0
}

/// Whether `descriptor` is an inherited socket whose far end this process has not made.
pub(super) fn is_inherited_socket(descriptor: RawFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, option, into) = (libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast());
    // SAFETY: `peer` has room for `len` bytes. The call fails for anything but an open socket.
    let status = unsafe { libc::getsockopt(descriptor, level, option, into, &mut len) };
    status == 0 && peer.pid as u32 != std::process::id() && is_inherited(descriptor)
}

/// Duplicates an inherited descriptor, and keeps both from the programs that this one starts.
pub(super) fn take(descriptor: RawFd) -> std::io::Result<OwnedFd> {
    // SAFETY: both calls fail for a number that is not open. The duplicate is new, so it has no other owner.
    unsafe {
        let duplicate = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3);
        if duplicate < 0 {
            return Err(std::io::Error::last_os_error());
        }
        libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(duplicate))
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use rustix::io::{FdFlags, fcntl_setfd};

    use super::*;

    #[test]
    fn a_socket_of_the_programs_own_is_not_taken_for_a_launchers() {
        let (own, _far) = UnixStream::pair().unwrap();
        assert!(!is_inherited(own.as_raw_fd()));
        fcntl_setfd(&own, FdFlags::empty()).unwrap();
        assert!(is_inherited(own.as_raw_fd()) && !is_inherited_socket(own.as_raw_fd()));
        drop(take(own.as_raw_fd()).unwrap());
        assert!(own.local_addr().is_ok() && !is_inherited(own.as_raw_fd()));
    }
}
