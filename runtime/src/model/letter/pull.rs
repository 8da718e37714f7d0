//! Asking another process for a range of a payload that it holds, as transfers with a device do.

use std::cell::RefCell;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use slab::Slab;

use super::wire::{self, Decoder, Encoder, Receipt};
use super::{Letter, encoded_by_serde};
use crate::buffer::ElementType;
use crate::matching::{AfterPull, Payload, Remote};
use crate::model::pe::Pe;
use crate::provider::PeId;

/// What follows each of a PE's pulls that has had no answer.
#[derive(Default)]
pub(crate) struct Pulls(RefCell<Slab<AfterPull>>);

impl Pulls {
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }
}

/// The payload that its sender holds until it has this receipt.
pub(super) fn remote(Receipt { sender, slot }: Receipt, is_direct: bool) -> Remote {
    let pull = move |range, then| {
        Pe::with(|pe| {
            let (asker, pull) = (pe.scheduler.id(), pe.pulls.0.borrow_mut().insert(then));
            Pull { slot, range, asker, pull }.transmit(pe, sender, None);
        });
    };
    Remote { pull: Box::new(pull), is_direct }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pull {
    /// In the sender's [`Pe::unreceipted`].
    slot: usize,
    range: Range<usize>,
    asker: PeId,
    /// In the asker's [`Pulls`].
    pull: usize,
}

impl Letter for Pull {
    fn open(self, pe: &Pe) {
        let Self { slot, range, asker, pull } = self;
        let Some(part) = pe.unreceipted.borrow().get(slot).and_then(|it| it.part(range)) else {
            return pe.scheduler.fail("a chunk was asked of nothing that was sent");
        };
        pe.matcher.transfers.expose(part, move |part| {
            Pe::with(|pe| Chunk { pull, data: part.into() }.transmit(pe, asker, None));
        });
    }

    encoded_by_serde!();
}

pub(crate) struct Chunk {
    pull: usize,
    data: Payload,
}

impl Letter for Chunk {
    fn open(self, pe: &Pe) {
        let then = pe.pulls.0.borrow_mut().try_remove(self.pull);
        match then {
            Some(then) => then(self.data),
            None => pe.scheduler.fail("a chunk came that nothing has asked for"),
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.pull);
        frame.reachable_payload(&self.data);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self { pull: frame.value()?, data: frame.payload(ElementType::of::<u8>())? })
    }
}
