//! A [`Communicator`] as part of its chare's state. A checkpoint stores this, so a change here needs a new version of its format.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Communicator;
use super::membership::Run;
use super::traffic::Ranks;
use crate::chare::object::record::ChareRecord;
use crate::matching::Context;
use crate::scheduler::PeLocal;

const ONLY_IN_STATE: &str = "a communicator can only be serialised in the state of its own rank";

#[derive(Serialize, Deserialize)]
#[serde(rename = "Communicator")]
struct PackedCommunicator {
    context: Context,
    rank: u32,
    size: u32,
    /// The members and the count of collectives, unless this is the world, whose count the rank has.
    split: Option<(Vec<Run>, u32)>,
}

/// This fails unless the runtime is packing the chare whose rank it is.
impl Serialize for Communicator {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { ref me, context, rank, size, ref members, ref collectives } = *self;
        let owner = me.me.element_id(me.collection);
        if !ChareRecord::with_in_serde(|chare| chare.is_some_and(|it| it.id == owner)) {
            return Err(ser::Error::custom(ONLY_IN_STATE));
        }
        me.packed_handles.update(|count| count + 1);
        let split = members.as_ref().map(|it| (Run::all_of(it), collectives.get()));
        PackedCommunicator { context, rank, size, split }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Communicator {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let PackedCommunicator { context, rank, size, split } =
            Deserialize::deserialize(deserializer)?;
        let me =
            ChareRecord::with_in_serde(|chare| chare.map(|it| Ranks::with(|ranks| ranks.of(it))));
        let me = me.ok_or_else(|| de::Error::custom(ONLY_IN_STATE))?;
        let Some((runs, count)) = split else {
            let collectives = me.collectives.clone();
            return Ok(Self { me, context, rank, size, members: None, collectives });
        };
        let members =
            Ranks::with(|it| it.shared_members.borrow_mut().share((me.collection, context), &runs));
        let new = || Rc::new(Cell::new(count));
        let collectives =
            me.state.borrow_mut().unpacked_splits.entry(context).or_insert_with(new).clone();
        Ok(Self { me, context, rank, size, members: Some(members), collectives })
    }
}
