//! Fields, on the host device, on OpenCL, and on CUDA where there is a GPU.

mod barrier;
mod expert;
mod model;
mod opencl_queues;
mod table;
mod tracked;

use std::io::Write;

use charmeuse::device::{Backend, Device, DeviceError, Queue};
use charmeuse::field::ndarray::Ix2;
use charmeuse::field::{CopyOptions, Field, FieldOptions, HostData, ReadOnly};

type Grid = Field<u32, Ix2>;

fn open(backend: Backend) -> Queue {
    Device::open(backend, 0).unwrap().new_queue().unwrap()
}

fn another(queue: &Queue) -> Queue {
    queue.device().new_queue().unwrap()
}

/// One queue on a new opening of each back end.
fn queues() -> impl Iterator<Item = Queue> {
    std::iter::once(open(Backend::Host)).chain(asynchronous_queues())
}

/// As [`queues`], for the back ends that work while the program goes on.
fn asynchronous_queues() -> impl Iterator<Item = Queue> {
    let cuda = Backend::Cuda.device_count().is_ok().then_some(Backend::Cuda);
    std::iter::once(Backend::OpenCl).chain(cuda).map(open)
}

/// Six blocks of four, each element `value`, in memory that is allocated on its first use.
fn grid(queue: &Queue, value: u32) -> Grid {
    Field::with_options(queue, (6, 4), FieldOptions::new().initial(value).delayed()).unwrap()
}

fn all() -> CopyOptions<'static> {
    CopyOptions::new()
}

fn on_host(field: &mut Field<u32, Ix2, impl HostData<u32, Ix2>>) -> Vec<u32> {
    field.get_host_data(ReadOnly).unwrap().iter().copied().collect()
}

/// How many copies have gone to the device, and to the host.
fn transfers(field: &Field<u32, Ix2, impl HostData<u32, Ix2>>) -> [u64; 2] {
    [field.statistics().to_device.transfers, field.statistics().to_host.transfers]
}

/// Does what a kernel would, on any back end: sets all of a field to `value`, on the device alone.
fn write_on_device(field: &mut Field<u32, Ix2, impl HostData<u32, Ix2>>, value: u32) {
    kernel::fill(field.get_device_data(charmeuse::field::WriteOnly).unwrap(), value);
}

#[allow(unsafe_code, reason = "a program launches its own kernels")]
mod kernel {
    use charmeuse::device::{DeviceViewMut, NativeMemory, NativeQueue};

    /// Queues the work, and does not wait for it.
    pub fn fill(mut view: DeviceViewMut<'_, u32>, value: u32) {
        match (view.queue().native(), view.native()) {
            _ if view.is_empty() => {}
            (NativeQueue::OpenCl { queue, .. }, NativeMemory::OpenCl { buffer, offset }) => {
                let (pattern, none) = ((&raw const value).cast(), std::ptr::null());
                let (at, bytes) = (4 * offset, 4 * view.len());
                // SAFETY: these are the view's elements and queue.
                unsafe {
                    let event = opencl3::command_queue::enqueue_fill_buffer(
                        queue, buffer, pattern, 4, at, bytes, 0, none,
                    );
                    view.queue().track(event.unwrap()).unwrap();
                    opencl3::event::release_event(event.unwrap()).unwrap();
                }
            }
            #[cfg(feature = "cuda")]
            (NativeQueue::Cuda { stream, .. }, NativeMemory::Cuda { address }) => {
                use cudarc::driver::sys::cuMemsetD32Async;
                // SAFETY: as above.
                unsafe { cuMemsetD32Async(address, value, view.len(), stream.cast()) }
                    .result()
                    .unwrap();
            }
            _ => view.as_mut_slice().unwrap().fill(value),
        }
    }
}

#[test]
fn cuda_is_tested_or_says_what_it_lacks() {
    let Err(error) = Device::open(Backend::Cuda, 0) else {
        return assert_eq!(Backend::best(), Backend::Cuda);
    };
    assert!(matches!(error, DeviceError::Unavailable { backend: Backend::Cuda, .. }), "{error}");
    assert_eq!(Backend::best(), Backend::OpenCl);
    // Past the harness, which hides what a passing test prints.
    writeln!(std::io::stderr(), "note: the tests of fields DID NOT RUN on CUDA: {error}").unwrap();
}

#[test]
fn a_device_that_is_not_there_is_an_error() {
    let error = Device::open(Backend::Host, 1).unwrap_err().to_string();
    assert_eq!(error, "cannot use host: there is no device 1: it has 1, numbered from 0");
}
