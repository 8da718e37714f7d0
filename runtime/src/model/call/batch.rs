//! `[aggregate]`: many small calls to one PE as one letter.

use std::any::{Any, TypeId};
use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::invoke::Call;
use super::method::Entry;
use crate::model::letter::Letter;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::pe::Pe;
use crate::provider::PeId;

pub(crate) struct Batch<E: Entry>(Vec<Call<E>>);

impl<E: Entry> Letter for Batch<E> {
    fn open(self, pe: &Pe) {
        let calls = self.0.into_iter().take_while(|_| !pe.scheduler.process().has_ended());
        calls.for_each(|call| call.open(pe));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0.len());
        self.0.iter().for_each(|call| call.encode(frame));
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let calls = (0..frame.value::<usize>()?).map(|_| Call::decode(frame));
        calls.collect::<wire::Result<_>>().map(Self)
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}

trait AnyBatch: Any {
    fn flush(self: Box<Self>, pe: &Pe, host: PeId);
}

impl<E: Entry> AnyBatch for Batch<E> {
    fn flush(self: Box<Self>, pe: &Pe, host: PeId) {
        if !self.0.is_empty() {
            self.send(pe, E::MANNER.runner(pe, host));
        }
    }
}

/// The batches that a PE is filling, by entry and destination.
#[derive(Default)]
pub(crate) struct Batches(RefCell<FxHashMap<(TypeId, PeId), Box<dyn AnyBatch>>>);

impl Batches {
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }
}

#[inline]
pub(super) fn add<E: Entry>(pe: &Pe, host: PeId, call: Call<E>) {
    let mut batches = pe.batches.0.borrow_mut();
    if batches.is_empty() {
        pe.scheduler.postpone(Pe::task(flush_all));
    }
    let batch = batches.entry((TypeId::of::<E>(), host));
    let batch: &mut dyn Any = &mut **batch.or_insert_with(|| Box::new(Batch::<E>(Vec::new())));
    let Batch::<E>(calls) = batch.downcast_mut().expect("a batch is filed under its entry");
    calls.push(call);
    if Some(calls.len()) == E::MANNER.batch {
        let full = Batch(std::mem::replace(calls, Vec::with_capacity(calls.len())));
        drop(batches);
        full.send(pe, E::MANNER.runner(pe, host));
    }
}

fn flush_all(pe: &Pe) {
    pe.batches.0.take().into_iter().for_each(|((_, host), batch)| batch.flush(pe, host));
}
