//! The checks of [`Messages`].

use super::fixture::{A, B, C, Check, Fixture, ensure, pattern};
use crate::error::Result;
use crate::interfaces::{Frame, Messages};
use crate::table::Flags;
use crate::topology::PeId;

pub(super) const CHECKS: &[Check<dyn Messages>] = &[
    ("heads and tails of every size", sizes),
    ("a burst from two senders", burst),
    ("waking a sleeper", waking),
    ("closing with messages undelivered", undelivered),
];

/// Sizes around those of a cache line, a page, and the usual changes of protocol.
const SIZES: [usize; 10] =
    [1, 56, 57, 511, 4096, 8193, 32 << 10, 64 << 10, (64 << 10) + 1, 1 << 20];

fn next(fixture: &mut Fixture, table: &dyn Messages, at: PeId) -> Result<Frame> {
    // A receiver reuses its frame, so `receive` must replace old contents.
    let mut frame = Frame { from: PeId(9), head: vec![9], tail: vec![9] };
    fixture.until(|fixture| table.receive(fixture.at(at), &mut frame).then_some(()))?;
    Ok(frame)
}

fn sizes(fixture: &mut Fixture, table: &dyn Messages, _: Flags) -> Result<()> {
    let shapes = SIZES.into_iter().flat_map(|len| [(len, 0), (8, len), (len, len)]);
    for ((head, tail), [from, to]) in shapes.zip([[A, B], [B, A]].into_iter().cycle()) {
        let (head, tail) = (pattern(head, 1), pattern(tail, 2));
        table.send(fixture.at(from), to, &mut head.clone(), &tail)?;
        let frame = next(fixture, table, to)?;
        ensure(frame.from == from, "a message names the wrong sender")?;
        ensure(frame.tail.is_empty() || frame.tail == tail, "a message was split elsewhere")?;
        ensure([frame.head, frame.tail].concat() == [head, tail].concat(), "a message changed")?;
    }
    Ok(())
}

fn burst(fixture: &mut Fixture, table: &dyn Messages, flags: Flags) -> Result<()> {
    const EACH: usize = 2000;
    let bulk = pattern(100_000, 0);
    for (number, from) in (0..EACH).flat_map(|number| [(number, A), (number, C)]) {
        // Short messages overtake long ones, if they can.
        let tail = &bulk[..[bulk.len(), 0, 3000].get(number % 20).map_or(10, |&len| len)];
        table.send(fixture.at(from), B, &mut number.to_le_bytes().into(), tail)?;
    }
    let mut arrivals = Vec::new();
    for _ in 0..2 * EACH {
        let frame = next(fixture, table, B)?;
        let number = frame.head.first_chunk().map_or(usize::MAX, |it| usize::from_le_bytes(*it));
        arrivals.push((frame.from, number));
    }
    fixture.poll_a_while()?;
    let is_quiet = [A, B, C].map(|pe| !table.receive(fixture.at(pe), &mut Frame::default()));
    ensure(is_quiet == [true; 3], "more came than was sent")?;
    check_burst(arrivals, EACH, flags)
}

/// Checks that `A` and `C` have each sent the numbers up to `each`.
pub(super) fn check_burst(
    mut arrivals: Vec<(PeId, usize)>,
    each: usize,
    flags: Flags,
) -> Result<()> {
    arrivals.sort_by_key(|&(from, _)| from);
    ensure(arrivals.is_sorted() || !flags.contains(Flags::ORDERED), "the order changed")?;
    arrivals.sort_unstable();
    let sent = [A, C].into_iter().flat_map(|from| (0..each).map(move |number| (from, number)));
    ensure(arrivals.into_iter().eq(sent), "something was lost or came twice")
}

fn waking(fixture: &mut Fixture, table: &dyn Messages, _: Flags) -> Result<()> {
    // The first message may have to connect, and later ones may take a short cut.
    table.send(fixture.at(A), B, &mut vec![0], &[])?;
    next(fixture, table, B)?;
    for _ in 0..2 {
        fixture.wakes(|sender| table.send(sender, B, &mut vec![0], &[]))?;
        next(fixture, table, B)?;
    }
    Ok(())
}

fn undelivered(fixture: &mut Fixture, table: &dyn Messages, _: Flags) -> Result<()> {
    SIZES.into_iter().try_for_each(|len| table.send(fixture.at(A), B, &mut pattern(len, 0), &[]))
}
