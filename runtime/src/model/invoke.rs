//! Calling an entry: from the proxy to the user's method.

use std::marker::PhantomData;

use super::address::{All, Destination, Key, One, Target};
use super::broadcast::{self, Fanout};
use super::chare::{Chare, Kind};
use super::directory::{Absence, Household, Resident};
use super::method::{Entry, Message, Method, Needed, Payloads};
use super::pe::Pe;
use super::wire::{self, Decoder, Encoder, Letter};

use crate::matching::{Filled, Post};
use crate::provider::PeId;
use crate::scheduler::Site;

/// Calls entry `E` of one chare, or of all in a collection.
#[inline]
#[track_caller]
pub fn send<E: Entry>(to: &impl Destination, message: Message<E>) {
    send_to((*to).into(), message);
}

#[inline]
#[track_caller]
pub(super) fn send_to<E: Entry>(target: Target, message: Message<E>) {
    Pe::with(|pe| match target {
        Target::One(One { job, pe: mut to, key }) => {
            pe.check_job(job, E::Chare::NAME);
            if E::Chare::KIND == Kind::NodeGroup {
                let turn = pe.branch_calls.replace(pe.branch_calls.get().wrapping_add(1));
                to = PeId(to.0 + turn % pe.topology().per_process);
            }
            Call { key, message }.send(pe, to);
        }
        Target::All(all) => {
            pe.check_job(all.job, E::Chare::NAME);
            broadcast::start::<CallMembers<E>>(pe, all, message);
        }
    });
}

pub(super) fn describe<M: Method>() -> String {
    Site { method: M::INFO, index: None }.to_string()
}

/// A call for one chare.
pub(super) struct Call<E: Entry> {
    key: Key,
    message: Message<E>,
}

impl<E: Entry> Letter for Call<E> {
    #[inline]
    fn open(self, pe: &Pe) {
        let key = self.key;
        self.message.staged(pe, Needed::Views, move |pe, message| {
            match pe.directory.find::<E::Chare>(key) {
                Ok(household) => deliver(pe, &household, key.index, message),
                Err(absence) => {
                    miss::<E>(pe, key, absence, move |pe| Self { key, message }.open(pe))
                }
            }
        });
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.key);
        self.message.encode(frame);
    }

    #[inline(always)]
    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self { key: frame.plain()?, message: Message::decode(frame)? })
    }

    fn describe() -> String {
        describe::<E>()
    }
}

/// A call for all of a collection's members on one PE.
pub(super) struct CallMembers<E>(PhantomData<fn() -> E>);

impl<E: Entry> Fanout for CallMembers<E> {
    type Method = E;

    fn on_holder(pe: &Pe, all: All, message: Message<E>) {
        let key = Key { collection: all.id, index: 0 };
        let household = match pe.directory.find::<E::Chare>(key) {
            Ok(household) => household,
            Err(absence) => {
                return miss::<E>(pe, key, absence, move |pe| Self::on_holder(pe, all, message));
            }
        };
        let messages = std::iter::repeat_n(message, household.residents.len());
        for (index, message) in (household.first..).zip(messages) {
            if pe.scheduler.process().has_ended() {
                break;
            }
            deliver(pe, &household, index, message);
        }
    }
}

/// Deals with a message whose chare is not there.
#[cold]
fn miss<E: Entry>(pe: &Pe, key: Key, absence: Absence, retry: impl FnOnce(&Pe) + Send + 'static) {
    match absence {
        Absence::NotYetCreated => pe.directory.hold(key, Pe::task(retry)),
        Absence::Destroyed => undeliverable::<E>(pe, "the chare was destroyed"),
        Absence::OtherType => undeliverable::<E>(pe, "the proxy is that of another type of chare"),
    }
}

#[cold]
fn undeliverable<E: Entry>(pe: &Pe, cause: &str) {
    let site = Site { method: E::INFO, index: None };
    pe.scheduler.fail_at(site, format!("a message cannot be delivered: {cause}"));
}

#[inline]
fn deliver<E: Entry>(pe: &Pe, household: &Household<E::Chare>, index: u64, message: Message<E>) {
    let Some(resident) = household.get(index) else {
        return undeliverable::<E>(pe, "the proxy's element is not on this PE");
    };
    if E::Posts::LEN == 0 {
        call::<E>(pe, resident, message.params, message.views, Filled::default());
    } else {
        post(pe, resident, message);
    }
}

/// Runs the regular entry.
#[inline]
fn call<E: Entry>(
    pe: &Pe,
    resident: &Resident<E::Chare>,
    params: E::Params,
    views: E::Views,
    filled: Filled<'_>,
) {
    let Resident { cx, state } = resident;
    cx.seat.run(pe, E::INFO, || E::call(&mut state.borrow_mut(), cx, params, &views, filled));
    cx.leave_if_asked(pe);
}

/// Runs the post entry, and then the regular one as soon as the buffers are full.
fn post<E: Entry>(pe: &Pe, resident: &Resident<E::Chare>, message: Message<E>) {
    let (Resident { cx, state }, Message { params, views, posts }) = (resident, message);
    let mut post = Post::new(cx.seat.site_of(E::INFO));
    posts.into_iter().for_each(|payload| post.push(payload));
    let entry = || E::post(&mut state.borrow_mut(), cx, &mut post, &params, &views);
    if cx.seat.run(pe, E::INFO, entry).is_none() || pe.scheduler.process().has_ended() {
        return;
    }
    pe.matcher.admit(&cx.seat.tags, &mut post);
    if !post.is_full() {
        let key = cx.seat.address.key;
        pe.matcher.transfers.wait(post, |id| {
            Pe::task(move |pe| {
                resume::<E>(pe, key, params, views, pe.matcher.transfers.collect(id))
            })
        });
        cx.leave_if_asked(pe);
    } else if cx.seat.leaving.get() {
        undeliverable::<E>(pe, DESTROYED_MEANWHILE);
    } else {
        call::<E>(pe, resident, params, views, post.filled());
    }
}

const DESTROYED_MEANWHILE: &str = "the chare was destroyed after its post entry";

/// Runs the regular entry of a message that had to wait.
fn resume<E: Entry>(pe: &Pe, key: Key, params: E::Params, views: E::Views, mut post: Post) {
    let household = pe.directory.find(key);
    match household.as_ref().ok().and_then(|household| household.get(key.index)) {
        Some(resident) => call::<E>(pe, resident, params, views, post.filled()),
        None => undeliverable::<E>(pe, DESTROYED_MEANWHILE),
    }
}
