//! The rules by which posts and matches pair off. Element 0 sends and element 1 receives.

use charmeuse::Posted;
use charmeuse::prelude::*;

use crate::{passed, pattern, tags_ci};

/// Elements in a payload that travels with its message, and in one that waits with its sender.
pub const SHORT: usize = 100;
pub const LONG: usize = 17_000;

fn len_for(round: usize) -> usize {
    if round.is_multiple_of(2) { LONG } else { SHORT }
}

/// Tag 23, posted again from its own regular entry.
pub struct Repost;

impl tags_ci::RepostEntries for Repost {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::<i32>::zeroed(LONG), 23);
        if cx.index() == 0 {
            cx.collection().at(1).data(pattern(len_for(0), 0), 0);
        }
        Self
    }

    #[entry(tag(values = 23))]
    fn data(&mut self, cx: &Cx<Self>, values: Buffer<i32>, round: usize) {
        assert_eq!((&*values, values.capacity()), (&*pattern(len_for(round / 2), round), LONG));
        cx.post_buffer(values, 23);
        match round + 1 {
            100 => passed().send(()),
            next => cx.collection().at(1 - cx.index()).data(pattern(len_for(next / 2), next), next),
        }
    }
}

/// Three posts wait on one tag, less a cancelled one; then three matches do.
pub struct Queue {
    /// Where each message must land.
    addresses: Vec<usize>,
    posts: Vec<Posted<i32>>,
    received: usize,
}

impl Queue {
    fn post_three(&mut self, cx: &Cx<Self>) {
        for _ in 0..3 {
            let buffer = Buffer::zeroed(LONG);
            self.addresses.push(buffer.address());
            self.posts.push(cx.post_buffer(buffer, (4, 2)));
        }
    }
}

impl tags_ci::QueueEntries for Queue {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let mut queue = Self { addresses: Vec::new(), posts: Vec::new(), received: 0 };
        if cx.index() == 1 {
            queue.post_three(cx);
            let cancelled = cx.cancel_post(queue.posts[1]).unwrap();
            assert_eq!(cancelled.address(), queue.addresses.remove(1));
            assert!(cx.cancel_post(queue.posts[1]).is_none());
            cx.collection().at(0).send(0);
        }
        queue
    }

    #[entry]
    fn send(&mut self, cx: &Cx<Self>, number: usize) {
        cx.collection().at(1).data(pattern(len_for(number), number), number);
    }

    #[entry]
    fn post_all(&mut self, cx: &Cx<Self>) {
        let received = self.received;
        self.post_three(cx);
        assert!(received <= 2 && self.received == received);
    }

    // Each message is sent after the last one's match, which fixes their order.
    #[entry(post)]
    fn data(&mut self, cx: &Cx<Self>, post: &mut Post, number: usize) {
        post.match_buffer(0, (4, 2));
        if number < 4 { cx.collection().at(0).send(number + 1) } else { cx.proxy().post_all() }
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, values: Buffer<i32>, number: usize) {
        assert_eq!(values.address(), self.addresses[number]);
        assert_eq!(*values, pattern(len_for(number), number));
        self.received += 1;
        if self.received == 5 {
            assert!(self.posts.iter().all(|&post| cx.cancel_post(post).is_none()));
            passed().send(());
        }
        // Keeps the pool from giving its address to a later post.
        std::mem::forget(values);
    }
}

type Ints<'a> = &'a [i32];

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
/// Each order, with none to all of its posts before the message.
const ROUNDS: usize = ORDERS.len() * 4;

/// One message's buffers, posted in every order, and one given by `receive_into`.
pub struct Several {
    round: usize,
    /// What has yet to be posted, last first.
    unposted: Vec<usize>,
}

impl Several {
    fn post(&mut self, cx: &Cx<Self>) {
        match self.unposted.pop().unwrap() {
            0 => _ = cx.post_buffer(Buffer::<i32>::zeroed(LONG), 0),
            1 => _ = cx.post_buffer(Buffer::<f64>::zeroed(SHORT), Tag::pe(1)),
            _ => _ = cx.post_buffer(Buffer::<i32>::zeroed(LONG), Tag::node(2)),
        }
    }

    fn begin(&mut self, cx: &Cx<Self>) {
        if self.round < ROUNDS {
            self.unposted = ORDERS[self.round / 4].into();
            (0..self.round % 4).for_each(|_| self.post(cx));
        } else {
            cx.post_buffer(Buffer::<f64>::zeroed(1), (self.round, 1, 4));
            cx.post_buffer(Buffer::<i32>::zeroed(LONG), self.round);
        }
        cx.collection().at(0).send(self.round);
    }
}

