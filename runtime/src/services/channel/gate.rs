//! The sends and receives of a device channel that wait for a queue.
//!
//! The provider starts on a buffer as soon as it has it, so it gets one only when the device is done
//! with it. All pass through here, to keep their order.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::backend::{Device, Queue};
use crate::model::pe::Pe;
use crate::services::turns::{Turn, Turns};

type Work = Box<dyn FnOnce(&Pe)>;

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
    pub(super) fn pass(self: &Rc<Self>, pe: &Pe, queue: Option<Queue>, work: Work) {
        let mut next = self.next.get();
        let (turn, gate) = (next.take(), self.clone());
        self.next.set(next);
        let admit = move |pe: &Pe| {
            let mut due = gate.ready.borrow_mut().admit(turn, work);
            while let Some(work) = due {
                work(pe);
                due = gate.ready.borrow_mut().next();
            }
        };
        match queue {
            Some(queue) => pe.matcher.transfers.after_work_of(&queue, |_| Pe::with(admit)),
            None => admit(pe),
        }
    }
}
