//! What the PEs of a move tell each other, apart from the elements themselves.

use serde::{Deserialize, Serialize};

use super::{arrival, departure};
use crate::model::letter::{Letter, encoded_by_serde, opening};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::provider::PeId;

#[derive(Serialize, Deserialize)]
pub(crate) enum Passage {
    /// To the home.
    Asked {
        keys: Vec<Key>,
        from: PeId,
        to: PeId,
        id: usize,
    },
    Granted(usize),
    /// With how many of each one's broadcasts its new PE had had.
    Landed(usize, Vec<u64>),
}

impl Letter for Passage {
    fn open(self, pe: &Pe) {
        match self {
            Self::Asked { ref keys, from, to, id } => {
                // All that is on its way to the old PE has to be there, to be taken along.
                let collection = pe.directory.collection(keys[0].collection);
                let is_awaited = |key| pe.whereabouts.is_bound_for(key, from).then_some(key);
                if let Some(awaited) = collection.find_relative(keys[0].index, is_awaited) {
                    return pe.whereabouts.hold(awaited, &arrival::MOVE, Pe::task(opening(self)));
                }
                keys.iter().for_each(|&key| pe.whereabouts.expect_arrival(key, to));
                Self::Granted(id).send(pe, from);
            }
            Self::Granted(id) => departure::on_granted(pe, id),
            Self::Landed(id, broadcasts) => departure::on_landed(pe, id, broadcasts),
        }
    }

    encoded_by_serde!();
}
