//! Bringing one message to every PE that holds members of a collection.
//!
//! Between processes it goes down a tree from the sender. Each process receives the payloads once,
//! into memory of the runtime's own, which serves its members and its children in the tree. So no
//! member waits for another's post.

use std::ops::Range;

use super::address::All;
use super::invoke;
use super::method::{Message, Method, Needed};
use super::pe::Pe;
use super::tree;
use super::wire::{self, Decoder, Encoder, Letter};

/// What a broadcast does when it gets there.
pub(super) trait Fanout: Sized + 'static {
    type Method: Method;

    fn on_holder(pe: &Pe, all: All, message: Message<Self::Method>);
}

pub(super) struct Broadcast<F: Fanout> {
    all: All,
    /// The processes that the receiver must pass this on to.
    onward: Range<u32>,
    message: Message<F::Method>,
}

/// Broadcasts from any PE.
pub(super) fn start<F: Fanout>(pe: &Pe, all: All, message: Message<F::Method>) {
    let (Range { start, end }, me) = (all.processes(pe.topology()), pe.scheduler.process().id.0);
    let mut broadcast = Broadcast::<F> { all, onward: start..end.min(me), message };
    broadcast.pass_on(pe);
    broadcast.onward = start.max(me + 1)..end;
    broadcast.spread(pe);
}

impl<F: Fanout> Broadcast<F> {
    fn pass_on(&mut self, pe: &Pe) {
        for (child, rest) in tree::delegate(self.onward.clone()) {
            self.onward = rest;
            self.transmit(pe, self.all.leader(pe.topology(), child));
        }
    }

    fn spread(mut self, pe: &Pe) {
        self.pass_on(pe);
        let holders = self.all.holders_in(pe.topology(), pe.scheduler.process().id);
        for (message, holder) in std::iter::repeat_n(self.message, holders.len()).zip(holders) {
            let all = self.all;
            pe.run_on(holder, move |pe| F::on_holder(pe, all, message));
        }
    }
}

impl<F: Fanout> Letter for Broadcast<F> {
    fn open(self, pe: &Pe) {
        let Self { all, onward, message } = self;
        message
            .staged(pe, Needed::All, move |pe, message| Self { all, onward, message }.spread(pe));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.all, &self.onward));
        self.message.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let (all, onward) = frame.value()?;
        Ok(Self { all, onward, message: Message::decode(frame)? })
    }

    fn describe() -> String {
        invoke::describe::<F::Method>()
    }
}
