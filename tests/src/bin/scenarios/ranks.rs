//! MPI-style ranks.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use charmeuse::TransferErrorKind as Kind;
use charmeuse::completion::{in_completion_order, wait_all, wait_any};
use charmeuse::prelude::*;
use charmeuse::ranks::{Any, Communicator};

use crate::ranks_ci::{self, RankerProxy};
use crate::{Outcome, heap, passed, pattern};

const RANKS: usize = 7;
/// In elements, too long for a send to copy.
const LONG: usize = 2049;

pub fn start(name: &str, pes: usize) {
    let ranks = if name == "displaced" {
        let ranks = RankerProxy::create_empty(ArrayOptions::new(RANKS));
        (0..RANKS).for_each(|index| ranks.at(index).insert_on((RANKS - index) % pes));
        ranks.done_inserting();
        ranks
    } else {
        RankerProxy::create(RANKS)
    };
    ranks.run(name);
}

pub struct Ranker;

impl ranks_ci::RankerEntries for Ranker {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, name: String) -> Outcome {
        let world = cx.world();
        assert_eq!((world.rank(), world.size()), (cx.index(), RANKS));
        match &*name {
            "ring" | "displaced" => ring(&world).await?,
            "order" => order(&world).await?,
            "unallocated" => unallocated(&world).await?,
            "probes" => probes(&world).await?,
            "collectives" => collectives(&world).await?,
            "splits" => splits(&world).await?,
            "refusals" => refusals(&world).await?,
            "disagreements" => disagreements(&world).await?,
            fault => return fail(cx, fault).await,
        }
        cx.barrier(passed());
        Ok(())
    }
}

/// The first two ranks bounce a word. Once that has warmed up, it allocates nothing.
async fn unallocated(world: &Communicator) -> Outcome {
    world.barrier().await?;
    let Some(other) = 1_usize.checked_sub(world.rank()) else { return world.barrier().await };
    let (mut sent, mut got) = (SendBuffer::from(Buffer::zeroed(1)), Buffer::<usize>::zeroed(1));
    let mut counts = [0; 100];
    for (turn, count) in counts.iter_mut().enumerate() {
        if turn % 2 == world.rank() {
            sent.make_mut()[0] = turn;
            sent = world.send(sent, other, 0).await?;
        } else {
            (got, _) = world.recv(got, other, 0).await?;
            assert_eq!(got[0], turn);
        }
        *count = heap::allocations();
    }
    assert_eq!(counts[50], counts[90]);
    world.barrier().await
}

fn neighbours(group: &Communicator) -> [usize; 2] {
    [group.size() - 1, 1].map(|step| (group.rank() + step) % group.size())
}

async fn ring(group: &Communicator) -> Outcome {
    let [left, right] = neighbours(group);
    for len in [0, 1, 2, 3, 500, LONG - 1, LONG, 100_000] {
        let buffer = Buffer::<i32>::zeroed(len + 1);
        let address = buffer.address();
        let (source, values, status) =
            group.exchange((pattern(len, group.rank()), right, len), (buffer, left, Any)).await?;
        assert_eq!(*Buffer::try_from(source).unwrap(), pattern(len, group.rank()));
        assert_eq!((values.address(), &*values), (address, &*pattern(len, left)));
        assert_eq!((status.source(), status.tag(), status.count::<i32>()), (left, len as u32, len));

        let sent = group.isend(pattern(len, 9), left, u32::MAX)?;
        assert_eq!(sent.is_ready(), len < LONG);
        assert_eq!(*group.recv(values, Any, u32::MAX).await?.0, pattern(len, 9));
        assert!(Buffer::try_from(sent.await).is_ok());
    }
    Ok(())
}

