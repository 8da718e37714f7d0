//! A PE's loop: it runs tasks, and hands what the network brings to the part that it is for.

use charmeuse_memory::ParallelCopier;
use charmeuse_net as provider;
use charmeuse_net::{Activity, Frame, clock_tick};

use super::services::Services;
use super::trimming::Trimming;
use crate::matching::Transfers;
use crate::message::Messenger;
use crate::scheduler::{
    Backoff, FrameKind, IdleWork, Pacer, PeLocal, ROUND, Scheduler, SimulatedTurn, part, recycle,
};

part! {
    /// The part of a PE that runs its loop.
    pub(super) struct EventLoop {
        uses(scheduler: Scheduler, messenger: Messenger, services: Services, trimming: Trimming);
    }
}

impl EventLoop {
    /// Runs until the job ends.
    pub(super) fn run(&self) {
        let outcome = match self.scheduler.process().copier() {
            Some(copier) => copier.scope(|| self.work()),
            None => self.work(),
        };
        outcome.unwrap_or_else(|error| self.scheduler.fail_network(error));
    }

    fn work(&self) -> provider::Result<()> {
        let scheduler = &*self.scheduler;
        let (mut backoff, has_network) =
            (Backoff::new(scheduler.process().is_oversubscribed()), scheduler.has_network());
        let (mut frame, mut pacer, mut work_seen) = (Frame::default(), Pacer::default(), 0);
        loop {
            let before = scheduler.tasks_run();
            let round = if has_network { pacer.round(before) } else { ROUND };
            scheduler.run_tasks(round);
            let ran = scheduler.tasks_run();
            let mut activity = Activity::busy_if(ran > before);
            if has_network && (ran == before || pacer.is_due(ran, clock_tick)) {
                if self.serve_network(scheduler, round, &mut frame, activity)? == Activity::Busy {
                    activity = Activity::Busy;
                    backoff.reset();
                }
                pacer.on_poll(
                    scheduler.tasks_run(),
                    clock_tick(),
                    scheduler.network().is_moving_data(),
                );
            }
            // This comes after the poll, which clears the wake-up that the end of the job sends.
            if scheduler.has_ended() {
                return Ok(());
            }
            if activity == Activity::Idle {
                let done = scheduler.run_idle_work();
                let has_helped = done == IdleWork::Nothing
                    && (self.help_with_a_copy() || scheduler.help_with_a_loop());
                scheduler.rest(done, has_helped, &mut backoff)?;
            }
            scheduler.run_postponed_if_due();
            // Watching the job does not keep a PE awake.
            if std::mem::replace(&mut work_seen, scheduler.work_done()) != work_seen {
                backoff.reset();
                self.trimming.trim_if_overdue();
            }
        }
    }

    /// Takes one turn of the loop, with at most `most` tasks of each kind, for a thread that runs many PEs.
    pub(super) fn step(&self, most: usize) -> SimulatedTurn {
        let (scheduler, before) = (&self.scheduler, self.scheduler.tasks_run());
        scheduler.run_tasks(most);
        let served = self.serve_network(scheduler, most, &mut Frame::default(), Activity::Busy);
        let served = served.map_err(|error| scheduler.fail_network(error));
        scheduler.run_postponed_if_due();
        if scheduler.tasks_run() > before || served != Ok(Activity::Idle) {
            return SimulatedTurn::Again;
        }
        scheduler.rest_in_simulation(scheduler.run_idle_work())
    }

    /// Does a piece of another PE's long copy, and tells whether there was one.
    #[inline]
    fn help_with_a_copy(&self) -> bool {
        let copier = self.scheduler.process().copier();
        copier.map_or_else(|| self.messenger.help_borrower(), ParallelCopier::help)
    }

    /// Handles what has come, and tells whether the network had anything to do. The network is not borrowed
    /// while a handler runs.
    #[inline(always)]
    fn serve_network(
        &self,
        scheduler: &Scheduler,
        most: usize,
        frame: &mut Frame,
        caller: Activity,
    ) -> provider::Result<Activity> {
        let mut activity = Activity::Idle;
        for _ in (0..most).take_while(|_| !scheduler.has_ended()) {
            let Some(received) =
                scheduler.network().receive(frame, |waiter| scheduler.enqueue(waiter))?
            else {
                break;
            };
            activity = Activity::Busy;
            if let FrameKind::Message = received {
                scheduler.count_task();
                self.messenger.on_frame(frame);
                recycle(&mut frame.head);
            }
        }
        let mut network = scheduler.network();
        if network.poll(if caller == Activity::Busy { caller } else { activity })? == Activity::Idle
        {
            return Ok(activity);
        }
        while let Some((offer, sink)) = network.fetched() {
            let task = Transfers::task(move |transfers| transfers.on_fetched(offer, sink));
            scheduler.enqueue_system(task);
        }
        drop(network);
        if !scheduler.has_ended() && self.services.on_progress() == Activity::Busy {
            scheduler.count_task();
        }
        Ok(Activity::Busy)
    }
}
