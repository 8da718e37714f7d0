//! Reading what UCX only prints. Version 1.13 has no query for its settings, its resources or a connection's transports.

use std::ffi::c_void;
use std::ptr;

/// The text that `print` writes to the C stream that it is given.
pub(super) fn printed(print: impl FnOnce(*mut c_void)) -> String {
    let (mut start, mut len) = (ptr::null_mut(), 0);
    // SAFETY: the two locals outlive the stream. Closing that leaves `len` bytes from `malloc` at `start`.
    unsafe {
        let stream = libc::open_memstream(&raw mut start, &raw mut len);
        if stream.is_null() {
            return String::new();
        }
        print(stream.cast());
        if libc::fclose(stream) != 0 || start.is_null() {
            return String::new();
        }
        let text =
            String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len)).into_owned();
        libc::free(start.cast());
        text
    }
}
