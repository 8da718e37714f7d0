//! Channels between the two elements of an array, and from short-lived singletons.

use std::cell::RefCell;
use std::rc::Rc;

use charmeuse::completion::{AsCall, AsFuture, Eager, Promise, wait_all};
use charmeuse::prelude::*;
use charmeuse::{Channel, One, TransferErrorKind};

use crate::channels_ci::{self, CourierProxy, TalkerProxy};
use crate::{Outcome, heap, passed, pattern};

/// In elements: the most that a send copies.
const SHORT: usize = 2048;
const LENS: [usize; 9] = [0, 1, 2, 3, 200, SHORT, SHORT + 1, 20_000, 300_000];

pub struct Talker(Option<Channel<i32>>);

type Own = AsyncCx<Talker>;

fn open<T: charmeuse::Plain>(cx: &Cx<Talker>, number: usize) -> Channel<T> {
    cx.channel(cx.collection().at(1 - cx.index()), number)
}

impl Talker {
    pub fn exchange(&mut self, cx: &Cx<Self>, step: i32) {
        let (channel, callbacks) =
            (self.0.get_or_insert_with(|| open(cx, 0)), cx.proxy().callbacks());
        channel.recv(Buffer::zeroed(3000), 0, callbacks.filled().with_refnum(step));
        channel.send(
            pattern(600 * step as usize, cx.index()),
            0,
            callbacks.sent().with_refnum(step),
        );
    }

    pub fn compare(
        &self,
        cx: &Cx<Self>,
        step: i32,
        values: &Buffer<i32>,
        source: &SendBuffer<i32>,
    ) {
        assert_eq!(**values, pattern(600 * step as usize, 1 - cx.index()));
        assert_eq!((source.len(), values.capacity()), (values.len(), 3000));
    }
}

impl channels_ci::TalkerEntries for Talker {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(None)
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, name: String) -> Outcome {
        match &*name {
            "sizes" => sizes(cx).await?,
            "order" => order(cx).await,
            "waiting" => waiting(cx).await?,
            "truncated" => truncated(cx).await?,
            "halo" => halo(cx).await,
            "reopen" => reopen(cx).await?,
            "couriers" => couriers(cx).await?,
            "when" => {
                cx.proxy().steps();
                return Ok(());
            }
            fault => return fail(cx, fault).await,
        }
        cx.barrier(passed());
        Ok(())
    }
}

async fn sizes(cx: &Own) -> Outcome {
    let channel = open(cx, 0);
    for (len, is_late) in LENS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        let (buffer, mut sent) = (Buffer::from(vec![-1; len + 2]), None);
        let send = || channel.send(pattern(len, cx.index()), u32::MAX, AsFuture);
        if is_late {
            sent = Some(send());
            cx.world().barrier().await?;
        }
        let (address, received) =
            (buffer.address(), channel.recv(buffer, u32::MAX, Eager(AsFuture)));
        assert!(!received.is_ready());
        cx.world().barrier().await?;
        let (source, values) = sent.unwrap_or_else(send).join(received).await;
        let mut values = values?;
        assert!(Buffer::try_from(source).is_ok());
        assert_eq!((values.address(), &*values), (address, &*pattern(len, 1 - cx.index())));
        values.set_len(len + 2);
        assert_eq!(values[len..], [-1; 2]);
    }
    Ok(())
}

/// Long and short messages take different times, and two channels share their tags.
async fn order(cx: &Own) {
    const COUNT: usize = 60;
    let (channels, promise) = ([open(cx, 1), open(cx, 2)], Promise::new());
    let message = |number: usize| pattern(LENS[1 + number % 7], number);
    (0..COUNT).for_each(|number| channels[number % 2].send(message(number), number % 3, &promise));
    let seen = Rc::new(RefCell::new(Vec::new()));
    let receive = |number: usize| {
        let seen = seen.clone();
        channels[number % 2].recv(Buffer::zeroed(20_000), number % 3, AsFuture).then(
            move |values| {
                assert_eq!(*values.unwrap(), message(number));
                seen.borrow_mut().push(number);
            },
        )
    };
    let lanes = || (0..6).rev().map(|first| (first..COUNT).step_by(6));
    wait_all(lanes().flatten().map(receive)).join(promise.finish()).await;
    for lane in lanes() {
        let lane = Vec::from_iter(lane);
        assert_eq!(
            Vec::from_iter(seen.borrow().iter().copied().filter(|it| lane.contains(it))),
            lane
        );
    }
}

/// Only a long send waits for its receive, and quiescence waits for neither.
async fn waiting(cx: &Own) -> Outcome {
    let channel = open(cx, 0);
    let short = channel.send(pattern(SHORT, 1), 0, Eager(AsFuture)).into_ready().unwrap();
    Buffer::try_from(short).unwrap().fill(0);
    let long = channel.send(pattern(SHORT + 1, 2), 0, Eager(AsFuture));
    cx.quiescence().await;
    assert!(!long.is_ready());
    cx.world().barrier().await?;
    let received = [0, 1].map(|_| channel.recv(Buffer::zeroed(SHORT + 1), 0, AsFuture));
    cx.quiescence().await;
    assert!(long.is_ready());
    let [first, second] = received.map(|it| it.into_ready().unwrap().unwrap());
    assert_eq!((&*first, &*second), (&*pattern(SHORT, 1), &*pattern(SHORT + 1, 2)));
    Ok(())
}

