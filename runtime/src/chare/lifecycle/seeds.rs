//! [`Seeds`]: the singletons that have yet to be constructed, which [other PEs may
//! steal](crate::protocol::work_stealing).
//!
//! A seed stays with its creator, which takes the newest first so that a tree of chares needs little memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use charmeuse_memory::{Task, TaskQueue};
use charmeuse_net::PeId;

use crate::integer::next_serial;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::work_stealing::{StealRequest, StolenBatch, WorkStealing};
use crate::scheduler::{PeLocal, Priority, Scheduler, part};
use crate::trim::is_roomy;

/// One seed in this many is the oldest instead, so that none waits for ever.
const FAIRNESS: u64 = 1 << 16;

/// What is to be done with a seed that is run.
#[derive(Clone, Copy, Default)]
pub(super) enum SeedAction {
    #[default]
    Construct,
    Send(PeId, StolenBatch),
}

part! {
    /// The part of a PE that has its seeds.
    ///
    /// A seed is a task, so that it needs no allocation, and [asks](Self::take_action) what to do when it is run. Each
    /// also has a task in the scheduler's queue, which finds nothing if the seed has been stolen.
    pub(crate) struct Seeds {
        uses(scheduler: Scheduler, messenger: Messenger);
        stealing: RefCell<WorkStealing<(Priority, Task)>> = WorkStealing::new(&scheduler.world).into(),
        /// The seeds of the normal priority, and the others in the order that they are due.
        plain: TaskQueue,
        prioritised: RefCell<BTreeMap<(Priority, u64), Task>>,
        prioritised_added: Cell<u64>,
        plain_constructed: Cell<u64>,
        action: Cell<SeedAction>,
        will_share: Cell<bool>,
        will_ask: Cell<bool>,
    }
}

impl Seeds {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<StealRequest>();
    }

    /// What the seed that is running has to do.
    #[inline(always)]
    pub(super) fn take_action(&self) -> SeedAction {
        self.action.take()
    }

    #[inline(always)]
    pub(super) fn add(&self, priority: Priority, seed: impl FnOnce() + Send + 'static) {
        if priority == Priority::NORMAL {
            self.plain.push_work(seed);
            self.on_plain_added();
        } else {
            self.add_task(priority, Task::new(seed));
        }
    }

    fn add_task(&self, priority: Priority, seed: Task) {
        if priority == Priority::NORMAL {
            self.plain.push_back(seed);
            return self.on_plain_added();
        }
        let place = (priority, next_serial(&self.prioritised_added));
        self.prioritised.borrow_mut().insert(place, seed);
        let construct = move |this: &Self| {
            let seed = this.prioritised.borrow_mut().remove(&place);
            seed.into_iter().for_each(Task::run);
        };
        self.scheduler.enqueue_with(priority, Self::task(construct));
        self.share_soon();
    }

    fn on_plain_added(&self) {
        let construct = Self::bind(|Self { plain, plain_constructed, .. }| {
            plain_constructed.update(|count| count + 1);
            _ = if plain_constructed.get().is_multiple_of(FAIRNESS) {
                plain.run_first()
            } else {
                plain.run_last()
            };
        });
        self.scheduler.run_on(self.scheduler.me(), construct);
        self.share_soon();
    }

    /// Shares after the running entry, which may make more seeds, and before any of them is constructed.
    #[inline]
    fn share_soon(&self) {
        if !self.will_share.get() && self.stealing.borrow().is_work_wanted() {
            self.will_share.set(true);
            self.scheduler.run_next_on(self.scheduler.me(), Self::task(Self::share));
        }
    }

    /// Takes every other seed, so that both halves have old and urgent ones. An odd one stays unless the
    /// PE has other work.
    fn take_half(&self, has_other_work: bool) -> Vec<(Priority, Task)> {
        let (mut half, mut stays) = (Vec::new(), has_other_work);
        let mut divide = |priority, seed| {
            stays = !stays;
            if stays {
                return Some(seed);
            }
            half.push((priority, seed));
            None
        };
        let prioritised = self.prioritised.take().into_iter();
        let kept = prioritised.filter_map(|(place, seed)| Some((place, divide(place.0, seed)?)));
        self.prioritised.replace(kept.collect());
        let kept =
            self.plain.take_all().into_iter().filter_map(|seed| divide(Priority::NORMAL, seed));
        kept.for_each(|seed| self.plain.push_back(seed));
        half
    }

    fn share(&self) {
        self.will_share.set(false);
        let has_other_work =
            self.scheduler.queued() > self.plain.len() + self.prioritised.borrow().len();
        let batches = self.stealing.borrow_mut().share(|| self.take_half(has_other_work));
        self.ask_when_idle();
        for (to, batch, seeds) in batches {
            for (_, seed) in seeds {
                self.action.set(SeedAction::Send(to, batch));
                seed.run();
            }
        }
    }

    pub(super) fn on_stolen(&self, batch: StolenBatch, priority: Priority, seed: Task) {
        let whole = self.stealing.borrow_mut().on_seed(batch, (priority, seed));
        match whole {
            Ok(seeds) if seeds.is_empty() => {}
            Ok(seeds) => {
                self.ask_when_idle();
                seeds.into_iter().for_each(|(priority, seed)| self.add_task(priority, seed));
            }
            Err(error) => self.scheduler.fail(error),
        }
    }

    fn ask_when_idle(&self) {
        if self.stealing.borrow().must_ask_again() && !self.will_ask.replace(true) {
            self.scheduler.when_idle(Self::task(|this| {
                this.will_ask.set(false);
                let requests = this.stealing.borrow_mut().on_idle();
                for (to, request) in requests {
                    this.messenger.send_urgent(to, request);
                }
            }));
        }
    }

    pub(crate) fn trim(&self) {
        if is_roomy(self.plain.len(), self.plain.capacity()) {
            self.plain.refit();
        }
    }
}

impl ActiveMessage for StealRequest {
    type Handler = Seeds;

    fn handle(self, seeds: &Seeds) {
        let outcome = seeds.stealing.borrow_mut().on_request(self);
        outcome.map_or_else(|error| seeds.scheduler.fail(error), |()| seeds.share());
    }

    encoded_by_serde!();
}
