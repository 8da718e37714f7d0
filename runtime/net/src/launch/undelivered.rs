//! The messages that an exit has left waiting for destroyed elements.
//!
//! Such a message is a mistake, unless it has only overtaken an insertion that the exit cut short.
//! The message and the insertion may be in different processes, so each process adds what it knows to
//! the job's ending while the job winds up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An ending names this many elements at most, since it must fit a socket's buffer.
const MOST_ELEMENTS: usize = 16;

/// A hash of an element's address, which is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ElementHash(pub u64);

/// For each element, the report of a message that waits for it, or `None` if it was being inserted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Undelivered(BTreeMap<ElementHash, Option<String>>);

impl Undelivered {
    /// Adds an element. The outcome does not depend on the order of the calls.
    pub fn add(&mut self, element: ElementHash, report: Option<String>) {
        let known = self.0.remove(&element);
        self.0.insert(element, known.into_iter().fold(report, Option::min));
        if self.0.len() > MOST_ELEMENTS {
            self.0.pop_last();
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(element, report)| self.add(element, report));
    }

    /// Withdraws the reports for the elements that were being inserted.
    pub fn withdraw(&mut self, is_inserted: impl Fn(&ElementHash) -> bool) {
        let inserted = self.0.iter_mut().filter(|(element, _)| is_inserted(element));
        inserted.for_each(|(_, report)| *report = None);
    }

    /// Whether it names no element.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A report that has not been withdrawn.
    pub(super) fn into_report(self) -> Option<String> {
        self.0.into_values().flatten().next()
    }
}