async fn truncated(cx: &Own) -> Outcome {
    let channel = open(cx, 0);
    for (sent, capacity) in [(2, 1), (1, 0), (SHORT, 5), (SHORT + 1, SHORT), (100_000, 3)] {
        let source = channel.send(pattern(sent, 0), 4, AsFuture);
        channel.send(&[9], 4, ());
        let buffer = Buffer::zeroed(capacity);
        let address = buffer.address();
        let error = channel.recv(buffer, 4, AsFuture).await.unwrap_err();
        assert_eq!(*error.kind(), TransferErrorKind::Truncated { sent, capacity });
        assert_eq!((error.into_buffer().address(), source.await.len()), (address, sent));
        assert_eq!(*channel.recv(vec![0], 4, AsFuture).await?, [9]);
    }
    cx.quiescence().await;
    Ok(())
}

/// Columns of a region, with the neighbour and with this chare itself.
async fn halo(cx: &Own) {
    const ROWS: usize = 3000;
    let (channel, own) = (open(cx, 0), [(); 2].map(|()| cx.channel(cx.proxy(), 0)));
    let (mut grid, promise) = (Region::zeroed([ROWS, 3]), Promise::new());
    grid.as_mut_slice().unwrap().iter_mut().step_by(3).for_each(|cell| *cell = cx.index() + 1);
    channel.recv(grid.lend((.., 1)).unwrap(), 0, &promise);
    own[0].recv(grid.lend((.., 2)).unwrap(), 0, &promise);
    for end in [&channel, &own[1]] {
        end.send(grid.share((.., 0)).unwrap(), 0, &promise);
    }
    drop((channel, own));
    promise.finish().await;
    assert_eq!(
        grid.as_mut_slice().unwrap(),
        [cx.index() + 1, 2 - cx.index(), cx.index() + 1].repeat(ROWS)
    );
}

/// The n-th opening of a number meets the other side's n-th, and closed ends take no memory.
async fn reopen(cx: &Own) -> Outcome {
    let mut warm = 0;
    for round in 0..40 {
        let exchange = |number: i32| {
            let channel = open(cx, 5);
            channel.send(&[number], 0, ());
            channel
                .recv(vec![-1], 0, AsFuture)
                .then(move |values| assert_eq!(values.unwrap()[0], number))
        };
        wait_all((0..50).map(exchange)).await;
        cx.world().barrier().await?;
        if round == 25 {
            warm = heap::live_bytes();
        }
    }
    assert!(heap::live_bytes() < warm + 150_000, "from {warm} to {}", heap::live_bytes());
    Ok(())
}

/// Sends, posts a receive that nothing meets, and is destroyed at once or when it is told.
pub struct Courier(#[expect(dead_code, reason = "it keeps the channel open")] Channel<i32>);

impl channels_ci::CourierEntries for Courier {
    #[entry]
    fn new(
        cx: &Cx<Self>,
        talker: TalkerProxy<One>,
        len: usize,
        hello: Callback<CourierProxy>,
    ) -> Self {
        let channel = cx.channel(talker, 0);
        channel.send(pattern(len, 3), 0, ());
        channel.recv(Buffer::zeroed(1 << 20), 0, AsCall(|_| panic!("it met a message")));
        hello.send(cx.proxy());
        if len.is_multiple_of(2) {
            cx.destroy();
        }
        Self(channel)
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

async fn courier(
    cx: &Own,
    len: usize,
) -> Result<(CourierProxy, Channel<i32>), charmeuse::TransferError> {
    let (hello, courier) = Callback::future();
    CourierProxy::create_on(len % cx.pe_count(), cx.proxy(), len, hello);
    let courier = courier.await;
    let channel = cx.channel(courier, 0);
    assert_eq!(*channel.recv(Buffer::zeroed(len), 0, AsFuture).await?, pattern(len, 3));
    Ok((courier, channel))
}

async fn couriers(cx: &Own) -> Outcome {
    let before = heap::live_bytes();
    for len in [2, 3, 4, 5, 3000, 3001, 3002, 3003] {
        let (courier, _) = courier(cx, len).await?;
        if len % 2 == 1 {
            courier.leave();
        }
    }
    cx.quiescence().await;
    // Sixteen posts of 4 MiB are back in their pools, which have reused them.
    assert!(heap::live_bytes() < before + (40 << 20));
    Ok(())
}

async fn fail(cx: &Own, fault: &str) -> Outcome {
    match (fault, cx.index()) {
        ("both-receive", _) => _ = open(cx, 3).recv(vec![0], 7, AsFuture).await?,
        ("both-send", _) => {
            let channel = open(cx, 3);
            channel.send(pattern(SHORT + 1, 0), 7, AsFuture).await;
        }
        ("unopened", 0) => open(cx, 3).send(&[1], 0, ()),
        ("types", 0) => _ = open::<u32>(cx, 3),
        ("types", _) => _ = open::<f32>(cx, 3),
        ("dropped", 0) => open(cx, 3).send(&[1], 7, ()),
        ("dropped", _) => _ = open::<i32>(cx, 3),
        ("too-long", 0) => open(cx, 3).send(&[1, 2], 0, ()),
        ("too-long", _) => open(cx, 3).recv(vec![0], 0, cx.proxy().callbacks().filled()),
        ("destroyed", 0) => {
            let (courier, channel) = courier(cx, 3).await?;
            courier.leave();
            cx.quiescence().await;
            channel.send(&[1], 0, ());
        }
        ("bad-tag", 0) => open(cx, 3).send(&[1], 1_u64 << 32, ()),
        ("exit", _) => {
            let channel = open(cx, 3);
            LENS.into_iter().for_each(|len| channel.send(pattern(len, 0), 1, AsCall(drop)));
            (0..5).for_each(|_| channel.recv(Buffer::zeroed(9000), 2, ()));
            channel.send(&[1], 3, ());
            channel.recv(vec![0], 3, AsFuture).await?;
            LENS.into_iter().for_each(|len| channel.send(pattern(len, 0), 1, ()));
            cx.exit(7);
        }
        _ => {}
    }
    Ok(())
}
