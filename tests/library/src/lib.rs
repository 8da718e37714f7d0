//! Chares that the tests use, instantiate and inherit from in another crate.

use charmeuse::Param;
use charmeuse::prelude::*;

charmeuse::include_ci!(pub "library");

struct Setup;

impl library::SetupEntries for Setup {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        library::LIMIT.set(100);
        Self
    }
}

/// Answers with what it is sent.
pub struct Echo;

impl library::EchoEntries for Echo {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn echo(&mut self, _cx: &Cx<Self>, value: i32) -> i32 {
        value.min(library::LIMIT.get())
    }
}

impl<T: Clone> library::EchoRepeatEntry<T> for Echo {
    #[entry]
    fn repeat(&mut self, _cx: &Cx<Self>, value: T, times: usize) -> Vec<T> {
        vec![value; times]
    }
}

/// Holds one value on each PE.
pub struct Shelf<T>(T);

impl<T: Param> library::ShelfEntries<T> for Shelf<T> {
    #[entry]
    fn new(_cx: &Cx<Self>, first: T) -> Self {
        Self(first)
    }

    #[entry]
    fn swap(&mut self, _cx: &Cx<Self>, item: T) -> T {
        std::mem::replace(&mut self.0, item)
    }
}
