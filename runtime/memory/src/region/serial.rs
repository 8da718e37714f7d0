//! A region's serialised form: its shape, the boxes that it has lent for writing, and its bytes.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{Region, element_count};
use crate::element::{ElementType, Plain};
use crate::handles::Sink;
use crate::labelled::Labelled;
use crate::packing::{Bulk, PackContext, PackedBytes, UnpackContext};
use crate::selection::IndexBox;
use crate::storage::{AccessMode, LoanToken};

impl<T: Plain> Region<T> {
    fn writable_loans(&self) -> impl Iterator<Item = &(IndexBox, Arc<LoanToken>)> {
        self.loans.iter().filter(|(_, it)| it.mode == AccessMode::Write && !it.is_returned())
    }

    /// The region's bytes, with zeros for the boxes of `loans`, which must be all of its writable loans.
    fn bytes_around(&self, loans: &[&(IndexBox, Arc<LoanToken>)]) -> Cow<'_, [u8]> {
        let len = self.whole.bytes / size_of::<T>();
        let elements = |range: Range<usize>| -> &[u8] {
            // SAFETY: the callers below pass ranges in bounds that no loan writes, and `self` is borrowed.
            bytemuck::cast_slice(unsafe {
                std::slice::from_raw_parts(self.element(range.start).as_ptr(), range.len())
            })
        };
        if loans.is_empty() {
            return elements(0..len).into();
        }
        let mut rows = Vec::from_iter(loans.iter().flat_map(|(lent, _)| lent.rows(&self.shape)));
        rows.sort_unstable_by_key(|row| row.start);
        let mut bytes = Vec::with_capacity(self.whole.bytes);
        for row in rows.into_iter().chain(std::iter::once(len..len)) {
            bytes.extend_from_slice(elements(bytes.len() / size_of::<T>()..row.start));
            bytes.resize(row.end * size_of::<T>(), 0);
        }
        bytes.into()
    }
}

/// Fails while a part is [lent](Region::lend), unless that moves or is saved with the same chare.
impl<T: Plain> Serialize for Region<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let loans = Vec::from_iter(self.writable_loans());
        let packed_bytes = PackContext::with(|packing| {
            match packing {
                Some(packing) => loans.iter().for_each(|(_, token)| packing.expect_loan(token)),
                None if loans.is_empty() => {}
                None => return Err(ser::Error::custom("part of the region is lent")),
            }
            Ok(match packing.filter(|it| it.can_take_over(self.whole.bytes)) {
                Some(it) => {
                    it.add_bulk(Bulk::Region(self.whole.clone(), Arc::downgrade(&self.writers)))
                }
                None => PackedBytes::Inline(self.bytes_around(&loans)),
            })
        })?;
        let boxes = Vec::from_iter(loans.iter().map(|(lent, _)| lent.to_vec()));
        Labelled(ElementType::of::<T>(), (&self.shape, boxes, packed_bytes)).serialize(serializer)
    }
}

impl<'de, T: Plain> Deserialize<'de> for Region<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (shape, boxes, packed_bytes): (Vec<usize>, Vec<Vec<Range<usize>>>, PackedBytes<'de>) =
            Labelled(ElementType::of::<T>(), PhantomData).deserialize(deserializer)?;
        let sink = packed_bytes.into_sink(ElementType::of::<T>())?;
        let len = sink.byte_capacity() / size_of::<T>();
        let whole = sink.into_storage().filter(|_| element_count(&shape) == Some(len));
        let whole = whole.filter(|_| (1..=6).contains(&shape.len()));
        let mut region =
            Self::new(whole.ok_or(de::Error::custom("no region has that shape"))?, &shape);
        for ranges in boxes {
            let loan =
                IndexBox::checked(ranges, &shape).and_then(|it| region.loan(it, AccessMode::Write));
            let loan = Sink::new(loan.map_err(de::Error::custom)?);
            UnpackContext::with(|unpacking| unpacking.map(|it| it.offer_loan(loan)));
        }
        Ok(region)
    }
}
