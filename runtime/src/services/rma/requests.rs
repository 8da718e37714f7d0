//! Accesses that a segment's owner carries out: all remote atomics, and puts and gets where the
//! provider has none.

use charmeuse_memory::{AtomicOp, AtomicWidth, SharedWords, Sink, Source};
use charmeuse_net::{OperationId, PeId};
use serde::{Deserialize, Serialize};

use super::remote::{Accesses, Answer, Target};
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Payload, encoded_by_serde};
use crate::scheduler::PeLocal;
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
fn memory(
    accesses: &Accesses,
    Target { segment, at }: Target,
    bytes: usize,
) -> Option<SharedWords> {
    let words = accesses.segments.own(segment).filter(|it| it.holds(at, bytes));
    if words.is_none() {
        accesses.scheduler.fail("an access came that is outside this PE's segments");
    }
    words
}

impl ActiveMessage for Requests {
    type Handler = Accesses;

    fn handle(self, accesses: &Accesses) {
        match self {
            Self::Update(from, batch) => {
                let apply = |Request { id, target, width, update }| {
                    Some((
                        id,
                        memory(accesses, target, width as usize)?.update(target.at, width, update),
                    ))
                };
                accesses
                    .messenger
                    .send(from, Self::Updated(batch.into_iter().map_while(apply).collect()));
            }
            Self::Updated(values) => {
                values
                    .into_iter()
                    .for_each(|(id, before)| accesses.finish(id, Answer::Updated(before)));
            }
            Self::Get { from, id, target, bytes } => {
                let Some(words) = memory(accesses, target, bytes) else { return };
                let mut copy = Sink::scratch(BYTES, bytes);
                words.read(target.at, copy.bytes_mut());
                accesses
                    .messenger
                    .send(from, Bulk { id, put: None, data: Source::from(copy).into() });
            }
            Self::PutDone(id) => accesses.finish(id, Answer::Put),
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
    pub(super) fn put(id: OperationId, from: PeId, target: Target, data: Payload) -> Self {
        Self { id, put: Some((from, target)), data }
    }
}

impl ActiveMessage for Bulk {
    type Handler = Accesses;

    fn handle(self, accesses: &Accesses) {
        let Self { id, put, data } = self;
        let Some((from, target)) = put else { return accesses.finish(id, Answer::Data(data)) };
        let Some(words) = memory(accesses, target, data.byte_len()) else { return };
        freight::stage(&accesses.transfers, data, move |data| {
            words.write(target.at, data.bytes());
            Accesses::with(|accesses| accesses.messenger.send(from, Requests::PutDone(id)));
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.id, self.put));
        frame.buffered_payload(&self.data);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (id, put) = frame.value()?;
        Ok(Self { id, put, data: frame.payload(BYTES)? })
    }
}
