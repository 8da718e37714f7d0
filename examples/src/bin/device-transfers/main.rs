//! Times a ping-pong between buffers on devices, by `nocopydevice` and by a channel:
//! `device-transfers [--quick] +p2`, with `+device NAME` to choose the back end. It prints `case,nanoseconds` rows.

use std::error::Error;
use std::time::Instant;

use charmeuse::completion::AsFuture;
use charmeuse::device::DeviceSendBuffer;
use charmeuse::prelude::*;

charmeuse::include_ci!("device_transfers");

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Bytes, and round trips.
const SIZES: [(usize, usize); 4] = [(8, 1000), (64 << 10, 1000), (1 << 20, 500), (64 << 20, 40)];

#[derive(Clone, Copy)]
enum Way {
    Post,
    Channel,
}

struct Main;

impl device_transfers::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Result<Self> {
        let divisor = match &args[..] {
            [] => 1,
            [flag] if flag == "--quick" => 250,
            _ => return Err("usage: device-transfers [--quick]".into()),
        };
        device_transfers::SideProxy::create(2).measure(divisor);
        Ok(Main)
    }
}

struct Side;

impl device_transfers::SideEntries for Side {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Side
    }

    #[entry]
    async fn measure(cx: &AsyncCx<Self>, divisor: usize) -> Result {
        let (queue, serves) = (cx.device()?.new_queue()?, cx.index() == 0);
        let other = cx.collection().at(1 - cx.index());
        let channel = cx.device_channel(other, 0, queue.device());
        for (name, way) in [("post", Way::Post), ("channel", Way::Channel)] {
            // A quick run leaves out the sizes that would have no round.
            for (bytes, rounds) in SIZES.into_iter().filter(|&(_, rounds)| rounds >= divisor) {
                let rounds = rounds / divisor;
                let filling = |side: usize| vec![side as u8 + 1; bytes];
                let source = DeviceSendBuffer::from(queue.upload(&filling(cx.index()))?);
                let send = || match way {
                    Way::Post => other.bounce(&source),
                    Way::Channel => channel.send(&source, 0, ()),
                };
                let mut target = queue.zeroed(bytes)?;
                // The first run warms up.
                for is_timed in [false, true] {
                    cx.world().barrier().await?;
                    let start = Instant::now();
                    for _ in 0..rounds {
                        serves.then(send);
                        target = match way {
                            Way::Post => {
                                cx.post_buffer(target, 0);
                                cx.when().bounce().await
                            }
                            Way::Channel => channel.recv(target, 0, AsFuture).await?,
                        };
                        (!serves).then(send);
                    }
                    if is_timed && serves {
                        let each = start.elapsed().as_nanos() / (2 * rounds) as u128;
                        println!("{name}-{bytes},{each}");
                    }
                }
                // The check would hold up the last transfer, which the other side is timing.
                cx.world().barrier().await?;
                if target.download()? != filling(1 - cx.index()) {
                    return Err("a transfer went wrong".into());
                }
            }
        }
        cx.barrier(Callback::exit(0));
        Ok(())
    }

    #[entry(post)]
    fn bounce(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.match_buffer(0, 0);
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
