//! Running the entries of a message that has found its chare.
//!
//! A message without `nocopypost` parameters runs its entry. One with them runs its post entry, and has its
//! matches entered. If that fills all its buffers the regular entry follows at once, and otherwise the message
//! is [parked](super::parking).

use std::any::{Any, TypeId, type_name};
use std::fmt::Display;

use charmeuse_memory::downcast_ref;

use super::any_message::{AnyArguments, AnyEntry, AnyMessage, Arguments, ITS_OWN, Signature};
use super::holds::Holds;
use super::method::{Entry, Message, Method, Payloads};
use super::parking::Parking;
use crate::chare::address::ids::ChareId;
use crate::chare::object::cell::ChareGuard;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Chare;
use crate::encoding::type_hash::TypeHash;
use crate::matching::{Filled, Matcher, Post};
use crate::scheduler::recorder::EntryPhase;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};

const DESTROYED_MEANWHILE: &str = "the chare was destroyed after its post entry";

part! {
    /// The part of a PE that gives messages to the chares that are here.
    pub(crate) struct Delivery {
        uses(scheduler: Scheduler, runner: Runner, directory: Directory, matcher: Matcher, parking: Parking, holds: Holds);
    }
}

impl Delivery {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn deliver<E: Entry>(&self, cx: &Cx<E::Chare>, message: Message<E>) {
        let is_held = self.holds.is_on() && self.holds.applies_to(cx);
        let taken = if is_held { None } else { cx.cell.take(E::ATTRIBUTES.access) };
        let Some(mut chare) = taken else {
            return self.put_off(&cx.record, AnyMessage::new(message), is_held);
        };
        let run = const { if E::Posts::LEN == 0 { Self::call::<E> } else { Self::post::<E> } };
        run(self, cx, &mut chare, message);
        cx.release(chare);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn call<E: Entry>(
        &self,
        cx: &Cx<E::Chare>,
        chare: &mut ChareGuard<E::Chare>,
        message: Message<E>,
    ) {
        let Message { params, views, .. } = message;
        self.runner.run(&cx.record, E::INFO, || {
            E::call(chare.this(), cx, params, views, Filled::default())
        });
    }

    /// Runs the post entry, and the regular one if that fills all the buffers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post<E: Entry>(
        &self,
        cx: &Cx<E::Chare>,
        chare: &mut ChareGuard<E::Chare>,
        message: Message<E>,
    ) {
        let (record, Message { params, views, posts }) = (&cx.record, message);
        let mut post = Post::new(record.site_of(E::INFO));
        posts.into_iter().for_each(|payload| post.push(payload));
        let post_entry = || E::post(chare.this(), cx, &mut post, &params, &views);
        if self.runner.run_as(record, E::INFO, EntryPhase::Post, post_entry).is_none()
            || self.scheduler.has_ended()
        {
            return;
        }
        self.matcher.admit(&record.tags, &mut post);
        if !post.is_full() {
            let message = Message::<E> { params, views, posts: Payloads::empty() };
            self.parking.park(record.id, AnyMessage::new(message), post);
        } else if record.is_alive() {
            self.runner
                .run(record, E::INFO, || E::call(chare.this(), cx, params, views, post.filled()));
        } else {
            self.undeliverable(E::INFO, record.id, &DESTROYED_MEANWHILE);
        }
    }

    /// Runs the regular entry of a message that had to wait for its buffers.
    fn resume<E: Entry>(&self, id: ChareId, params: E::Params, views: E::Views, post: &mut Post) {
        let Some(cx) = self.directory.find_as::<E::Chare>(id).and_then(Cx::of) else {
            return self.undeliverable(E::INFO, id, &DESTROYED_MEANWHILE);
        };
        let Some(mut chare) = cx.cell.take(E::ATTRIBUTES.access) else {
            let mut post = std::mem::replace(post, Post::new(cx.record.site()));
            let retry = Self::task(move |this| this.resume::<E>(id, params, views, &mut post));
            return self.runner.put_off(&cx.record, E::Chare::KIND, E::INFO, retry);
        };
        self.runner
            .run(&cx.record, E::INFO, || E::call(chare.this(), &cx, params, views, post.filled()));
        cx.release(chare);
    }

