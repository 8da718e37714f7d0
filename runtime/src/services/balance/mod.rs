//! Load balancing: moving the elements of [`Migratable`] arrays to even out the PEs' work.
//!
//! `+balancer NAME` or [`Job::balancer`](crate::Job::balancer) chooses a [`Balancer`]. It takes a step
//! when the elements that [opt in](Migratable::USES_AT_SYNC) have called [`Cx::at_sync`], and
//! [periodically](crate::Job::balance_every).

use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::population::{AtSync, Population};
use crate::chare::object::traits::Array;
use crate::scheduler::PeLocal;

mod loads;
mod settings;
mod step;
mod strategies;
mod survey;

pub use loads::{Loads, Object, Traffic};
pub(crate) use settings::Settings;
pub(crate) use step::{Balancing, register};
pub use strategies::{Comm, Greedy, Refine, Rotate};
pub(crate) use survey::LoadDatabase;

/// Decides where elements should be. It runs on PE 0.
///
/// ```
/// use charmeuse::balance::{Balancer, Loads};
///
/// /// Empties PE 0.
/// struct Evict;
///
/// impl Balancer for Evict {
///     fn name(&self) -> &str {
///         "evict"
///     }
///
///     fn place(&self, loads: &Loads) -> Vec<usize> {
///         let last = loads.background().len() - 1;
///         loads.objects().iter().map(|it| if it.pe == 0 { last } else { it.pe }).collect()
///     }
/// }
///
/// let job = charmeuse::Job::new().balancer(&Evict);
/// ```
pub trait Balancer: Sync {
    /// What `+balancer` and the report of a step call it.
    fn name(&self) -> &str;

    /// Returns a PE for each of the [objects](Loads::objects), in their order.
    fn place(&self, loads: &Loads) -> Vec<usize>;

    /// Whether calls are to be counted for [`Loads::traffic`], which slows each a little.
    fn uses_traffic(&self) -> bool {
        false
    }
}

impl<C: Array + Migratable> Cx<C> {
    /// Says that this element is ready for a step of the balancer. When all that
    /// [opt in](Migratable::USES_AT_SYNC) have, the step is taken, and then each is
    /// [resumed](Migratable::resume_from_sync). With no balancer that is just a barrier.
    ///
    /// The element still gets its messages meanwhile.
    ///
    /// # Panics
    ///
    /// If it has not been resumed since its last call.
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
