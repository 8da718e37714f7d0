//! Cases in which there are many ranks, or many messages between two ranks or on a channel.

use std::future::poll_fn;
use std::task::Poll;

use charmeuse::TransferError;
use charmeuse::completion::{AsFuture, in_completion_order, wait_all};
use charmeuse::prelude::*;
use charmeuse::ranks::{Any, Communicator};

use crate::growth::{self, PeerProxy};

pub struct Peer;

/// What the elements of a case do.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum Exchange {
    AnySource,
    AnyTag,
    Split,
    CompletionOrder,
    AbandonedProbes,
    Channel,
    Quiescences,
}

/// Runs an exchange of `size` messages.
pub async fn run(exchange: Exchange, size: usize) {
    let count = match exchange {
        Exchange::AnyTag | Exchange::Split => size,
        Exchange::Quiescences => 2 * size,
        _ => 2,
    };
    let (peers, (callback, finished)) = (PeerProxy::create(count), Callback::future());
    peers.run(exchange, size, callback);
    assert_eq!(finished.await, count);
    // A rank that has abandoned its probes stays, to show that it keeps nothing of them.
    if !matches!(exchange, Exchange::AbandonedProbes) {
        peers.retire();
    }
}

impl growth::PeerEntries for Peer {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Peer
    }

    #[entry]
    async fn run(
        cx: &AsyncCx<Self>,
        exchange: Exchange,
        size: usize,
        done: Callback<usize>,
    ) -> Result<(), TransferError> {
        let world = cx.world();
        match exchange {
            Exchange::AnySource => any_source(&world, size).await?,
            Exchange::AnyTag => any_tag(&world).await?,
            Exchange::Split => split(&world).await?,
            Exchange::CompletionOrder => completion_order(&world, size).await?,
            Exchange::AbandonedProbes => abandoned_probes(&world, size).await,
            Exchange::Channel => channel(cx, size).await?,
            Exchange::Quiescences => quiescences(cx, size).await?,
        }
        cx.contribute(1_usize, reduce::Sum, done);
        Ok(())
    }

    #[entry]
    fn retire(&mut self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

/// Rank 1 has all of rank 0's messages waiting, and asks for the newest first.
async fn any_source(world: &Communicator, size: usize) -> Result<(), TransferError> {
    for tag in (0..size).filter(|_| world.rank() == 0) {
        world.send(&[tag], 1, tag).await?;
    }
    world.barrier().await?;
    for tag in (0..size).rev().filter(|_| world.rank() == 1) {
        assert_eq!(*world.recv(vec![0_usize], Any, tag).await?.0, [tag]);
    }
    Ok(())
}

/// Rank 0 has a message of every rank waiting, and asks for the last rank's first.
async fn any_tag(world: &Communicator) -> Result<(), TransferError> {
    world.send(&[world.rank()], 0, 0).await?;
    world.barrier().await?;
    let senders = if world.rank() == 0 { world.size() } else { 0 };
    for from in (0..senders).rev() {
        assert_eq!(*world.recv(vec![0_usize], from, Any).await?.0, [from]);
    }
    Ok(())
}

async fn split(world: &Communicator) -> Result<(), TransferError> {
    let half = world.split(world.rank() % 2, 0).await?;
    assert_eq!(half.rank(), world.rank() / 2);
    assert_eq!(half.allreduce(1_usize, reduce::Sum).await?, half.size());
    Ok(())
}

/// Rank 1 has a receive posted for each of rank 0's messages, which come in the opposite order.
async fn completion_order(world: &Communicator, size: usize) -> Result<(), TransferError> {
    let tags = (0..size).filter(|_| world.rank() == 1);
    let receives = in_completion_order(tags.map(|tag| world.irecv(vec![0_usize], 0, tag)));
    world.barrier().await?;
    for tag in (0..size).rev().filter(|_| world.rank() == 0) {
        world.send(&[tag], 1, tag).await?;
    }
    for (tag, next) in (0..size).rev().zip(receives) {
        let (position, outcome) = next.await;
        assert_eq!((position, outcome?.0[0]), (tag, tag));
    }
    Ok(())
}

/// Begins many probes that no message fits, and drops the newest first.
async fn abandoned_probes(world: &Communicator, size: usize) {
    let mut probes = Vec::from_iter((0..size).map(|_| Box::pin(world.probe(Any, 0))));
    poll_fn(|context| {
        assert!(probes.iter_mut().all(|probe| probe.as_mut().poll(context).is_pending()));
        Poll::Ready(())
    })
    .await;
    probes.into_iter().rev().for_each(drop);
}

/// Each end makes all of its sends and then all of its receives, with the tags in the opposite order.
async fn channel(cx: &Cx<Peer>, size: usize) -> Result<(), TransferError> {
    let channel = cx.channel::<usize, _>(cx.collection().at(1 - cx.index()), 0);
    (0..size).for_each(|tag| channel.send(&[tag], tag, ()));
    let receives = (0..size).rev().map(|tag| channel.recv(vec![0], tag, AsFuture));
    for (tag, outcome) in (0..size).rev().zip(wait_all(receives).await) {
        assert_eq!(*outcome?, [tag]);
    }
    Ok(())
}

/// Rank 0 waits for quiescence `size` times, while a message waits in every rank and in its end of a channel.
async fn quiescences(cx: &Cx<Peer>, size: usize) -> Result<(), TransferError> {
    let world = cx.world();
    let (me, partner) = (world.rank(), world.size() - 1 - world.rank());
    let channel = cx.channel::<usize, _>(cx.collection().at(partner), 0);
    channel.send(&[me], 0, ());
    world.send(&[me], partner, 0).await?;
    for _ in (0..size).filter(|_| me == 0) {
        cx.quiescence().await;
    }
    world.barrier().await?;
    assert_eq!(*channel.recv(vec![0], 0, AsFuture).await?, [partner]);
    assert_eq!(*world.recv(vec![0_usize], partner, 0).await?.0, [partner]);
    Ok(())
}
