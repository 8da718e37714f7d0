//! A machine's serialised form: its strands, messages and `when`s, and none of the tables that find
//! them. Checkpoints hold it, so it must stay as it is.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::super::mailboxes::Key;
use super::super::strand::{Position, Scope, Strand, StrandId};
use super::{Machine, Waiter};

/// Parents come before their children, and a strand is named by its place.
type Stored<S> = (
    Vec<(Position, Option<usize>, Vec<Scope<S>>)>,
    Vec<(Key, Scope<S>)>,
    Vec<(usize, usize, Vec<Key>)>,
);

/// Leaves out the strands of async entries, which do not go along.
impl<S: Serialize> Serialize for Machine<S> {
    fn serialize<Out: Serializer>(&self, serializer: Out) -> Result<Out::Ok, Out::Error> {
        let mut strands =
            Vec::from_iter(self.strands.iter().filter_map(|(id, it)| Some((id, it.position?, it))));
        strands.sort_by_key(|(.., it)| {
            std::iter::successors(it.parent, |id| self.strands[id.0].parent).count()
        });
        let places =
            FxHashMap::from_iter(strands.iter().map(|&(id, ..)| StrandId(id)).zip(0_usize..));
        let strands =
            strands.iter().map(|(_, at, it)| (at, it.parent.map(|id| places[&id]), &it.scopes));
        let waits = self
            .mail
            .waiters()
            .filter_map(|(demand, it)| Some((places.get(&it.strand)?, it.arm, demand)));
        (Vec::from_iter(strands), Vec::from_iter(self.mail.messages()), Vec::from_iter(waits))
            .serialize(serializer)
    }
}

impl<'de, S: Deserialize<'de>> Deserialize<'de> for Machine<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(deserializer)?;
        Self::restore(stored).ok_or_else(|| de::Error::custom("a strand of SDAG is missing"))
    }
}

impl<S> Machine<S> {
    fn restore((strands, messages, waits): Stored<S>) -> Option<Self> {
        let mut machine = Self::default();
        for (position, parent, scopes) in strands {
            let mut strand = match parent {
                Some(parent) => machine.strands.get_mut(parent)?.branch(StrandId(parent), position),
                None => Strand::new(Some(position)),
            };
            strand.scopes = scopes;
            machine.strands.insert(strand);
        }
        messages.into_iter().for_each(|(key, message)| _ = machine.mail.put(key, message));
        let wait = |(strand, arm, demand): (usize, usize, Vec<Key>)| {
            (strand, arm, machine.mail.wait(&demand, Waiter { strand: StrandId(strand), arm }))
        };
        let mut tickets = Vec::from_iter(waits.into_iter().map(wait));
        tickets.sort_unstable_by_key(|&(_, arm, _)| arm);
        for (strand, _, ticket) in tickets {
            machine.strands.get_mut(strand)?.waits.push(ticket);
        }
        Some(machine)
    }
}
