//! A sequential model of what the manual promises. It knows nothing of PEs' speeds or of messages.
//!
//! A program is a series of rounds, each of which the main chare starts when it has been told of all
//! that must happen in the one before. So rounds are ordered, though the runtime may still be busy
//! with the last one. Within a round, only a script and those that it sends are ordered.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::script::{Actor, ArrayId, Element, Event, Mark};

/// What is fixed about an array.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ArrayKind {
    pub uses_at_sync: bool,
    /// The first of the arrays that are bound together with it.
    pub family: ArrayId,
}

/// The state of a program between two rounds.
#[derive(Default, Serialize, Deserialize)]
pub struct Model {
    marks: u32,
    pub arrays: Vec<ArrayKind>,
    pub living: BTreeSet<Element>,
    /// The members that hold a handle of each multicast.
    pub sections: BTreeMap<Mark, Vec<Element>>,
    /// The posts that wait for a message, by the script that it is to bring.
    pub posts: BTreeMap<Mark, Element>,
    /// The scripts whose message waits for a post.
    pub unposted: BTreeMap<Mark, Element>,
    /// The broadcasts since the last quiescence, which may still be on their way to some PE.
    broadcasts: Vec<(Mark, ArrayId)>,
    /// The broadcasts that each chare's PE is known to have sent or received.
    pub seen: BTreeMap<Actor, BTreeSet<Mark>>,
}

/// How an element has come to be.
pub enum Birth {
    /// With its array.
    Original,
    /// By a PE that had sent or received these broadcasts.
    Inserted { after: BTreeSet<Mark> },
}

/// A broadcast of the current round.
pub struct Broadcast {
    pub mark: Mark,
    pub array: ArrayId,
    pub sender: Actor,
    /// The new elements whose insertions the manual orders before it.
    pub covered: BTreeSet<Element>,
    /// The elements that cannot be destroyed before they have had it.
    pub awaited_by: BTreeSet<Element>,
}

/// What a round does to the set of elements, and the broadcasts that it sends meanwhile.
#[derive(Default)]
pub struct Changes {
    pub born: BTreeMap<Element, Birth>,
    pub destroyed: BTreeSet<Element>,
    pub broadcasts: Vec<Broadcast>,
}

/// The events that have yet to come. Each may come once.
#[derive(Default, Serialize, Deserialize)]
pub struct Expected {
    pub required: BTreeSet<Event>,
    /// The events that the manual answers with "perhaps".
    pub allowed: BTreeSet<Event>,
}

impl Model {
    pub fn mark(&mut self) -> Mark {
        self.marks += 1;
        Mark(self.marks)
    }

    /// Applies a round, and works out which element gets which broadcast.
    pub fn apply(&mut self, changes: Changes, expected: &mut Expected) {
        let Changes { born, destroyed, broadcasts } = changes;
        let is_too_late = |element, mark| matches!(born.get(element), Some(Birth::Inserted { after }) if after.contains(&mark));
        for &(mark, array) in &self.broadcasts {
            let newcomers = born.keys().filter(|it| it.array == array && !is_too_late(it, mark));
            expected.allowed.extend(newcomers.map(|&element| Event::Heard(mark, element)));
        }
        self.living.extend(born.keys());
        for Broadcast { mark, array, sender, covered, awaited_by } in broadcasts {
            for element in born.keys().chain(self.living.iter().filter(|it| !born.contains_key(it)))
            {
                if element.array != array || is_too_late(element, mark) {
                    continue;
                }
                let is_in_time = covered.contains(element)
                    || !matches!(born.get(element), Some(Birth::Inserted { .. }));
                if is_in_time && (awaited_by.contains(element) || !destroyed.contains(element)) {
                    expected.required.insert(Event::Heard(mark, *element));
                    self.seen.entry(Actor::Element(*element)).or_default().insert(mark);
                } else {
                    expected.allowed.insert(Event::Heard(mark, *element));
                }
            }
            // An element may have left the PE that sent it.
            if !matches!(sender, Actor::Element(_)) {
                self.seen.entry(sender).or_default().insert(mark);
            }
            self.broadcasts.push((mark, array));
        }
        self.living.retain(|it| !destroyed.contains(it));
        self.posts.retain(|_, it| !destroyed.contains(it));
        self.sections.values_mut().for_each(|members| members.retain(|it| !destroyed.contains(it)));
    }

    /// Notes that every broadcast so far has reached every PE.
    pub fn quiesce(&mut self) {
        self.broadcasts.clear();
        self.seen.clear();
    }
}