/// Every rank sends rank 0 a seeded mix of lengths and tags, which that takes by a seeded mix of
/// patterns. Whatever the timing, a receive must get the first that fits of its sender's messages.
async fn order(world: &Communicator) -> Outcome {
    const EACH: usize = 40;
    let mut chance = fastrand::Rng::with_seed(world.rank() as u64);
    let tags_of = |rank: usize| {
        let mut chance = fastrand::Rng::with_seed(100 + rank as u64);
        Vec::from_iter((0..EACH).map(|number| (number as i32, chance.u32(0..3))))
    };
    let send = |(number, tag)| world.isend(vec![number; [1, 30, LONG][chance.usize(0..3)]], 0, tag);
    let sent = tags_of(world.rank()).into_iter().map(send).collect::<Result<Vec<_>, _>>()?;
    let mut left = Vec::from_iter((0..RANKS).map(tags_of));
    while world.rank() == 0 && left.iter().any(|it| !it.is_empty()) {
        // One pattern at a time, so that each of its receives has a message.
        let all = Vec::from_iter(
            (0..RANKS).flat_map(|rank| left[rank].iter().map(move |it| (rank, it.1))),
        );
        let (source, tag) = all[chance.usize(0..all.len())];
        let (source, tag) = (chance.bool().then_some(source), chance.bool().then_some(tag));
        let fits = |it: &&(usize, u32)| {
            source.is_none_or(|own| own == it.0) && tag.is_none_or(|own| own == it.1)
        };
        let receive = |_| match (Buffer::<i32>::zeroed(LONG), source, tag) {
            (buffer, Some(source), Some(tag)) => world.irecv(buffer, source, tag),
            (buffer, Some(source), None) => world.irecv(buffer, source, Any),
            (buffer, None, Some(tag)) => world.irecv(buffer, Any, tag),
            (buffer, None, None) => world.irecv(buffer, Any, Any),
        };
        for outcome in wait_all((0..all.iter().filter(fits).take(4).count()).map(receive)).await {
            let (values, status) = outcome?;
            let theirs = &mut left[status.source()];
            let first = theirs.iter().position(|it| fits(&&(status.source(), it.1))).unwrap();
            assert_eq!(theirs.remove(first), (values[0], status.tag()));
        }
    }
    wait_all(sent).await;
    Ok(())
}

async fn probes(world: &Communicator) -> Outcome {
    let [left, right] = neighbours(world);
    assert_eq!(world.iprobe(Any, Any).await?, None);
    let [first, second, kept] = [(); 3].map(|()| world.probe(Any, 5));
    let (first, second, kept) = (begin(first).await, begin(second).await, begin(kept).await);
    drop((second, first));
    world.barrier().await?;
    let sent = world.isend(pattern(1000 * world.rank(), 0), right, 5)?;
    let status = world.probe(Any, 5).await?;
    assert_eq!(kept.await?, status);
    assert_eq!((status.source(), world.iprobe(left, Any).await?), (left, Some(status)));
    let (values, received) =
        world.recv(Buffer::<i32>::zeroed(status.count::<i32>()), left, 5).await?;
    assert_eq!((values.len(), received), (1000 * left, status));
    sent.await;

    let mut receives = [0, 1, 2].map(|tag| world.irecv(vec![0_u8], left, tag));
    for tag in [1, 2, 0] {
        world.send(&[tag as u8], right, tag).await?;
        let (position, outcome) = wait_any(&mut receives).await.unwrap();
        assert_eq!((position, outcome?.0[0]), (tag, tag as u8));
        world.barrier().await?;
    }
    assert!(wait_any(&mut receives).await.is_none());
    let receives = [0, 1, 2].map(|tag| world.irecv(vec![0_u8], left, tag));
    let ordered = in_completion_order(receives);
    world.barrier().await?;
    for (tag, next) in [2, 0, 1].into_iter().zip(ordered) {
        world.send(&[tag as u8], right, tag).await?;
        let (position, outcome) = next.await;
        assert_eq!((position, outcome?.0[0]), (tag, tag as u8));
    }
    let mut sends = [world.isend(&[0_u8], right, 8)?, world.isend(&[1_u8], right, 9)?];
    assert_eq!(wait_any(&mut sends).await.unwrap().0, 0);
    assert!(matches!(&wait_all(sends).await[..], [rest] if **rest == [1]));
    world.recv(vec![0_u8], left, 8).await?;
    while world.iprobe(left, 9).await?.is_none() {}
    world.recv(vec![0_u8], left, 9).await?;
    Ok(())
}

async fn collectives(group: &Communicator) -> Outcome {
    let (me, size) = (group.rank(), group.size());
    // No collective's message may meet this.
    let open = group.irecv(vec![0_u8], Any, Any);
    let joined = reduce::With(|left: &mut String, right: String| *left += &right);
    let digits = String::from_iter((0..size).map(|rank| rank.to_string()));
    for (root, len) in (0..size).zip([3, LONG, 0].into_iter().cycle()) {
        let (mut values, whole) =
            (pattern(len, me), Vec::from_iter((0..size).flat_map(|rank| pattern(len, rank))));
        assert_eq!(group.gather(&values, root).await?, (me == root).then(|| whole.clone()));
        assert_eq!(group.scatter(if me == root { &whole } else { &[] }, root).await?, values);
        assert_eq!(group.alltoall(&whole).await?, values.repeat(size));
        group.bcast(&mut values, root).await?;
        assert_eq!(values, pattern(len, root));
        assert_eq!(
            group.reduce(me.to_string(), joined, root).await?,
            (me == root).then(|| digits.clone())
        );
    }
    let totals = group.allreduce((vec![me; 3], me as f64), (reduce::Sum, reduce::Max)).await?;
    assert_eq!(totals, (vec![size * (size - 1) / 2; 3], (size - 1) as f64));
    assert!(!open.is_ready());
    group.barrier().await?;
    group.send(&[1_u8], neighbours(group)[1], 0).await?;
    open.await?;
    group.barrier().await
}

