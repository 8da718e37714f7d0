//! The table [`Tagged`]. Messages keep their order until they are matched, and finish in any.

use std::collections::{BTreeMap, VecDeque};

use super::network::{self, SimNetwork, SimTime};
use super::{Sim, with_network};
use crate::{Endpoint, OperationId, PeId, Reception, Result, Tagged};
use charmeuse_memory::{Buffer, SendBuffer};

pub(super) struct Message {
    data: SendBuffer<u8>,
    /// Unless it is a copy.
    sender: Option<PeId>,
}

type Post = (OperationId, Buffer<u8>);

pub(super) enum Event {
    Arrive(u64, Message),
    /// With no message, it was cancelled.
    Finish(Post, Option<Message>),
    Taken(SendBuffer<u8>),
}

#[derive(Default)]
pub(super) struct Node {
    /// When the last message for each PE and tag arrives, as far as that is still to come.
    arrivals: BTreeMap<(PeId, u64), SimTime>,
    messages: BTreeMap<u64, VecDeque<Message>>,
    posts: BTreeMap<u64, VecDeque<Post>>,
    received: VecDeque<Reception>,
    taken: u64,
}

fn take<T>(queues: &mut BTreeMap<u64, VecDeque<T>>, tag: u64, position: usize) -> Option<T> {
    let mut queue = queues.remove(&tag)?;
    let taken = queue.remove(position);
    queues.extend((!queue.is_empty()).then_some((tag, queue)));
    taken
}

fn finish(network: &mut SimNetwork, me: PeId, post: Post, message: Option<Message>) -> Result<()> {
    network.dispatch(me, network::Event::Tagged(Event::Finish(post, message)))
}

/// Returns a source that is done with.
pub(super) fn happen(
    network: &mut SimNetwork,
    me: PeId,
    event: Event,
) -> Result<Option<SendBuffer<u8>>> {
    let node = &mut network.node(me).tags;
    match event {
        Event::Arrive(tag, message) => match take(&mut node.posts, tag, 0) {
            Some(post) => finish(network, me, post, Some(message))?,
            None => node.messages.entry(tag).or_default().push_back(message),
        },
        Event::Finish((id, mut sink), message) => {
            let sent = message.as_ref().map(|message| message.data.len());
            if let Some((message, room)) = message.as_ref().zip(sink.get_mut(..sent.unwrap_or(0))) {
                room.copy_from_slice(&message.data);
            }
            node.received.push_back(Reception { id, sink, sent });
            if let Some(Message { data, sender: Some(sender) }) = message {
                network.dispatch(sender, network::Event::Tagged(Event::Taken(data)))?;
            }
        }
        Event::Taken(source) => {
            node.taken += 1;
            return Ok(Some(source));
        }
    }
    Ok(None)
}

fn send(network: &mut SimNetwork, me: PeId, to: PeId, tag: u64, message: Message) -> Result<()> {
    let now = network.now;
    let arrivals = &mut network.node(me).tags.arrivals;
    if arrivals.len().is_power_of_two() {
        arrivals.retain(|_, time| *time > now);
    }
    let earliest = arrivals.get(&(to, tag)).copied().unwrap_or_default();
    let event = network::Event::Tagged(Event::Arrive(tag, message));
    let due = network.dispatch_after(earliest, to, event)?;
    network.node(me).tags.arrivals.insert((to, tag), due);
    Ok(())
}

impl Tagged for Sim {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let message = Message { data: bytes.into(), sender: None };
        with_network(at, |network, me| send(network, me, to, tag, message))
    }

    fn send(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, data: SendBuffer<u8>) -> Result<()> {
        with_network(at, |network, me| {
            send(network, me, to, tag, Message { data, sender: Some(me) })
        })
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        with_network(at, |network, me| network.node(me).tags.taken)
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        with_network(at, |network, me| {
            let node = &mut network.node(me).tags;
            match take(&mut node.messages, tag, 0) {
                Some(message) => return finish(network, me, (id, sink), Some(message)),
                None => node.posts.entry(tag).or_default().push_back((id, sink)),
            }
            Ok(())
        })
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        with_network(at, |network, me| {
            let posts = &mut network.node(me).tags.posts;
            let place = (posts.iter())
                .find_map(|(&tag, queue)| Some((tag, queue.iter().position(|post| post.0 == id)?)));
            let post = place.and_then(|(tag, position)| take(posts, tag, position));
            post.map_or(Ok(()), |post| finish(network, me, post, None))
        })
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        with_network(at, |network, me| network.node(me).tags.received.pop_front())
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        with_network(at, |network, me| {
            let messages = network.node(me).tags.messages.iter();
            messages
                .flat_map(|(&tag, queue)| queue.iter().map(move |it| (tag, it.data.len())))
                .collect()
        })
    }
}
