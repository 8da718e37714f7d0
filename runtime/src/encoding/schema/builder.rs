//! [`SchemaBuilder`]: the schema of the values that have been written so far.

use std::ptr;

use rustc_hash::FxHashMap;

use super::{Form, LabelledType, Part, Schema, Type};

/// What the first call of a `Serialize` says of its value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Head {
    pub(super) form: Form,
    pub(super) name: &'static str,
    /// The number of fields that a struct or a tuple declares.
    pub(super) len: usize,
}

impl Head {
    #[inline(always)]
    pub(super) fn of(form: Form) -> Self {
        Self { form, name: "", len: 0 }
    }
}

/// The place of a [`RecordedPart`].
#[derive(Clone, Copy)]
pub(super) struct PartId(u32);

/// The place of a type in the schema.
#[derive(Clone, Copy, Default)]
pub(super) struct TypeNumber(u32);

/// A [`Part`], with what the next value there is compared with. Names are compared by their addresses,
/// so that a value like the one before it costs a few instructions.
#[derive(Clone, Copy, Default)]
struct RecordedPart {
    /// `None` until the first value, and again once the part varies.
    head: Option<Head>,
    label: &'static str,
    type_number: TypeNumber,
    part: Part,
}

/// What has been learnt of one type from the values written so far.
struct RecordedType {
    head: Head,
    rust_name: &'static str,
    parts: Vec<PartId>,
    variants: Vec<u32>,
    /// How many fields the values of a struct or a tuple really have.
    field_count: Option<usize>,
}

/// Where a value is written, and what its parent knows of it.
#[derive(Clone, Copy)]
pub(super) struct ValueOrigin {
    pub(super) part: PartId,
    pub(super) label: Option<&'static str>,
    pub(super) rust_name: &'static str,
}

/// Where a static string is, and its length.
type StrAddress = (usize, usize);

/// Learns the types of a checkpoint's values as they are written.
pub(crate) struct SchemaBuilder {
    parts: Vec<RecordedPart>,
    types: Vec<RecordedType>,
    usages: Vec<LabelledType>,
    type_numbers: FxHashMap<(&'static str, Head), u32>,
    usage_numbers: FxHashMap<(&'static str, u32), u32>,
    /// Usages by the addresses and lengths of their names, which are much quicker to hash.
    recent: FxHashMap<([StrAddress; 3], Form, usize), u32>,
    /// How many values have been written, at all depths.
    count: u64,
}

impl Default for SchemaBuilder {
    fn default() -> Self {
        let (types, usages, type_numbers, usage_numbers, recent) = Default::default();
        let part = Part { varies_from: Some(0), ..Part::default() };
        let root = RecordedPart { part, ..RecordedPart::default() };
        Self { parts: vec![root], types, usages, type_numbers, usage_numbers, recent, count: 0 }
    }
}

impl SchemaBuilder {
    /// The position of every outermost value.
    pub(super) const ROOT: PartId = PartId(0);

    /// How many values have been written. A reader that begins here must be given this.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// The type of a value that is like the one before it in its position, which is now counted.
    #[inline(always)]
    pub(super) fn enter_usual(&mut self, at: ValueOrigin, head: Head) -> Option<TypeNumber> {
        let recorded = &self.parts[at.part.0 as usize];
        let is_alike = |last: Head| {
            last.form == head.form
                && (!head.form.has_name_or_len()
                    || (ptr::eq(head.name, last.name) && head.len == last.len))
        };
        let is_usual = recorded.head.is_some_and(is_alike)
            && at.label.is_none_or(|label| ptr::eq(label, recorded.label));
        self.count += u64::from(is_usual);
        is_usual.then_some(recorded.type_number)
    }

    /// The type of any value, and the usage that must be written before it if its position varies.
    pub(super) fn enter(&mut self, at: ValueOrigin, head: Head) -> (TypeNumber, Option<u32>) {
        let (label, before) = (at.label.unwrap_or(""), self.count);
        self.count += 1;
        let recorded = &mut self.parts[at.part.0 as usize];
        if (recorded.head, recorded.label) == (Some(head), label) {
            // The names are equal and at other addresses, which the next value is compared with.
            (recorded.head, recorded.label) = (Some(head), label);
            return (recorded.type_number, None);
        }
        let usage = self.usage(label, at.rust_name, head);
        let type_number = TypeNumber(self.usages[usage as usize].type_number);
        let recorded = &mut self.parts[at.part.0 as usize];
        if recorded.head.is_none() && recorded.part.varies_from.is_none() {
            let part = Part { usage: Some(usage), ..recorded.part };
            *recorded = RecordedPart { head: Some(head), label, type_number, part };
            return (type_number, None);
        }
        recorded.head = None;
        recorded.part.varies_from.get_or_insert(before);
        recorded.part.has_other_labels |= recorded.label != label;
        (type_number, Some(usage))
    }

    fn usage(&mut self, label: &'static str, rust_name: &'static str, head: Head) -> u32 {
        let addresses = [label, rust_name, head.name].map(|it| (it.as_ptr().addr(), it.len()));
        *self.recent.entry((addresses, head.form, head.len)).or_insert_with(|| {
            let type_number = *self.type_numbers.entry((rust_name, head)).or_insert_with(|| {
                let (parts, variants, field_count) = Default::default();
                self.types.push(RecordedType { head, rust_name, parts, variants, field_count });
                self.types.len() as u32 - 1
            });
            *self.usage_numbers.entry((label, type_number)).or_insert_with(|| {
                self.usages.push(LabelledType { label: label.into(), type_number });
                self.usages.len() as u32 - 1
            })
        })
    }

    /// A part of a type that is not an enum. Those before it have been asked for.
    #[inline]
    pub(super) fn part(&mut self, of: TypeNumber, place: usize) -> PartId {
        match self.types[of.0 as usize].parts.get(place) {
            Some(&part) => part,
            None => self.add_part(of, place),
        }
    }

    pub(super) fn variant(&mut self, of: TypeNumber, index: u32) -> PartId {
        let recorded = &mut self.types[of.0 as usize];
        match recorded.variants.binary_search(&index) {
            Ok(place) => recorded.parts[place],
            Err(place) => {
                recorded.variants.insert(place, index);
                self.add_part(of, place)
            }
        }
    }

    #[cold]
    fn add_part(&mut self, of: TypeNumber, place: usize) -> PartId {
        let part = PartId(self.parts.len() as u32);
        self.parts.push(RecordedPart::default());
        self.types[of.0 as usize].parts.insert(place, part);
        part
    }

    /// Whether a struct or a tuple has had as many fields as all others of its type.
    #[inline]
    pub(super) fn end_fields(&mut self, of: TypeNumber, count: usize) -> bool {
        *self.types[of.0 as usize].field_count.get_or_insert(count) == count
    }

    pub(crate) fn finish(self) -> Schema {
        let describe = |RecordedType { head, rust_name, parts, variants, .. }| Type {
            form: head.form,
            name: head.name.into(),
            rust_name: rust_name.into(),
            parts: Vec::from_iter(parts.iter().map(|id| self.parts[id.0 as usize].part)),
            variants,
        };
        Schema { types: self.types.into_iter().map(describe).collect(), usages: self.usages }
    }
}
