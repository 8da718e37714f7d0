//! The scheduler's loop.
//!
//! First come tasks from the mailbox, what waited for a device, timers and urgent tasks. Then normal tasks from other PEs,
//! from this one and from the network take turns. With none of those left, a task of low priority
//! runs, or else what was postponed, or else the chores.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::idle::{Idling, Rest};
use super::network::Arrival;
use super::{Client, Network, Scheduler, recycle};
use crate::buffer::{ParallelCopier, Task};
use crate::provider::threads::PeWaker;
use crate::provider::{self, Activity, Frame, wait_for};

/// The most tasks of one kind, or frames, between two polls.
const ROUND: usize = 16;
/// A busy PE polls the network once per this many tasks, since over TCP that is a system call.
const TASKS_PER_NETWORK_POLL: u64 = 16;
const FIRST_SLEEP: Duration = Duration::from_millis(1);
/// Not every UCX transport signals every event, so a PE with a network looks again this often.
const LONGEST_NETWORK_SLEEP: Duration = Duration::from_millis(50);

/// What a simulated PE needs after a step.
pub(crate) enum Step {
    Again,
    /// To be woken by its bell, by the network, or at this time.
    Sleep(Option<Instant>),
}

/// What a PE did for want of normal tasks.
#[derive(PartialEq)]
enum Leisure {
    Tasks,
    Chores,
    Nothing,
}

/// Whether timers or chores go first on a PE that has nothing else to do. They alternate, so that a
/// timer which is always due does not keep its PE from ever being idle.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    Timers,
    Chores,
    /// Timers have waited since so many tasks had run. They wait no longer if another task comes.
    ChoresSince(u64),
}

impl Scheduler {
    /// Runs tasks until the job ends.
    pub(crate) fn run<C: Client>(&self) {
        let outcome = match &self.process.crew {
            Some(crew) => crew.scope(|| self.work::<C>()),
            None => self.work::<C>(),
        };
        if let Err(error) = outcome {
            self.break_off(error);
        }
    }

    fn work<C: Client>(&self) -> provider::Result<()> {
        let mut idling = Idling::new(self.process.is_crowded());
        let networked = self.network.borrow().is_some();
        let (mut frame, mut polled_at, mut work_seen) = (Frame::default(), 0, 0);
        loop {
            let before = self.ledger.tasks_run();
            self.port.borrow_mut().poll();
            self.run_round(ROUND, || self.run_received());
            self.run_round(ROUND, || self.ready.run_first());
            let ran = self.ledger.tasks_run();
            let mut activity = Activity::busy_if(ran > before);
            if networked && (ran == before || ran - polled_at >= TASKS_PER_NETWORK_POLL) {
                polled_at = ran;
                if self.serve_network::<C>(ROUND, &mut frame, activity)? == Activity::Busy {
                    activity = Activity::Busy;
                    idling.reset();
                }
            }
            // After the poll, which clears the doorbell that the end of the job rings.
            if self.process.has_ended() {
                return Ok(());
            }
            if activity == Activity::Idle {
                self.idle::<C>(&mut idling)?;
            }
            if ran >= self.postponed_until.get() {
                self.run_postponed();
            }
            // Errands do not keep a PE awake.
            if std::mem::replace(&mut work_seen, self.ledger.work_done()) != work_seen {
                idling.reset();
            }
        }
    }

    /// One turn of that loop, with at most `most` tasks of each kind, for a thread that runs many
    /// schedulers and so cannot sleep in one.
    pub(crate) fn step<C: Client>(&self, most: usize) -> Step {
        let before = self.ledger.tasks_run();
        self.port.borrow_mut().poll();
        self.run_round(most, || self.run_received());
        self.run_round(most, || self.ready.run_first());
        let served = self.serve_network::<C>(most, &mut Frame::default(), Activity::Busy);
        let served = served.map_err(|error| self.break_off(error));
        if self.ledger.tasks_run() >= self.postponed_until.get() {
            self.run_postponed();
        }
        if self.ledger.tasks_run() > before || served != Ok(Activity::Idle) {
            return Step::Again;
        }
        let leisure = self.use_leisure();
        if leisure == Leisure::Tasks || self.run_patrol() || leisure == Leisure::Chores {
            return Step::Again;
        }
        if self.port.borrow_mut().arm().is_some() { Step::Sleep(self.alarm()) } else { Step::Again }
    }

