//! Times one-sided puts, and a ping-pong by a channel, between ranks and by `nocopypost`:
//! `transfers [--quick] +p2`. It prints `case,nanoseconds` rows.

mod puts;

use std::error::Error;
use std::time::Instant;

use charmeuse::completion::{AsFuture, Eager};
use charmeuse::prelude::*;

charmeuse::include_ci!("transfers");

/// Bytes, and round trips.
const SIZES: [(usize, usize); 4] =
    [(8, 20_000), (4 << 10, 20_000), (64 << 10, 5000), (1 << 20, 500)];

struct Main;

impl transfers::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let divisor = match &args[..] {
            [] => 1,
            [flag] if flag == "--quick" => 250,
            _ => return Err("usage: transfers [--quick]"),
        };
        transfers::SideProxy::create(2).measure(divisor);
        Ok(Main)
    }
}

fn report(case: &str, start: Instant, count: usize) {
    println!("{case},{:.1}", start.elapsed().as_nanos() as f64 / count as f64);
}

/// One side of a ping-pong. It stamps both ends of what it sends with the round.
struct Rally {
    source: SendBuffer<u64>,
    serves: bool,
    round: u64,
    rounds: u64,
}

impl Rally {
    fn stamped(&mut self) -> &SendBuffer<u64> {
        let words = self.source.make_mut();
        (words[0], words[words.len() - 1]) = (self.round, self.round);
        &self.source
    }

    fn check(&self, words: &[u64]) {
        assert_eq!([words[0], words[self.source.len() - 1]], [self.round; 2]);
    }

    fn is_last(&self) -> bool {
        self.round + 1 == self.rounds
    }

    async fn by_channel(
        mut self,
        cx: &Cx<Side>,
        mut target: Buffer<u64>,
    ) -> Result<(), Box<dyn Error>> {
        let channel = cx.channel(cx.collection().at(1 - cx.index()), 0);
        while self.round < self.rounds {
            if self.serves {
                channel.send(self.stamped(), 0, Eager(AsFuture)).await;
            }
            target = channel.recv(target, 0, AsFuture).await?;
            self.check(&target);
            if !self.serves {
                channel.send(self.stamped(), 0, Eager(AsFuture)).await;
            }
            self.round += 1;
        }
        Ok(())
    }

    async fn by_ranks(
        mut self,
        cx: &Cx<Side>,
        mut target: Buffer<u64>,
    ) -> Result<(), Box<dyn Error>> {
        let (world, peer) = (cx.world(), 1 - cx.index());
        while self.round < self.rounds {
            if self.serves {
                world.send(self.stamped(), peer, 0).await?;
            }
            (target, _) = world.recv(target, peer, 0).await?;
            self.check(&target);
            if !self.serves {
                world.send(self.stamped(), peer, 0).await?;
            }
            self.round += 1;
        }
        Ok(())
    }
}

struct Side {
    /// While the ping-pong is by entries.
    rally: Option<(Rally, Callback<()>)>,
}

impl transfers::SideEntries for Side {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Side { rally: None }
    }

    #[entry]
    async fn measure(cx: &AsyncCx<Self>, divisor: usize) -> Result<(), Box<dyn Error>> {
        let (world, serves) = (cx.world(), cx.index() == 0);
        puts::measure(&world, divisor).await?;
        for (way, (bytes, rounds)) in
            ["channel", "ranks", "post"].into_iter().flat_map(|way| SIZES.map(|size| (way, size)))
        {
            let rounds = rounds / divisor;
            // The first run warms up.
            for is_timed in [false, true] {
                let (source, target) =
                    (Buffer::zeroed(bytes / 8).into(), Buffer::zeroed(bytes / 8));
                let rally = Rally { source, serves, round: 0, rounds: rounds as u64 };
                world.barrier().await?;
                let start = Instant::now();
                match way {
                    "channel" => rally.by_channel(cx, target).await?,
                    "ranks" => rally.by_ranks(cx, target).await?,
                    _ => {
                        let (callback, done) = Callback::future();
                        cx.post_buffer(target, 0);
                        cx.with(|side| side.begin(cx, rally, callback));
                        done.await;
                    }
                }
                if is_timed && serves {
                    report(&format!("{way}-{bytes}"), start, 2 * rounds);
                }
            }
        }
        cx.barrier(Callback::exit(0));
        Ok(())
    }

    #[entry(tag(words = 0))]
    fn bounce(&mut self, cx: &Cx<Self>, words: Buffer<u64>) {
        let (rally, done) = self.rally.as_mut().expect("a post is made with a rally");
        rally.check(&words);
        let is_last = rally.is_last();
        if is_last {
            done.send(())
        } else {
            _ = cx.post_buffer(words, 0)
        }
        rally.round += u64::from(rally.serves);
        if !(rally.serves && is_last) {
            cx.collection().at(1 - cx.index()).bounce(rally.stamped());
        }
        rally.round += u64::from(!rally.serves);
    }
}

impl Side {
    fn begin(&mut self, cx: &Cx<Self>, mut rally: Rally, done: Callback<()>) {
        if rally.serves {
            cx.collection().at(1).bounce(rally.stamped());
        }
        self.rally = Some((rally, done));
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
