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
    ///
    /// # Limits
    ///
    /// A PE may have a *window* of messages at each PE of another process that the receiver has not
    /// yet taken from its queue. What it sends beyond that waits in its own memory, as its backlog.
    ///
    /// | what | limit |
    /// |---|---|
    /// | a window | 64 MiB divided by the job's PEs, but from 64 KiB to 1 MiB. High priorities, low priorities and the runtime's own messages each have a further window |
    /// | the transfers that a PE is fetching at once | 32, and 16 MiB of the runtime's own memory |
    /// | messages within a process | none, but all except 128 of those that wait for a PE count as backlog |
    ///
    /// A message leaves the window when it is taken from the queue, even if it then waits for a
    /// post or a `when`. So a late post cannot deadlock a job, but nothing bounds the messages that
    /// a program leaves waiting. Each of them holds the [payloads that travel in
    /// it](crate::Post#what-is-copied), of up to 64 KiB.
    ///
    /// # Example
    ///
    /// ```
    /// use charmeuse::{Job, prelude::*};
    ///
    /// struct Sink(u32);
    ///
    /// #[chare]
    /// impl Sink {
    /// #     #[entry]
    /// #     fn new(_cx: &Cx<Self>) -> Self { Sink(0) }
    ///     #[entry]
    ///     fn take(&mut self, _cx: &Cx<Self>, count: u32) {
    ///         self.0 += count;
    ///     }
    /// #     #[entry]
    /// #     fn total(&self, _cx: &Cx<Self>) -> u32 { self.0 }
    /// }
    ///
    /// let total = Job::new().pes(2).call::<Sink, _>(async |cx| {
    ///     let sink = SinkProxy::create_on(1);
    ///     for _ in 0..1000 {
    ///         sink.take(1);
    ///         if cx.backlog() >= 100 {
    ///             cx.drained().await;
    ///         }
    ///     }
    ///     cx.quiescence().await;
    ///     sink.total().await
    /// });
    /// assert_eq!(total, Ok(1000));
    /// ```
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
