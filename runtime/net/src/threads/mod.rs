//! The `threads` provider: closures moved between the PEs of one process.
//!
//! Each pair of PEs that talks has a single-producer ring of its own, so a send is a plain write of
//! one cache line. A sender whose ring is full starts a larger one, and so never waits. New rings,
//! tasks from threads that are not PEs, and tasks that must overtake a ring reach the receiver through
//! its locked [`Mailbox`].
//!
//! The scheduler calls its [`TaskEndpoint`] directly, so that a send and a poll are inlined.

mod endpoint;
mod waker;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use charmeuse_memory::Task;

use crate::endpoint::{Activity, Endpoint};
use crate::error::Result;
use crate::interfaces::Tasks;
use crate::opening::Opening;
use crate::provider::Provider;
use crate::table::{Flags, Table};
use crate::topology::PeId;
pub use endpoint::{Mailbox, TaskEndpoint};
pub use waker::PeWaker;

pub use crate::wait::EventFd;

/// The network provider named `threads`, which carries tasks between the PEs of one process.
///
/// It also serves as its own table of [`Tasks`].
pub(crate) struct Threads;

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
            let inner = TaskEndpoint::new(pe, PeId(0), mailboxes.clone());
            Box::new(TableEndpoint { inner, collected: VecDeque::new() }) as _
        };
        Ok(opening.pes().map(open).collect())
    }
}

/// A [`TaskEndpoint`] for callers of the table, with the tasks taken from its mailbox.
struct TableEndpoint {
    inner: TaskEndpoint,
    collected: VecDeque<Task>,
}

impl Endpoint for TableEndpoint {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        self.inner.poll();
        let has_mail = self.inner.has_mail();
        if has_mail {
            self.collected.extend(self.inner.take_mail());
        }
        Ok(Activity::busy_if(has_mail))
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(self.inner.arm().and_then(PeWaker::event_fd).map(AsFd::as_fd))
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok("a ring".into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        drop(self.inner.close());
        Ok(true)
    }
}

impl Tasks for Threads {
    fn send(&self, endpoint: &mut dyn Endpoint, to: PeId, task: Task) {
        endpoint.state::<TableEndpoint>().inner.send_with(to, || task);
    }

    fn receive(&self, endpoint: &mut dyn Endpoint) -> Option<Task> {
        let endpoint = endpoint.state::<TableEndpoint>();
        endpoint.collected.pop_front().or_else(|| endpoint.inner.receive())
    }
}
