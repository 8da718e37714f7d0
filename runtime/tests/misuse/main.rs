//! Attempts to break, from safe code, the types that wrap `unsafe`. Valgrind sees more of them than
//! their assertions do.

mod buffer;
mod device;
#[cfg(feature = "fields")]
mod field;
mod job;
mod region;
mod segment;
mod tables;
mod task;

use std::panic::{AssertUnwindSafe, catch_unwind};

use charmeuse::device::{Backend, Device, Queue};

/// The most aligned element that a buffer takes.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(4096))]
struct Page([u64; 512]);

fn page(value: u64) -> Page {
    Page([value; 512])
}

fn host_queue() -> Queue {
    Device::open(Backend::Host, 0).unwrap().new_queue().unwrap()
}

/// The text with which `work` panics.
#[track_caller]
fn panic_of<R>(work: impl FnOnce() -> R) -> String {
    let cause = catch_unwind(AssertUnwindSafe(work)).err().expect("it should panic");
    let text = cause.downcast_ref::<&str>().map(|it| it.to_string());
    text.unwrap_or_else(|| *cause.downcast().unwrap())
}

/// Drops `value` on another thread.
fn drop_elsewhere(value: impl Send + 'static) {
    std::thread::spawn(move || drop(value)).join().unwrap();
}

/// Every order of three things.
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