impl tags_ci::SeveralEntries for Several {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let mut several = Self { round: 0, unposted: Vec::new() };
        if cx.index() == 1 {
            several.begin(cx);
        }
        several
    }

    #[entry]
    fn send(&mut self, cx: &Cx<Self>, round: usize) {
        let (to, [a, c, direct]) =
            (cx.collection().at(1), [1, 2, 3].map(|n| pattern(LONG, round + n)));
        if round < ROUNDS {
            to.data(a, round, &[round as f64; SHORT], c, direct);
        } else {
            to.tagged(round, a, "four", &[0.5], &[], Box::new(7));
        }
    }

    #[entry]
    fn post_one(&mut self, cx: &Cx<Self>, left: usize) {
        if left > 0 {
            self.post(cx);
        }
        if left > 1 {
            cx.proxy().post_one(left - 1);
        }
    }

    #[entry(post)]
    fn data(&mut self, cx: &Cx<Self>, post: &mut Post, _round: usize) {
        post.match_buffer(2, Tag::node(2));
        post.receive_into(3, Buffer::<i32>::zeroed(LONG));
        post.match_buffer(0, 0);
        post.match_buffer(1, Tag::pe(1));
        cx.proxy().post_one(self.unposted.len());
    }

    #[entry]
    fn data(
        &mut self,
        cx: &Cx<Self>,
        a: Buffer<i32>,
        round: usize,
        b: Buffer<f64>,
        c: Buffer<i32>,
        direct: Buffer<i32>,
    ) {
        assert_eq!((round, self.unposted.len()), (self.round, 0));
        assert_eq!([a, c, direct].map(Vec::from), [1, 2, 3].map(|n| pattern(LONG, round + n)));
        assert_eq!(*b, [round as f64; SHORT]);
        self.round += 1;
        self.begin(cx);
    }

    // The expressions see `self`, `cx` and the other parameters, however those are written.
    #[entry(tag(b = (self.round, cx.index(), format!("{name}{digit}").len() - 1), a = round))]
    fn tagged(
        &mut self,
        cx: &Cx<Self>,
        round: usize,
        a: Buffer<i32>,
        name: String,
        b: Buffer<f64>,
        _unused: Ints<'_>,
        #[cfg(unix)] digit: Box<i32>,
        #[cfg(not(unix))] digit: Box<i32>,
    ) {
        assert_eq!((&*a, &*b), (&*pattern(LONG, round + 1), &[0.5][..]));
        passed().send(());
    }
}

const GUARD: i32 = -1;

/// The four elements post 0, half, all and twice what is sent, between guard values. Each length is
/// sent once to each element, and once by broadcast.
pub struct Capacity {
    regions: Vec<Region<i32>>,
    received: usize,
}

impl tags_ci::CapacityEntries for Capacity {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let post = |round| {
            let room = len_for(round) * [0, 1, 2, 4][cx.index()] / 2;
            let mut region = Region::from(vec![GUARD; room + 2]);
            let buffer = region.lend(1..=room).unwrap();
            cx.post_buffer(if cx.index() < 2 { buffer.truncating() } else { buffer }, round);
            region
        };
        if cx.index() == 0 {
            // What lies beyond the declared length is not sent.
            let values = |round| pattern(len_for(round) + 9, round);
            for round in 0..2 {
                (0..4).for_each(|to| {
                    cx.collection().at(to).data(values(round), len_for(round), round)
                });
                cx.collection().data(values(round + 2), len_for(round), round + 2);
            }
        }
        Self { regions: (0..4).map(post).collect(), received: 0 }
    }

    #[entry(tag(values = round))]
    fn data(&mut self, cx: &Cx<Self>, values: Buffer<i32>, n: usize, round: usize) {
        let (len, room) = (values.len(), values.capacity());
        assert_eq!((n, len), (len_for(round), n.min(room)));
        drop(values);
        let expected = [vec![GUARD], pattern(len, round), vec![GUARD; room - len + 1]].concat();
        assert_eq!(self.regions[round].as_slice().unwrap(), expected);
        self.received += 1;
        if self.received == 4 {
            cx.barrier(passed());
        }
    }
}

/// The number 7 in all three scopes, with two elements on each PE. Each buffer's capacity says who
/// posted it. The odd element of a PE posts for its neighbour's PE tag, and the other way round.
pub struct Scopes;

impl tags_ci::ScopesEntries for Scopes {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::<i32>::zeroed(3000 + cx.process()), Tag::node(7));
        cx.post_buffer(Buffer::<i32>::zeroed(2000 + cx.index()), Tag::pe(7 + (cx.index() ^ 1) % 2));
        cx.post_buffer(Buffer::<i32>::zeroed(1000 + cx.index()), 7);
        cx.barrier(cx.collection().at(0).callbacks().send());
        Self
    }

    #[entry]
    fn send(&mut self, cx: &Cx<Self>) {
        cx.collection().data(&[1], &[2], &[3]);
    }

    #[entry(tag(own = 7, pe = Tag::pe(7 + cx.index() % 2), node = Tag::node(7)))]
    fn data(&mut self, cx: &Cx<Self>, own: Buffer<i32>, pe: Buffer<i32>, node: Buffer<i32>) {
        let posters = [1000 + cx.index(), 2000 + (cx.index() ^ 1), 3000 + cx.process()];
        assert_eq!([own[0], pe[0], node[0]], [1, 2, 3]);
        assert_eq!([own, pe, node].map(|buffer| buffer.capacity()), posters);
        cx.barrier(passed());
    }
}
