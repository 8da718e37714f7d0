//! What a chare tells the balancer.

use super::{Balancing, loads};
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::population::{AtSync, Population};
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Array, Chare};
use crate::chare::waiting::callback::Callback;
use crate::scheduler::PeLocal;

impl<C: Array + Migratable> Cx<C> {
    /// Says that this element is ready for a step of the [balancer](crate::balance). When all
    /// elements that [opt in](Migratable::USES_AT_SYNC) have said so, the step is taken, and then
    /// each is [resumed](Migratable::resume_from_sync). With no balancer that is just a barrier.
    ///
    /// The element still gets its messages meanwhile. Elements that it has inserted or created
    /// through a proxy before this call take part in the step. To wait for the step in SDAG, have
    /// `resume_from_sync` signal a trigger, as in `cx.signal().balanced()`.
    ///
    /// # Panics
    ///
    /// If the element has not been resumed since its last call.
    #[doc(alias = "AtSync")]
    #[track_caller]
    pub fn at_sync(&self) {
        const { assert!(C::USES_AT_SYNC, "`at_sync` needs `const USES_AT_SYNC: bool = true`") };
        assert!(
            !self.record.balancing().is_at_sync(),
            "`at_sync` was called again before `resume_from_sync`"
        );
        self.record.update_balancing(|it| it.sync = AtSync::Waiting);
        Population::with(|it| it.count(self.record.balancing(), 1));
    }

    /// Gives this element's load for the balancer's next step, in place of the seconds measured.
    ///
    /// # Panics
    ///
    /// If it is negative or not finite.
    #[doc(alias = "setObjTime", alias = "UserSetLBLoad")]
    #[track_caller]
    pub fn set_load(&self, load: f64) {
        let load = loads::checked(load);
        self.record.update_balancing(|it| it.given = Some(load));
    }
}

impl<C: Chare> Cx<C> {
    /// Has the balancer take a step, and sends `done` when all elements have arrived. Like a step by the clock, that moves
    /// the elements which do not [use `at_sync`](Migratable::USES_AT_SYNC), in the middle of whatever they do.
    ///
    /// With no balancer, nothing moves.
    #[doc(alias = "CkStartLB")]
    pub fn balance_now(&self, done: Callback<()>) {
        Balancing::with(|balancing| balancing.request(done));
    }

    /// Turns the measuring of loads and calls on or off, on this PE and from its next entry on. Use
    /// it to leave out a phase that is not typical. Measuring is on when a job starts or restarts.
    ///
    /// Call this on all PEs, for example by a broadcast to a group, because a PE that measures
    /// nothing looks empty to the balancer.
    #[doc(alias = "LBTurnInstrumentOn", alias = "LBTurnInstrumentOff")]
    pub fn measure_loads(&self, is_on: bool) {
        Runner::with(|runner| runner.allow_metering(is_on));
    }
}
