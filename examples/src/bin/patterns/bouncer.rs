//! What each way of waiting for a message costs.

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
}

pub async fn per_message(waiting: Waiting, pes: usize, is_quick: bool) -> f64 {
    let turns = if is_quick { 6 } else { 400_000 };
    // The first PE has the first two.
    let all = patterns::BouncerProxy::create(2 * pes);
    let (first, has_twin) = (all.at(0), matches!(waiting, Waiting::Pair | Waiting::Overlap));
    let ((), time) = timed(|done| {
        for one in [first, all.at(1)] {
            match waiting {
                Waiting::Plain => return first.plain(0, turns, done),
                Waiting::When => one.by_when(turns, done),
                Waiting::Pair => one.by_pair(turns, done),
                Waiting::Overlap => one.by_overlap(turns, done),
                Waiting::Await => one.by_await(turns, done),
            }
        }
        first.ball(0);
        has_twin.then(|| first.twin(0));
    })
    .await;
    if !matches!(waiting, Waiting::Plain) {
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
