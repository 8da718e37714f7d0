//! A chare's life on a PE: moving in, being entered, and leaving.

use std::rc::Rc;

use super::lodging::{Lodging, Taken};
use super::seat::Life;
use super::{Chare, Cx, Result, Seat};
use crate::buffer::{FastAny, Task, downcast_rc, downcast_ref};
use crate::model::collective::{reduction, section};
use crate::model::letter::type_hash::TypeHash;
use crate::model::moving::departure;
use crate::model::pe::Pe;
use crate::model::place::whereabouts::Event;
use crate::scheduler::{Code, MethodInfo};

/// A [`Cx`] of any type, and with it the chare.
pub(crate) trait Tenant: FastAny {
    fn seat(&self) -> &Seat;

    /// The chare's type.
    fn chare(&self) -> TypeHash;

    /// As [`Lodging::is_idle`].
    fn is_idle(&self) -> bool;

    /// Asks a map for a home. `None` if the chare is no map, or is in use.
    fn place(&self, index: Code) -> Option<usize>;

    /// Drops the chare's own value, whoever else still has its `Cx`.
    fn evict(&self);
}

impl<C: Chare> Tenant for Cx<C> {
    #[inline]
    fn seat(&self) -> &Seat {
        &self.seat
    }

    fn chare(&self) -> TypeHash {
        TypeHash::of::<C>()
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.lodging.is_idle()
    }

    fn place(&self, index: Code) -> Option<usize> {
        Pe::with(|pe| {
            let map = self.lodging.borrow(pe)?;
            let home = map.get().place(index);
            self.lodging.put_back(pe, map);
            home
        })
    }

    fn evict(&self) {
        if let Lodging::Own(chare) = &self.lodging {
            drop(chare.take());
        }
    }
}

impl<C: Chare> Cx<C> {
    #[inline(always)]
    pub(crate) fn of(tenant: Rc<dyn Tenant>) -> Option<Rc<Self>> {
        downcast_rc(tenant)
    }

    /// The context of a tenant that is known to be a `C`.
    #[inline]
    pub(crate) fn known(tenant: &dyn Tenant) -> &Self {
        downcast_ref(tenant).expect("the chare's type has been checked")
    }

    /// A handle that can outlive the running method.
    pub(crate) fn share(&self, pe: &Pe) -> Rc<Self> {
        pe.directory.get(self.seat.key).and_then(Self::of).expect("a running chare is filed")
    }

    /// Constructs a chare in `seat`. It is filed first, so that a borrow of it meanwhile is seen
    /// to be a re-entry. `then` runs before the chare can leave.
    #[inline]
    pub(crate) fn move_in(
        pe: &Pe,
        seat: Seat,
        constructor: impl FnOnce(&Self) -> Result<C>,
        then: impl FnOnce(&Seat),
    ) {
        let cx = Rc::new(Self { seat, lodging: Lodging::vacant() });
        pe.directory.insert(cx.clone());
        if let Some(chare) = cx.seat.run(pe, cx.seat.method.get(), || constructor(&cx)) {
            then(&cx.seat);
            cx.release(pe, Taken::Own(Box::new(chare)));
        }
    }

    /// Puts the chare back after a method, and moves or destroys it if that has asked for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn release(&self, pe: &Pe, chare: Taken<C>) {
        self.lodging.put_back(pe, chare);
        if self.seat.life.get() != Life::Staying {
            part(pe, self);
        }
    }

    /// As [`Seat::put_off`].
    #[cold]
    pub(crate) fn put_off(&self, pe: &Pe, method: &'static MethodInfo, retry: Task) {
        self.seat.put_off(pe, C::KIND, method, retry);
    }
}

fn part(pe: &Pe, tenant: &dyn Tenant) {
    match tenant.seat().life.get() {
        Life::Leaving => leave(pe, tenant),
        Life::Moving => departure::on_release(pe, tenant.seat()),
        Life::Staying | Life::Packing | Life::Gone => {}
    }
}

fn leave(pe: &Pe, tenant: &dyn Tenant) {
    let seat = tenant.seat();
    seat.life.set(Life::Gone);
    let _filed = pe.directory.remove(seat.key);
    if seat.collection.is_none() {
        pe.whereabouts.announce(pe, seat, Event::Destroyed);
        return drop_state(pe, tenant);
    }
    reduction::leave(pe, seat);
    pe.moves.count(pe, seat.mobility(), -1);
    pe.whereabouts.announce(pe, seat, Event::Destroyed);
    section::drop_out(pe, seat, || drop_state(pe, tenant));
}

/// Drops a destroyed chare, and all that waits in it.
#[inline(always)]
fn drop_state(pe: &Pe, tenant: &dyn Tenant) {
    let seat = tenant.seat();
    pe.matcher.retire(&seat.tags);
    if let Some(extras) = seat.extras_if_any() {
        extras.tasks.take().into_iter().for_each(|task| pe.tasks.cancel(task));
        extras.sdag.get().inspect(|sdag| sdag.retire(pe, seat));
        pe.service.on_leave(pe, seat);
    }
    tenant.evict();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `malloc`'s word, a slot in a table and the box of a small chare, this keeps an element's
    /// overhead under 200 bytes. One more word would take the next size of allocation.
    #[test]
    fn a_context_fits_an_allocation_of_128_bytes() {
        let counts = 2 * size_of::<usize>();
        assert!(counts + size_of::<Cx<()>>() <= 120, "{}", size_of::<Cx<()>>());
    }
}
