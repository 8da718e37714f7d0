//! One-sided access, and the ways that it completes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse::completion::{AsCall, AsFuture, Eager, Eventual, Promise, wait_all};
use charmeuse::prelude::*;
use charmeuse::rma::*;
use charmeuse::{Plain, TransferError, TransferErrorKind as Kind};

use crate::{Outcome, heap, passed, pattern, rma_ci};

pub const ACCESSORS: usize = 4;

/// It keeps its segments until the job ends, when others may still be using them.
pub struct Accessor(Vec<Box<dyn std::any::Any>>);

type Own = AsyncCx<Accessor>;

impl rma_ci::AccessorEntries for Accessor {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, name: String) -> Outcome {
        match &*name {
            "copies" => copies(cx).await?,
            "completions" => completions(cx).await?,
            "events" => events(cx).await?,
            "chains" => chains(cx).await?,
            "atomics" => atomics(cx).await?,
            "refusals" => refusals(cx).await?,
            "freeing" => freeing(cx).await?,
            "direct" => direct(cx).await?,
            "crowd" => crowd(cx).await?,
            "heirloom" => heirloom(cx).await?,
            "lean" => lean(cx).await?,
            "quiescence" => quiescence(cx).await?,
            "huge" => _ = Segment::<u64>::zeroed(1 << 57),
            "exit" => return exit(cx).await,
            _ => rput(1, share::<u8>(cx, 1).await?[0], AsCall(|()| panic!("boom")))?,
        }
        cx.barrier(passed());
        Ok(())
    }
}

/// Pointers to a new segment of each accessor.
async fn share<T: Plain>(cx: &Own, len: usize) -> Result<Vec<GlobalPtr<T>>, TransferError> {
    let segment = Segment::zeroed(len);
    let pointer = segment.ptr();
    cx.with(|this| this.0.push(Box::new(segment)));
    cx.world().allreduce(pointer, reduce::Set).await
}

fn should_be_local(cx: &Own, pe: usize) -> bool {
    let is_apart =
        |word: String| ["+sim", "with-sockets", "tcp,self", "ofi", "+endpoints"].contains(&&*word);
    let is_neighbour = pe / (cx.pe_count() / cx.process_count()) == cx.process();
    is_neighbour || !std::env::args().chain(std::env::var("UCX_TLS")).any(is_apart)
}

async fn copies(cx: &Own) -> Outcome {
    const ROOM: usize = 300_001;
    let (all, me) = (share::<u8>(cx, ACCESSORS * ROOM).await?, cx.index());
    let bytes =
        |len| Vec::from_iter((0..251).map(|at| (at + me + len) as u8)).repeat(len / 251 + 1);
    for mine in all.iter().map(|whole| whole.at(me * ROOM).take(ROOM)) {
        for (at, len) in [(3, 0), (1, 1), (5, 8), (2, 21), (0, 8192), (7, 9000), (1, ROOM - 1)] {
            let expected = &bytes(len)[..len];
            match len % 2 {
                0 => rput_slice(expected, mine.at(at), AsFuture)?.await,
                _ => rput_buffer(expected, mine.at(at), Eager(AsFuture))?.await,
            }
            let buffer = Buffer::zeroed(len);
            let address = buffer.address();
            let got = rget_buffer(mine.at(at), buffer, AsFuture)?.await;
            assert!(*got == *expected && got.address() == address, "{len} bytes at {at}");
        }
    }
    cx.world().barrier().await?;
    for owner in 0..ACCESSORS {
        assert_eq!(rget(all[me].at(owner * ROOM + 1), AsFuture)?.await, (owner + ROOM - 1) as u8);
    }

    let grids = share::<[f32; 3]>(cx, 50).await?;
    let (right, mut grid) = (grids[(me + 1) % ACCESSORS], Region::zeroed([50, 2]));
    grid.as_mut_slice().unwrap().iter_mut().step_by(2).for_each(|cell| *cell = [me as f32; 3]);
    rput_buffer(grid.share((.., 0)).unwrap(), right, AsFuture)?.await;
    drop(rget_buffer(right, grid.lend((.., 1)).unwrap(), AsFuture)?.await);
    assert_eq!(grid.as_mut_slice().unwrap(), [[me as f32; 3]; 100]);
    assert_eq!(Segment::from_slice(&[1_u16, 2, 3]).to_vec(), [1, 2, 3]);
    Ok(())
}

