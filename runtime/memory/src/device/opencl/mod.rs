//! The OpenCL back end, on OpenCL 1.2 through `opencl3`.

mod commands;

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use commands::{Command, Commands, is_complete};
use opencl3::command_queue::{self as queues, CL_QUEUE_PROFILING_ENABLE};
use opencl3::context::Context;
use opencl3::device::{self, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event;
use opencl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_device_id, cl_event, cl_int, cl_mem_flags};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

use super::driver::CopyAddress::{Device, Host};
use super::driver::*;
use super::signals::keeping_handlers;

const NO_EVENTS: *const cl_event = ptr::null();

impl From<cl_int> for BackendError {
    fn from(code: cl_int) -> Self {
        match code {
            // The last code means that the size is more than the device allows in one allocation.
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | codes::CL_OUT_OF_HOST_MEMORY
            | codes::CL_INVALID_BUFFER_SIZE => Self::OutOfMemory,
            codes::DLOPEN_RUNTIME_LOAD_FAILED => Self::Absent(
                "libOpenCL.so.1 is missing; install a driver, such as pocl-opencl-icd".into(),
            ),
            codes::CL_PLATFORM_NOT_FOUND_KHR => {
                Self::Absent("it has no platform; install a driver, such as pocl-opencl-icd".into())
            }
            _ => Self::Other(ClError(code).to_string()),
        }
    }
}

/// The loader of the installed OpenCL platforms.
pub(super) const LOADER: Loader = Loader { count, open };

fn devices() -> BackendResult<Vec<cl_device_id>> {
    use libc::{SIGBUS, SIGHUP, SIGINT, SIGSEGV, SIGTERM, SIGUSR1, SIGUSR2};
    // A driver built on LLVM takes these signals as it starts. That would hide Rust's report of a
    // stack overflow, and the job's own report of what waits.
    keeping_handlers([SIGSEGV, SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2], list_devices)
}

fn list_devices() -> BackendResult<Vec<cl_device_id>> {
    let platforms = opencl3::platform::platform::get_platform_ids()?;
    let of_kind = |kind| platforms.iter().map(move |&it| device::get_device_ids(it, kind));
    let fast = Vec::from_iter(
        of_kind(CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR).flatten().flatten(),
    );
    if !fast.is_empty() {
        return Ok(fast);
    }
    // A platform that cannot list its devices may have the GPU, so a CPU must not stand in for it.
    Ok(of_kind(CL_DEVICE_TYPE_ALL).collect::<Result<Vec<_>, _>>()?.concat())
}

fn count() -> BackendResult<usize> {
    devices().map(|devices| devices.len())
}

fn open(number: usize) -> BackendResult<OpenDriver> {
    let device = *devices()?.get(number).ok_or(codes::CL_DEVICE_NOT_FOUND)?;
    let device = device::Device::new(device);
    let context = Context::from_device(&device).map_err(|error| error.0)?;
    let name = device.name().map_err(|error| error.0)?;
    let bits = device.mem_base_addr_align().map_err(|error| error.0)?;
    let alignment = (bits as usize / 8).next_power_of_two();
    let mapper = new_queue(&context)?;
    Ok((Arc::new(OpenCl { context, alignment, mapper, commands: Mutex::default() }), name))
}

/// An open OpenCL device, with a context of its own.
struct OpenCl {
    context: Context,
    /// The alignment of a sub-buffer's origin, in bytes.
    alignment: usize,
    /// The queue that maps pinned memory, so that mapping never waits behind a kernel.
    mapper: RawQueue,
    /// The unfinished commands of each queue, by the queue's address.
    commands: Mutex<BTreeMap<usize, Arc<Mutex<Commands>>>>,
}

fn new_queue(context: &Context) -> BackendResult<RawQueue> {
    let (device, timed) = (context.default_device(), CL_QUEUE_PROFILING_ENABLE);
    // SAFETY: the device is the context's.
    Ok(RawQueue(unsafe { queues::create_command_queue(context.get(), device, timed) }?))
}

/// Releases the event of a command that nothing waits for.
fn discard(queued: Result<cl_event, cl_int>) -> BackendResult<()> {
    // SAFETY: the event is new. The driver keeps it until its command is done.
    _ = unsafe { event::release_event(queued?) };
    Ok(())
}

impl OpenCl {
    fn buffer(&self, flags: cl_mem_flags, bytes: usize) -> BackendResult<RawMemory> {
        let context = self.context.get();
        // SAFETY: the context is alive, and no host memory is named.
        Ok(RawMemory(unsafe { memory::create_buffer(context, flags, bytes, ptr::null_mut()) }?))
    }

