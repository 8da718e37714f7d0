//! Chares and providers that the tests use, instantiate and inherit from in another crate.

pub mod damage;
pub mod providers;
pub mod sample;
pub mod tour;

use charmeuse::prelude::*;
use charmeuse::{Param, Plain};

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

/// A base whose entries do nothing.
pub struct Inbox;

impl library::InboxEntries for Inbox {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>, _value: i32) {}

    #[entry]
    fn item(&mut self, _cx: &Cx<Self>, _value: i32) {}

    #[entry]
    fn jot(&mut self, _cx: &Cx<Self>, _value: i32) {}

    #[entry]
    fn open(&mut self, _cx: &Cx<Self>, _value: i32) {}
}

impl<T> library::InboxDescribeEntry<T> for Inbox {
    #[entry]
    fn describe(&mut self, _cx: &Cx<Self>, _value: T) -> String {
        String::new()
    }
}

impl<T: Plain> library::InboxLengthEntry<T> for Inbox {
    #[entry]
    fn length(&mut self, _cx: &Cx<Self>, _values: &[T], _n: i32) -> usize {
        0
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

/// A chare that this crate publishes without a `.ci` file.
pub struct Doubler;

#[charmeuse::chare(pub)]
impl Doubler {
    #[entry]
    fn new(_cx: &charmeuse::Cx<Self>) -> Self {
        Self
    }

    /// Returns twice the number.
    #[entry]
    fn double(&self, _cx: &charmeuse::Cx<Self>, number: u32) -> u32 {
        2 * number
    }
}
