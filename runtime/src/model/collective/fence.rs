//! Holding an array's broadcasts back until all PEs' insertions into it are done.
//!
//! A fence takes a number among the array's broadcasts, so later ones wait for it on every PE. It
//! is lifted when a wave has found the earlier insertions acknowledged. No PE's outbox waits for it.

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
use crate::provider::PeId;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fence {
    pub(super) array: CollectionId,
    /// Among the array's broadcasts.
    pub(super) number: u64,
}

/// Puts up a fence, which also lets the array's reductions go ahead.
pub(crate) fn put_up(pe: &Pe, array: CollectionId) {
    let send = move |pe: &Pe, number| Fence { array, number }.send_first(pe, PeId::ROOT);
    pe.outbox.numbered(pe, Sequence::Fences(array), send);
}

#[track_caller]
pub(crate) fn done_inserting<C: Chare>(array: &All) {
    Pe::with(|pe| {
        pe.check_job(array.job, C::NAME);
        put_up(pe, array.id);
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
        if !array.is_created() {
            return array.hold(Pe::task(move |pe| self.ask(pe, wave)));
        }
        reduction::allow(pe, &array);
        pe.outbox.answer_when_past(pe, self, wave);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        spread(pe, Reach::Pes, self, ());
    }
}

/// Lifts it.
impl Purpose<()> for Fence {
    fn fulfil(self, pe: &Pe, (): ()) {
        let lift = move |pe: &Pe| pe.directory.collection(self.array).broadcasts.advance(pe);
        pe.directory.collection(self.array).broadcasts.after(pe, self.number, lift);
    }
}
