//! Accesses that a segment's owner carries out: all remote atomics, and puts and gets where the
//! provider has none.

use serde::{Deserialize, Serialize};

use super::remote::{Answer, Target};
use crate::buffer::{AtomicOp, AtomicWidth, SharedWords, Sink, Source};
use crate::matching::Payload;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::{OperationId, PeId};
use crate::services::Services;
use crate::services::freight::{self, BYTES};

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: OperationId,
    pub(super) target: Target,
    pub(super) width: AtomicWidth,
    pub(super) update: AtomicOp,
}

/// The requests and answers that have no payload.
#[derive(Serialize, Deserialize)]
pub(super) enum Requests {
    Update(PeId, Vec<Request>),
    Updated(Vec<(OperationId, u64)>),
    Get { from: PeId, id: OperationId, target: Target, bytes: usize },
    PutDone(OperationId),
}

/// The memory that an access names. The requester has checked it, unless its pointer was forged.
fn memory(pe: &Pe, Target { segment, at }: Target, bytes: usize) -> Option<SharedWords> {
    let words = Services::with(|it| it.segments.own(segment)).filter(|it| it.holds(at, bytes));
    if words.is_none() {
        pe.scheduler.fail("an access came that is outside this PE's segments");
    }
    words
}

fn finish(pe: &Pe, id: OperationId, answer: Answer) {
    Services::with(|services| services.accesses.finish(pe, id, answer));
}

impl Letter for Requests {
    fn open(self, pe: &Pe) {
        match self {
            Self::Update(from, batch) => {
                let apply = |Request { id, target, width, update }| {
                    Some((id, memory(pe, target, width as usize)?.update(target.at, width, update)))
                };
                Self::Updated(batch.into_iter().map_while(apply).collect()).send(pe, from);
            }
            Self::Updated(values) => {
                values.into_iter().for_each(|(id, before)| finish(pe, id, Answer::Updated(before)));
            }
            Self::Get { from, id, target, bytes } => {
                let Some(words) = memory(pe, target, bytes) else { return };
                let mut copy = Sink::scratch(BYTES, bytes);
                words.read(target.at, copy.bytes_mut());
                Bulk { id, put: None, data: Source::from(copy).into() }.send(pe, from);
            }
            Self::PutDone(id) => finish(pe, id, Answer::Put),
        }
    }

    encoded_by_serde!();
}

/// A put, or the answer to a get.
pub(super) struct Bulk {
    id: OperationId,
    /// Its requester and target.
    put: Option<(PeId, Target)>,
    data: Payload,
}

impl Bulk {
    pub(super) fn put(id: OperationId, pe: &Pe, target: Target, data: Payload) -> Self {
        Self { id, put: Some((pe.scheduler.id(), target)), data }
    }
}

impl Letter for Bulk {
    fn open(self, pe: &Pe) {
        let Self { id, put, data } = self;
        let Some((from, target)) = put else { return finish(pe, id, Answer::Data(data)) };
        let Some(words) = memory(pe, target, data.byte_len()) else { return };
        freight::stage(pe, data, move |data| {
            words.write(target.at, data.bytes());
            Pe::with(|pe| Requests::PutDone(id).send(pe, from));
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.id, self.put));
        frame.buffered_payload(&self.data);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let (id, put) = frame.value()?;
        Ok(Self { id, put, data: frame.payload(BYTES)? })
    }
}
