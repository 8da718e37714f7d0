//! What a PE has sent faster than its receivers take it, and waiting for that to clear.

use super::reply::Reply;
use crate::model::call::callback::Callback;
use crate::model::chare::{Chare, Cx};
use crate::model::pe::Pe;
use crate::provider::PeId;

impl<C: Chare> Cx<C> {
    /// How many messages from this PE wait because their receivers are behind.
    ///
    /// A send never blocks, so a chare that can produce without limit has to stop by itself, and go
    /// on when the backlog has [drained](Self::on_drained).
    pub fn backlog(&self) -> usize {
        Pe::with(|pe| {
            let near = pe.scheduler.near_backlog().into_iter().map(|(_, tasks)| tasks);
            near.sum::<usize>() + pe.scheduler.far_backlog()
        })
    }

    /// Sends `callback` once as many messages have left this PE's [backlog](Self::backlog) as it
    /// has now. Others may have joined it by then.
    pub fn on_drained(&self, callback: Callback<()>) {
        Pe::with(|pe| {
            let behind = pe.scheduler.near_backlog().into_iter().map(|(pe, _)| pe).collect();
            pe.scheduler.after_far_backlog(Pe::task(move |pe| trail(pe, behind, callback)));
        });
    }

    /// As [`on_drained`](Self::on_drained), for a `[threaded]` entry to await.
    pub fn drained(&self) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.on_drained(callback);
        reply
    }
}

/// Queues behind this PE's messages at each of `behind` in turn.
fn trail(pe: &Pe, mut behind: Vec<PeId>, callback: Callback<()>) {
    let (me, Some(next)) = (pe.scheduler.id(), behind.pop()) else { return callback.send(()) };
    pe.run_on(next, move |pe| pe.run_on(me, move |pe| trail(pe, behind, callback)));
}
