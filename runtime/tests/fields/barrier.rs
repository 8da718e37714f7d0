//! A way to hold up an OpenCL queue, and to fail its work.

use std::time::Duration;

/// Holds an OpenCL queue up until it is dropped.
pub struct Barrier {
    pub gate: opencl3::event::Event,
    /// PoCL 3.1 crashes on a failed command whose event has been released.
    command: opencl3::event::Event,
}

impl Barrier {
    #[allow(unsafe_code)]
    pub fn on(queue: &charmeuse::device::Queue) -> Self {
        let charmeuse::device::NativeQueue::OpenCl { context, queue, .. } = queue.native() else {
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
    pub fn tracked_by(self, queue: &charmeuse::device::Queue) -> Self {
        // SAFETY: the event is alive, and of the queue's context.
        unsafe { queue.track(self.command.get()) }.unwrap();
        self
    }

    /// Lets `work` go on once it has had time to go wrong.
    pub fn lifted_during<R>(self, work: impl FnOnce() -> R) -> R {
        std::thread::scope(|scope| {
            scope.spawn(move || {
                std::thread::sleep(Duration::from_millis(30));
                drop(self);
            });
            work()
        })
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        opencl3::event::set_user_event_status(self.gate.get(), opencl3::event::CL_COMPLETE)
            .unwrap();
    }
}
