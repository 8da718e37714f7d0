//! Refusing what the program has not registered. That would work until it met another process, so
//! it is checked where it starts, whatever the job's layout.

use std::any::{TypeId, type_name};
use std::fmt::Display;

use super::LetterId;
use crate::model::call::invoke::Call;
use crate::model::call::method::Entry;
use crate::model::chare::Chare;
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;
use crate::scheduler::MethodInfo;

pub(crate) const UNREGISTERED: &str =
    "name its module with `extern module` in the main chare's module";

/// Panics unless chares of type `C` can be created.
#[inline]
#[track_caller]
pub(crate) fn check_chare<C: Chare>() {
    if !Pe::with(|pe| pe.program.registry.chares.contains(&TypeHash::of::<C>())) {
        refuse(format_args!("the chare `{}`", type_name::<C>()));
    }
}

/// Panics unless `E`, an instance of an entry template, can be called.
#[inline]
#[track_caller]
pub fn check_registered<E: Entry>() {
    call_of::<E>();
}

/// The number of `E`'s call.
#[inline]
#[track_caller]
pub(crate) fn call_of<E: Entry>() -> LetterId {
    find(TypeId::of::<Call<E>>(), E::INFO, type_name::<E>())
}

#[inline]
#[track_caller]
fn find(call: TypeId, method: &MethodInfo, marker: &str) -> LetterId {
    let Some(id) = Pe::with(|pe| pe.program.registry.ids.get(&call).copied()) else {
        refuse(format_args!("{method}, as `{marker}`,"))
    };
    id
}

#[cold]
#[track_caller]
pub(super) fn refuse(what: impl Display) -> ! {
    panic!(
        "{what} is not part of this job: {UNREGISTERED} or, if it is a template, instantiate it in \
         a `.ci` file"
    )
}
