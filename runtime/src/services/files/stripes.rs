//! How an array's bytes are dealt out to the aggregators, in *stripes* of its file.

use std::ops::Range;

use charmeuse_memory::ElementType;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::matching::Body;
use crate::message::{DecodeResult, Decoder, Encoder, Payload};
use crate::scheduler::BufferInfo;
use crate::services::topology::Topology;

/// Stripes start at multiples of this. So no two aggregators write to one block of a file system.
const STRIPE: u64 = 1 << 20;

/// Some consecutive bytes of a file.
pub(super) type Run = Range<u64>;

/// Where an array is in its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) bytes: Run,
    pub(super) shape: Vec<u64>,
}

/// The bytes of a block that are in one stripe.
#[derive(Debug, PartialEq)]
pub(super) struct StripeSlice {
    pub(super) stripe: u64,
    /// Where they are among the block's own bytes, and where in the file.
    pub(super) within_block: Range<usize>,
    pub(super) runs: Vec<Run>,
}

/// The aggregators of a job.
pub(super) struct Aggregators(Topology);

impl Aggregators {
    #[track_caller]
    pub(super) fn current() -> Self {
        Self(Topology::current())
    }

    fn count(&self) -> usize {
        self.0.spread().len()
    }

    /// The PE that has a stripe. It is the last of its process, since programs give the first more to do.
    pub(super) fn of(&self, stripe: u64) -> PeId {
        let turn = (stripe % self.count() as u64) as usize;
        PeId(self.0.pes_of_process(self.0.spread()[turn].0 as usize).end as u32 - 1)
    }

    /// How many have a part of these bytes.
    pub(super) fn involved_in(&self, bytes: &Run) -> usize {
        stripes(bytes).take(self.count()).count()
    }

    /// How many of these bytes the aggregator of `stripe` has, in all its stripes.
    pub(super) fn share(&self, bytes: &Run, stripe: u64) -> u64 {
        let Range { start, end } = stripes(bytes);
        let first = start + (stripe - start) % self.count() as u64;
        (first..end).step_by(self.count()).map(|it| length_within(bytes, it)).sum()
    }
}

fn stripes(bytes: &Run) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / STRIPE..bytes.end.div_ceil(STRIPE) }
}

/// How many of these bytes are in a stripe that has some.
pub(super) fn length_within(bytes: &Run, stripe: u64) -> u64 {
    bytes.end.min((stripe + 1) * STRIPE) - bytes.start.max(stripe * STRIPE)
}

impl Extent {
    /// Cuts up the block of this `size` that has its first element at `start`. The elements have `width` bytes.
    ///
    /// # Panics
    ///
    /// If the block is not within the array.
    #[track_caller]
    pub(super) fn pieces(&self, start: &[usize], size: &[usize], width: usize) -> Vec<StripeSlice> {
        let axes = || {
            (0..self.shape.len())
                .map(|axis| (start[axis] as u64, size[axis] as u64, self.shape[axis]))
        };
        let fits = axes().all(|(start, size, extent)| start <= extent && size <= extent - start);
        assert!(
            fits,
            "a block of size {size:?} at {start:?} is not within an array of shape {:?}",
            self.shape
        );
        // Rows that follow each other in the file count as one.
        let outer = axes().rposition(|(_, size, extent)| size < extent).unwrap_or(0);
        let row_length = size[outer..].iter().product::<usize>() * width;
        let rows = if row_length == 0 { 0 } else { size[..outer].iter().product::<usize>() as u64 };
        let (mut pieces, mut done) = (Vec::<StripeSlice>::new(), 0);
        for row in 0..rows {
            let (mut at, mut stride, mut rest) = (self.bytes.start, width as u64, row);
            for (axis, (start, size, extent)) in axes().enumerate().rev() {
                let size = if axis < outer { size } else { 1 };
                (at, stride, rest) =
                    (at + (start + rest % size) * stride, stride * extent, rest / size);
            }
            let row = at..at + row_length as u64;
            for stripe in stripes(&row) {
                if pieces.last().is_none_or(|it| it.stripe != stripe) {
                    pieces.push(StripeSlice { stripe, within_block: done..done, runs: Vec::new() });
                }
                let (piece, length) =
                    (pieces.last_mut().expect("pushed above"), length_within(&row, stripe));
                piece.runs.push(at..at + length);
                (at, done) = (at + length, done + length as usize);
                piece.within_block.end = done;
            }
        }
        pieces
    }
}

/// The bytes of a [`StripeSlice`], in a message.
#[derive(Clone)]
pub(crate) struct Bytes(pub(super) Payload);

impl Bytes {
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self(Payload::copy_of(ElementType::of::<u8>(), bytes))
    }
}

impl Body for Bytes {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.payload(&self.0);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        frame.payload(ElementType::of::<u8>()).map(Self)
    }

    fn describe() -> String {
        "a block of a file".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        std::iter::once((&mut self.0, &const { BufferInfo::of::<u8>("block") }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_block_are_its_elements_in_order() {
        for mut rng in (0..400).map(fastrand::Rng::with_seed) {
            let shape = [(); 3].map(|()| rng.usize(..5));
            let start = shape.map(|extent| rng.usize(..=extent) / 2);
            let size = [0, 1, 2].map(|axis| (shape[axis] - start[axis]).min(rng.usize(..6)));
            let offset = STRIPE - rng.u64(..99);
            let extent =
                Extent { bytes: offset..u64::MAX, shape: shape.map(|it| it as u64).into() };
            let is_inside = |number: &usize| {
                let index =
                    [number / shape[2] / shape[1], number / shape[2] % shape[1], number % shape[2]];
                (0..3).all(|axis| (start[axis]..start[axis] + size[axis]).contains(&index[axis]))
            };
            let elements =
                (0..shape.iter().product()).filter(is_inside).map(|it| offset + 3 * it as u64);
            let mut bytes = Vec::new();
            for StripeSlice { stripe, within_block, runs } in extent.pieces(&start, &size, 3) {
                assert_eq!(within_block.start, bytes.len());
                bytes.extend(
                    runs.into_iter().flatten().inspect(|it| assert_eq!(it / STRIPE, stripe)),
                );
                assert_eq!(within_block.end, bytes.len());
            }
            assert_eq!(bytes, Vec::from_iter(elements.flat_map(|it| it..it + 3)));
        }
    }
}
