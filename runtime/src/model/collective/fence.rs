//! `done_inserting`: later broadcasts reach the elements that any PE has inserted before it.
//!
//! A fence takes a number among the array's broadcasts. From there on each PE keeps the broadcasts,
//! and replays them to an element whose insertion was still on its way. Nothing waits for a fence,
//! so it cannot be part of a deadlock.
//!
//! ```text
//! caller --Fence--> PE 0 --wave--> each PE: keep broadcasts, allow reductions
//!                   PE 0 <-answer- each PE: my earlier insertions are acknowledged
//!                   PE 0 --Fence-> each PE: let the broadcasts go
//! ```

use serde::{Deserialize, Serialize};

use super::broadcast::spread;
use super::outbox::Sequence;
use super::reduction;
use super::tree::Reach;
use super::wave::{self, Question, WaveId};
use crate::model::chare::Chare;
use crate::model::letter::parcel::Purpose;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::{All, CollectionId};

/// One call of `done_inserting`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fence {
    array: CollectionId,
    /// The fence's number among the array's broadcasts.
    number: u64,
}

#[track_caller]
pub(crate) fn done_inserting<C: Chare>(&All { job, id: array, .. }: &All) {
    Pe::with(|pe| {
        pe.check_job(job, C::NAME);
        let send =
            move |pe: &Pe, number| Fence { array, number }.send_first(pe, crate::provider::ROOT_PE);
        pe.outbox.numbered(pe, Sequence::Fences(array), send);
    });
}

/// Asks PE 0 for the wave.
impl Letter for Fence {
    fn open(self, pe: &Pe) {
        wave::start(pe, self);
    }

    encoded_by_serde!();
}

impl Question for Fence {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        let array = pe.directory.collection(self.array);
        let retry = || Pe::task(move |pe| self.ask(pe, wave));
        if !array.is_created() {
            return array.hold(retry());
        }
        if array.broadcasts.count() < self.number {
            return array.broadcasts.hold(self.number, retry());
        }
        array.replays.borrow_mut().begin_fence(self.number);
        array.broadcasts.advance(pe);
        reduction::allow(pe, &array);
        pe.outbox.after_insertions(pe, move |pe| wave::answer::<Self>(pe, wave, ()));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        spread(pe, Reach::Pes, self, ());
    }
}

/// Ends the fence on one PE.
impl Purpose<()> for Fence {
    fn fulfil(self, pe: &Pe, (): ()) {
        let array = pe.directory.collection(self.array);
        let _dropped_outside_the_borrow = array.replays.borrow_mut().end_fence(self.number);
    }
}
