//! Cases in which many messages or `when`s wait at once in the main chare, whose SDAG entry outlives them.

use charmeuse::prelude::*;

use crate::Main;

/// Checks that the main chare has taken `size` messages.
async fn finish(cx: &AsyncCx<Main>, size: usize) {
    cx.quiescence().await;
    assert_eq!(cx.with(|main| std::mem::take(&mut main.heard)), size);
}

/// The messages are signals, which all wait in the chare before the first is looked at.
pub async fn late_whens(cx: &AsyncCx<Main>, size: usize) {
    (1..=size).rev().for_each(|number| cx.signal().numbered(number));
    cx.quiescence().await;
    cx.proxy().expect(size);
    finish(cx, size).await;
}

pub async fn early_whens(cx: &AsyncCx<Main>, size: usize) {
    cx.proxy().expect(size);
    cx.quiescence().await;
    (1..=size).rev().for_each(|number| cx.proxy().numbered(number));
    finish(cx, size).await;
}

/// Each `when` is in an async entry of its own.
pub async fn awaited_whens(cx: &AsyncCx<Main>, size: usize) {
    (1..=size).for_each(|number| cx.proxy().await_number(number));
    cx.quiescence().await;
    (1..=size).rev().for_each(|number| cx.proxy().numbered(number));
    finish(cx, size).await;
}
