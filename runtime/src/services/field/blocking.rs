//! Copies between a field's sides that are done when the call returns.

use std::ops::Range;
use std::time::Instant;

use charmeuse_memory::device::{PinnedReuse, QueueExt};
use charmeuse_memory::{FieldStore, Plain};
use ndarray::Dimension;

use super::error::Result;
use super::host::{BlockRange, PROVIDED};
use super::status::Side;
use super::{Field, HostData};

/// Borrowed data goes through pinned memory in pieces of about this many bytes.
const PIECE: usize = 4 << 20;
const ROW_MAJOR: &str = "blocks of a row-major array are contiguous";

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// Copies blocks to a side, and returns when that is done. They begin at byte `at` of the device.
    pub(super) fn copy_now(&mut self, to: Side, blocks: Range<usize>, at: usize) -> Result<()> {
        self.home.synchronize()?;
        let (began, whole) = (Instant::now(), self.block_range(blocks.clone()));
        if !self.host.is_row_major() {
            for piece in self.pieces(blocks) {
                let piece = self.block_range(piece);
                self.copy_strided(to, at + (piece.bytes.start - whole.bytes.start), piece)?;
            }
        } else {
            let (host, device) = (&mut self.host, self.device.as_mut().expect(PROVIDED));
            match to {
                Side::Host => {
                    let elements = host.elements_mut(whole.clone())?.into_slice().expect(ROW_MAJOR);
                    device.read(at, bytemuck::cast_slice_mut(elements))?;
                }
                Side::Device => {
                    let elements = host.elements(whole.clone())?.to_slice().expect(ROW_MAJOR);
                    device.write(at, bytemuck::cast_slice(elements))?;
                }
            }
        }
        self.statistics.towards(to).count(whole.bytes.len());
        self.statistics.towards(to).time += began.elapsed();
        Ok(())
    }

    fn copy_strided(&mut self, to: Side, at: usize, block_range: BlockRange<D>) -> Result<()> {
        let mut staging = self.staging(&block_range)?;
        let (mut host, all) = (self.host.elements_mut(block_range.clone())?, staging.whole());
        let device = self.device.as_mut().expect(PROVIDED);
        match to {
            Side::Host => {
                device.read(at, staging.get_mut(all)?)?;
                host.assign(&block_range.packed(&mut staging)?);
            }
            Side::Device => {
                block_range.packed(&mut staging)?.assign(&host);
                device.write(at, staging.get(all)?)?;
            }
        }
        Ok(())
    }

    /// Pinned memory for one piece on its way.
    pub(super) fn staging(&self, piece: &BlockRange<D>) -> Result<FieldStore> {
        Ok(FieldStore::pinned::<T>(self.home.device(), piece.bytes.len(), PinnedReuse::Pooled)?)
    }

    /// Divides `blocks` into pieces for staging. There is one piece even if there are no blocks.
    pub(super) fn pieces(
        &self,
        blocks: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<T, D, H> {
        let step = PIECE.checked_div(self.block).unwrap_or(usize::MAX).max(1);
        let starts = (blocks.start..blocks.end.max(blocks.start + 1)).step_by(step);
        starts.map(move |start| start..blocks.end.min(start.saturating_add(step)))
    }
}
