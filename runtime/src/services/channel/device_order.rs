//! [`DeviceOrder`]: holds the operations of a device channel until the device is done with their buffers.
//!
//! The provider starts on a buffer as soon as it has it, so it must not get one that a kernel still uses.
//! Operations that need not wait pass through here too, which keeps all in the order of their calls.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::device::{Device, Queue};

use crate::matching::after_work_of;
use crate::scheduler::Scheduler;
use crate::services::sequence::{ReorderBuffer, SequenceNumber};

/// A send or a receive that has yet to start.
type Work = Box<dyn FnOnce()>;

/// The operations of one end that wait for a device's queue, or for earlier ones that do.
pub(super) struct DeviceOrder {
    pub(super) device: Device,
    next: Cell<SequenceNumber>,
    ready: RefCell<ReorderBuffer<Work>>,
}

impl DeviceOrder {
    pub(super) fn new(device: &Device) -> Rc<Self> {
        Rc::new(Self { device: device.clone(), next: Cell::default(), ready: RefCell::default() })
    }

    /// Calls `work` after that of earlier calls, and after the work so far of `queue`.
    pub(super) fn run_in_order(
        self: &Rc<Self>,
        scheduler: &Scheduler,
        queue: Option<Queue>,
        work: Work,
    ) {
        let mut next = self.next.get();
        let (sequence_number, device_order) = (next.take(), self.clone());
        self.next.set(next);
        let admit = move || {
            let mut due = device_order.ready.borrow_mut().admit(sequence_number, work);
            while let Some(work) = due {
                work();
                due = device_order.ready.borrow_mut().next();
            }
        };
        match queue {
            Some(queue) => after_work_of(scheduler, &queue, admit),
            None => admit(),
        }
    }
}
