//! What is built on the model: one-sided access, channels, ranks, devices, fields, balancing,
//! checkpoints and users' spans.

pub mod balance;
pub(crate) mod channel;
pub(crate) mod checkpoint;
pub mod completion;
pub mod device;
pub(crate) mod error;
#[cfg(feature = "fields")]
pub mod field;
mod freight;
pub mod ranks;
pub mod rma;
pub(crate) mod trace;
mod turns;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use device::Devices;
pub(crate) use rma::atlas::Atlas;

use crate::buffer::Scoped;
use crate::model::chare::{Args, Seat};
use crate::model::letter::registry::Registry;
use crate::model::meter::Measure;
use crate::model::pe::Pe;
use crate::model::service::{Origin, Service, Tally, Waiting};
use crate::model::start::Main;
use crate::provider::Activity;

/// The letters of a program and of the services.
pub(crate) fn registry(main: Main) -> Registry {
    let mut registry = Registry::new(main.register);
    rma::register(&mut registry);
    channel::register(&mut registry);
    ranks::register(&mut registry);
    balance::register(&mut registry);
    checkpoint::register(&mut registry);
    registry
}

/// What a job says about them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) balancing: balance::Settings,
    pub(crate) restart: Option<PathBuf>,
}

/// One PE's state.
pub(crate) struct Services {
    signals: completion::Signals,
    watches: freight::Watches,
    segments: rma::reach::Reach,
    accesses: rma::remote::Accesses,
    channels: channel::Channels,
    ranks: ranks::Ranks,
    balancing: balance::Balancing,
    saving: checkpoint::Saving,
    restarting: checkpoint::Restarting,
    devices: Arc<Devices>,
    device: OnceCell<device::Device>,
    /// The home queues of the fields that have been deserialised here. `None` is the PE's own device.
    #[cfg(feature = "fields")]
    field_queues: field::HomeQueues,
}

thread_local!(static CURRENT: Scoped<Services> = const { Scoped::new() });

impl Services {
    #[expect(clippy::new_ret_no_self, reason = "the model knows it only so")]
    pub(crate) fn new(
        atlas: Arc<Atlas>,
        devices: Arc<Devices>,
        Settings { balancing, restart }: Settings,
    ) -> Box<dyn Service> {
        Box::new(Self {
            signals: Default::default(),
            watches: Default::default(),
            segments: rma::reach::Reach::new(atlas),
            accesses: Default::default(),
            channels: Default::default(),
            ranks: Default::default(),
            balancing: balance::Balancing::new(balancing),
            saving: Default::default(),
            restarting: checkpoint::Restarting::new(restart),
            devices,
            device: OnceCell::new(),
            #[cfg(feature = "fields")]
            field_queues: Default::default(),
        })
    }

    /// Calls `work` with those of this thread's PE.
    #[inline(always)]
    #[track_caller]
    fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        assert!(
            Self::if_any(|services| services.is_some()),
            "global pointers and channels work only on a PE's thread; from another thread, use the \
             handle that `cx.external()` gives"
        );
        Self::if_any(
            #[inline(always)]
            |services| work(services.expect("checked above")),
        )
    }

    #[inline(always)]
    fn if_any<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&CURRENT, work)
    }

    /// The same, with the PE itself.
    #[inline(always)]
    #[track_caller]
    fn with_pe<R>(work: impl FnOnce(&Self, &Pe) -> R) -> R {
        Self::with(|services| Pe::with(|pe| work(services, pe)))
    }
}

impl Service for Services {
    fn lend(&self, work: &mut dyn FnMut()) {
        Scoped::lend(&CURRENT, self, work);
    }

    fn on_progress(&self, pe: &Pe) -> Activity {
        if !self.channels.has_posts() && self.accesses.are_settled() {
            return Activity::Idle;
        }
        let activities = || [self.channels.on_progress(pe), self.accesses.on_progress(pe)];
        Activity::busy_if(self.signals.promptly(pe, activities).contains(&Activity::Busy))
    }

    fn on_leave(&self, pe: &Pe, seat: &Seat) {
        self.channels.on_leave(pe, seat);
        self.ranks.on_leave(pe, seat);
    }

    fn on_start(&self, pe: &Pe, args: &Args) -> Origin {
        let origin = self.restarting.start(pe, args);
        if origin == Origin::Constructors {
            self.balancing.start_period(pe);
        }
        origin
    }

    fn measures(&self) -> Measure {
        self.balancing.measures()
    }

    fn pin(&self, seat: &Seat) -> Option<&'static str> {
        let channel = self.channels.has_end_of(seat).then_some("it has a channel open");
        channel.or_else(|| self.ranks.includes(seat).then_some("it is a rank"))
    }

    fn on_members_changed(&self, pe: &Pe) {
        self.balancing.check_soon(pe);
    }

    fn on_moved(&self, pe: &Pe) {
        self.balancing.on_moved(pe);
    }

    fn tally(&self, pe: &Pe) -> Option<Tally> {
        self.accesses.are_settled().then(|| {
            let Tally { received, unmatched } = self.channels.tally(pe);
            Tally { received, unmatched: unmatched.max(self.ranks.unmatched()) }
        })
    }

    fn waits(&self, pe: &Pe) -> Vec<Waiting> {
        [self.channels.waits(pe), self.ranks.waits(), self.balancing.waits(pe)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn clear(&self) {
        Pe::with(|pe| self.saving.on_end(pe));
        self.signals.clear();
        self.watches.clear();
        self.accesses.clear();
        self.channels.clear();
        self.ranks.clear();
        self.segments.clear();
    }
}
