//! Posts in broadcasts, and tags that several PEs use at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use charmeuse::prelude::*;

use crate::tags::LONG;
use crate::{passed, pattern, sharing_ci};

/// A broadcast from the middle, for which each element posts only after the next has received, and
/// has overwritten what it got.
pub struct Chain {
    received: bool,
}

impl sharing_ci::ChainEntries for Chain {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        if cx.index() == cx.pe_count() {
            let returned = cx.proxy().callbacks().returned();
            cx.collection().data(SendBuffer::from(pattern(LONG, 0)).when_sent(returned));
            cx.collection().at(2 * cx.pe_count()).release();
        }
        Self { received: false }
    }

    #[entry]
    fn release(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(Buffer::<i32>::zeroed(LONG), 0);
    }

    #[entry(tag(values = 0))]
    fn data(&mut self, cx: &Cx<Self>, mut values: Buffer<i32>) {
        assert_eq!(*values, pattern(LONG, 0));
        values.fill(0);
        self.received = true;
        if let Some(next) = cx.index().checked_sub(1) {
            cx.collection().at(next).release();
        }
        if cx.index() != cx.pe_count() {
            cx.barrier(passed());
        }
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, source: SendBuffer<i32>) {
        // The last post comes after this element's regular entry.
        assert!(self.received && *source == pattern(LONG, 0));
        cx.barrier(passed());
    }
}

/// One node tag, posted twice before two broadcasts.
pub struct NodeTwice {
    addresses: [usize; 2],
    received: AtomicUsize,
}

impl sharing_ci::NodeTwiceEntries for NodeTwice {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let buffers = [(); 2].map(|()| Buffer::<i32>::zeroed(LONG));
        let addresses = buffers.each_ref().map(Buffer::address);
        buffers.into_iter().for_each(|buffer| _ = cx.post_buffer(buffer, Tag::node(5)));
        cx.barrier(cx.collection().at(cx.process_count() - 1).callbacks().send());
        Self { addresses, received: AtomicUsize::new(0) }
    }

    #[entry]
    fn send(&self, cx: &Cx<Self>) {
        match self.received.load(Relaxed) {
            2 => passed().send(()),
            round => cx.collection().data(pattern(LONG, round), round),
        }
    }

    #[entry(tag(values = Tag::node(5)))]
    fn data(&self, cx: &Cx<Self>, values: Buffer<i32>, round: usize) {
        assert_eq!(
            (self.received.fetch_add(1, Relaxed), values.address()),
            (round, self.addresses[round])
        );
        assert_eq!(*values, pattern(LONG, round));
        cx.barrier(cx.collection().at(cx.process_count() - 1).callbacks().send());
    }
}

const BATCH: u64 = 1000;

/// All PEs post on one node tag and match it, a million times in all. Each post and each message
/// has a number of its own, and both sets must add up.
pub struct Race {
    made: u64,
    posted: u64,
    received: u64,
    sum: u64,
}

fn share(cx: &Cx<Race>) -> u64 {
    // A simulation is slow, and owes its races to its seeds.
    if std::env::args().any(|arg| arg == "+sim") {
        2 * BATCH
    } else {
        1_000_000 / cx.pe_count() as u64
    }
}

/// Makes a lost number and a doubled one unlikely to cancel.
fn scramble(number: u64) -> u64 {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24
}

impl sharing_ci::RaceEntries for Race {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.barrier(cx.collection().callbacks().begin());
        Self { made: 0, posted: 0, received: 0, sum: 0 }
    }

    #[entry]
    fn begin(&mut self, cx: &Cx<Self>) {
        self.made += BATCH;
        // Posts and matches take turns to go first, and neighbours are out of step.
        let posts_first = (self.made / BATCH + cx.index() as u64).is_multiple_of(2);
        if posts_first {
            self.post_batch(cx);
        }
        let first = cx.index() as u64 * share(cx) + self.made - BATCH;
        (first..first + BATCH).for_each(|number| cx.proxy().data(&[number]));
        if !posts_first {
            cx.proxy().post_batch();
        }
    }

    #[entry]
    fn post_batch(&mut self, cx: &Cx<Self>) {
        for number in self.posted..self.posted + BATCH {
            let number = 1_000_000 + cx.index() as u64 * share(cx) + number;
            cx.post_buffer(Buffer::from(vec![0, number]), Tag::node(1));
        }
        self.posted += BATCH;
    }

    #[entry(tag(value = Tag::node(1)))]
    fn data(&mut self, cx: &Cx<Self>, mut value: Buffer<u64>) {
        value.set_len(2);
        self.sum += scramble(value[0]) + scramble(value[1]);
        self.received += 1;
        if self.received == share(cx) {
            cx.contribute(self.sum, reduce::Sum, cx.collection().at(0).callbacks().total());
        } else if self.received == self.made {
            cx.proxy().begin();
        }
    }

    #[entry]
    fn total(&mut self, cx: &Cx<Self>, sum: u64) {
        let count = share(cx) * cx.pe_count() as u64;
        assert_eq!(sum, (0..count).chain(1_000_000..1_000_000 + count).map(scramble).sum::<u64>());
        passed().send(());
    }
}

const PAIRS: usize = 20_000;

/// Messages of two buffers are matched on all of a branch's PEs at once, one on a private tag and
/// one on a node tag. Each must get the n-th post of both.
pub struct Atomic {
    matched: AtomicUsize,
    received: AtomicUsize,
}

impl sharing_ci::AtomicEntries for Atomic {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        (0..PAIRS).for_each(|_| cx.proxy().pair(&[1], &[2]));
        Self { matched: AtomicUsize::new(0), received: AtomicUsize::new(0) }
    }

    #[entry]
    fn post_all(&self, cx: &Cx<Self>) {
        for number in 0..PAIRS as i32 {
            cx.post_buffer(Buffer::from(vec![0, number]), 0);
            cx.post_buffer(Buffer::from(vec![0, number]), Tag::node(0));
        }
    }

    #[entry(post)]
    fn pair(&self, cx: &Cx<Self>, post: &mut Post) {
        post.match_buffer(0, 0);
        post.match_buffer(1, Tag::node(0));
        if self.matched.fetch_add(1, Relaxed) == PAIRS / 2 {
            cx.proxy().post_all();
        }
    }

    #[entry]
    fn pair(&self, cx: &Cx<Self>, mut a: Buffer<i32>, mut b: Buffer<i32>) {
        a.set_len(2);
        b.set_len(2);
        assert_eq!((a[0], b[0], a[1]), (1, 2, b[1]));
        if self.received.fetch_add(1, Relaxed) + 1 == PAIRS {
            cx.barrier(passed());
        }
    }
}
