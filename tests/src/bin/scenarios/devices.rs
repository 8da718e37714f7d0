//! Device memory in entries and on channels, between the elements of an array.

use std::time::Duration;

use charmeuse::completion::{AsFuture, wait_all};
use charmeuse::device::{Anywhere, Backend, Device, DeviceBuffer, DeviceSendBuffer, Queue};
use charmeuse::field::ndarray::Array2;
use charmeuse::field::{CopyOptions, Field, FieldError, ReadOnly, ReadWrite, Status};
use charmeuse::prelude::*;
use charmeuse::{Channel, One, TransferErrorKind};

use crate::devices_ci::{self, HaulierProxy};
use crate::{heap, passed, pattern, slow};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Own = AsyncCx<Haulier>;

/// In elements: what goes in one piece between processes.
const CHUNK: usize = 1 << 18;
const LENS: [usize; 6] = [0, 1, 2048, 2049, CHUNK + 1, 5 * CHUNK];

pub fn start(name: &str, pes: usize) {
    HaulierProxy::create(if name == "broadcast" { 2 * pes + 1 } else { 2 }).run(name);
}

pub struct Haulier;

/// As [`pattern`], but quick to make at any length.
fn cargo(len: usize, seed: usize) -> Vec<i32> {
    let mut values = pattern(1009, seed).repeat(len.div_ceil(1009));
    values.truncate(len);
    values
}

fn other(cx: &Cx<Haulier>) -> HaulierProxy<One> {
    cx.collection().at(1 - cx.index())
}

/// On the device of `queue`, or else on the host.
fn placed(queue: Option<&Queue>, values: Vec<i32>) -> Result<DeviceBuffer<i32>> {
    Ok(match queue {
        Some(queue) => queue.upload(&values)?,
        None => Buffer::from(values).anywhere(),
    })
}

async fn loaded(cx: &Own, round: usize) -> DeviceBuffer<i32> {
    cx.when().load().with_refnum(round).await.2
}

impl devices_ci::HaulierEntries for Haulier {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, name: String) -> Result {
        let queue = &cx.device()?.new_queue()?;
        match &*name {
            "paths" => paths(cx, queue).await?,
            "broadcast" => broadcast(cx, queue).await?,
            "capacity" => capacity(cx, queue).await?,
            "crowd" => crowd(cx, queue).await?,
            "fields" => fields(cx, queue).await?,
            "kernels" => kernels(cx, queue).await?,
            "unfinished" if cx.index() == 0 => unfinished(queue)?,
            "untracked" if cx.index() == 0 => untracked(queue)?,
            "unfinished" | "untracked" => {}
            "channel" => channel(cx, queue).await?,
            "direct" => staging(cx, queue, 0..1 << 19).await?,
            "staged" => staging(cx, queue, 1 << 20..16 << 20).await?,
            "mixed" => return mixed(cx, queue),
            fault => return fail(cx, queue, fault).await,
        }
        cx.barrier(passed());
        Ok(())
    }

    #[entry(post)]
    fn load(&mut self, _cx: &Cx<Self>, post: &mut Post, round: i32, _n: usize) {
        post.match_buffer(0, round);
    }

    #[entry(tag(first = 1, second = 2, third = 3))]
    fn mixed(
        &mut self,
        cx: &Cx<Self>,
        first: DeviceBuffer<i32>,
        view: &[i32],
        second: Buffer<i32>,
        third: DeviceBuffer<i32>,
    ) -> Result {
        let all = [&first.download()?, view, &second, &third.download()?];
        assert_eq!(all, [cargo(9000, 1), cargo(300, 2), cargo(400, 3), cargo(3, 4)]);
        cx.barrier(passed());
        Ok(())
    }

    #[entry(tag(values = 0))]
    fn hosted(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) {
        panic!("{values:?} came");
    }
}

