//! Serialising a [`FieldStore`], parts of which may be lent.

use std::ops::Range;
use std::slice;

use super::{FieldStore, FieldStoreError, Result};
use crate::element::Plain;
use crate::packing::{PackContext, UnpackContext};
use crate::storage::AccessMode;

impl FieldStore {
    /// A copy of the first `len` elements, and the ranges that are lent, which the copy has zeros for.
    /// Only a store on the host can have any, and only within a [`PackContext`], which then expects their
    /// buffers. On a device, this blocks until the home queue's work is done.
    pub fn pack<T: Plain>(&self, len: usize) -> Result<(Vec<T>, Vec<Range<usize>>)> {
        let (bytes, is_on_host) =
            (len * size_of::<T>(), self.storage.location.home_queue().is_none());
        self.storage.check_bounds(&(0..bytes));
        if !self.pending.is_empty() {
            return Err(FieldStoreError::Queued);
        }
        let loans =
            self.loans.iter().filter(|(_, it)| it.mode == AccessMode::Write && !it.is_returned());
        let mut loans = Vec::from_iter(loans);
        loans.sort_by_key(|(range, _)| (range.start, range.end));
        PackContext::with(|packing| match packing.filter(|_| is_on_host) {
            Some(packing) => {
                loans.iter().for_each(|(_, token)| packing.expect_loan(token));
                Ok(())
            }
            None if loans.is_empty() => Ok(()),
            None => Err(FieldStoreError::Lent),
        })?;

        let (mut values, lent) = (bytemuck::zeroed_vec(len), loans.iter().map(|it| it.0.clone()));
        let (copy, mut start): (&mut [u8], _) = (bytemuck::cast_slice_mut(&mut values), 0);
        for skipped in lent.clone().filter(|it| !it.is_empty()).chain(std::iter::once(bytes..bytes))
        {
            let into = &mut copy[start..skipped.start];
            if is_on_host {
                // SAFETY: the bytes are in bounds, no loan or copy writes them, and `self` is borrowed.
                into.copy_from_slice(unsafe {
                    slice::from_raw_parts(self.storage.contiguous().add(start).as_ptr(), into.len())
                });
            } else {
                // SAFETY: the bytes are in bounds, and no loan or copy writes them.
                unsafe { self.storage.read(start, into) }?;
            }
            start = skipped.end;
        }
        Ok((values, lent.collect()))
    }

    /// Lends the ranges that [`pack`](Self::pack) gave again, for the buffers that are unpacked next.
    pub fn restore_loans(&mut self, lent: Vec<Range<usize>>) -> Result<()> {
        for range in lent {
            let loan = self.lend(range)?;
            UnpackContext::with(|unpacking| unpacking.map(|it| it.offer_loan(loan)));
        }
        Ok(())
    }
}
