//! The language of the random programs: what a chare does in one entry, and what follows from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The indices of every array are those below this.
pub const EXTENT: usize = 5;

/// Names a script, a broadcast, a section, a reduction or a post. No two things have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark(pub u32);

/// Numbers a program's arrays in the order in which the generator has made them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArrayId(pub usize);

impl ArrayId {
    /// Every other array leaves out half the PEs, which its reductions then do not wait for.
    pub fn is_on_every_pe(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

/// One element, as distinct from earlier and later ones of its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Element {
    pub array: ArrayId,
    pub index: usize,
    pub life: Mark,
}

/// A chare that runs scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Actor {
    Main,
    /// The branch of a group on this PE.
    Branch(usize),
    Element(Element),
}

/// What one chare does in one entry, constructor or hook. The main chare is told when it has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    pub mark: Mark,
    pub actor: Actor,
    pub actions: Vec<Action>,
}

/// The scripts for some elements of one array, by their indices.
pub type Scripts = BTreeMap<usize, Script>;

/// How a script gets to its chare.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Way {
    Call {
        priority: i64,
    },
    /// In a message with so many values, which waits for the post with the script's mark.
    Posted {
        len: usize,
    },
    /// By a timer that the chare sets for itself.
    Timer {
        micros: u64,
    },
}

/// One step of a script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Send(Way, Script),
    /// Posts a buffer for the message that brings this script.
    Post(Mark),
    /// Creates an array, with an element for each script or with none.
    Create {
        array: ArrayId,
        uses_at_sync: bool,
        anchor: Option<ArrayId>,
        elements: Scripts,
    },
    /// Inserts the element whose constructor runs the script.
    Insert {
        on: Option<usize>,
        constructor: Script,
    },
    DoneInserting(ArrayId),
    /// Every element that gets it tells the main chare, and runs its script if there is one.
    Broadcast {
        array: ArrayId,
        mark: Mark,
        priority: i64,
        len: usize,
        scripts: Scripts,
    },
    /// Each member keeps its handle, and runs its script.
    Multicast {
        array: ArrayId,
        section: Mark,
        priority: i64,
        scripts: Scripts,
    },
    /// Contributes to the array's reduction, or to that of a section.
    Contribute {
        reduction: Mark,
        section: Option<Mark>,
    },
    /// Runs the script on arrival, or in a call to itself if the element stays.
    Move {
        pe: usize,
        may_be_refused: bool,
        then: Script,
    },
    /// Runs the script when the element is resumed.
    AtSync(Script),
    Destroy,
    /// Checks that the chare is on this PE.
    BeOn(usize),
    /// Checks that this element is on the chare's PE.
    Meet(Element),
}

/// What the main chare is told.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Event {
    Ran(Mark),
    Heard(Mark, Element),
    /// A reduction has ended, with these contributors in their order.
    Reduced(Mark, Vec<Element>),
}