/// From and to the host, the PE's device and another, posted early and late, at each length.
async fn paths(cx: &Own, queue: &Queue) -> Result {
    let foreign = Device::open(Backend::Host, 0)?.new_queue()?;
    let places = [None, Some(queue), Some(&foreign)];
    let ends =
        [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 1)].map(|(a, b)| (places[a], places[b]));
    let cases = ends.into_iter().flat_map(|ends| LENS.map(|len| (ends, len)));
    for (round, ((from, to), len)) in cases.enumerate() {
        let is_late = (round + round / LENS.len()) % 2 == 1;
        if cx.index() == 0 {
            let (sent, source) = Callback::future();
            let buffer = DeviceSendBuffer::from(placed(from, cargo(len + 1, round))?);
            other(cx).load(round as i32, len, buffer.when_sent(sent));
            let source = DeviceBuffer::try_from(source.await).expect("it is not shared");
            assert_eq!((source.len(), source.as_host().is_none()), (len + 1, from.is_some()));
            continue;
        }
        if is_late {
            cx.quiescence().await;
        }
        cx.post_buffer(placed(to, vec![-1; len + 2])?, round);
        let mut values = loaded(cx, round).await;
        assert_eq!((values.len(), values.as_device().map(|it| it.queue())), (len, to));
        values.set_len(len + 2);
        assert!(values.download()? == [cargo(len, round), vec![-1; 2]].concat(), "round {round}");
    }
    Ok(())
}

fn mixed(cx: &Own, queue: &Queue) -> Result {
    let [first, third] = [cargo(9000, 1), cargo(3, 4)].map(|values| queue.upload(&values));
    other(cx).mixed(first?, cargo(300, 2), cargo(400, 3), third?);
    let cancelled = cx.post_buffer(queue.upload(&[5])?, 9);
    assert_eq!(cx.cancel_post(cancelled).expect("nothing has met it").download()?, [5]);
    cx.post_buffer(queue.zeroed::<i32>(9000)?, 1);
    cx.post_buffer(Buffer::<i32>::zeroed(400), 2);
    cx.post_buffer(Buffer::<i32>::zeroed(3), 3);
    Ok(())
}

async fn broadcast(cx: &Own, queue: &Queue) -> Result {
    for (round, len) in [3, CHUNK + 5].into_iter().enumerate() {
        let (sent, source) = Callback::future();
        if cx.index() == 1 {
            let buffer = DeviceSendBuffer::from(queue.upload(&cargo(len, round))?);
            cx.collection().load(round as i32, len, buffer.when_sent(sent));
        }
        cx.post_buffer(placed((cx.index() % 3 < 2).then_some(queue), vec![0; len])?, round);
        assert!(loaded(cx, round).await.download()? == cargo(len, round));
        if cx.index() == 1 {
            assert_eq!(source.await.len(), len);
        }
    }
    Ok(())
}

async fn capacity(cx: &Own, queue: &Queue) -> Result {
    for (round, (len, room)) in [(5, 0), (5, 2), (2 * CHUNK, CHUNK + 1)].into_iter().enumerate() {
        other(cx).load(round as i32, len, queue.upload(&cargo(len, round))?);
        cx.post_buffer(queue.zeroed::<i32>(room)?.truncating(), round);
        assert!(loaded(cx, round).await.download()? == cargo(room, round));
    }
    Ok(())
}

/// More transfers than go at once, which quiescence waits for.
async fn crowd(cx: &Own, queue: &Queue) -> Result {
    let mut field = Field::<i32, _>::new(queue, (100, 2100))?;
    field.sync_device(ReadWrite)?;
    for round in 0..100 {
        other(cx).load(round as i32, 2100, Buffer::from(cargo(2100, round)).anywhere());
        cx.post_buffer(field.lend(round..=round)?, round);
    }
    cx.quiescence().await;
    for round in 0..100 {
        let mut arrival = std::pin::pin!(cx.when().load().with_refnum(round).into_future());
        let poll =
            |context: &mut std::task::Context<'_>| arrival.as_mut().poll(context).is_ready().into();
        assert!(std::future::poll_fn(poll).await, "round {round} was under way at quiescence");
    }
    let rows = field.blocks()?.enumerate();
    assert!(rows.into_iter().all(|(round, row)| row.to_vec() == cargo(2100, round)));
    Ok(())
}

