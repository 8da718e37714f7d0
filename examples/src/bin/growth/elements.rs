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
