//! Creating chares and collections. The creator makes up the address, so it can send at once.

pub(crate) mod array_options;
pub(crate) mod bound;
pub(crate) mod collection;
pub(crate) mod insert;
pub(crate) mod seeds;
pub(crate) mod singleton;

use crate::matching::Integer;
use crate::model::chare::Seat;
use crate::model::pe::Pe;
use crate::model::place::whereabouts::Event;
use crate::provider::PeId;

/// The PE that a user has named.
#[track_caller]
fn named_pe(number: impl Integer) -> PeId {
    let (number, pes) = (number.widen(), Pe::with(|pe| pe.topology().pes()));
    assert!((0..pes.into()).contains(&number), "there is no PE {number}: the job has {pes}");
    PeId(number as u32)
}

/// Tells a new singleton's home where it is, unless that will hear of its destruction next.
#[inline]
fn announce_construction(seat: &Seat) {
    if seat.is_staying() {
        Pe::with(|pe| pe.whereabouts.announce(pe, seat, Event::Constructed));
    }
}