    /// Locks the list of a queue's commands.
    fn commands_on(&self, queue: RawQueue) -> ArcMutexGuard<RawMutex, Commands> {
        let commands = self.commands.lock().entry(queue.0.addr()).or_default().clone();
        commands.lock_arc()
    }

    /// Queues a marker, which fails if a kernel before it fails from now on. The queue's list and the
    /// caller each own a reference to its event.
    ///
    /// # Safety
    ///
    /// The queue must be alive.
    unsafe fn enqueue_marker(&self, queue: RawQueue) -> BackendResult<RawEvent> {
        let mut commands = self.commands_on(queue);
        // SAFETY: the caller keeps the queue alive, and the event is new.
        unsafe {
            let event = RawEvent(queues::enqueue_marker_with_wait_list(queue.0, 0, NO_EVENTS)?);
            commands.push(event, Command::Other);
            event::retain_event(event.0)?;
            Ok(event)
        }
    }
}

impl Driver for OpenCl {
    fn allocate(&self, bytes: usize) -> BackendResult<RawMemory> {
        self.buffer(CL_MEM_READ_WRITE, bytes)
    }

    unsafe fn free(&self, memory: RawMemory, _: usize) {
        // SAFETY: by `Driver`'s contract the memory is live, and no work uses it.
        _ = unsafe { memory::release_mem_object(memory.0) };
    }

    fn native_memory(&self, memory: RawMemory, index: usize, _: usize) -> NativeMemory {
        NativeMemory::OpenCl { buffer: memory.0, offset: index }
    }

    fn sub_buffers(&self) -> Option<&dyn SubBuffers> {
        Some(self)
    }

    /// OpenCL has no call that pins memory, but drivers pin a buffer that they allocate for the host.
    fn pin(&self, bytes: usize) -> BackendResult<(RawMemory, NonNull<u8>)> {
        let memory = self.buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (queue, access) = (self.mapper.0, CL_MAP_READ | CL_MAP_WRITE);
        let (map, mut start) = (queues::enqueue_map_buffer, ptr::null_mut());
        // SAFETY: the buffer is new and that long, and is freed only if it was not mapped.
        unsafe {
            discard(map(queue, memory.0, CL_BLOCKING, access, 0, bytes, &mut start, 0, NO_EVENTS))
                .and_then(|()| NonNull::new(start.cast()).ok_or(BackendError::OutOfMemory))
                .map(|start| (memory, start))
                .inspect_err(|_| self.free(memory, bytes))
        }
    }

    unsafe fn unpin(&self, memory: RawMemory, start: NonNull<u8>, bytes: usize) {
        let (queue, start) = (self.mapper, start.as_ptr().cast());
        // SAFETY: by `Driver`'s contract no work uses the memory, which `pin` has mapped at `start`.
        unsafe {
            _ = discard(queues::enqueue_unmap_mem_object(queue.0, memory.0, start, 0, NO_EVENTS));
            _ = self.finish(queue);
            self.free(memory, bytes);
        }
    }

    fn new_queue(&self) -> BackendResult<RawQueue> {
        new_queue(&self.context)
    }

    unsafe fn drop_queue(&self, queue: RawQueue) {
        self.commands.lock().remove(&queue.0.addr());
        // SAFETY: by `Driver`'s contract the queue is live.
        _ = unsafe { queues::release_command_queue(queue.0) };
    }

    fn native_queue(&self, queue: RawQueue) -> NativeQueue {
        let (context, device) = (self.context.get(), self.context.default_device());
        NativeQueue::OpenCl { context, device, queue: queue.0 }
    }

    unsafe fn copy(
        &self,
        queue: RawQueue,
        ends: [CopyAddress; 2],
        bytes: usize,
    ) -> BackendResult<()> {
        // The lock is held from here, so that the list has the queue's order.
        let mut commands = self.commands_on(queue);
        commands.check()?;
        let (queue, later) = (queue.0, CL_NON_BLOCKING);
        // SAFETY: by `Driver`'s contract the handles are live, and the ends in bounds and apart.
        let copy = unsafe {
            match ends {
                [Host(from), Device(to, at)] => {
                    let from = from.as_ptr().cast();
                    queues::enqueue_write_buffer(queue, to.0, later, at, bytes, from, 0, NO_EVENTS)
                }
                [Device(from, at), Host(to)] => {
                    let to = to.as_ptr().cast();
                    queues::enqueue_read_buffer(queue, from.0, later, at, bytes, to, 0, NO_EVENTS)
                }
                [Device(from, from_at), Device(to, at)] => queues::enqueue_copy_buffer(
                    queue, from.0, to.0, from_at, at, bytes, 0, NO_EVENTS,
                ),
                [Host(_), Host(_)] => unreachable!("one end is on the device"),
            }
        }?;
        // SAFETY: the call above has made the event, so this is the only reference to it, and `commands` releases it.
        unsafe { commands.push(RawEvent(copy), Command::Copy) };
        Ok(())
    }

