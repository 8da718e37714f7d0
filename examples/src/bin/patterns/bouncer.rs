//! What each way of waiting for a message costs.

use std::error::Error;

use charmeuse::prelude::*;

use crate::{patterns, timed};

#[derive(Clone, Copy)]
pub enum Waiting {
    /// An ordinary entry.
    Plain,
    /// A `when` with a reference number, in a loop.
    When,
    /// A `when` with two triggers.
    Pair,
    /// An `overlap` of two `when`s.
    Overlap,
    /// `cx.when()` in an async entry.
    Await,
    /// A rank's `recv`.
    Ranks,
}

pub async fn per_message(waiting: Waiting, pes: usize, is_quick: bool) -> f64 {
    let turns = if is_quick { 6 } else { 400_000 };
    // The first PE has the first two.
    let all = patterns::BouncerProxy::create(2 * pes);
    let (first, has_twin) = (all.at(0), matches!(waiting, Waiting::Pair | Waiting::Overlap));
    let has_ball = !matches!(waiting, Waiting::Plain | Waiting::Ranks);
    let ((), time) = timed(|done| {
        for one in [first, all.at(1)] {
            match waiting {
                Waiting::Plain => return first.plain(0, turns, done),
                Waiting::When => one.by_when(turns, done),
                Waiting::Pair => one.by_pair(turns, done),
                Waiting::Overlap => one.by_overlap(turns, done),
                Waiting::Await => one.by_await(turns, done),
                Waiting::Ranks => one.by_ranks(turns, done),
            }
        }
        has_ball.then(|| first.ball(0));
        has_twin.then(|| first.twin(0));
    })
    .await;
    if has_ball {
        Callback::ask(|done| first.retire(turns, has_twin, done)).await;
    }
    time / (turns * if has_twin { 2 } else { 1 }) as f64
}

pub struct Bouncer {
    pub other: patterns::BouncerProxy<charmeuse::One>,
}

impl patterns::BouncerEntries for Bouncer {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Bouncer { other: cx.collection().at(cx.index() ^ 1) }
    }

    #[entry]
    fn plain(&mut self, _cx: &Cx<Self>, turn: usize, turns: usize, done: Callback<()>) {
        if turn < turns { self.other.plain(turn + 1, turns, done) } else { done.send(()) }
    }

    #[entry]
    async fn by_await(cx: &AsyncCx<Self>, turns: usize, done: Callback<()>) {
        let other = cx.with(|it| it.other);
        for turn in (cx.index()..turns).step_by(2) {
            other.ball(cx.when().ball().with_refnum(turn).await + 1);
        }
        cx.with(|it| it.finish(cx, done));
    }

    #[entry]
    async fn by_ranks(
        cx: &AsyncCx<Self>,
        turns: usize,
        done: Callback<()>,
    ) -> Result<(), Box<dyn Error>> {
        let (world, other, mut ball) = (cx.world(), cx.index() ^ 1, Buffer::<usize>::zeroed(1));
        let mut sent = SendBuffer::from(Buffer::zeroed(1));
        for turn in (cx.index()..turns).step_by(2) {
            if turn > 0 {
                (ball, _) = world.recv(ball, other, 0).await?;
                assert_eq!(ball[0], turn);
            }
            if turn + 1 < turns {
                sent.make_mut()[0] = turn + 1;
                sent = world.send(sent, other, 0).await?;
            }
        }
        cx.with(|it| it.finish(cx, done));
        Ok(())
    }
}

impl Bouncer {
    pub fn pass_both(&self, turn: usize) {
        self.other.ball(turn);
        self.other.twin(turn);
    }

    /// The second one has the last turn.
    pub fn finish(&self, cx: &Cx<Self>, done: Callback<()>) {
        if cx.index() == 1 {
            done.send(());
        }
    }
}
