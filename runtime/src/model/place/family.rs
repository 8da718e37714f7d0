//! Where a home believes the elements of one index in bound arrays to be.

use super::address::Key;
use super::collection::Collection;
use super::whereabouts::Place;
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::Code;

/// What a home knows of the elements that a new one is bound to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// There are none.
    Absent,
    /// They were on this PE when the home last heard of them.
    On(PeId),
    /// This one is on its way to this PE, and the home will hear of its arrival.
    Approaching(Key, PeId),
    /// This one is being inserted, and has to find its host first.
    Growing(Key),
}

impl Family {
    /// The family of the element at `index` of `array`, whose home this PE is.
    pub(crate) fn of(pe: &Pe, array: &Collection, index: Code) -> Self {
        let (mut family, mut is_older) = (Self::Absent, true);
        for &collection in array.charter().family.borrow().iter() {
            if collection == array.id {
                is_older = false;
                continue;
            }
            let key = Key { collection, index };
            family = match (pe.whereabouts.place(key), family) {
                (Some(Place::Joining(_)), _) => return Self::Growing(key),
                // Two elements that have no host must not wait for each other.
                (Some(Place::Unsettled), _) if is_older => return Self::Growing(key),
                (Some(Place::Constructing(host) | Place::Moving(host)), _) => {
                    Self::Approaching(key, host)
                }
                (_, Self::Approaching(..)) => family,
                (Some(Place::Away(host)), Self::Absent) => Self::On(host),
                (Some(Place::Departing(_)), _) => Self::On(pe.scheduler.id()),
                (None, _) if pe.directory.get(key).is_some() => Self::On(pe.scheduler.id()),
                _ => family,
            };
        }
        family
    }
}
