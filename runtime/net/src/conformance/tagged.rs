//! The checks of [`Tagged`].

use charmeuse_memory::{Buffer, SendBuffer};

use super::fixture::{A, B, C, Check, Fixture, ensure, pattern};
use crate::error::Result;
use crate::interfaces::{OperationId, Reception, Tagged};
use crate::table::Flags;

pub(super) const CHECKS: &[Check<dyn Tagged>] = &[
    ("every size, posted early or late, with room or without", sizes),
    ("order on each tag", order),
    ("cancelling", cancelling),
    ("a sleeper is woken", waking),
    ("closing with messages and posts unmatched", unmatched),
];

/// A tag that uses bits in both halves of the word, and the highest.
const TAG: u64 = 0x8000_0001_0000_0007;

/// When a buffer is posted, relative to the arrival of its message.
#[derive(Clone, Copy, PartialEq)]
enum PostTime {
    Early,
    Late,
    /// After the message has been listed as unexpected.
    Listed,
}

fn reception(fixture: &mut Fixture, table: &dyn Tagged) -> Result<Reception> {
    Ok(fixture.after_progress(B, |at| table.received(at))?.remove(0))
}

fn sizes(fixture: &mut Fixture, table: &dyn Tagged, _: Flags) -> Result<()> {
    for posted in [PostTime::Early, PostTime::Late, PostTime::Listed] {
        for len in [0, 1, 8192, 9000, 100_000, 3 << 20] {
            [len, len + 5, len / 2]
                .into_iter()
                .try_for_each(|room| one(fixture, table, posted, len, room))?;
        }
    }
    Ok(())
}

fn one(
    fixture: &mut Fixture,
    table: &dyn Tagged,
    posted: PostTime,
    len: usize,
    room: usize,
) -> Result<()> {
    let post = |fixture: &mut Fixture| {
        table.post(fixture.at(B), TAG, Buffer::zeroed(room), OperationId(3))
    };
    let (source, taken) = (SendBuffer::from(pattern(len, room)), table.taken(fixture.at(A)));
    let is_held = len > 8192;
    if posted == PostTime::Early {
        post(fixture)?;
    }
    match is_held {
        true => table.send(fixture.at(A), B, TAG, source.clone())?,
        false => table.send_copy(fixture.at(A), B, TAG, &source)?,
    }
    if posted != PostTime::Early {
        fixture.poll_a_while()?;
        ensure(table.taken(fixture.at(A)) == taken, "a source counts as taken before its post")?;
        if posted == PostTime::Listed {
            fixture
                .until(|fixture| (table.unexpected(fixture.at(B)) == [(TAG, len)]).then_some(()))?;
            ensure(table.unexpected_count(fixture.at(B)) == 1, "a listed message is not counted")?;
        }
        post(fixture)?;
    }
    let Reception { id, sink, sent } = reception(fixture, table)?;
    ensure((id, sent, sink.len()) == (OperationId(3), Some(len), room), "a reception is mistold")?;
    ensure(sink.get(..len).is_none_or(|data| *data == *source), "the data changed")?;
    ensure(table.unexpected(fixture.at(B)).is_empty(), "a received message is still listed")?;
    ensure(table.unexpected_count(fixture.at(B)) == 0, "a received message is still counted")?;
    fixture.until(|fixture| {
        (table.taken(fixture.at(A)) == taken + u64::from(is_held)).then_some(())
    })?;
    ensure(Buffer::try_from(source).is_ok(), "a source is held after it counts as taken")
}

fn order(fixture: &mut Fixture, table: &dyn Tagged, _: Flags) -> Result<()> {
    const COUNT: u64 = 120;
    let contents = |number: u64| pattern([4, 20_000, 300][number as usize % 3], number as usize);
    for number in 0..COUNT {
        match contents(number) {
            long if long.len() > 1000 => table.send(fixture.at(A), B, number % 2, long.into())?,
            short => table.send_copy(fixture.at(A), B, number % 2, &short)?,
        }
        if number == COUNT / 2 {
            fixture.poll_a_while()?;
            table.unexpected(fixture.at(B));
        }
    }
    for number in (1..COUNT).step_by(2).chain((0..COUNT).step_by(2)) {
        table.post(fixture.at(B), number % 2, Buffer::zeroed(20_000), OperationId(number))?;
    }
    let mut left = COUNT;
    while left > 0 {
        for Reception { id, sink, sent } in fixture.after_progress(B, |at| table.received(at))? {
            ensure(
                sent.and_then(|len| sink.get(..len)) == Some(&contents(id.0)),
                "the order changed",
            )?;
            left -= 1;
        }
    }
    Ok(())
}

fn cancelling(fixture: &mut Fixture, table: &dyn Tagged, _: Flags) -> Result<()> {
    (0..2).try_for_each(|id| table.post(fixture.at(B), TAG, Buffer::zeroed(1), OperationId(id)))?;
    table.cancel(fixture.at(B), OperationId(0))?;
    let cancelled = reception(fixture, table)?;
    ensure((cancelled.id, cancelled.sent) == (OperationId(0), None), "it was not cancelled")?;
    table.send_copy(fixture.at(C), B, TAG, &[9])?;
    let met = reception(fixture, table)?;
    table.cancel(fixture.at(B), OperationId(1))?;
    ensure((met.id, met.sink[0]) == (OperationId(1), 9), "the next post missed its message")
}

fn waking(fixture: &mut Fixture, table: &dyn Tagged, _: Flags) -> Result<()> {
    table.post(fixture.at(B), TAG, Buffer::zeroed(1), OperationId(0))?;
    fixture.wakes(|at| table.send_copy(at, B, TAG, &[1]))?;
    fixture.until(|fixture| table.received(fixture.at(B))).map(drop)
}

fn unmatched(fixture: &mut Fixture, table: &dyn Tagged, _: Flags) -> Result<()> {
    let send = |fixture: &mut Fixture| {
        table.send_copy(fixture.at(A), B, TAG, &[1])?;
        [9000, 1 << 20]
            .into_iter()
            .try_for_each(|len| table.send(fixture.at(A), B, TAG, vec![1; len].into()))
    };
    table.post(fixture.at(B), 1, Buffer::zeroed(10), OperationId(0))?;
    send(fixture)?;
    fixture.poll_a_while()?;
    table.unexpected(fixture.at(B));
    send(fixture)
}
