//! Ways to hold up a device's queue, and to fail its work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use charmeuse::device::{NativeQueue, Queue};

/// Holds a queue up for long enough that work which does not wait for it goes wrong. It goes on by itself, since a
/// driver may block the caller of a later copy. The result becomes true just before the queue goes on.
pub fn delay(queue: &Queue) -> Arc<AtomicBool> {
    fn pause(is_over: &AtomicBool) {
        std::thread::sleep(Duration::from_millis(50));
        is_over.store(true, Ordering::SeqCst);
    }

    let is_over = Arc::new(AtomicBool::new(false));
    let flag = is_over.clone();
    match queue.native() {
        #[allow(unsafe_code)]
        NativeQueue::Cuda { stream, .. } => {
            unsafe extern "C" fn on_stream(flag: *mut std::ffi::c_void) {
                // SAFETY: the driver calls this once, with the reference that was given up below.
                pause(&*unsafe { Arc::from_raw(flag.cast()) });
            }
            let flag = Arc::into_raw(flag).cast_mut().cast();
            // SAFETY: the stream is alive, and the function makes no call to CUDA.
            unsafe { cudarc::driver::sys::cuLaunchHostFunc(stream.cast(), Some(on_stream), flag) }
                .result()
                .unwrap();
        }
        _ => {
            let barrier = Barrier::on(queue);
            std::thread::spawn(move || {
                pause(&flag);
                drop(barrier);
            });
        }
    }
    is_over
}

/// Holds an OpenCL queue up until it is dropped.
pub struct Barrier {
    gate: opencl3::event::Event,
    /// PoCL 3.1 crashes on a failed command whose event has been released.
    command: opencl3::event::Event,
}

impl Barrier {
    #[allow(unsafe_code)]
    pub fn on(queue: &Queue) -> Self {
        let NativeQueue::OpenCl { context, queue, .. } = queue.native() else {
            panic!("{queue:?} is not OpenCL's");
        };
        let event = opencl3::event::create_user_event(context).unwrap();
        // SAFETY: the handles are alive, and the list has one event.
        let barrier =
            unsafe { opencl3::command_queue::enqueue_barrier_with_wait_list(queue, 1, &event) };
        let [gate, command] = [event, barrier.unwrap()].map(opencl3::event::Event::new);
        Self { gate, command }
    }

    /// Fails the work that it holds up.
    pub fn fail(self) {
        opencl3::event::set_user_event_status(self.gate.get(), -1).unwrap();
        // Its status can be set only once.
        std::mem::forget(self);
    }

    /// Has `queue` track it, as a program does with a kernel.
    #[allow(unsafe_code)]
    pub fn tracked_by(self, queue: &Queue) -> Self {
        // SAFETY: the event is alive, and of the queue's context.
        unsafe { queue.track(self.command.get()) }.unwrap();
        self
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        opencl3::event::set_user_event_status(self.gate.get(), opencl3::event::CL_COMPLETE)
            .unwrap();
    }
}
