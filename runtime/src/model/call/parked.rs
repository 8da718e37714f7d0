//! The other arguments of the messages whose buffers are not full yet.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use super::any_message::AnyMessage;
use crate::matching::{MessageId, Post};
use crate::model::letter::options::Options;
use crate::model::moving::{MoveId, departure};
use crate::model::pe::Pe;
use crate::model::place::address::Key;

pub(crate) struct Parked {
    key: Key,
    pub(crate) options: Options,
    pub(crate) message: AnyMessage,
    /// That of its chare, which waits for the message to settle.
    departure: Option<MoveId>,
}

#[derive(Default)]
pub(crate) struct Parking {
    /// By their places among the PE's transfers.
    places: RefCell<Vec<Option<Parked>>>,
    /// Made when it is wanted, and out of date once a message has come or gone.
    by_chare: RefCell<FxHashMap<Key, Vec<MessageId>>>,
    is_indexed: Cell<bool>,
}

const THERE: &str = "a waiting message is parked";

/// Keeps a message under the current options, and runs its regular entry once `post` is full.
#[inline(never)]
pub(crate) fn park(pe: &Pe, key: Key, message: AnyMessage, post: Post) -> MessageId {
    let id = pe.matcher.transfers.wait(post, |id| pe.later(move |pe| resume(pe, id)));
    pe.parked.is_indexed.set(false);
    let mut places = pe.parked.places.borrow_mut();
    if places.len() <= id.place() {
        places.resize_with(id.place() + 1, || None);
    }
    places[id.place()] = Some(Parked { key, options: pe.options.get(), message, departure: None });
    id
}

/// For one that may have been parked when it was full already.
pub(crate) fn wake_if_full(pe: &Pe, id: MessageId) {
    pe.matcher.transfers.wait_again(id, pe.later(move |pe| resume(pe, id)));
}

/// Has a message that was [detained](Parking::detain), and has settled, wait as before.
pub(crate) fn release(pe: &Pe, id: MessageId) {
    let options = pe.parked.with(id, |parked| {
        parked.departure = None;
        parked.options
    });
    options.apply(pe, || wake_if_full(pe, id));
}

fn resume(pe: &Pe, id: MessageId) {
    if let Some(departure) = pe.parked.with(id, |parked| parked.departure) {
        return departure::settle(pe, departure);
    }
    let Parked { key, message, .. } = pe.parked.take(id);
    message.resume(pe, key, pe.matcher.transfers.collect(id));
}

impl Parking {
    pub(crate) fn with<R>(&self, id: MessageId, work: impl FnOnce(&mut Parked) -> R) -> R {
        work(self.places.borrow_mut()[id.place()].as_mut().expect(THERE))
    }

    #[inline]
    pub(crate) fn take(&self, id: MessageId) -> Parked {
        self.is_indexed.set(false);
        let mut places = self.places.borrow_mut();
        let parked = places[id.place()].take().expect(THERE);
        while places.pop_if(|last| last.is_none()).is_some() {}
        parked
    }

    pub(crate) fn visit(&self, mut visit: impl FnMut(Key, MessageId)) {
        for (place, parked) in self.places.borrow().iter().enumerate() {
            parked.iter().for_each(|parked| visit(parked.key, MessageId::at(place)));
        }
    }

    /// Those for one chare, in order.
    pub(crate) fn of(&self, chare: Key) -> Vec<MessageId> {
        let mut by_chare = self.by_chare.borrow_mut();
        if !self.is_indexed.replace(true) {
            *by_chare = FxHashMap::default();
            self.visit(|key, id| by_chare.entry(key).or_default().push(id));
        }
        by_chare.get(&chare).cloned().unwrap_or_default()
    }

    /// Has each of a chare's messages tell `departure` when it has no transfer under way, and not run.
    pub(crate) fn detain(&self, pe: &Pe, chare: Key, departure: MoveId) -> Vec<MessageId> {
        let messages = self.of(chare);
        for &id in &messages {
            self.with(id, |parked| parked.departure = Some(departure));
            pe.matcher.transfers.settle(id);
        }
        messages
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.places.take()
    }
}
