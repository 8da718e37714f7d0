//! What a worker has of the program that has started it.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use charmeuse::prelude::*;
use charmeuse::{Job, rpc};

static CONSTRUCTED: AtomicU32 = AtomicU32::new(0);

/// A static constructor, such as a C++ library has.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn count() {
        CONSTRUCTED.fetch_add(1, Relaxed);
    }
    count
};

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
async fn each_static_constructor_has_run_once(_: &AsyncCx<Caller>) {
    assert_eq!(rpc(1, (), |_, ()| CONSTRUCTED.load(Relaxed)).await, 1);
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
fn no_file_of_the_programs_is_inherited() {
    let file = tempfile::NamedTempFile::new().unwrap();
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let target = Job::new()
        .call::<(), _>(async |_| rpc(1, link, |_, link| std::fs::read_link(link).ok()).await);
    assert_ne!(target.unwrap().as_deref(), Some(file.path()));
}