/// Each sends its first row into the other's last, from and to each side.
async fn fields(cx: &Own, queue: &Queue) -> Result {
    for round in 0..4 {
        let rows = |seed| Array2::from_shape_vec((3, 3000), cargo(9000, seed));
        let mut field = Field::from_array(queue, rows(cx.index())?)?;
        let is_on_device = round >> cx.index() & 1 == 1;
        if is_on_device {
            field.sync_device(ReadOnly)?;
        }
        let (sent, source) = Callback::future();
        other(cx).load(round as i32, 3000, field.share(..1)?.when_sent(sent));
        cx.post_buffer(field.lend(2..)?, round);
        assert_eq!(
            field.status(),
            if is_on_device { Status::DeviceFresh } else { Status::HostFresh }
        );
        assert_eq!(field.sync_host(ReadOnly), Err(FieldError::Lent));
        drop((source.await, loaded(cx, round).await));

        let mut expected = rows(cx.index())?;
        expected.row_mut(2).assign(&rows(1 - cx.index())?.row(0));
        assert!(field.get_host_data(ReadOnly)? == expected);
        assert_eq!(field.statistics().to_host.transfers, u64::from(is_on_device));

        field.sync_device_force(CopyOptions::new().queue(queue))?;
        assert_eq!(field.set_device_fresh(), Err(FieldError::CopyPending));
        queue.when_done(AsFuture).await;
        field.set_device_fresh()?;
    }
    Ok(())
}

/// A transfer comes after the kernels at both its ends.
async fn kernels(cx: &Own, queue: &Queue) -> Result {
    let channel = cx.device_channel(other(cx), 0, queue.device());
    for (round, delays) in [[30, 0], [0, 30], [30, 0], [0, 30]].into_iter().enumerate() {
        let mut buffer = queue.zeroed::<i32>(CHUNK + 1)?;
        let (view, delay) = (buffer.as_device_mut().expect("it is there"), delays[cx.index()]);
        slow::fill(view, 7 + cx.index() as i32, Duration::from_millis(delay));
        let values = match (cx.index(), round < 2) {
            (0, true) => {
                other(cx).load(round as i32, CHUNK + 1, buffer);
                None
            }
            (0, false) => {
                channel.send(buffer, 0, ());
                None
            }
            (_, true) => {
                cx.post_buffer(buffer, round);
                Some(loaded(cx, round).await)
            }
            (_, false) => Some(channel.recv(buffer, 0, AsFuture).await?),
        };
        if let Some(values) = values {
            assert!(values.download()? == vec![7; CHUNK + 1], "round {round}");
        }
        cx.world().barrier().await?;
    }
    Ok(())
}

/// With a driver whose `clFinish` fails at once, a download must still outlast its copy, which writes to
/// a vector that the error frees.
fn unfinished(queue: &Queue) -> Result {
    let mut buffer = queue.zeroed::<i32>(CHUNK)?;
    let kernel = slow::fill_with_opencl(
        buffer.as_device_mut().expect("it is there"),
        7,
        Duration::from_millis(100),
    );
    assert!(buffer.download().unwrap_err().to_string().contains("CL_OUT_OF_RESOURCES"));
    assert_eq!(kernel.command_execution_status()?.0, opencl3::event::CL_COMPLETE);
    Ok(())
}

/// With a driver that fails the kernel within `clFinish`. PoCL then reports success, and NVIDIA's the failure.
fn untracked(queue: &Queue) -> Result {
    let mut buffer = queue.zeroed::<i32>(1)?;
    // PoCL 3.1 crashes on a failed command whose event has been released.
    std::mem::forget(slow::fill_with_opencl(
        buffer.as_device_mut().expect("it is there"),
        7,
        Duration::MAX,
    ));
    let error = queue.finish().unwrap_err().to_string();
    let is_nvidia = queue.device().to_string().contains("NVIDIA");
    let cause = if is_nvidia { "CL_OUT_OF_RESOURCES" } else { "a command ended with status -" };
    assert!(error.contains(cause), "{error}");
    assert!(buffer.download().is_err());
    Ok(())
}

/// Buffers on the host need not wait for a queue, but must not overtake those that do.
async fn channel(cx: &Own, queue: &Queue) -> Result {
    let channel: Channel<i32, Anywhere> = cx.device_channel(other(cx), 0, queue.device());
    let place = |turn: usize| (turn % 3 < 2).then_some(queue);
    for is_late in [false, true] {
        let mut sends = Vec::new();
        let mut send = || {
            LENS.into_iter().enumerate().try_for_each(|(turn, len)| {
                let buffer = placed(place(turn + 1), cargo(len, turn))?;
                sends.push(channel.send(buffer, 4, AsFuture));
                Result::Ok(())
            })
        };
        if is_late {
            send()?;
            cx.quiescence().await;
        }
        let receive =
            |(turn, len)| Ok(channel.recv(placed(place(turn), vec![0; len + 1])?, 4, AsFuture));
        let receives = LENS.into_iter().enumerate().map(receive).collect::<Result<Vec<_>>>()?;
        if !is_late {
            cx.quiescence().await;
            send()?;
        }
        for (turn, values) in wait_all(receives).await.into_iter().enumerate() {
            assert!(values?.download()? == cargo(LENS[turn], turn), "turn {turn}");
        }
        wait_all(sends).await;
    }
    let short = channel.send(placed(None, vec![1])?, 5, AsFuture);
    cx.quiescence().await;
    assert!(!short.is_ready());
    cx.world().barrier().await?;
    channel.recv(queue.zeroed(1)?, 5, AsFuture).join(short).await.0?;

    channel.send(queue.upload(&[1, 2, 3])?, 0, ());
    let error = channel.recv(queue.zeroed(2)?, 0, AsFuture).await.unwrap_err();
    assert_eq!(*error.kind(), TransferErrorKind::Truncated { sent: 3, capacity: 2 });
    assert!(error.into_buffer().as_device().is_some());
    Ok(())
}

