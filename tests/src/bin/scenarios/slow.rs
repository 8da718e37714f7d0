//! A kernel that takes its time.

#![allow(unsafe_code)]

use std::time::Duration;

use charmeuse::device::{DeviceViewMut, NativeMemory, NativeQueue};
use opencl3::command_queue::enqueue_fill_buffer;
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};

/// Has OpenCL set the elements to `value`, once `delay` has passed. Returns the command's event.
pub fn fill(view: DeviceViewMut<'_, i32>, value: i32, delay: Duration) -> Event {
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
