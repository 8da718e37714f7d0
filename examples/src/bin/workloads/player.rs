//! The elements that exchange the messages.

use std::time::Instant;

use charmeuse::prelude::*;

use crate::case::{Exchange, Memory, Posting};
use crate::workloads;

pub const COUNT: usize = 3;
/// On PE 0. It starts and times every exchange.
pub const SERVER: usize = 0;
/// Also on PE 0.
const NEAR: usize = 1;
/// On PE 1.
const FAR: usize = 2;

const WINDOW: i64 = 64;
const TAG: i32 = 23;

pub struct Player {
    exchange: Exchange,
    rounds: i64,
    count: i64,
    began: Instant,
    /// The other end of `FAR` and `SERVER`.
    opposite: workloads::PlayerProxy<charmeuse::One>,
    source: SendBuffer<i64>,
    /// Between a late case's posts.
    target: Option<Buffer<i64>>,
    target_address: usize,
}

impl workloads::PlayerEntries for Player {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        assert!(cx.pe_count() != 2 || cx.pe() == usize::from(cx.index() == FAR));
        Player {
            exchange: Exchange::Local,
            rounds: 0,
            count: 0,
            began: Instant::now(),
            opposite: cx.collection().at(if cx.index() == FAR { SERVER } else { FAR }),
            source: SendBuffer::default(),
            target: None,
            target_address: 0,
        }
    }

    #[entry]
    fn prepare(&mut self, cx: &Cx<Self>, exchange: Exchange, rounds: i64, memory: Memory) {
        (self.exchange, self.rounds, self.count) = (exchange, rounds, 0);
        if let (Exchange::Post(_, bytes), SERVER | FAR) = (exchange, cx.index()) {
            let words = bytes / size_of::<i64>();
            let allocate = || match memory {
                Memory::Pool => Buffer::zeroed(words),
                Memory::Vec => Buffer::from(vec![0; words]),
            };
            let (mut source, mut target) = (allocate(), allocate());
            // As in the peers' programs, the pages of both are touched before the clock starts.
            source.fill(1);
            target.fill(-1);
            (self.source, self.target_address) = (source.into(), target.address());
            self.await_block(cx, target);
        }
    }

    #[entry]
    fn start(&mut self, cx: &Cx<Self>) {
        self.began = Instant::now();
        match self.exchange {
            Exchange::Local => cx.collection().at(NEAR).ping(SERVER, 1),
            Exchange::Ping => self.opposite.ping(SERVER, 1),
            Exchange::Rate => self.send_window(),
            Exchange::Post(..) => self.send_block(),
        }
    }

    #[entry]
    fn ping(&mut self, cx: &Cx<Self>, from: usize, stamp: i64) {
        if cx.index() != SERVER {
            cx.collection().at(from).ping(cx.index(), stamp);
        } else if stamp < self.rounds {
            cx.collection().at(from).ping(SERVER, stamp + 1);
        } else {
            self.report(2);
        }
    }

    #[entry]
    fn one(&mut self, _cx: &Cx<Self>, _stamp: i64) {
        self.count += 1;
        if self.count % WINDOW == 0 {
            self.opposite.ack();
        }
    }

    #[entry]
    fn ack(&mut self, _cx: &Cx<Self>) {
        self.count += 1;
        if self.count < self.rounds { self.send_window() } else { self.report(WINDOW) }
    }

    #[entry]
    fn post_late(&mut self, cx: &Cx<Self>) {
        cx.post_buffer(self.target.take().expect("the last block has been received"), TAG);
    }

    #[entry(post)]
    fn block(&mut self, cx: &Cx<Self>, post: &mut Post, _words: usize) {
        if let Exchange::Post(Posting::Late, _) = self.exchange {
            cx.proxy().post_late();
        }
        post.match_buffer(0, TAG);
    }

    #[entry]
    fn block(&mut self, cx: &Cx<Self>, data: Buffer<i64>, words: usize) {
        assert_eq!(
            (data.address(), data[0], data[words - 1]),
            (self.target_address, self.count, self.count)
        );
        let last = self.count + 1 == self.rounds;
        if !last {
            self.await_block(cx, data);
        }
        if cx.index() == FAR {
            self.send_block();
            self.count += 1;
        } else if last {
            self.report(2);
        } else {
            self.count += 1;
            self.send_block();
        }
    }
}

impl Player {
    fn send_window(&self) {
        (0..WINDOW).for_each(|stamp| self.opposite.one(stamp));
    }

    fn await_block(&mut self, cx: &Cx<Self>, target: Buffer<i64>) {
        match self.exchange {
            Exchange::Post(Posting::Early, _) => _ = cx.post_buffer(target, TAG),
            _ => self.target = Some(target),
        }
    }

    fn send_block(&mut self) {
        let (words, source) = (self.source.len(), self.source.make_mut());
        (source[0], source[words - 1]) = (self.count, self.count);
        self.opposite.block(&self.source, words);
    }

    fn report(&self, messages_per_round: i64) {
        let messages = (self.rounds * messages_per_round) as f64;
        workloads::MAIN_PROXY.get().report(self.began.elapsed().as_nanos() as f64 / messages);
    }
}
