//! A short program that sends every kind of letter, and as many rounds of them as it is asked to.

use charmeuse::SectionHandle;
use charmeuse::completion::AsFuture;
use charmeuse::device::{Backend, Device};
use charmeuse::prelude::*;
use charmeuse::rma::{Segment, atomic, rput_slice};

charmeuse::include_ci!("tour_ci");
use tour_ci::{ErrandProxy, LodgeProxy, StopProxy, TraderProxy};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Fails without a panic, which a test that [damages](crate::damage) frames would blame on the runtime.
fn check<T: PartialEq + std::fmt::Debug>(found: T, expected: T) -> Outcome {
    if found == expected {
        Ok(())
    } else {
        Err(format!("{found:?} came in place of {expected:?}").into())
    }
}

const STOPS: usize = 6;
const DEPTH: i32 = 3;

/// The main chare. Its arguments are the length of its buffers, and for how many seconds to go on
/// after the first round.
pub struct Guide {
    len: usize,
    seconds: u64,
}

impl tour_ci::GuideEntries for Guide {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, std::num::ParseIntError> {
        let len = args[0].parse()?;
        tour_ci::WEIGHTS.set(vec![2; len]);
        cx.proxy().lead();
        Ok(Self { len, seconds: args[1].parse()? })
    }

    #[entry]
    async fn lead(cx: &AsyncCx<Self>) -> Outcome {
        let (start, (len, seconds)) =
            (std::time::Instant::now(), cx.with(|it| (it.len, it.seconds)));
        let (built, lodges) = Callback::future();
        LodgeProxy::create(built);
        lodges.await;
        let stops = StopProxy::create_empty(ArrayOptions::sparse());
        (0..STOPS - 1).for_each(|index| stops.at(index).insert());
        let traders = TraderProxy::create(2);
        for round in 0.. {
            let (done, traded) = Callback::future();
            traders.trade(len, done);
            traded.await;
            stops.at(STOPS - 1).insert_on(round % cx.pe_count());
            stops.done_inserting();
            go_round(cx, stops, len).await?;
            if start.elapsed().as_secs() >= seconds {
                break;
            }
        }
        cx.exit(0);
        Ok(())
    }
}

async fn go_round(cx: &AsyncCx<Guide>, stops: StopProxy, len: usize) -> Outcome {
    let ((total, sum), (sent, source)) = (Callback::future(), Callback::future());
    stops.posted(SendBuffer::from(vec![1; len]).when_sent(sent), total);
    check((sum.await, source.await.len()), ((2 * len * STOPS) as i32, len))?;

    let (total, sum) = Callback::future();
    stops.section([1, 3, 4]).with_priority(-1).viewed(vec![1; len], total);
    check(sum.await, 3 * len as i32)?;

    ErrandProxy::create(DEPTH, stops);
    cx.quiescence().await;
    check(stops.at(STOPS - 1).notes().await, 1 << DEPTH)?;
    stops.at(STOPS - 1).with_refnum(7).leave();
    cx.quiescence().await;
    Ok(())
}

struct Stop(usize);

impl tour_ci::StopEntries for Stop {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry(post)]
    fn posted(&mut self, _cx: &Cx<Self>, post: &mut Post, _total: &Callback<i32>) {
        post.receive_into(0, Buffer::<i32>::zeroed(tour_ci::WEIGHTS.get().len()));
    }

    #[entry]
    fn posted(&mut self, cx: &Cx<Self>, values: Buffer<i32>, total: Callback<i32>) {
        let weights = tour_ci::WEIGHTS.get();
        let terms = values.iter().zip(&*weights).map(|(value, weight)| value.wrapping_mul(*weight));
        let sum = terms.fold(0, i32::wrapping_add);
        cx.contribute(sum, reduce::Sum, total);
    }

    #[entry]
    fn viewed(
        &mut self,
        cx: &Cx<Self>,
        mut section: SectionHandle,
        values: &[i32],
        total: Callback<i32>,
    ) {
        cx.contribute_to(
            &mut section,
            values.iter().copied().fold(0, i32::wrapping_add),
            reduce::Sum,
            total,
        );
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>, text: String) {
        self.0 += text.len();
    }

    #[entry]
    fn notes(&mut self, _cx: &Cx<Self>) -> usize {
        self.0
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

struct Lodge;

impl tour_ci::LodgeEntries for Lodge {
    #[entry]
    fn new(cx: &Cx<Self>, built: Callback<()>) -> Self {
        cx.barrier(built);
        Self
    }
}

struct Errand;

impl tour_ci::ErrandEntries for Errand {
    #[entry]
    fn new(cx: &Cx<Self>, depth: i32, stops: StopProxy) -> Self {
        match depth {
            1..=DEPTH => (0..2).for_each(|_| _ = ErrandProxy::create(depth - 1, stops)),
            _ => stops.at(STOPS - 1).note("x"),
        }
        cx.destroy();
        Self
    }
}

/// Uses what is built on the model.
struct Trader;

impl tour_ci::TraderEntries for Trader {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn trade(cx: &AsyncCx<Self>, len: usize, done: Callback<()>) -> Outcome {
        check(len, tour_ci::WEIGHTS.get().len())?;
        let other = 1_usize.checked_sub(cx.index()).ok_or("there are only two traders")?;
        let (world, segment) = (cx.world(), Segment::zeroed(len));
        let pointers = world.allreduce(segment.ptr(), reduce::Set).await?;
        let theirs = *pointers.get(other).ok_or("a pointer is missing")?;
        rput_slice(&vec![1; len], theirs, AsFuture)?.await;
        atomic::add(theirs, 1, AsFuture)?.await;

        let channel = cx.channel(cx.collection().at(other), 0);
        channel.send(vec![3; len], 0, ());
        let values = channel.recv(Buffer::zeroed(len), 0, AsFuture).await?;
        let (values, _) = world.sendrecv((values, other, 0), (vec![0; len], other, 0)).await?;
        check((segment.to_vec().first(), values.last()), (Some(&2), Some(&3)))?;

        let queue = Device::open(Backend::Host, 0)?.new_queue()?;
        cx.collection().at(other).unload(queue.upload(&values)?);
        cx.post_buffer(queue.zeroed::<i32>(len)?, 0);
        check(&*cx.when().unload().await.download()?, &*values)?;
        cx.barrier(done);
        Ok(())
    }

    #[entry(post)]
    fn unload(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.match_buffer(0, 0);
    }
}
