//! Quiescence comes after all messages, transfers and source callbacks, and waits for nothing else.

use std::time::Duration;

use charmeuse::prelude::*;

use crate::{noise, result};

charmeuse::include_ci!("quiescence_ci");
use quiescence_ci::*;

crate::scenarios!(quiescence_ci: messages, transfers, unmatched_then_matched);

const NODES: usize = 142;
/// Each side of the longest payload that travels with its message.
const LENGTHS: [usize; 3] = [1, 2000, 50_000];

pub struct Node {
    count: usize,
    region: Region<i32>,
    received: usize,
    returned: usize,
}

impl NodeEntries for Node {
    #[entry]
    fn new(_cx: &Cx<Self>, count: usize) -> Self {
        Self { count, region: Region::from(vec![1; LENGTHS[2]]), received: 0, returned: 0 }
    }

    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, seed: usize, depth: i32) {
        self.received += 1;
        for branch in 0..if depth > 0 { 1 + usize::from(depth % 8 == 0) } else { 0 } {
            let seed = noise(seed + branch);
            let next = cx.collection().at(seed % self.count);
            next.with_priority(seed as i64 % 3 - 1).hop(seed, depth - 1);
        }
    }

    #[entry]
    fn stream(&mut self, cx: &Cx<Self>, round: usize) {
        let luck = noise(round * NODES + cx.index());
        let (to, len) = (cx.collection().at(luck % self.count), LENGTHS[round % 3]);
        let source = self.region.share(..len).unwrap();
        if luck.is_multiple_of(2) {
            to.block(source.when_sent(cx.proxy().callbacks().returned()));
        } else {
            to.block(source);
            self.returned += 1;
        }
        to.post(len, noise(luck) % 200);
    }

    #[entry(tag(values = 0))]
    fn block(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) {
        self.received += usize::from(values.iter().all(|&value| value == 1));
    }

    /// The delay puts off the transfer and its acknowledgement. No result depends on it.
    #[entry]
    fn post(&mut self, cx: &Cx<Self>, len: usize, delay: usize) {
        cx.post_buffer(Buffer::<i32>::zeroed(len), 0);
        std::thread::sleep(Duration::from_micros(delay as u64));
    }

    #[entry]
    fn returned(&mut self, _cx: &Cx<Self>, _source: SendBuffer<i32>) {
        self.returned += 1;
    }

    #[entry]
    fn tally(&mut self, cx: &Cx<Self>, to: Callback<(usize, usize)>) {
        assert!(self.region.as_mut_slice().is_ok(), "a source is still lent");
        let counts = (std::mem::take(&mut self.received), std::mem::take(&mut self.returned));
        cx.contribute(counts, reduce::Sum, to);
    }

    #[entry]
    fn subscribe(&mut self, cx: &Cx<Self>, done: Callback<()>) {
        cx.on_quiescence(done);
    }

    /// Matches the message that was unmatched at quiescence, leaves a post unused, and exits.
    #[entry]
    fn finish(&mut self, cx: &Cx<Self>) {
        (0..2).for_each(|_| _ = cx.post_buffer(Buffer::<i32>::zeroed(1), 0));
        crate::pass(cx);
    }
}

async fn messages(cx: &AsyncCx<Main>) {
    let nodes = NodeProxy::create(NODES, NODES);
    for round in 0..30 {
        nodes.at(round).hop(round, 32);
        let mine = cx.quiescence();
        result(|done| nodes.at(NODES - 1).subscribe(done)).await;
        // Expedited past any hop that is left.
        let tally = result(|to| nodes.with_priority(-9).tally(to)).await;
        assert_eq!(tally.0, 1 + 8 * (2 + 4 + 8 + 16));
        mine.await;
    }
}

async fn transfers(cx: &AsyncCx<Main>) {
    let nodes = NodeProxy::create(NODES, NODES);
    for round in 0..12 {
        nodes.stream(round);
        cx.quiescence().await;
        assert_eq!(result(|to| nodes.with_priority(-9).tally(to)).await, (NODES, NODES));
    }
}

async fn unmatched_then_matched(cx: &AsyncCx<Main>) {
    let last = NodeProxy::create(2, 2).at(1);
    last.block(vec![1]);
    cx.on_quiescence(last.callbacks().finish());
    std::future::pending().await
}
