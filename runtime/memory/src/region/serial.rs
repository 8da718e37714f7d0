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
use crate::storage::AccessMode;

impl<T: Plain> Region<T> {
    /// The region's bytes, with zeros for the boxes in `lent`, which must be all that loans can write.
    fn bytes_around(&self, lent: &[&IndexBox]) -> Cow<'_, [u8]> {
        if lent.is_empty() {
            return bytemuck::cast_slice(self.as_slice().expect("no loan writes")).into();
        }
        let rows = lent.iter().flat_map(|lent| lent.rows(&self.shape));
        let rows = rows.map(|row| row.start * size_of::<T>()..row.end * size_of::<T>()).collect();
        let mut bytes = vec![0; self.whole.bytes];
        // SAFETY: writable loans do not overlap, nothing else writes, and `self` is borrowed.
        unsafe { self.whole.read_around(rows, &mut bytes) }.expect("a region is on the host");
        bytes.into()
    }
}

/// Fails while a part is [lent](Region::lend), unless that moves or is saved with the same chare.
impl<T: Plain> Serialize for Region<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let loans = self.loans.live(AccessMode::Write).into_iter();
        let (lent, tokens): (Vec<_>, Vec<_>) =
            loans.map(|(lent, token)| (lent, token.clone())).unzip();
        if !tokens.is_empty() && !PackContext::expect_loans(tokens) {
            return Err(ser::Error::custom("part of the region is lent"));
        }
        let bulk = || Bulk::Region(self.whole.clone(), Arc::downgrade(&self.writers));
        let packed_bytes = PackContext::with(|packing| match packing {
            Some(packing) if packing.can_take_over(self.whole.bytes) => packing.add_bulk(bulk()),
            _ => PackedBytes::Inline(self.bytes_around(&lent)),
        });
        let boxes = Vec::from_iter(lent.iter().map(|lent| lent.to_vec()));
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
            let loan = IndexBox::checked(ranges.into(), &shape)
                .and_then(|it| region.loan(it, AccessMode::Write));
            UnpackContext::offer_loan(Sink::new(loan.map_err(de::Error::custom)?));
        }
        Ok(region)
    }
}
