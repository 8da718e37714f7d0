//! Kernels that take their time, or fail.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::time::Duration;

use charmeuse::device::{DeviceViewMut, NativeMemory, NativeQueue, Queue};
use cudarc::driver::{result, sys};
use opencl3::command_queue::enqueue_fill_buffer;
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};

/// Has CUDA or OpenCL set the elements to `value`, once `delay` has passed.
pub fn fill(view: DeviceViewMut<'_, i32>, value: i32, delay: Duration) {
    extern "C" fn sleep(millis: *mut c_void) {
        std::thread::sleep(Duration::from_millis(millis.addr() as u64));
    }

    let (NativeQueue::Cuda { stream, .. }, NativeMemory::Cuda { address }) =
        (view.queue().native(), view.native())
    else {
        return drop(fill_with_opencl(view, value, delay));
    };
    let millis = std::ptr::without_provenance_mut(delay.as_millis() as usize);
    // SAFETY: these are the view's elements and stream, and `sleep` makes no call to CUDA.
    unsafe {
        sys::cuLaunchHostFunc(stream.cast(), Some(sleep), millis).result().unwrap();
        sys::cuMemsetD32Async(address, value as u32, view.len(), stream.cast()).result().unwrap();
    }
}

/// Launches a CUDA kernel that runs for some 50 ms and then fails, which fails all later work of the process on that GPU.
pub fn trap(queue: &Queue) {
    const PTX: &std::ffi::CStr = c".version 7.0
        .target sm_70
        .address_size 64
        .entry fail() {
            .reg .u32 naps;
            .reg .pred more;
            mov.u32 naps, 50;
        again:
            nanosleep.u32 1000000;
            sub.u32 naps, naps, 1;
            setp.ne.u32 more, naps, 0;
            @more bra again;
            trap;
        }";
    let NativeQueue::Cuda { stream, .. } = queue.native() else {
        panic!("{queue:?} is not CUDA's");
    };
    // SAFETY: the text is PTX, its kernel has no arguments, and its module is never unloaded.
    unsafe {
        let module = result::module::load_data(PTX.as_ptr().cast()).unwrap();
        let kernel = result::module::get_function(module, c"fail".into()).unwrap();
        result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream.cast(), &mut []).unwrap();
    }
}

/// As [`fill`], and returns the command's event.
pub fn fill_with_opencl(view: DeviceViewMut<'_, i32>, value: i32, delay: Duration) -> Event {
    let (NativeQueue::OpenCl { context, queue, .. }, NativeMemory::OpenCl { buffer, offset }) =
        (view.queue().native(), view.native())
    else {
        panic!("{view:?} is not OpenCL's");
    };
    let (start, pattern) = (Event::new(create_user_event(context).unwrap()), &raw const value);
    // SAFETY: these are the view's elements and queue, and the list has one event.
    let filled = unsafe {
        enqueue_fill_buffer(
            queue,
            buffer,
            pattern.cast(),
            4,
            4 * offset,
            4 * view.len(),
            1,
            &start.get(),
        )
    };
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        set_user_event_status(start.get(), CL_COMPLETE).unwrap();
    });
    Event::new(filled.unwrap())
}
