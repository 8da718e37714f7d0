//! [`DormantArrays`]: the arrays that have nothing on a PE, in a few bytes each.
//!
//! An array whose elements are all gone can still get new ones, so no PE may forget it. But all that a PE needs
//! is the descriptor and some counters. It packs those, drops its record, and makes a new one when the array is next
//! mentioned. No other PE can tell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::collection::{Descriptor, MessageCounts, PackedStates};
use crate::chare::address::ids::CollectionId;

/// How many arrays of one creator share an allocation. An allocation for each would cost more than an array's bytes.
const PER_PAGE: u32 = 32;

const PACKED_HERE: &str = "this PE has packed it";

/// What is kept of one array.
#[derive(Serialize, Deserialize)]
pub(super) struct DormantArray {
    pub(super) descriptor: Descriptor,
    pub(super) detached_calls: i64,
    pub(super) section_messages: MessageCounts,
    pub(super) states: PackedStates,
}

/// Some packed arrays, each with its serial number.
type Page<'a> = Vec<(u32, &'a [u8])>;

/// The dormant arrays of one PE, in pages by the first id that each has room for.
#[derive(Default)]
pub(super) struct DormantArrays(BTreeMap<CollectionId, Box<[u8]>>);

fn page_of(id: CollectionId) -> CollectionId {
    CollectionId { serial: id.serial - id.serial % PER_PAGE, ..id }
}

/// The bytes of some of the runtime's own numbers.
pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::new()).expect("numbers can be serialised")
}

/// The reverse of [`pack`].
pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> T {
    postcard::from_bytes(bytes).expect(PACKED_HERE)
}

impl DormantArrays {
    pub(super) fn insert(&mut self, id: CollectionId, array: &DormantArray) {
        let (old, array) = (self.0.remove(&page_of(id)), pack(array));
        let mut page: Page<'_> = old.as_deref().map(unpack).unwrap_or_default();
        page.push((id.serial, &array));
        self.0.insert(page_of(id), pack(&page).into());
    }

    pub(super) fn remove(&mut self, id: CollectionId) -> Option<DormantArray> {
        let mut page: Page<'_> = unpack(self.0.get(&page_of(id))?);
        let place = page.iter().position(|&(serial, _)| serial == id.serial)?;
        let array = unpack(page.swap_remove(place).1);
        match (!page.is_empty()).then(|| pack(&page)) {
            Some(rest) => self.0.insert(page_of(id), rest.into()),
            None => self.0.remove(&page_of(id)),
        };
        Some(array)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (CollectionId, DormantArray)> {
        self.0.iter().flat_map(|(&first, page)| {
            let arrays = unpack::<Page<'_>>(page).into_iter();
            arrays.map(move |(serial, array)| (CollectionId { serial, ..first }, unpack(array)))
        })
    }
}
