//! The `threads` provider: closures moved between the PEs of one process.
//!
//! Each pair of PEs that talks has a [`ring`] of its own, so a send is a plain write of one cache
//! line. A sender whose ring is full starts a larger one instead of waiting. New rings, tasks from
//! threads that are not PEs, and tasks that must overtake a ring reach the receiver through its
//! locked [`Mailbox`].
//!
//! The scheduler calls its [`TaskEndpoint`] directly and not through the table, so that a send and a poll
//! are inlined.

mod bell;
mod port;
mod ring;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

pub use bell::{EventFd, PeWaker, WakeQueue};
pub use port::{Mailbox, TaskEndpoint};

use super::{Activity, Endpoint, Flags, Opening, PeId, Provider, Result, Table, Task, Tasks, sync};

pub(super) struct Threads;

impl Provider for Threads {
    fn name(&self) -> &'static str {
        "threads"
    }

    fn probe(&self) -> Result<String> {
        Ok("rings in the process's memory".into())
    }

    fn tables(&self) -> Vec<Table> {
        vec![Table::new::<dyn Tasks>(&Threads, Flags::ORDERED)]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        opening.require_one_process("the provider `threads` reaches no other process")?;
        let mailboxes = opening.pes().map(|_| Ok(Mailbox::new(PeWaker::EventFd(EventFd::new()?))));
        let mailboxes: Arc<[_]> = mailboxes.collect::<Result<_>>()?;
        let open = |pe| {
            let port = TaskEndpoint::new(pe, PeId(0), mailboxes.clone());
            Box::new(Station { port, collected: VecDeque::new() }) as _
        };
        Ok(opening.pes().map(open).collect())
    }
}

struct Station {
    port: TaskEndpoint,
    collected: VecDeque<Task>,
}

impl Endpoint for Station {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        self.port.poll();
        let has_mail = self.port.has_mail();
        if has_mail {
            self.collected.extend(self.port.take_mail());
        }
        Ok(Activity::busy_if(has_mail))
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(self.port.arm().and_then(PeWaker::event_fd).map(AsFd::as_fd))
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok("a ring".into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        drop(self.port.close());
        Ok(true)
    }
}

impl Tasks for Threads {
    fn send(&self, endpoint: &mut dyn Endpoint, to: PeId, task: Task) {
        endpoint.state::<Station>().port.send_made(to, || task);
    }

    fn receive(&self, endpoint: &mut dyn Endpoint) -> Option<Task> {
        let station = endpoint.state::<Station>();
        station.collected.pop_front().or_else(|| station.port.receive())
    }
}
