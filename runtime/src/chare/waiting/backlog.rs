//! What a PE has sent faster than its receivers take it, and waiting for that to clear.

use charmeuse_net::PeId;

use super::callback::Callback;
use super::reply::Reply;
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::Chare;
use crate::scheduler::{PeLocal, Scheduler};

impl<C: Chare> Cx<C> {
    /// How many messages from this PE wait because their receivers are behind.
    ///
    /// A send never blocks, so a chare that can produce without limit has to stop by itself, and go
    /// on when the backlog has [drained](Self::on_drained).
    pub fn backlog(&self) -> usize {
        Scheduler::with(|it| {
            it.local_backlog().into_iter().map(|(_, tasks)| tasks).sum::<usize>()
                + it.remote_backlog()
        })
    }

    /// Sends `callback` once as many messages have left this PE's [backlog](Self::backlog) as it
    /// has now. Others may have joined it by then.
    pub fn on_drained(&self, callback: Callback<()>) {
        Scheduler::with(|scheduler| {
            let behind = scheduler.local_backlog().into_iter().map(|(pe, _)| pe).collect();
            scheduler.after_remote_backlog(Scheduler::task(move |it| {
                queue_behind(it, behind, callback)
            }));
        });
    }

    /// As [`on_drained`](Self::on_drained), for a `[threaded]` entry to await.
    pub fn drained(&self) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.on_drained(callback);
        reply
    }
}

/// Sends `callback` after a task has been through the queue of each PE in `behind`, and so has all before it.
fn queue_behind(scheduler: &Scheduler, mut behind: Vec<PeId>, callback: Callback<()>) {
    let (me, Some(next)) = (scheduler.me(), behind.pop()) else { return callback.send(()) };
    let go_on = Scheduler::task(move |it| queue_behind(it, behind, callback));
    let back_here = Scheduler::bind(|it| it.after_lane(go_on));
    scheduler.run_on(next, move || Scheduler::with(|it| it.run_on(me, back_here)));
}