/// What a process keeps after 32 MiB have crossed is the pinned memory that they went through.
async fn staging(cx: &Own, queue: &Queue, bytes: std::ops::Range<usize>) -> Result {
    let channel = cx.device_channel(other(cx), 0, queue.device());
    let mut buffer = queue.zeroed::<i32>(32 * CHUNK)?;
    cx.world().barrier().await?;
    let before = heap::live_bytes();
    if cx.index() == 0 {
        let (sent, source) = Callback::future();
        other(cx).load(0, 32 * CHUNK, DeviceSendBuffer::from(buffer).when_sent(sent));
        buffer = channel.send(source.await, 0, AsFuture).await.try_into().expect("it is back");
    } else {
        cx.post_buffer(buffer, 0);
        buffer = channel.recv(loaded(cx, 0).await, 0, AsFuture).await?;
    }
    let kept = heap::live_bytes().saturating_sub(before);
    // The other end may share this heap, and must not free its buffer first.
    cx.world().barrier().await?;
    assert!(bytes.contains(&kept) && buffer.len() == 32 * CHUNK, "{kept} bytes were kept");
    Ok(())
}

async fn fail(cx: &Own, queue: &Queue, fault: &str) -> Result {
    let (is_first, three) = (cx.index() == 0, queue.upload(&[1, 2, 3])?);
    match fault {
        "hosted" if is_first => other(cx).hosted(vec![1]),
        "hosted" => _ = cx.post_buffer(three, 0),
        "too-long" if is_first => other(cx).load(0, 3, three),
        "too-long" => _ = cx.post_buffer(queue.zeroed::<i32>(2)?, 0),
        "unposted" if is_first => other(cx).load(4, 3, three),
        "unreceived" => {
            _ = cx.device_channel(other(cx), 0, queue.device()).send(three, 0, AsFuture).await
        }
        "foreign" => {
            cx.device_channel(other(cx), 0, &Device::open(Backend::Host, 0)?).send(three, 0, ())
        }
        "plain" if is_first => _ = cx.channel::<i32, _>(other(cx), 0),
        "plain" => _ = cx.device_channel::<i32, _>(other(cx), 0, queue.device()),
        "trap-wait" | "trap-idle" => {
            slow::trap(queue);
            if fault == "trap-idle" {
                // The stream then has no work left, and only its failure tells it from one that is done.
                assert!(queue.finish().is_err());
            }
            queue.when_done(AsFuture).await;
        }
        "trap-send" | "trap-post" => {
            let buffer = queue.zeroed::<i32>(CHUNK)?;
            if is_first == (fault == "trap-send") {
                slow::trap(queue);
            }
            match is_first {
                true => other(cx).load(0, CHUNK, buffer),
                false => _ = cx.post_buffer(buffer, 0),
            }
            // Freeing this would wait for the kernel, and so would keep the PE from the transfer.
            std::mem::forget(three);
            panic!("{:?} came", loaded(cx, 0).await);
        }
        "exit" => {
            for round in 0..3 {
                other(cx).load(round, 5 * CHUNK, queue.zeroed(5 * CHUNK)?);
                cx.post_buffer(queue.zeroed::<i32>(5 * CHUNK)?, round + 1);
            }
            cx.device_channel(other(cx), 0, queue.device()).recv(three, 0, ());
            loaded(cx, 1).await;
            cx.exit(7);
        }
        _ => assert!(fault == "unposted", "no scenario {fault}"),
    }
    Ok(())
}
