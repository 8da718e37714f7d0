//! The sends and receives of a device channel that wait for a queue.
//!
//! The provider starts on a buffer as soon as it has it, so it gets one only when the device is done
//! with it. All pass through here, to keep their order.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::device::{Device, Queue};

use super::ends::Channels;
use crate::matching::after_work_of;
use crate::scheduler::PeLocal;
use crate::services::turns::{Turn, Turns};

type Work = Box<dyn FnOnce(&Channels)>;

pub(super) struct Gate {
    pub(super) device: Device,
    next: Cell<Turn>,
    ready: RefCell<Turns<Work>>,
}

impl Gate {
    pub(super) fn new(device: &Device) -> Rc<Self> {
        Rc::new(Self { device: device.clone(), next: Cell::default(), ready: RefCell::default() })
    }

    /// Calls `work` after that of earlier calls, and after the work so far of `queue`.
    pub(super) fn pass(self: &Rc<Self>, channels: &Channels, queue: Option<Queue>, work: Work) {
        let mut next = self.next.get();
        let (turn, gate) = (next.take(), self.clone());
        self.next.set(next);
        let admit = move |channels: &Channels| {
            let mut due = gate.ready.borrow_mut().admit(turn, work);
            while let Some(work) = due {
                work(channels);
                due = gate.ready.borrow_mut().next();
            }
        };
        match queue {
            Some(queue) => after_work_of(&channels.scheduler, &queue, Channels::bind(admit)),
            None => admit(channels),
        }
    }
}