async fn splits(world: &Communicator) -> Outcome {
    let me = world.rank();
    let (half, copy) = (world.split(me % 2, -(me as i32)).await?, world.split(0, 0).await?);
    assert_eq!((half.rank(), half.size(), copy.rank()), ((RANKS - 1 - me) / 2, 4 - me % 2, me));
    let [left, right] = neighbours(world);
    world.send(&[1], right, 0).await?;
    copy.send(&[2], right, 0).await?;
    assert_eq!(copy.recv(vec![0], Any, Any).await?.0[0], 2);
    ring(&half).await?;
    collectives(&half).await?;
    collectives(&half.split(half.rank() / 3, 0).await?).await?;
    assert_eq!(world.recv(vec![0], left, 0).await?.0[0], 1);
    Ok(())
}

async fn refusals(world: &Communicator) -> Outcome {
    let [left, right] = neighbours(world);
    let error = world.send(vec![5], RANKS, 0).await.unwrap_err();
    assert_eq!(error.to_string(), "there is no rank 7: the communicator has 7, numbered from 0");
    assert_eq!(*error.into_buffer(), [5]);
    let error = world.recv(vec![6], -1, 0).await.unwrap_err();
    assert_eq!(
        (error.kind().clone(), error.into_buffer()[0]),
        (Kind::BadRank { rank: -1, size: RANKS }, 6)
    );
    for (send_tag, tag) in [(0, -2), (-2, 0)] {
        let mut error =
            world.sendrecv((vec![1], right, send_tag), (vec![7], left, tag)).await.unwrap_err();
        assert!(error.take_send_buffer::<f32>().is_none());
        assert_eq!(*error.take_send_buffer::<i32>().unwrap(), [1]);
        assert_eq!((error.kind().clone(), error.into_buffer()[0]), (Kind::BadTag { tag: -2 }, 7));
    }
    assert!(world.bcast(&mut [0], 9).await.is_err() && world.probe(9, 0).await.is_err());

    for sent in [3, LONG] {
        let mut error =
            world.sendrecv((pattern(sent, 0), right, 0), (vec![0; 2], left, 0)).await.unwrap_err();
        assert_eq!(*error.take_send_buffer::<i32>().unwrap(), pattern(sent, 0));
        assert_eq!(*error.kind(), Kind::Truncated { sent, capacity: 2 });
        assert_eq!(error.into_buffer().capacity(), 2);
        let error = world
            .sendrecv((pattern(sent, 0), right, 0), (vec![0.5_f32; sent], left, 0))
            .await
            .unwrap_err();
        assert_eq!(*error.kind(), Kind::WrongType { sender: left, expected: "f32" });
        assert_eq!(error.into_buffer()[0], 0.5);
    }
    let uneven = world.alltoall(&[0; 8]).await.unwrap_err();
    assert_eq!(uneven.to_string(), "alltoall: 8 elements cannot be shared equally by 7 ranks");
    Ok(())
}

/// The arguments of a collective, which is named by its position in [`call`].
#[derive(Clone, Copy)]
struct Call {
    collective: usize,
    root: usize,
    len: usize,
}

const COLLECTIVES: [&str; 8] =
    ["bcast", "reduce", "gather", "scatter", "allreduce", "alltoall", "barrier", "split"];

/// Makes a call with elements of type `T`, and checks that a failure leaves them alone.
async fn call<T>(world: &Communicator, Call { collective, root, len }: Call) -> Outcome
where
    T: charmeuse::Plain + From<u8> + PartialEq,
    reduce::Sum: reduce::Reducer<Vec<T>>,
{
    let own = vec![T::from(world.rank() as u8); len];
    let mut values = own.clone();
    let outcome = match COLLECTIVES[collective] {
        "bcast" => world.bcast(&mut values, root).await,
        "reduce" => world.reduce(own.clone(), reduce::Sum, root).await.map(drop),
        "gather" => world.gather(&own, root).await.map(drop),
        "scatter" => world.scatter(&own, root).await.map(drop),
        "allreduce" => world.allreduce(own.clone(), reduce::Sum).await.map(drop),
        "alltoall" => world.alltoall(&own).await.map(drop),
        "barrier" => world.barrier().await,
        _ => world.split(0, 0).await.map(drop),
    };
    assert!(outcome.is_ok() || values == own);
    outcome
}

