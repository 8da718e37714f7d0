//! Cases in which many elements come, move and go at once.

use charmeuse::prelude::*;

use crate::Main;
use crate::counter::finish;
use crate::growth::CounterProxy;

pub async fn insertions(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create_empty(ArrayOptions::sparse());
    (0..size).for_each(|index| counters.at(index).insert_on(index / 2 % cx.pe_count()));
    counters.done_inserting();
    counters.add();
    finish(cx, counters, size).await;
}

pub async fn moves(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(size);
    counters.move_on();
    counters.add();
    finish(cx, counters, size).await;
}

/// The elements outlive their move, so what this case keeps is theirs. Only the first uses its SDAG.
pub async fn moves_of_survivors(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(size);
    counters.at(0).await_nudge();
    counters.move_on();
    counters.at(0).nudge();
    cx.quiescence().await;
    assert_eq!(counters.at(0).count().await, 1);
}

/// Each element moves just after a message has begun to wait in it.
pub async fn moves_with_messages(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(size);
    cx.quiescence().await;
    for index in 0..size {
        counters.at(index).block(0, &[0]);
        counters.at(index).move_on();
    }
    cx.quiescence().await;
    counters.post(0, 1);
    finish(cx, counters, size).await;
}

/// One element keeps moving while many calls are queued for it.
pub async fn calls_to_a_mover(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(1);
    (0..size).for_each(|_| counters.at(0).add_and_roam());
    finish(cx, counters, size).await;
}

pub async fn broadcasts_to_movers(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    (0..size).for_each(|_| counters.add_and_roam());
    finish(cx, counters, 2 * size).await;
}

/// One element keeps moving while it is many reductions ahead of the other.
pub async fn moves_ahead_of_reductions(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    (0..size).for_each(|_| counters.at(0).total(Callback::ignore()));
    for _ in 0..size / 10 {
        counters.at(0).move_on();
        counters.at(0).count().await;
    }
    (0..size).for_each(|_| counters.at(1).total(Callback::ignore()));
    finish(cx, counters, 0).await;
}

/// All elements but one are destroyed, and that one then gets many broadcasts.
pub async fn broadcasts_to_a_survivor(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(size);
    counters.section(1..size).destroy();
    cx.quiescence().await;
    (0..size).for_each(|_| counters.add());
    finish(cx, counters, size).await;
}

/// Many messages wait for their elements while quiescence is detected again and again.
pub async fn early_messages(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create_empty(size);
    (0..size).for_each(|index| counters.at(index).add());
    for _ in 0..size / 10 {
        cx.quiescence().await;
    }
    (0..size).for_each(|index| counters.at(index).insert());
    counters.done_inserting();
    finish(cx, counters, size).await;
}
