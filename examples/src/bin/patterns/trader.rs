//! Small blocks from all to all, each newly made, so that their memory is freed by another thread than the one that has allocated it.

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{patterns, timed};

const TRADERS: usize = 16;
const BYTES: usize = 200;

pub type Block = [u64; BYTES / 8];

/// What a block is sent in.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Container {
    Array,
    Buffer,
    Vec,
    Box,
}

pub async fn per_round(container: Container, is_quick: bool) -> f64 {
    let rounds = if is_quick { 3 } else { 2000 };
    let start = |done| patterns::TraderProxy::create(TRADERS, container, rounds, done).start();
    timed(start).await.1 / rounds as f64
}

pub struct Trader {
    container: Container,
    rounds: usize,
    done: Callback<()>,
    /// How many rounds it has sent.
    sent: usize,
    /// The blocks that have come in the even and the odd round. No trader is more than one round ahead of another.
    arrived: [usize; 2],
}

impl patterns::TraderEntries for Trader {
    #[entry]
    fn new(_cx: &Cx<Self>, container: Container, rounds: usize, done: Callback<()>) -> Self {
        Trader { container, rounds, done, sent: 0, arrived: [0; 2] }
    }

    #[entry]
    fn start(&mut self, cx: &Cx<Self>) {
        self.send(cx);
    }

    #[entry]
    fn in_array(&mut self, cx: &Cx<Self>, round: usize, block: &[u8]) {
        self.take(cx, round, block[BYTES - 1]);
    }

    #[entry]
    fn in_buffer(&mut self, cx: &Cx<Self>, round: usize, block: &[u8]) {
        self.take(cx, round, block[BYTES - 1]);
    }

    #[entry]
    fn in_vec(&mut self, cx: &Cx<Self>, round: usize, block: Vec<u8>) {
        self.take(cx, round, block[BYTES - 1]);
    }

    #[entry]
    fn in_box(&mut self, cx: &Cx<Self>, round: usize, block: Box<Block>) {
        self.take(cx, round, block[BYTES / 8 - 1] as u8);
    }
}

impl Trader {
    fn send(&mut self, cx: &Cx<Self>) {
        let (round, stamp) = (self.sent, self.sent as u8);
        self.sent += 1;
        for to in (0..TRADERS).map(|index| cx.collection().at(index)) {
            match self.container {
                Container::Array => to.in_array(round, &[stamp; BYTES]),
                Container::Buffer => {
                    let mut block = Buffer::zeroed(BYTES);
                    block.fill(stamp);
                    to.in_buffer(round, block);
                }
                Container::Vec => to.in_vec(round, vec![stamp; BYTES]),
                Container::Box => to.in_box(round, Box::new([stamp.into(); BYTES / 8])),
            }
        }
    }

    fn take(&mut self, cx: &Cx<Self>, round: usize, stamp: u8) {
        assert_eq!(stamp, round as u8);
        self.arrived[round % 2] += 1;
        if self.arrived[round % 2] == TRADERS {
            self.arrived[round % 2] = 0;
            if self.sent < self.rounds { self.send(cx) } else { cx.barrier(self.done) }
        }
    }
}
