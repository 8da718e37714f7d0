//! The general way of a call to one chare. It also finds a chare that is elsewhere, busy or of a
//! derived type, and fetches data, for which a typed [`Call`](super::invoke::Call) turns to it.

use serde::{Deserialize, Serialize};

use super::any_message::{AnyEntry, AnyMessage};
use super::invoke::Course;
use crate::model::chare::lodging::Access;
use crate::model::chare::{Kind, Tenant};
use crate::model::collective::section::TreePosition;
use crate::model::collective::total::Checksum;
use crate::model::letter::options::Options;
use crate::model::letter::parcel::Load;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::letter::{Letter, opening};
use crate::model::pe::Pe;
use crate::model::place::address::{Key, One};
use crate::model::place::whereabouts::Route;
use crate::provider::PeId;
use crate::scheduler::{MethodInfo, Site};

/// A call of any entry, for one chare.
pub(crate) struct AnyCall {
    key: Key,
    message: AnyMessage,
    role: Option<Box<Role>>,
}

/// The collective that a call to one element is a part of.
#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    /// A broadcast that the element with this checksum has missed.
    Replay(Checksum),
    /// A multicast that gives the element a handle for this place.
    Multicast(TreePosition),
}

/// Calls an entry that is neither `[inline]` nor `[aggregate]`.
pub(super) fn send(one: &One, options: Options, message: AnyMessage) {
    Pe::with(|pe| {
        let AnyEntry { info, manner, kind, .. } = message.entry;
        pe.check_job(one.job, info.chare);
        let course = Course::new(pe, *kind, manner, one, options);
        AnyCall::new(one.key, message).send_on(pe, course);
    });
}

/// Deals with a message whose chare could not be taken.
#[cold]
pub(super) fn put_off(pe: &Pe, tenant: &dyn Tenant, message: AnyMessage) {
    let (seat, entry) = (tenant.seat(), message.entry);
    seat.put_off(pe, entry.kind, entry.info, Pe::task(opening(AnyCall::new(seat.key, message))));
}

impl AnyCall {
    pub(crate) fn new(key: Key, message: AnyMessage) -> Self {
        Self { key, message, role: None }
    }

    pub(crate) fn with_role(key: Key, message: AnyMessage, role: Role) -> Self {
        Self { key, message, role: Some(Box::new(role)) }
    }

    pub(super) fn send_on(mut self, pe: &Pe, Course { host, options, must_wait }: Course) {
        let (to, options) =
            (self.message.entry.manner.runner(pe, host), self.message.record(pe, options));
        if must_wait {
            pe.outbox.after_insertions(pe, move |pe| self.send_with(pe, to, options));
        } else if options.is_plain() {
            self.send(pe, to);
        } else {
            self.send_with(pe, to, options);
        }
    }

    fn arrive(mut self, pe: &Pe, tenant: &dyn Tenant) {
        match self.role.take().map(|role| *role) {
            Some(Role::Replay(checksum)) if checksum != tenant.seat().checksum => return,
            Some(Role::Multicast(place)) => tenant.seat().extras().sections.borrow_mut().add(place),
            Some(Role::Replay(_)) | None => {}
        }
        let called = self.message.entry;
        let entry = match pe.program.registry.entries.run_by(tenant.chare(), called) {
            Ok(entry) => entry,
            Err(cause) => return undeliverable(pe, called.info, self.key, &cause),
        };
        self.message.entry = entry;
        let first_pe = pe.scheduler.process().first_pe();
        // An override can be exclusive where the entry that the sender saw is not.
        if (entry.kind, entry.manner.access) == (Kind::NodeGroup, Access::Exclusive)
            && pe.scheduler.id() != first_pe
        {
            self.forward(pe, first_pe);
        } else {
            self.message.deliver(pe, tenant);
        }
    }

    fn forward(self, pe: &Pe, to: PeId) {
        let Self { key, message, role } = self;
        message.fetched(pe, move |pe, message| {
            Self { key, message, role }.send_with(pe, to, pe.options.get());
        });
    }

    /// Passes the call on, or keeps it, as its chare is not here.
    fn miss(self, pe: &Pe) {
        let (key, entry) = (self.key, self.message.entry);
        match pe.whereabouts.route(pe, key) {
            Err(cause) => undeliverable(pe, entry.info, key, &cause),
            Ok(Route::Forward(to)) => {
                pe.hints.tell(pe, key, to);
                self.forward(pe, to);
            }
            Ok(Route::Vacant) if pe.options.get().is_broadcast => {}
            Ok(Route::TooEarly) => {
                pe.whereabouts.await_creations(pe, key.collection, pe.later(opening(self)));
            }
            Ok(Route::Vacant) if key.collection.is_singletons() => {
                undeliverable(pe, entry.info, key, "the chare was destroyed");
            }
            Ok(route) => {
                pe.whereabouts.hold(key, entry.info, pe.later(opening(self)));
                if let (Route::Vacant, Some(_)) = (route, entry.manner.demand) {
                    demand(pe, entry, key);
                }
            }
        }
    }
}

/// Makes a call's missing element as one of the array's own type, if that type's entry does so too.
fn demand(pe: &Pe, called: &'static AnyEntry, key: Key) {
    let chare = pe.directory.collection(key.collection).charter().chare;
    match pe.program.registry.entries.run_by(chare, called).map(|entry| entry.manner.demand) {
        Ok(Some(insert)) => insert(pe, key, pe.options.get().caller),
        Ok(None) => {}
        Err(cause) => undeliverable(pe, called.info, key, &cause),
    }
}

impl Letter for AnyCall {
    fn open(self, pe: &Pe) {
        let Self { key, message, role } = self;
        // The chare reads its views in place. The others can wait with their sender for a post.
        let views = message.entry.info.views.len();
        message.staged(pe, views, move |pe, message| match pe.directory.find(pe, key) {
            Some(tenant) => Self { key, message, role }.arrive(pe, &*tenant),
            None => Self { key, message, role }.miss(pe),
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.key, &self.role));
        self.message.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let (key, role) = frame.value()?;
        Ok(Self { key, role, message: AnyMessage::decode(frame)? })
    }

    fn describe() -> String {
        AnyMessage::describe()
    }
}

#[cold]
pub(crate) fn undeliverable(pe: &Pe, method: &'static MethodInfo, key: Key, cause: &str) {
    let site = Site { method, index: key.index };
    pe.scheduler.fail_at(site, format!("a message cannot be delivered: {cause}"));
}
