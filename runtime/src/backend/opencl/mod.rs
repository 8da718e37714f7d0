//! OpenCL 1.2, through `opencl3`.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use opencl3::command_queue::{self as commands, CL_QUEUE_PROFILING_ENABLE};
use opencl3::context::Context;
use opencl3::device::{self, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event;
use opencl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_device_id, cl_event, cl_int, cl_mem_flags};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::driver::{Driver, Fault, Loader, Outcome, RawEvent, RawMemory, RawQueue};
use super::{NativeMemory, NativeQueue, Spot, keeping_handlers};

const NO_EVENTS: *const cl_event = ptr::null();

impl From<cl_int> for Fault {
    fn from(code: cl_int) -> Self {
        match code {
            // The last is for more than a device allows in one piece.
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | codes::CL_OUT_OF_HOST_MEMORY
            | codes::CL_INVALID_BUFFER_SIZE => Self::OutOfMemory,
            codes::DLOPEN_RUNTIME_LOAD_FAILED => Self::Other(
                "libOpenCL.so.1 is missing; install a driver, such as pocl-opencl-icd".into(),
            ),
            codes::CL_PLATFORM_NOT_FOUND_KHR => {
                Self::Other("it has no platform; install a driver, such as pocl-opencl-icd".into())
            }
            _ => Self::Other(ClError(code).to_string()),
        }
    }
}

pub(super) struct Library;

fn devices() -> Outcome<Vec<cl_device_id>> {
    use libc::{SIGBUS, SIGHUP, SIGINT, SIGSEGV, SIGTERM, SIGUSR1, SIGUSR2};
    // A driver built on LLVM takes these as it starts. That would hide Rust's report of a stack
    // overflow, and the job's own of what waits.
    keeping_handlers([SIGSEGV, SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2], list_devices)
}

fn list_devices() -> Outcome<Vec<cl_device_id>> {
    let platforms = opencl3::platform::platform::get_platform_ids()?;
    let of_kind = |kind| {
        let devices = platforms.iter().flat_map(|&it| device::get_device_ids(it, kind));
        Vec::from_iter(devices.flatten())
    };
    let fast = of_kind(CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR);
    Ok(if fast.is_empty() { of_kind(CL_DEVICE_TYPE_ALL) } else { fast })
}

impl Loader for Library {
    fn count(&self) -> Outcome<usize> {
        devices().map(|devices| devices.len())
    }

    fn open(&self, number: usize) -> Outcome<Box<dyn Driver>> {
        let device = *devices()?.get(number).ok_or(codes::CL_DEVICE_NOT_FOUND)?;
        let device = device::Device::new(device);
        let context = Context::from_device(&device).map_err(|error| error.0)?;
        let name = device.name().map_err(|error| error.0)?;
        let mapper = new_queue(&context)?;
        Ok(Box::new(OpenCl { context, name, mapper, copies: Mutex::default() }))
    }
}

struct OpenCl {
    context: Context,
    name: String,
    /// Maps pinned memory, which must not wait behind a kernel.
    mapper: RawQueue,
    /// By the address of their queue.
    copies: Mutex<FxHashMap<usize, Copies>>,
}

/// A queue's copies that have not been seen to succeed, oldest first. A failure shows only in its own
/// event: `clFinish` and later commands may well succeed.
type Copies = Arc<Mutex<VecDeque<RawEvent>>>;

/// Whether its command is done.
fn is_complete(event: RawEvent) -> Outcome<bool> {
    match event::get_event_info(event.0, event::CL_EVENT_COMMAND_EXECUTION_STATUS)?.to_int() {
        failure @ ..0 => Err(Fault::Other(format!("a command ended with status {failure}"))),
        status => Ok(status == event::CL_COMPLETE),
    }
}

fn queue_of(event: RawEvent) -> Outcome<RawQueue> {
    let address = event::get_event_info(event.0, event::CL_EVENT_COMMAND_QUEUE)?.to_ptr();
    Ok(RawQueue(ptr::with_exposed_provenance_mut(address.cast_unsigned())))
}

fn new_queue(context: &Context) -> Outcome<RawQueue> {
    let (device, timed) = (context.default_device(), CL_QUEUE_PROFILING_ENABLE);
    // SAFETY: the device is the context's.
    Ok(RawQueue(unsafe { commands::create_command_queue(context.get(), device, timed) }?))
}

/// Lets go of a command's event, which nothing needs.
fn discard(queued: Result<cl_event, cl_int>) -> Outcome<()> {
    // SAFETY: the event is new. The driver keeps it until its command is done.
    _ = unsafe { event::release_event(queued?) };
    Ok(())
}

impl OpenCl {
    fn buffer(&self, flags: cl_mem_flags, bytes: usize) -> Outcome<RawMemory> {
        let context = self.context.get();
        // SAFETY: the context is alive, and no host memory is named.
        Ok(RawMemory(unsafe { memory::create_buffer(context, flags, bytes, ptr::null_mut()) }?))
    }

    fn copies_on(&self, queue: RawQueue) -> Copies {
        self.copies.lock().entry(queue.0.addr()).or_default().clone()
    }

    /// Fails from the time that one of the queue's copies has, and forgets those that have succeeded.
    fn check_copies(&self, queue: RawQueue) -> Outcome<()> {
        let copies = self.copies_on(queue);
        let mut copies = copies.lock();
        while let Some(&oldest) = copies.front()
            && is_complete(oldest)?
        {
            copies.pop_front();
            // SAFETY: the list had the only reference.
            unsafe { self.drop_event(oldest) };
        }
        Ok(())
    }
}

impl Driver for OpenCl {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn allocate(&self, bytes: usize) -> Outcome<RawMemory> {
        self.buffer(CL_MEM_READ_WRITE, bytes)
    }