    /// Deals with a message that is to be held, or whose chare is in use. If that is a nodegroup's branch, the message is tried again. A branch never
    /// moves, nor is it destroyed meanwhile.
    #[cold]
    fn put_off(&self, chare: &ChareRecord, message: AnyMessage, is_held: bool) {
        if is_held {
            return self.holds.keep(chare, message);
        }
        let (id, entry) = (chare.id, message.entry);
        chare.collection.iter().for_each(|it| it.put_off_calls.update(|count| count + 1));
        let retry = Self::task(move |this| {
            let Some(branch) = this.directory.get(id) else { return };
            let nodegroup = branch.record().member_of();
            nodegroup.put_off_calls.update(|count| count - 1);
            nodegroup.note_change(&this.scheduler);
            message.deliver(&*branch);
        });
        self.runner.put_off(chare, entry.kind, entry.info, retry);
    }

    /// Ends the job, as a message for `method` of `chare` cannot run.
    #[cold]
    pub(crate) fn undeliverable(
        &self,
        method: &'static MethodInfo,
        chare: ChareId,
        cause: &dyn Display,
    ) {
        let site = Site { method, index: chare.index };
        self.scheduler.fail_at(site, format!("a message cannot be delivered: {cause}"));
    }
}

impl AnyMessage {
    pub(crate) fn new<E: Entry>(Message { params, views, posts }: Message<E>) -> Self {
        Self { entry: AnyEntry::of::<E>(), arguments: Box::new(Arguments { params, views, posts }) }
    }
}

type ArgumentsOf<E> = Arguments<<E as Method>::Params, <E as Method>::Views, <E as Method>::Posts>;

impl AnyEntry {
    pub(crate) const fn of<E: Entry>() -> &'static Self {
        &const {
            Self {
                info: E::INFO,
                attributes: E::ATTRIBUTES,
                kind: E::Chare::KIND,
                chare: TypeHash::of::<E::Chare>,
                marker: TypeId::of::<E>(),
                marker_name: type_name::<E>,
                params_name: type_name::<E::Params>,
                signature: TypeId::of::<Signature<<E::Chare as Chare>::Proxy, E>>(),
                decode: ArgumentsOf::<E>::decode,
                set_handle: |arguments, handle| {
                    E::set_handle(ArgumentsOf::<E>::params_in(arguments), handle)
                },
                deliver: |chare, arguments| deliver_typed::<E>(chare, unbox(arguments)),
                deliver_copy: |chare, arguments| {
                    deliver_typed::<E>(
                        chare,
                        downcast_ref::<ArgumentsOf<E>>(arguments).expect(ITS_OWN).clone(),
                    )
                },
                resume: if E::Posts::LEN > 0 { Some(resume::<E>) } else { None },
            }
        }
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn unbox<A: 'static>(arguments: Box<dyn AnyArguments>) -> A {
    *(arguments as Box<dyn Any>).downcast().expect(ITS_OWN)
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn deliver_typed<E: Entry>(
    chare: &dyn AnyChare,
    Arguments { params, views, posts }: ArgumentsOf<E>,
) {
    // An entry with a post entry is long, and a third copy of it would keep the user's methods from being inlined.
    let deliver =
        const { if E::Posts::LEN == 0 { Delivery::deliver::<E> } else { deliver_apart::<E> } };
    Delivery::with(
        #[inline(always)]
        |delivery| deliver(delivery, Cx::known(chare), Message { params, views, posts }),
    );
}

#[inline(never)]
fn deliver_apart<E: Entry>(delivery: &Delivery, cx: &Cx<E::Chare>, message: Message<E>) {
    delivery.deliver(cx, message);
}

fn resume<E: Entry>(chare: ChareId, arguments: Box<dyn AnyArguments>, post: &mut Post) {
    let ArgumentsOf::<E> { params, views, .. } = unbox(arguments);
    Delivery::with(|delivery| delivery.resume::<E>(chare, params, views, post));
}