async fn completions(cx: &Own) -> Outcome {
    for cell in share::<u64>(cx, ACCESSORS).await?.into_iter().map(|all| all.at(cx.index())) {
        let is_local = should_be_local(cx, cell.pe());
        let eager = rput(1, cell, Eager(AsFuture))?;
        assert_eq!((eager.is_ready(), cell.is_local()), (is_local, is_local));
        eager.await;
        let (deferred, eager) = (rget(cell, AsFuture)?, rget(cell, Eager(AsFuture))?);
        assert_eq!((deferred.is_ready(), eager.is_ready()), (false, is_local));
        assert_eq!(deferred.join(eager).await, (1, 1));

        let promise = Promise::new();
        rput(2, cell, Eager(&promise))?;
        atomic::add(cell, 0, Eager(&promise))?;
        assert_eq!(promise.pending(), if is_local { 0 } else { 2 });
        rput(2, cell, &promise)?;
        assert_eq!(promise.pending(), if is_local { 1 } else { 3 });
        promise.finish().await;
        assert!(Promise::new().finish().is_ready());

        let (calls, (callback, reply)) = (Rc::new(RefCell::new(Vec::new())), Callback::future());
        let note = |label| {
            let calls = calls.clone();
            AsCall(move |value: u64| calls.borrow_mut().push((label, value)))
        };
        rget(cell, note("deferred"))?;
        rget(cell, Eager(note("eager")))?;
        assert_eq!(calls.borrow()[..], [("eager", 2)][..usize::from(is_local)]);
        rget(cell, callback)?;
        assert_eq!(reply.await, 2);
        while calls.borrow().len() < 2 {
            rget(cell, AsFuture)?.await;
        }
        assert!(calls.borrow().contains(&("deferred", 2)));
    }
    Ok(())
}

async fn events(cx: &Own) -> Outcome {
    const LEN: usize = 5000;
    let (all, me) = (share::<i32>(cx, LEN).await?, cx.index());
    let (right, left) = ((me + 1) % ACCESSORS, (me + ACCESSORS - 1) % ACCESSORS);
    let (source, landed) =
        (SendBuffer::from(pattern(LEN, me)), cx.collection().at(right).callbacks().landed());
    let (address, events) = (source.address(), Events::new().remote(landed, me as i32));
    let (returned, done) =
        rput_buffer(source, all[right], events.source(Eager(AsFuture)).operation(AsFuture))?;
    assert_eq!((returned.is_ready(), done.is_ready()), (all[right].is_local(), false));
    let mut source = Buffer::try_from(returned.await).unwrap();
    source.fill(0);
    assert_eq!((source.address(), cx.when().landed().await), (address, left as i32));
    assert_eq!(*rget_buffer(all[me], source, AsFuture)?.await, pattern(LEN, left));
    done.await;
    Ok(())
}

/// Each link is followed, or dropped, without a frame on the stack.
async fn chains(cx: &Own) -> Outcome {
    const LINKS: u64 = 30_000;
    let cell = share::<u64>(cx, 1).await?[0];
    let add = move |_| atomic::fetch_add(cell, 1, AsFuture).unwrap();
    let first = atomic::fetch_add(cell, 1, AsFuture)?.and_then(add).then(|before| before > 0);
    assert!(first.await && wait_all((0..3).map(add)).await.len() == 3);
    if cx.index() == 0 {
        let chain = |start: Eventual<u64>| {
            (0..LINKS)
                .fold(start, |sum, _| sum.join(Eventual::ready(1)).then(|(sum, one)| sum + one))
        };
        assert_eq!(chain(rget(cell, AsFuture)?.then(|_| 0)).await, LINKS);
        let never = cx.world().irecv(vec![0_u8], 0, 0).then(|_| 0);
        assert!(chain(never).into_ready().is_err());
    }
    Ok(())
}

async fn atomics(cx: &Own) -> Outcome {
    const EACH: i64 = 700;
    let (words, world) = (share::<i64>(cx, 4).await?[1], cx.world());
    let [counter, bits, lock, guarded] = [0, 1, 2, 3].map(|at| words.at(at));
    let halves = share::<u32>(cx, 2).await?[2];
    let (promise, mut tickets) = (Promise::new(), Vec::new());
    for _ in 0..EACH {
        tickets.push(atomic::fetch_add(counter, 1, Eager(AsFuture))?);
        atomic::add(halves, u32::MAX, &promise)?;
        atomic::add(halves.at(1), 2, Eager(&promise))?;
    }
    atomic::xor(bits, 3 << cx.index(), &promise)?;
    let (tickets, ()) = wait_all(tickets).join(promise.finish()).await;
    for _ in 0..10 {
        while atomic::compare_swap(lock, 0, -1, AsFuture)?.await != 0 {}
        let count = rget(guarded, AsFuture)?.await;
        rput(count + 1, guarded, AsFuture)?.await;
        atomic::store(lock, 0, AsFuture)?.await;
    }
    let (mut all, total) =
        (world.allreduce(tickets, reduce::Concat).await?, EACH * ACCESSORS as i64);
    all.sort_unstable();
    assert!(all.into_iter().eq(0..total));
    assert_eq!(atomic::fetch_xor(bits, 0, AsFuture)?.await, 1 << ACCESSORS | 1);
    assert_eq!(atomic::load(guarded, AsFuture)?.await, 10 * ACCESSORS as i64);
    assert_eq!(atomic::compare_swap(halves, 1, 9, AsFuture)?.await, -total as u32);
    assert_eq!(atomic::load(halves.at(1), AsFuture)?.await, 2 * total as u32);
    Ok(())
}

