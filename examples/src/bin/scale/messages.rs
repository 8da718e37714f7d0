//! What a message costs, from its sending to the end of its entry.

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

/// Nanoseconds for each of `count` messages.
pub async fn measure(
    cx: &Cx<Main>,
    sinks: scale::SinkProxy,
    traffic: Traffic,
    count: usize,
) -> f64 {
    let is_far = matches!(traffic, Traffic::Plain | Traffic::Aggregated);
    let sink = sinks.at(if is_far { cx.pe_count() - 1 } else { cx.pe() });

    // The sink counts upwards. Counting down would expose a search that starts from the oldest.
    let blocks = || (0..count).rev().for_each(|tag| sink.block(tag, &[tag]));
    let numbers = || (0..count).rev().for_each(|number| sink.numbered(number));
    let (posts, whens) = (|| sink.post(count), || sink.expect(count));
    let phases: &[&dyn Fn()] = match traffic {
        Traffic::Queued | Traffic::Plain => &[&|| (0..count).for_each(|_| sink.plain())],
        Traffic::Aggregated => &[&|| (0..count).for_each(|_| sink.batched())],
        Traffic::BeforePosts => &[&blocks, &posts],
        Traffic::AfterPosts => &[&posts, &blocks],
        Traffic::BeforeWhens => &[&numbers, &whens],
        Traffic::AfterWhens => &[&whens, &numbers],
        Traffic::Signals => &[&|| sink.spin(count, true)],
        Traffic::ToSelf => &[&|| sink.spin(count, false)],
    };

    let nanoseconds = timing::median(count, async || {
        for phase in phases {
            phase();
            cx.quiescence().await;
        }
    })
    .await;
    assert_eq!(sink.take_count().await, ROUNDS * count, "every message is received once");
    nanoseconds
}