/// One rank differs from the rest in one way. Every rank must get the error, and be able to go on.
async fn disagreements(world: &Communicator) -> Outcome {
    for (collective, name) in COLLECTIVES.into_iter().enumerate() {
        let (has_root, has_data) = (collective < 4, collective < 6);
        for (odd_rank, root) in [(0, 0), (3, 0), (4, 4), (6, 5)] {
            let (usual, is_odd) = (Call { collective, root, len: RANKS }, world.rank() == odd_rank);
            let mut variants =
                vec![(Call { collective: (collective + 1 + odd_rank) % 8, ..usual }, "has called")];
            if has_root {
                variants.push((Call { root: (odd_rank + 1) % RANKS, ..usual }, "the root"));
                variants.push((
                    Call { root: 9, ..usual },
                    if is_odd { "no rank 9" } else { "the root 9" },
                ));
            }
            match name {
                "scatter" if odd_rank == root => {
                    variants.push((Call { len: 8, ..usual }, "equally"))
                }
                "scatter" | "barrier" | "split" => {}
                _ => variants.push((Call { len: 2 * RANKS, ..usual }, "14")),
            }
            for (odd, phrase) in variants {
                let error =
                    call::<u32>(world, if is_odd { odd } else { usual }).await.expect_err(name);
                assert!(error.to_string().contains(phrase), "{name}: no {phrase:?} in {error}");
            }
            if has_data {
                let outcome = if is_odd {
                    call::<f32>(world, usual).await
                } else {
                    call::<u32>(world, usual).await
                };
                let error = outcome.expect_err(name);
                let Kind::WrongType { sender, .. } = *error.kind() else {
                    panic!("{name}: {error}")
                };
                assert_eq!(sender == odd_rank, !is_odd, "{name}: {error}");
            }
            call::<u32>(world, usual).await?;
        }
    }
    // Each rank takes itself for the root, so that none would wait for data.
    world.bcast(&mut [0], world.rank()).await.expect_err("the roots differ");
    let overflow = world.reduce(100_u8, reduce::Sum, 2).await.unwrap_err();
    assert_eq!(overflow.to_string(), "reduce: the sum overflows");
    Ok(())
}

/// Starts a call that must wait, and returns its future.
async fn begin<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await.is_pending());
    call
}

async fn fail(cx: &AsyncCx<Ranker>, fault: &str) -> Outcome {
    let world = cx.world();
    let [left, right] = neighbours(&world);
    match (fault, world.rank()) {
        ("all-receive", _) => _ = world.recv(vec![0], left, 7).await?,
        ("all-send", _) => _ = world.send(pattern(LONG, 0), right, 7).await?,
        ("astray", 1) => _ = world.allreduce(1, reduce::Sum).await?,
        ("astray", _) => world.barrier().await?,
        ("absent", 0) => {}
        ("absent", _) => world.bcast(&mut [0], 1).await?,
        ("dropped-split", 2) => {
            drop(begin(world.split(0, 0)).await);
            // A timer keeps the job from counting as stalled.
            cx.sleep(std::time::Duration::MAX).await;
        }
        ("dropped-split", _) => _ = world.split(0, 0).await?,
        ("dropped-gather", 0) => {
            // The others have called, so one poll takes the root past the check, to where it waits for the data.
            cx.quiescence().await;
            drop(begin(world.gather(&[0], 0)).await);
        }
        ("dropped-gather", _) => _ = world.gather(&[1], 0).await?,
        ("dropped-at-exit", 2) => {
            drop(begin(world.barrier()).await);
            cx.exit(7);
        }
        ("neglected", 6) => {
            let _split = begin(world.split(0, 0)).await;
            world.recv(vec![0], 0, 1).await?;
        }
        ("neglected", _) => {
            // Rank 6 calls first, and so leads the ranks of its PE.
            cx.quiescence().await;
            world.split(0, 0).await?;
        }
        ("overflow", _) => _ = world.allreduce(100_u8, reduce::Sum).await?,
        ("destroyed", 0) => _ = world.send(&[1], 6, 0).await?,
        ("destroyed", 6) => {
            world.probe(0, 0).await?;
            cx.destroy();
        }
        ("to-reinserted" | "from-reinserted", 0) => {
            world.sendrecv((&[1], 6, 0), (vec![0], 6, 0)).await?;
            cx.quiescence().await;
            cx.collection().at(6).insert();
            match fault {
                "to-reinserted" => _ = world.send(&[2], 6, 3).await?,
                _ => cx.collection().at(6).run("reinserted"),
            }
            cx.quiescence().await;
            passed().send(());
        }
        ("to-reinserted" | "from-reinserted", 6) => {
            world.sendrecv((&[1], 0, 0), (vec![0], 0, 0)).await?;
            cx.destroy();
        }
        ("reinserted", _) => _ = world.send(&[2], 0, 3).await?,
        ("unreceived", 0) => {
            world.send(&[1], 6, 4).await?;
            cx.on_quiescence(Callback::exit(0));
        }
        _ => {}
    }
    Ok(())
}