async fn refusals(cx: &Own) -> Outcome {
    for whole in share::<u32>(cx, 10).await? {
        let beyond = |len, available| Kind::OutOfBounds { len, available };
        let called = Rc::new(Cell::new(false));
        let flag = called.clone();
        assert_eq!(
            *rput(1, whole.at(10), AsCall(move |()| flag.set(true))).unwrap_err().kind(),
            beyond(1, 0)
        );
        assert_eq!(*rget(whole.at(usize::MAX), AsFuture).unwrap_err().kind(), beyond(1, 0));
        assert_eq!(*rput_slice(&[1; 3], whole.take(4).at(2), ()).unwrap_err().kind(), beyond(3, 2));
        let error = rput_buffer(vec![7; 11], whole.take(99), ()).unwrap_err();
        assert_eq!((error.kind().clone(), &*error.into_buffer()), (beyond(11, 10), &[7; 11][..]));

        let odd = whole.cast::<u8>().at(2).cast::<u32>();
        let error = rget_buffer(odd, vec![8; 2], AsFuture).unwrap_err();
        assert_eq!(error.to_string(), "misaligned: byte 2 of a segment is no multiple of 4");
        assert_eq!(*error.into_buffer(), [8; 2]);
        let error = atomic::add(whole.at(1).cast::<u64>(), 1, ()).unwrap_err();
        assert_eq!(*error.kind(), Kind::Misaligned { offset: 4, align: 8 });
        assert_eq!(
            (&*rget_buffer(whole, vec![1; 10], AsFuture)?.await, called.get()),
            (&[0; 10][..], false)
        );
    }
    if cx.index() == 0 {
        let segment = Segment::<u8>::zeroed(1);
        // After the job and the owner comes the slot. Its deed is then another segment's.
        let mut bytes = postcard::to_stdvec(&segment.ptr()).unwrap();
        bytes[5] += 50;
        let forged: GlobalPtr<u8> = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(*rget(forged, AsFuture).unwrap_err().kind(), Kind::NoKey { pe: 0 });
    }
    Ok(())
}

/// Each round's segment is freed while the others write to it, and the next one takes its place.
async fn freeing(cx: &Own) -> Outcome {
    let (world, mut earlier) = (cx.world(), Vec::new());
    for round in 0..12 {
        let segment = (cx.index() == round % 2 * 3).then(|| Segment::<u64>::zeroed(3000));
        let pointers =
            world.allreduce(Vec::from_iter(segment.as_ref().map(Segment::ptr)), reduce::Concat);
        let pointer = pointers.await?[0];
        // These bytes have the deed, and must not bring the segment back.
        earlier.push(postcard::to_stdvec(&pointer).unwrap());
        if let Some(segment) = segment {
            world.barrier().await?;
            let (callback, freed) = Callback::future();
            segment.free(callback);
            assert!(!pointer.is_local());
            freed.await;
        } else {
            assert_eq!(rget(pointer.at(2999), AsFuture)?.await, 0);
            world.barrier().await?;
            while rput_slice(&[1; 3000], pointer, ()).is_ok()
                && let Ok(added) = atomic::add(pointer, 1, AsFuture)
            {
                added.await;
            }
        }
        world.barrier().await?;
        for bytes in &earlier {
            let stale: GlobalPtr<u64> = postcard::from_bytes(bytes).unwrap();
            let error = rput_buffer(vec![5], stale, ()).unwrap_err();
            assert_eq!(
                (error.kind().clone(), error.into_buffer()[0]),
                (Kind::Dangling { pe: stale.pe() }, 5)
            );
        }
    }
    Ok(())
}

