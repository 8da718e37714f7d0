//! The checks of [`Segments`].

use charmeuse_memory::{Buffer, SendBuffer, SharedWords};

use super::fixture::{A, B, C, Check, Fixture, ensure, pattern};
use crate::error::{Error, Result};
use crate::interfaces::{OperationId, SegmentId, Segments};
use crate::table::Flags;
use crate::topology::PeId;

pub(super) const CHECKS: &[Check<dyn Segments>] = &[
    ("puts and gets of every size", sizes),
    ("many puts from two PEs at once", many),
    ("an access out of bounds", out_of_bounds),
    ("closing with accesses unfinished", unfinished),
];

const SEGMENT: SegmentId = SegmentId { owner: B, serial: 7 };
const BYTES: usize = 4 << 20;

/// Allocates the segment, and attaches the two other PEs.
fn prepare(fixture: &mut Fixture, table: &dyn Segments) -> Result<SharedWords> {
    let allocated = table.allocate(fixture.at(B), SEGMENT.serial, SharedWords::count_for(BYTES));
    let (memory, key) = allocated.ok_or_else(|| Error::new("it has no memory"))?;
    let words = SharedWords::from(memory);
    ensure(contents(&words, 0, BYTES) == vec![0; BYTES], "a new segment is not zeroed")?;
    for (pe, mark) in [(A, 1), (C, 2)] {
        // SAFETY: the key is the owner's, and only `sizes` releases the segment, after detaching. If
        // the provider has mixed up its endpoints, the table must refuse the key.
        if let Some(mapped) = unsafe { table.attach(fixture.at(pe), SEGMENT, &key) }? {
            SharedWords::from(mapped).write(BYTES - 1, &[mark]);
            ensure(contents(&words, BYTES - 1, 1) == [mark], "a mapping shows other memory")?;
        }
    }
    Ok(words)
}

fn contents(words: &SharedWords, at: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    words.read(at, &mut bytes);
    bytes
}

/// Waits for `pe`'s only operation.
fn finish(
    fixture: &mut Fixture,
    table: &dyn Segments,
    pe: PeId,
    id: OperationId,
) -> Result<Option<Buffer<u8>>> {
    let (finished, sink) = fixture.after_progress(pe, |at| table.finished(at))?.remove(0);
    ensure(finished == id, "the wrong operation finished").map(|()| sink)
}

fn sizes(fixture: &mut Fixture, table: &dyn Segments, _: Flags) -> Result<()> {
    let words = prepare(fixture, table)?;
    for (at, len) in [(1, 1), (8, 8), (3, 5000), (64, 100_000), (5, 3 << 20)] {
        let (source, id) = (SendBuffer::from(pattern(len, at)), OperationId(at as u64));
        let around = || [contents(&words, at - 1, 1), contents(&words, at + len, 1)];
        let before = around();
        table.put(fixture.at(A), SEGMENT, at, source.clone(), id)?;
        finish(fixture, table, A, id)?;
        ensure(contents(&words, at, len) == *source, "a put finished before its data was there")?;
        ensure(around() == before, "a put changed the bytes beside it")?;
        table.get(fixture.at(C), SEGMENT, at, Buffer::zeroed(len), id)?;
        let sink = finish(fixture, table, C, id)?;
        ensure(sink.is_some_and(|sink| *sink == *source), "a get changed the data")?;
        ensure(Buffer::try_from(source).is_ok(), "a source is held after its put has finished")?;
    }
    [A, C].into_iter().for_each(|pe| table.detach(fixture.at(pe), SEGMENT));
    table.release(fixture.at(B), SEGMENT.serial);
    Ok(())
}

fn many(fixture: &mut Fixture, table: &dyn Segments, _: Flags) -> Result<()> {
    const COUNT: usize = 600;
    let (words, expected) = (prepare(fixture, table)?, pattern(COUNT, 1));
    for (at, pe) in (0..COUNT).zip([A, C].into_iter().cycle()) {
        table.put(fixture.at(pe), SEGMENT, at, expected[at..=at].into(), OperationId(at as u64))?;
    }
    let mut finished = Vec::new();
    while finished.len() < COUNT {
        let next = fixture.until(|fixture| {
            table.finished(fixture.at(A)).or_else(|| table.finished(fixture.at(C)))
        })?;
        finished.push(next.0.0);
    }
    finished.sort_unstable();
    ensure(finished.into_iter().eq(0..COUNT as u64), "a put finished twice")?;
    ensure(contents(&words, 0, COUNT) == expected, "a put was lost")
}

fn out_of_bounds(fixture: &mut Fixture, table: &dyn Segments, _: Flags) -> Result<()> {
    prepare(fixture, table)?;
    let outcome = table
        .put(fixture.at(A), SEGMENT, BYTES - 1, vec![1, 2].into(), OperationId(0))
        .and_then(|()| fixture.until(|fixture| table.finished(fixture.at(A))));
    fixture.has_failed(outcome)
}

fn unfinished(fixture: &mut Fixture, table: &dyn Segments, _: Flags) -> Result<()> {
    prepare(fixture, table)?;
    table.put(fixture.at(A), SEGMENT, 0, vec![1; 1 << 20].into(), OperationId(0))?;
    table.get(fixture.at(C), SEGMENT, 1 << 20, Buffer::zeroed(1 << 20), OperationId(0))
}