    #[inline]
    fn run_task(&self, task: Task) {
        if !self.process.has_ended() {
            self.ledger.count_task();
            task.run();
            self.send_bundles();
        }
    }

    /// Runs a task from another PE, and tells whether there was one.
    #[inline]
    fn run_received(&self) -> bool {
        let task = self.port.borrow_mut().receive();
        task.map(Task::run).is_some()
    }

    /// Has `run_next` run some normal tasks.
    #[inline]
    fn run_round(&self, most: usize, run_next: impl Fn() -> bool) {
        for _ in 0..most {
            if (self.is_alert.get() || self.mailbox.has_mail()) && !self.run_urgent() {
                return;
            }
            if self.process.has_ended() || !run_next() {
                return;
            }
            self.ledger.count_task();
        }
    }

    /// Runs some of what goes before normal tasks, and tells whether that was all.
    #[inline(never)]
    fn run_urgent(&self) -> bool {
        self.poll_marks();
        self.send_bundles();
        for _ in 0..ROUND {
            if self.mailbox.has_mail() {
                let submitted = self.port.borrow_mut().take_mail();
                submitted.into_iter().for_each(|task| self.run_task(task));
            }
            let Some(task) = self.due_timer().or_else(|| self.ranked.borrow_mut().pop_urgent())
            else {
                self.is_alert.set(self.next_look().is_some());
                return true;
            };
            self.run_task(task);
        }
        false
    }

    fn due_timer(&self) -> Option<Task> {
        let (tasks_run, is_idle) = (self.ledger.tasks_run(), || self.queued() == 0);
        match self.turn.get() {
            Turn::Chores if is_idle() && !self.chores.borrow().is_empty() => {
                self.turn.set(Turn::ChoresSince(tasks_run));
                return None;
            }
            Turn::ChoresSince(since) if since == tasks_run => return None,
            _ => {}
        }
        let due = self.timers.borrow_mut().pop_due(&self.process.clock);
        due.inspect(|_| self.turn.set(Turn::Chores))
    }

    fn send_bundles(&self) {
        let sent = self.network.borrow_mut().as_mut().map_or(Ok(()), Network::send_bundles);
        sent.unwrap_or_else(|error| self.break_off(error));
    }

    #[cold]
    fn run_postponed(&self) {
        self.postponed_until.set(u64::MAX);
        self.postponed.take().into_iter().for_each(|task| self.run_task(task));
    }