    unsafe fn finish(&self, queue: RawQueue) -> BackendResult<()> {
        // SAFETY: by `Driver`'s contract the queue is live. This call owns the marker's second reference.
        let marked = unsafe { self.enqueue_marker(queue).map(|marker| self.drop_event(marker)) };
        let (finished, mut commands) = (queues::finish(queue.0), self.commands_on(queue));
        finished.inspect_err(|_| commands.wait_for_each())?;
        commands.check().and(marked)
    }

    unsafe fn track(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()> {
        let mut commands = self.commands_on(queue);
        // SAFETY: by `Driver`'s contract the event is live, and the list gets a reference of its own.
        unsafe {
            event::retain_event(event.0)?;
            commands.push(event, Command::Other);
        }
        commands.poll()
    }

    unsafe fn record(&self, queue: RawQueue, _: Timing) -> BackendResult<RawEvent> {
        // A new marker may succeed, and would let other queues use what a failed kernel has left.
        self.commands_on(queue).check()?;
        // SAFETY: by `Driver`'s contract the queue is live. This call owns the marker's second reference.
        unsafe {
            let event = self.enqueue_marker(queue)?;
            // A driver may hold work back until this, and then a poll would never see it done.
            queues::flush(queue.0).inspect_err(|_| self.drop_event(event))?;
            Ok(event)
        }
    }

    unsafe fn drop_event(&self, event: RawEvent) {
        // SAFETY: by `Driver`'s contract the event is live.
        _ = unsafe { event::release_event(event.0) };
    }

    unsafe fn follow(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()> {
        let mut commands = self.commands_on(queue);
        // SAFETY: by `Driver`'s contract both handles are live, and the wait list has one event. The
        // list keeps that event too, as a barrier need not fail for an event that has failed before.
        unsafe {
            event::retain_event(event.0)?;
            commands.push(event, Command::Other);
            let barrier = queues::enqueue_barrier_with_wait_list(queue.0, 1, &event.0)?;
            commands.push(RawEvent(barrier), Command::Other);
        }
        commands.poll()
    }

    unsafe fn has_happened(&self, queue: RawQueue, event: RawEvent) -> BackendResult<bool> {
        Ok(is_complete(event)? && self.commands_on(queue).check().map(|()| true)?)
    }

    unsafe fn wait(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()> {
        // SAFETY: the queue is live. It is finished, as an event can fail while earlier work still runs.
        event::wait_for_events(&[event.0]).inspect_err(|_| _ = unsafe { self.finish(queue) })?;
        self.commands_on(queue).check()
    }

    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> BackendResult<Duration> {
        let nanos = |it: RawEvent| {
            event::get_event_profiling_info(it.0, event::CL_PROFILING_COMMAND_END).map(u64::from)
        };
        Ok(Duration::from_nanos(nanos(second)?.saturating_sub(nanos(first)?)))
    }
}

impl SubBuffers for OpenCl {
    fn alignment(&self) -> usize {
        self.alignment
    }

    unsafe fn sub_buffer(
        &self,
        memory: RawMemory,
        bytes: Range<usize>,
    ) -> BackendResult<RawMemory> {
        let region = memory::cl_buffer_region { origin: bytes.start, size: bytes.len() };
        let (kind, region) = (memory::CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast());
        // SAFETY: by the trait's contract the memory is live, and `region` is what `kind` calls for.
        Ok(RawMemory(unsafe {
            memory::create_sub_buffer(memory.0, CL_MEM_READ_WRITE, kind, region)
        }?))
    }

    unsafe fn release(&self, sub_buffer: RawMemory) {
        // SAFETY: by the trait's contract it is live. OpenCL deletes it once its commands are done.
        _ = unsafe { memory::release_mem_object(sub_buffer.0) };
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // SAFETY: the queue is this device's own, and this is its last use.
        unsafe { self.drop_queue(self.mapper) }
    }
}
