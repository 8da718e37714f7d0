//! [`Balancer`]: a strategy that places elements.

use super::loads::Loads;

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
    /// The name by which `+balancer` chooses this balancer, and the report of a step shows it.
    fn name(&self) -> &str;

    /// Returns a PE for each of the [objects](Loads::objects), in their order.
    fn place(&self, loads: &Loads) -> Vec<usize>;

    /// Whether calls are to be counted for [`Loads::traffic`], which slows each call a little.
    fn uses_traffic(&self) -> bool {
        false
    }

    /// Whether [`Object::bytes`](super::Object::bytes) is to be known, for which each step serialises every element.
    fn uses_sizes(&self) -> bool {
        false
    }

    #[doc(hidden)]
    fn procedure(&self) -> Procedure {
        Procedure::Central
    }
}

/// How the runtime takes the steps of a balancer.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Procedure {
    /// The main PE gathers all objects, and calls `place`.
    #[default]
    Central,
    /// The main PE gathers each PE's total, and the PEs choose their own objects.
    ByQuotas,
    /// As `Central`, but only when that pays.
    WhenWorthwhile,
}