    /// Follows a round that found nothing to do.
    #[inline]
    fn idle<C: Client>(&self, idling: &mut Idling) -> provider::Result<()> {
        let leisure = self.use_leisure();
        let help = || self.process.crew.as_ref().map_or_else(C::help, ParallelCopier::help);
        let has_helped = leisure == Leisure::Nothing && help();
        match self.recorder() {
            Some(recorder) if has_helped || leisure != Leisure::Nothing => recorder.busy(),
            Some(_) => self.record_idleness(),
            None => {}
        }
        match leisure {
            Leisure::Nothing if has_helped => idling.reset(),
            Leisure::Nothing if idling.rest() == Rest::Sleep && !self.run_patrol() => {
                self.sleep()?;
                self.record_idleness();
            }
            // A chore that comes back keeps the PE from sleeping, but not others from the core.
            Leisure::Chores
                if !self.run_patrol()
                    && !self.chores.borrow().is_empty()
                    && idling.rest() == Rest::Sleep =>
            {
                std::thread::yield_now();
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn record_idleness(&self) {
        self.recorder().inspect(|recorder| recorder.idle(self.ledger.tasks_run()));
    }

    #[inline(always)]
    fn use_leisure(&self) -> Leisure {
        let unhurried = if self.has_priorities() { self.ranked.borrow_mut().pop() } else { None };
        if let Some(task) = unhurried {
            self.run_task(task);
        } else if self.postponed_until.get() != u64::MAX {
            self.run_postponed();
        } else if self.chores.borrow().is_empty() {
            return Leisure::Nothing;
        } else {
            self.run_chores();
            return Leisure::Chores;
        }
        Leisure::Tasks
    }

    #[cold]
    fn run_chores(&self) {
        self.turn.set(Turn::Timers);
        for chore in self.chores.take().into_iter().take_while(|_| !self.process.has_ended()) {
            chore.run();
            self.send_bundles();
        }
    }

    /// Whether it was due.
    fn run_patrol(&self) -> bool {
        let due = self.patrol.borrow_mut().take_if(|(time, _)| *time <= self.now());
        due.map(|(_, chore)| chore.run()).is_some()
    }

    /// Hands the client what has come, with the network free for it to use, and tells whether the
    /// network had anything to do.
    #[inline(always)]
    fn serve_network<C: Client>(
        &self,
        most: usize,
        frame: &mut Frame,
        caller: Activity,
    ) -> provider::Result<Activity> {
        let mut activity = Activity::Idle;
        for _ in (0..most).take_while(|_| !self.process.has_ended()) {
            match self.network().receive(frame, |waiter| self.enqueue(waiter))? {
                Some(Arrival::ForClient) => {}
                Some(Arrival::Other) => {
                    activity = Activity::Busy;
                    continue;
                }
                None => break,
            }
            self.ledger.count_task();
            C::on_frame(frame);
            recycle(&mut frame.head);
            activity = Activity::Busy;
        }
        let (mut network, caller) =
            (self.network(), if caller == Activity::Busy { caller } else { activity });
        if network.poll(caller)? == Activity::Busy {
            activity = Activity::Busy;
            while let Some((offer, sink)) = network.fetched() {
                self.enqueue(Task::new(move || C::on_fetched(offer, sink)));
            }
            drop(network);
            if !self.process.has_ended() && C::on_progress() == Activity::Busy {
                self.ledger.count_task();
            }
        }
        Ok(activity)
    }

    /// When a timer or a poll of the devices is next due.
    fn next_look(&self) -> Option<Instant> {
        self.timers.borrow().next_time().into_iter().chain(self.marks.borrow().next_poll()).min()
    }

    /// When one of those or the patrol is.
    fn alarm(&self) -> Option<Instant> {
        let patrol = self.patrol.borrow().as_ref().map(|(time, _)| *time);
        self.next_look().into_iter().chain(patrol).min()
    }

    #[cold]
    fn sleep(&self) -> provider::Result<()> {
        let alarm = self.alarm();
        let (mut port, mut link) = (self.port.borrow_mut(), self.network.borrow_mut());
        // A sender makes sure of a wake-up only at its next poll, which a long entry puts off. The
        // second look finds what was written just as this PE lay down.
        for longest in [Some(FIRST_SLEEP), link.is_some().then_some(LONGEST_NETWORK_SLEEP)] {
            let network = match link.as_mut().map(Network::arm).transpose()? {
                // UCX may have sends queued for a receiver that needs a core more than this PE does.
                Some(None) => {
                    std::thread::yield_now();
                    break;
                }
                armed => armed.flatten(),
            };
            let Some(threads) = port.arm().and_then(PeWaker::event_fd) else { break };
            let until_alarm = alarm.map(|time| time.saturating_duration_since(Instant::now()));
            let timeout = longest.into_iter().chain(until_alarm).min();
            if wait_for([threads.as_fd()].into_iter().chain(network), timeout)?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
