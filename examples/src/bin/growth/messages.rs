//! Cases in which many messages wait at once for one element.

use std::time::Duration;

use charmeuse::prelude::*;

use crate::Main;
use crate::counter::finish;
use crate::growth::CounterProxy;

pub async fn queued_calls(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    (0..size).for_each(|call| counters.at(call % 2).add());
    finish(cx, counters, size).await;
}

pub async fn prioritised_calls(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    (0..size).for_each(|call| counters.at(call % 2).with_priority(size - call).add());
    finish(cx, counters, size).await;
}

pub async fn replies(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    for reply in Vec::from_iter((0..size).map(|_| counters.at(1).count())).into_iter().rev() {
        assert_eq!(reply.await, 0);
    }
    finish(cx, counters, 0).await;
}

pub async fn timers(cx: &Cx<Main>, size: usize) {
    let set = |_| cx.after(Duration::MAX, Callback::ignore());
    assert!(Vec::from_iter((0..size).map(set)).into_iter().all(|timer| cx.cancel_timer(timer)));
}

/// Sets time-outs, and drops their futures. Most are never answered.
pub async fn abandoned_replies(cx: &Cx<Main>, size: usize) {
    let set = |number| {
        let (callback, reply) = Callback::future();
        (number, cx.after(Duration::MAX, callback), callback, reply)
    };
    for (number, timer, callback, _reply) in Vec::from_iter((0..size).map(set)) {
        assert!(cx.cancel_timer(timer));
        if number % 3 == 0 {
            callback.send(());
        }
    }
}

pub async fn late_posts(cx: &Cx<Main>, size: usize) {
    let counters = CounterProxy::create(2);
    burst(cx, counters, size).await;
    finish(cx, counters, size).await;
}

/// One message waits throughout, so that the room of the burst is not given back before the others come.
pub async fn late_posts_after_burst(cx: &Cx<Main>, size: usize) {
    let (counters, last) = (CounterProxy::create(2), 2 * size);
    counters.at(1).block(last, &[last]);
    burst(cx, counters, size).await;
    for tag in size..last {
        counters.at(1).block(tag, &[tag]);
        counters.at(1).count().await;
        counters.at(1).post(tag, 1);
        while counters.at(1).count().await <= tag {}
    }
    counters.at(1).post(last, 1);
    finish(cx, counters, last + 1).await;
}

/// Has many messages wait for their posts, and then makes those.
async fn burst(cx: &Cx<Main>, counters: CounterProxy, size: usize) {
    (0..size).for_each(|tag| counters.at(1).block(tag, &[tag]));
    cx.quiescence().await;
    counters.at(1).post(0, size);
    cx.quiescence().await;
}
