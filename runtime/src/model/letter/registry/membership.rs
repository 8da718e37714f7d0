//! Refusing what the program has not registered. That would work until it met another process, so
//! it is checked where it starts, whatever the job's layout.

use std::any::{TypeId, type_name};
use std::fmt::Display;

use super::entries::EntryId;
use crate::model::call::any_message::AnyEntry;
use crate::model::call::method::{Constructor, Entry};
use crate::model::chare::Chare;
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;

pub(crate) const UNREGISTERED: &str =
    "name its module with `extern module` in the main chare's module";

/// Panics unless chares of type `C` can be created.
#[inline]
#[track_caller]
pub(crate) fn check_chare<C: Chare>() {
    if !is_creatable::<C>() {
        refuse(format_args!("the chare `{}`", type_name::<C>()));
    }
}

/// Panics unless constructor `K` can be called.
#[inline]
#[track_caller]
pub(crate) fn check_constructor<K: Constructor>() {
    if !is_creatable::<K>() {
        check_chare::<K::Chare>();
        refuse(format_args!("{} as `{}`", K::INFO, type_name::<K>()));
    }
}

#[inline]
#[track_caller]
fn is_creatable<T: 'static>() -> bool {
    Pe::with(|pe| {
        let find = || pe.program.registry.creatable.contains(&TypeHash::of::<T>()).then_some(());
        pe.memos.creatable.get(TypeId::of::<T>(), find).is_some()
    })
}

/// Panics unless `E`, an instance of an entry template, can be called.
#[inline]
#[track_caller]
pub fn check_registered<E: Entry>() {
    check_entry(AnyEntry::of::<E>());
}

/// The number of an entry, which must be registered.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub(crate) fn check_entry(entry: &AnyEntry) -> EntryId {
    let find =
        |pe: &Pe| pe.memos.entries.get(entry.marker, || pe.program.registry.entries.find(entry));
    let Some(id) = Pe::with(find) else { refuse(entry) };
    id
}

#[cold]
#[track_caller]
pub(super) fn refuse(what: impl Display) -> ! {
    panic!("{}", refusal(what))
}

#[cold]
pub(super) fn refusal(what: impl Display) -> String {
    format!(
        "{what} is not part of this job: {UNREGISTERED} or, if it is a template, instantiate it in \
         a `.ci` file"
    )
}
