//! `[threaded]` and `[sync]` entries, and `when` from async code.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use charmeuse::prelude::*;

use crate::result;

charmeuse::include_ci!("tasks_ci");
use tasks_ci::*;

crate::scenarios!(tasks_ci: replies, whens, buffers, foreign_future, cancelled, in_a_nodegroup);

const ACTORS: usize = 5;

pub struct Actor {
    calls: i32,
}

struct OnDrop(Callback<()>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.send(());
    }
}

impl ActorEntries for Actor {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { calls: 0 }
    }

    /// Many of these are live in each chare, waiting for each other.
    #[entry]
    async fn fib(cx: &AsyncCx<Self>, n: i32) -> u64 {
        cx.with(|this| this.calls += 1);
        if n < 2 {
            return n as u64;
        }
        let call =
            |less: i32| cx.collection().at((cx.index() + less as usize) % ACTORS).fib(n - less);
        let (first, second) = (call(1), call(2));
        let refnum = cx.refnum();
        let sum = first.await + second.await;
        assert_eq!((cx.refnum(), refnum), (refnum, (n == 12).then_some(5)));
        sum
    }

    #[entry]
    fn calls(&mut self, _cx: &Cx<Self>) -> i32 {
        self.calls
    }

    #[entry]
    async fn recite(cx: &AsyncCx<Self>, number: i32) -> String {
        let (_, first) = cx.when().cue().with_refnum(number).await;
        let (_, second) = cx.when().cue().with_refnum(number).await;
        first + &second
    }

    /// Gives up a `when` that has been handed its message, and then takes that with another.
    #[entry]
    async fn hesitate(cx: &AsyncCx<Self>) -> String {
        {
            let abandoned = pin!(cx.when().cue());
            assert!(abandoned.poll(&mut Context::from_waker(Waker::noop())).is_pending());
            cx.signal().cue(9, "kept");
            cx.quiescence().await;
        }
        cx.when().cue().with_refnum(9).await.1
    }

    #[entry(post)]
    fn add(&mut self, _cx: &Cx<Self>, post: &mut Post, _left: &[i32], _more: &[i32]) {
        post.receive_into(0, Buffer::<i32>::zeroed(post.sent_len(0)));
    }

    #[entry]
    async fn add(cx: &AsyncCx<Self>, left: &[i32], right: Buffer<i32>, more: &[i32]) -> i32 {
        cx.quiescence().await;
        left.iter().chain(&*right).chain(more).sum()
    }

    #[entry]
    async fn outsource(cx: &AsyncCx<Self>) -> i32 {
        let (answer, _keeps_the_job_alive) = (Arc::new(OnceLock::new()), cx.external());
        let poll = |context: &mut Context<'_>| {
            let (shared, waker) = (answer.clone(), context.waker().clone());
            if answer.get().is_none() {
                std::thread::spawn(move || shared.set(42).map(|()| waker.wake()));
                return Poll::Pending;
            }
            Poll::Ready(*answer.wait())
        };
        std::future::poll_fn(poll).await
    }

    #[entry]
    async fn linger(cx: &AsyncCx<Self>, dropped: Callback<()>) {
        let _guard = OnDrop(dropped);
        cx.proxy().leave();
        cx.when().cue().await;
        unreachable!();
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

async fn replies(_cx: &AsyncCx<Main>) {
    let (actors, mut calls) = (ActorProxy::create(ACTORS), 0);
    assert_eq!(actors.at(0).with_priority(2).with_refnum(5).fib(12).await, 144);
    drop(actors.at(ACTORS - 1).calls());
    for index in 0..ACTORS {
        calls += actors.at(index).calls().await;
    }
    assert_eq!(calls, 465);
}

async fn whens(cx: &AsyncCx<Main>) {
    let actor = ActorProxy::create(ACTORS).at(ACTORS - 1);
    actor.cue(2, "early ");
    let lines = [actor.recite(1), actor.recite(2)];
    for (number, line) in [(1, "to be "), (2, "bird"), (1, "or not")] {
        cx.quiescence().await;
        actor.cue(number, line);
    }
    let [first, second] = lines;
    assert_eq!([first.await, second.await], ["to be or not", "early bird"]);
    assert_eq!(actor.hesitate().await, "kept");
}

async fn buffers(_cx: &AsyncCx<Main>) {
    let actor = ActorProxy::create(ACTORS).at(ACTORS - 1);
    assert_eq!(actor.add(vec![1; 5000], vec![2; 5000], &[3]).await, 15_003);
}

async fn foreign_future(_cx: &AsyncCx<Main>) {
    assert_eq!(ActorProxy::create(ACTORS).at(ACTORS - 1).outsource().await, 42);
}

async fn cancelled(_cx: &AsyncCx<Main>) {
    result(|dropped| ActorProxy::create(ACTORS).at(ACTORS - 1).linger(dropped)).await;
}

pub struct Stage(i32);

impl StageEntries for Stage {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    async fn enter(cx: &AsyncCx<Self>) -> i32 {
        cx.with(|this| this.0 += 1);
        cx.quiescence().await;
        cx.with(|this| this.0)
    }
}

async fn in_a_nodegroup(cx: &AsyncCx<Main>) {
    let stage = StageProxy::create().at(cx.process_count() - 1);
    for reply in [(); 3].map(|()| stage.enter()) {
        assert_eq!(reply.await, 3);
    }
}
