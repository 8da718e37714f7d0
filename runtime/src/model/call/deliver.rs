//! Running the entries of a message that has found its chare.

use super::any_call::{put_off, undeliverable};
use super::any_message::AnyMessage;
use super::method::{Entry, Message, Payloads};
use super::parked;
use crate::matching::{Filled, Post};
use crate::model::chare::Cx;
use crate::model::chare::lodging::Taken;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::scheduler::recorder::Role;

const DESTROYED_MEANWHILE: &str = "the chare was destroyed after its post entry";

#[inline]
pub(crate) fn deliver<E: Entry>(pe: &Pe, cx: &Cx<E::Chare>, message: Message<E>) {
    let Some(mut chare) = cx.lodging.take(pe, E::MANNER.access) else {
        return put_off(pe, cx, AnyMessage::new(message));
    };
    let run = const { if E::Posts::LEN == 0 { call::<E> } else { post::<E> } };
    run(pe, cx, &mut chare, message);
    cx.release(pe, chare);
}

#[inline(always)]
fn call<E: Entry>(pe: &Pe, cx: &Cx<E::Chare>, chare: &mut Taken<E::Chare>, message: Message<E>) {
    let Message { params, views, .. } = message;
    cx.seat.run(pe, E::INFO, || E::call(chare.this(), cx, params, views, Filled::default()));
}

/// Runs the post entry, and the regular one if that fills all the buffers.
#[inline(always)]
fn post<E: Entry>(pe: &Pe, cx: &Cx<E::Chare>, chare: &mut Taken<E::Chare>, message: Message<E>) {
    let (seat, Message { params, views, posts }) = (&cx.seat, message);
    let mut post = Post::new(seat.site_of(E::INFO));
    posts.into_iter().for_each(|payload| post.push(payload));
    let posted = seat
        .run_as(pe, E::INFO, Role::Post, || E::post(chare.this(), cx, &mut post, &params, &views));
    if posted.is_none() || pe.scheduler.process().has_ended() {
        return;
    }
    pe.matcher.admit(&seat.tags, &mut post);
    if !post.is_full() {
        let posts = Payloads::empty();
        parked::park(pe, seat.key, AnyMessage::new(Message::<E> { params, views, posts }), post);
    } else if seat.is_staying() {
        seat.run(pe, E::INFO, || E::call(chare.this(), cx, params, views, post.filled()));
    } else {
        undeliverable(pe, E::INFO, seat.key, DESTROYED_MEANWHILE);
    }
}

/// Runs the regular entry of a message that had to wait for its buffers.
pub(super) fn resume<E: Entry>(
    pe: &Pe,
    key: Key,
    params: E::Params,
    views: E::Views,
    mut post: Post,
) {
    let Some(cx) = pe.directory.find(pe, key).and_then(Cx::of) else {
        return undeliverable(pe, E::INFO, key, DESTROYED_MEANWHILE);
    };
    let Some(mut chare) = cx.lodging.take(pe, E::MANNER.access) else {
        let retry = Pe::task(move |pe| resume::<E>(pe, key, params, views, post));
        return cx.put_off(pe, E::INFO, retry);
    };
    cx.seat.run(pe, E::INFO, || E::call(chare.this(), &cx, params, views, post.filled()));
    cx.release(pe, chare);
}
