//! `[inline]`: running an entry within its call.

use std::rc::Rc;

use super::any_message::{AnyEntry, AnyMessage};
use super::deliver::deliver;
use super::method::{Entry, Message};
use crate::model::chare::lodging::Access;
use crate::model::chare::{Cx, Kind, Seat, Tenant};
use crate::model::letter::options::Options;
use crate::model::pe::Pe;
use crate::model::place::address::Key;

/// Deeper calls are queued, so that a chain of any length fits the stack.
const DEEPEST: u32 = 32;

/// Returns the message unless its chare is here and idle, and so has had it.
pub(super) fn call<E: Entry>(pe: &Pe, key: Key, message: Message<E>) -> Option<Message<E>> {
    // Outside a method, the caller is the runtime or a destructor, in the middle of anything.
    let may_nest = pe.inline_depth.get() < DEEPEST && Seat::with_running(|seat| seat.is_some());
    let called = AnyEntry::of::<E>();
    match pe.directory.find(pe, key).filter(|_| may_nest).map(Cx::of) {
        Some(Some(cx)) if may_enter(pe, called, &*cx) => nest(pe, || deliver(pe, &cx, message)),
        Some(None) => {
            let Some((entry, tenant)) = idle_heir(pe, called, key) else { return Some(message) };
            let mut message = AnyMessage::new(message);
            message.entry = entry;
            nest(pe, || message.deliver(pe, &*tenant));
        }
        _ => return Some(message),
    }
    None
}

/// The chare, which is of a derived type, and the entry that it has for `called`.
#[cold]
fn idle_heir(
    pe: &Pe,
    called: &'static AnyEntry,
    key: Key,
) -> Option<(&'static AnyEntry, Rc<dyn Tenant>)> {
    let tenant = pe.directory.get(key)?;
    let entry = pe.program.registry.entries.run_by(tenant.chare(), called).ok()?;
    may_enter(pe, entry, &*tenant).then_some((entry, tenant))
}

#[inline]
fn may_enter(pe: &Pe, entry: &AnyEntry, tenant: &(impl Tenant + ?Sized)) -> bool {
    match (entry.kind, entry.manner.access) {
        (Kind::NodeGroup, Access::Shared) => true,
        (Kind::NodeGroup, _) => pe.scheduler.id() == pe.scheduler.process().first_pe(),
        _ => tenant.is_idle(),
    }
}

#[inline]
fn nest(pe: &Pe, deliver: impl FnOnce()) {
    let depth = pe.inline_depth.replace(pe.inline_depth.get() + 1);
    Options::inherited(pe).apply(pe, deliver);
    pe.inline_depth.set(depth);
}
