//! [`Balancer`]: a strategy that places elements.

use super::loads::Loads;

/// A strategy that decides where elements should be. It runs on PE 0, and
/// [`Job::balancer`](crate::Job::balancer) installs it.
///
/// [`Loads`] tells it each element's PE, load, coordinates, array and index, and each PE's host and
/// background load. If it asks, it also gets the elements' [sizes](Self::uses_sizes) and their
/// [calls to each other](Self::uses_traffic). A test can make up the loads, and needs no job:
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
/// // Three PEs with no background load, and an element on each of the first two.
/// let mut loads = Loads::new([0.0; 3]);
/// loads.add_object(0, 1.0);
/// loads.add_object(1, 1.0);
/// assert_eq!(Evict.place(&loads), [2, 1]);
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
