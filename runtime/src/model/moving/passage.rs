//! What the PEs of a move tell each other, apart from the elements themselves.

use serde::{Deserialize, Serialize};

use super::{MoveId, departure};
use crate::model::letter::{Letter, encoded_by_serde, opening};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::whereabouts::Place;
use crate::provider::PeId;

#[derive(Serialize, Deserialize)]
pub(crate) enum Passage {
    /// Tells the home that these elements are packed.
    Asked { keys: Vec<Key>, to: PeId, id: MoveId },
    /// Tells the home that an element which it has sent to its family follows that to this PE.
    Joined(Key, PeId),
    /// Tells the old PE that the home holds the elements' messages.
    Granted(MoveId),
    /// Tells the old PE how many of each element's broadcasts its new PE had had.
    Landed(MoveId, Vec<u64>),
}

impl Letter for Passage {
    fn open(self, pe: &Pe) {
        match self {
            Self::Asked { ref keys, to, id } => {
                // All that is on its way to the old PE has to be there, to be taken along.
                let collection = pe.directory.collection(keys[0].collection);
                let is_awaited = |key| pe.whereabouts.is_bound_for(key, id.from).then_some(key);
                if let Some(awaited) = collection.find_relative(keys[0].index, is_awaited) {
                    return pe.whereabouts.defer(awaited, Pe::task(opening(self)));
                }
                keys.iter().for_each(|&key| pe.whereabouts.expect(key, Place::Moving(to)));
                Self::Granted(id).send(pe, id.from);
            }
            Self::Joined(key, to) => {
                pe.whereabouts.expect(key, Place::Joining(to));
                pe.whereabouts.retry_held(pe, key);
            }
            Self::Granted(id) => departure::on_granted(pe, id),
            Self::Landed(id, broadcasts) => departure::on_landed(pe, id, broadcasts),
        }
    }

    encoded_by_serde!();
}
