//! What a message costs, from its sending to the end of its entry.

use std::ops::Range;

use charmeuse::One;
use charmeuse::prelude::*;

use crate::timing::{self, ROUNDS};
use crate::{Main, scale};

#[derive(Clone, Copy)]
pub enum Traffic {
    /// All messages are in this PE's queue before the first runs.
    Queued,
    /// All messages arrive before their buffers are posted.
    BeforePosts,
    /// All buffers are posted before their messages are sent.
    AfterPosts,
    /// All messages arrive before their `when`s are reached.
    BeforeWhens,
    /// All `when`s are reached before their messages are sent.
    AfterWhens,
    /// An SDAG loop waits for its own signal in each turn.
    Signals,
    /// The same with a message.
    ToSelf,
    /// Calls to the last PE.
    Plain,
    /// The same with `[aggregate]`.
    Aggregated,
}

impl Traffic {
    /// Sends what makes the messages with these numbers wait.
    fn fill(self, sink: scale::SinkProxy<One>, numbers: Range<usize>) {
        match self {
            Self::Queued | Self::Plain => numbers.for_each(|_| sink.plain()),
            Self::Aggregated => numbers.for_each(|_| sink.batched()),
            // The sink counts upwards. Counting down would expose a search from the oldest.
            Self::BeforePosts => numbers.rev().for_each(|tag| sink.block(tag, &[tag])),
            Self::BeforeWhens => numbers.rev().for_each(|number| sink.numbered(number)),
            Self::AfterPosts => sink.post(numbers.start, numbers.len()),
            Self::AfterWhens => sink.expect(numbers.start, numbers.len()),
            Self::Signals => sink.spin(numbers.len(), true),
            Self::ToSelf => sink.spin(numbers.len(), false),
        }
    }

    /// What has to follow, for the messages to be received.
    fn counterpart(self) -> Option<Self> {
        match self {
            Self::BeforePosts => Some(Self::AfterPosts),
            Self::AfterPosts => Some(Self::BeforePosts),
            Self::BeforeWhens => Some(Self::AfterWhens),
            Self::AfterWhens => Some(Self::BeforeWhens),
            _ => None,
        }
    }
}

/// Nanoseconds for each of `count` messages, while `others` of the same kind wait throughout.
pub async fn measure(
    cx: &Cx<Main>,
    sinks: scale::SinkProxy,
    traffic: Traffic,
    count: usize,
    others: usize,
) -> f64 {
    let is_far = matches!(traffic, Traffic::Plain | Traffic::Aggregated);
    let sink = sinks.at(if is_far { cx.pe_count() - 1 } else { cx.pe() });
    let send = async |traffic: Option<Traffic>, numbers: Range<usize>| {
        if let Some(traffic) = traffic.filter(|_| !numbers.is_empty()) {
            traffic.fill(sink, numbers);
            cx.quiescence().await;
        }
    };

    send(Some(traffic), 0..others).await;
    // Each round has new numbers, as the steps of a simulation do.
    let mut next = others;
    let nanoseconds = timing::median(count, async || {
        let numbers = next..next + count;
        next = numbers.end;
        send(Some(traffic), numbers.clone()).await;
        send(traffic.counterpart(), numbers).await;
    })
    .await;
    send(traffic.counterpart(), 0..others).await;
    assert_eq!(sink.take_count().await, ROUNDS * count + others, "every message is received once");
    nanoseconds
}