async fn direct(cx: &Own) -> Outcome {
    const LEN: usize = 4000;
    let (me, world) = (cx.index(), cx.world());
    let segment = Segment::<i32>::zeroed(3 * LEN);
    let part = |number: usize| {
        let callback = cx.proxy().callbacks().moved().with_refnum(number);
        Descriptor::new(segment.ptr().at(number * LEN).take(LEN), callback)
    };
    let [source, got, _] = [0, 1, 2].map(part);
    let all = world.allreduce([0, 1, 2].map(part), reduce::Set).await?;
    let (right, left) = ((me + 1) % ACCESSORS, (me + ACCESSORS - 1) % ACCESSORS);
    for round in 0..3 {
        rput_buffer(pattern(LEN, me + round), source.ptr(), AsFuture)?.await;
        world.barrier().await?;
        got.get(&all[right][0])?;
        source.put(&all[right][2])?;
        for number in [0, 0, 1, 2] {
            cx.when().moved().with_refnum(number).await;
        }
        assert_eq!(
            segment.to_vec()[LEN..],
            [pattern(LEN, right + round), pattern(LEN, left + round)].concat()
        );
    }
    let short = Descriptor::new(got.ptr().take(5), Callback::ignore());
    assert_eq!(
        *short.get(&all[right][0]).unwrap_err().kind(),
        Kind::OutOfBounds { len: LEN, available: 5 }
    );
    world.barrier().await?;
    // Neither need be local, and the destination may be freed while the data is on its way.
    all[left][1].get(&all[right][0])?;
    for number in [0, 1] {
        cx.when().moved().with_refnum(number).await;
    }
    assert_eq!(segment.to_vec()[LEN..2 * LEN], pattern(LEN, (me + 2) % ACCESSORS + 2));
    let (doomed, (callback, moved)) = (Segment::zeroed(LEN), Callback::future());
    Descriptor::new(doomed.ptr(), callback)
        .get(&Descriptor::new(all[right][0].ptr(), Callback::ignore()))?;
    drop(doomed);
    moved.await;
    world.barrier().await
}

/// Each process has more segments than it may have files.
async fn crowd(cx: &Own) -> Outcome {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let segments = Vec::from_iter((0..200).map(|number| Segment::<usize>::from_slice(&[number])));
    let mine = Vec::from_iter(segments.iter().map(Segment::ptr));
    for pointers in cx.world().allreduce(mine, reduce::Set).await? {
        let values = pointers.into_iter().map(|pointer| rget(pointer, AsFuture).unwrap());
        assert!(wait_all(values).await.into_iter().eq(0..200));
    }
    cx.world().barrier().await
}

/// Drops the segments of an earlier job that had the same numbers.
async fn heirloom(cx: &Own) -> Outcome {
    thread_local!(static KEPT: std::cell::RefCell<[Option<Segment<u8>>; ACCESSORS]> = Default::default());
    let segment = Segment::from_slice(&[7]);
    let pointer = segment.ptr();
    drop(KEPT.with_borrow_mut(|kept| kept[cx.index()].replace(segment)));
    cx.quiescence().await;
    assert_eq!(rget(pointer, AsFuture)?.await, 7);
    Ok(())
}

async fn lean(cx: &Own) -> Outcome {
    for mine in
        share::<u64>(cx, 100 * ACCESSORS).await?.into_iter().map(|all| all.at(100 * cx.index()))
    {
        // The first use maps the segment.
        assert!(mine.is_local());
        let (promise, mut buffer, before) =
            (Promise::new(), Buffer::zeroed(100), heap::allocations());
        for round in 0..1000 {
            assert!(rput(round, mine, Eager(AsFuture))?.is_ready());
            rput_slice(&[round; 99], mine.at(1), Eager(&promise))?;
            atomic::add(mine, 1, Eager(&promise))?;
            rget(mine, Eager(AsCall(move |value| assert_eq!(value, round + 1))))?;
            buffer = rget_buffer(mine, buffer, Eager(AsFuture))?.then(|buffer| buffer).await;
        }
        promise.finish().await;
        assert_eq!((heap::allocations() - before, buffer[99]), (0, 999));
        rput(0, mine, AsFuture)?.await;
        assert!(heap::allocations() > before);
    }
    Ok(())
}

async fn quiescence(cx: &Own) -> Outcome {
    const EACH: usize = 600;
    let all = share::<u32>(cx, ACCESSORS * EACH + 1).await?;
    for (whole, at) in all.iter().flat_map(|whole| (0..EACH).map(move |at| (whole, at))) {
        rput(1, whole.at(cx.index() * EACH + at), ())?;
        atomic::add(whole.at(ACCESSORS * EACH), 1, ())?;
    }
    cx.quiescence().await;
    let mine = rget_buffer(all[cx.index()], vec![0; ACCESSORS * EACH + 1], AsFuture)?.await;
    assert_eq!(mine.iter().sum::<u32>() as usize, 2 * ACCESSORS * EACH);
    Ok(())
}

async fn exit(cx: &Own) -> Outcome {
    for whole in share::<u8>(cx, 1 << 20).await? {
        let source = SendBuffer::from(vec![1; 1 << 20]);
        for _ in 0..10 {
            rput_buffer(&source, whole, Events::new().source(AsCall(drop)))?;
            rget_buffer(whole, Buffer::zeroed(1 << 20), ())?;
            atomic::add(whole.cast::<u64>(), 1, ())?;
        }
    }
    cx.exit(7);
    Ok(())
}