    unsafe fn free(&self, memory: RawMemory, _: usize) {
        // SAFETY: the caller's promise.
        _ = unsafe { memory::release_mem_object(memory.0) };
    }

    fn address(&self, _: RawMemory) -> Option<NonNull<u8>> {
        None
    }

    fn native_memory(&self, memory: RawMemory, index: usize, _: usize) -> NativeMemory {
        NativeMemory::OpenCl { buffer: memory.0, offset: index }
    }

    /// OpenCL has no call for this, but drivers pin a buffer that they allocate for the host.
    fn pin(&self, bytes: usize) -> Outcome<(RawMemory, NonNull<u8>)> {
        let memory = self.buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (queue, access, mut start) =
            (self.mapper.0, CL_MAP_READ | CL_MAP_WRITE, ptr::null_mut());
        // SAFETY: the buffer is new and that long, and is freed only if it was not mapped.
        unsafe {
            discard(commands::enqueue_map_buffer(
                queue,
                memory.0,
                CL_BLOCKING,
                access,
                0,
                bytes,
                &mut start,
                0,
                NO_EVENTS,
            ))
            .and_then(|()| Ok((memory, NonNull::new(start.cast()).ok_or(Fault::OutOfMemory)?)))
            .inspect_err(|_| self.free(memory, bytes))
        }
    }

    unsafe fn unpin(&self, memory: RawMemory, start: NonNull<u8>, bytes: usize) {
        let (queue, start) = (self.mapper, start.as_ptr().cast());
        // SAFETY: the caller's promise, and `pin` has mapped it there.
        unsafe {
            _ = discard(commands::enqueue_unmap_mem_object(queue.0, memory.0, start, 0, NO_EVENTS));
            _ = self.finish(queue);
            self.free(memory, bytes);
        }
    }

    fn new_queue(&self) -> Outcome<RawQueue> {
        new_queue(&self.context)
    }

    unsafe fn drop_queue(&self, queue: RawQueue) {
        let copies = self.copies.lock().remove(&queue.0.addr()).unwrap_or_default();
        // SAFETY: the caller's promise, and the list had the only reference to each event.
        unsafe {
            copies.lock().drain(..).for_each(|copy| self.drop_event(copy));
            _ = commands::release_command_queue(queue.0);
        }
    }

    fn native_queue(&self, queue: RawQueue) -> NativeQueue {
        let (context, device) = (self.context.get(), self.context.default_device());
        NativeQueue::OpenCl { context, device, queue: queue.0 }
    }

    unsafe fn copy(&self, queue: RawQueue, from: Spot, to: Spot, bytes: usize) -> Outcome<()> {
        self.check_copies(queue)?;
        let copies = self.copies_on(queue);
        // Held from here, so that the list has the queue's order.
        let mut copies = copies.lock();
        let (queue, later) = (queue.0, CL_NON_BLOCKING);
        // SAFETY: the caller's promise.
        let copy = unsafe {
            match (from, to) {
                (Spot::Host(from), Spot::Device(to, at)) => {
                    let from = from.as_ptr().cast();
                    commands::enqueue_write_buffer(
                        queue, to.0, later, at, bytes, from, 0, NO_EVENTS,
                    )
                }
                (Spot::Device(from, at), Spot::Host(to)) => {
                    let to = to.as_ptr().cast();
                    commands::enqueue_read_buffer(queue, from.0, later, at, bytes, to, 0, NO_EVENTS)
                }
                (Spot::Device(from, from_at), Spot::Device(to, at)) => {
                    commands::enqueue_copy_buffer(
                        queue, from.0, to.0, from_at, at, bytes, 0, NO_EVENTS,
                    )
                }
                (Spot::Host(_), Spot::Host(_)) => unreachable!("one end is on the device"),
            }
        }?;
        copies.push_back(RawEvent(copy));
        Ok(())
    }

    unsafe fn finish(&self, queue: RawQueue) -> Outcome<()> {
        commands::finish(queue.0)?;
        self.check_copies(queue)
    }

    unsafe fn record(&self, queue: RawQueue) -> Outcome<RawEvent> {
        // SAFETY: the caller's promise, and the event is new.
        unsafe {
            let event = RawEvent(commands::enqueue_marker_with_wait_list(queue.0, 0, NO_EVENTS)?);
            // A driver may hold work back until this, and then a poll would never see it done.
            commands::flush(queue.0).inspect_err(|_| self.drop_event(event))?;
            Ok(event)
        }
    }

    unsafe fn drop_event(&self, event: RawEvent) {
        // SAFETY: the caller's promise.
        _ = unsafe { event::release_event(event.0) };
    }

    unsafe fn follow(&self, queue: RawQueue, event: RawEvent) -> Outcome<()> {
        // SAFETY: the caller's promise, and the list has one event.
        discard(unsafe { commands::enqueue_barrier_with_wait_list(queue.0, 1, &event.0) })
    }

    unsafe fn has_happened(&self, event: RawEvent) -> Outcome<bool> {
        Ok(is_complete(event)? && self.check_copies(queue_of(event)?).map(|()| true)?)
    }

    unsafe fn wait(&self, event: RawEvent) -> Outcome<()> {
        let (waited, queue) = (event::wait_for_events(&[event.0]), queue_of(event)?);
        // An event can fail while earlier work is still running.
        waited.inspect_err(|_| _ = commands::finish(queue.0))?;
        self.check_copies(queue)
    }

    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> Outcome<Duration> {
        let nanos = |it: RawEvent| {
            event::get_event_profiling_info(it.0, event::CL_PROFILING_COMMAND_END).map(u64::from)
        };
        Ok(Duration::from_nanos(nanos(second)?.saturating_sub(nanos(first)?)))
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.drop_queue(self.mapper) }
    }
}
