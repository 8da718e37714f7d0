//! The checks of [`Transfers`] and [`Registrations`].

use charmeuse_memory::{Buffer, BufferExt, BufferPool, SendBuffer, SendBufferExt};

use super::fixture::{A, B, C, Check, Fixture, ensure, pattern};
use crate::error::{Error, Result};
use crate::interfaces::{OfferId, Registrations, Transfers};
use crate::table::Flags;
use crate::topology::PeId;

pub(super) const CHECKS: &[Check<dyn Transfers>] = &[
    ("every size, fetched early or late", sizes),
    ("offers fetched in any order", any_order),
    ("a sink of another length", misfit),
    ("closing with offers and fetches unmatched", unmatched),
];

pub(super) const REGISTERED: &[Check<dyn Registrations>] =
    &[("transfers between registered buffers", registered)];

fn offer(fixture: &mut Fixture, table: &dyn Transfers, id: OfferId, len: usize) -> Result<()> {
    table.offer(fixture.at(id.from), B, id.serial, contents(id, len))
}

fn contents(id: OfferId, len: usize) -> SendBuffer<u8> {
    pattern(len, id.serial as usize + 100 * id.from.0 as usize).as_slice().into()
}

/// Waits for `B`'s only fetch.
fn expect(
    fixture: &mut Fixture,
    table: &dyn Transfers,
    id: OfferId,
    len: usize,
) -> Result<Buffer<u8>> {
    let (fetched, sink) = fixture.after_progress(B, |at| table.fetched(at))?.remove(0);
    ensure(fetched == id, "a fetch names the wrong offer")?;
    ensure(*sink == *contents(id, len), "the data changed")?;
    Ok(sink)
}

fn sizes(fixture: &mut Fixture, table: &dyn Transfers, _: Flags) -> Result<()> {
    let cases = [1, 9, 8192, 100_000, 3 << 20].into_iter().flat_map(|len| [(len, 0), (len, 1)]);
    for (serial, (len, waits)) in (0..).zip(cases) {
        let id = OfferId { from: A, serial };
        let (source, sink) = (contents(id, len), Buffer::zeroed(len));
        let address = sink.address();
        table.offer(fixture.at(A), B, serial, source.clone())?;
        (0..waits).try_for_each(|_| fixture.poll_a_while())?;
        ensure(table.taken(fixture.at(A)) == serial, "an offer counts as taken before its fetch")?;
        table.fetch(fixture.at(B), id, sink)?;
        ensure(expect(fixture, table, id, len)?.address() == address, "another sink came back")?;
        fixture.until(|fixture| (table.taken(fixture.at(A)) > serial).then_some(()))?;
        ensure(Buffer::try_from(source).is_ok(), "a source is held after it counts as taken")?;
    }
    Ok(())
}

fn any_order(fixture: &mut Fixture, table: &dyn Transfers, _: Flags) -> Result<()> {
    let of = |from: PeId| (0..100).map(move |serial| OfferId { from, serial });
    of(A).chain(of(C)).try_for_each(|id| offer(fixture, table, id, 10_000))?;
    of(A).chain(of(C)).rev().try_for_each(|id| {
        table.fetch(fixture.at(B), id, Buffer::zeroed(10_000))?;
        expect(fixture, table, id, 10_000).map(drop)
    })
}

fn misfit(fixture: &mut Fixture, table: &dyn Transfers, _: Flags) -> Result<()> {
    let id = OfferId { from: A, serial: 0 };
    offer(fixture, table, id, 10_000)?;
    let outcome = table
        .fetch(fixture.at(B), id, Buffer::zeroed(9_999))
        .and_then(|()| fixture.until(|fixture| table.fetched(fixture.at(B))));
    fixture.has_failed(outcome)
}

fn unmatched(fixture: &mut Fixture, table: &dyn Transfers, _: Flags) -> Result<()> {
    offer(fixture, table, OfferId { from: A, serial: 0 }, 100_000)?;
    table.fetch(fixture.at(B), OfferId { from: C, serial: 5 }, Buffer::zeroed(10))?;
    fixture.poll_a_while()?;
    offer(fixture, table, OfferId { from: A, serial: 1 }, 100_000)
}

fn registered(fixture: &mut Fixture, table: &dyn Registrations, _: Flags) -> Result<()> {
    const LEN: usize = 1 << 20;
    let transfers = fixture.transfers.ok_or_else(|| Error::new("it has no transfers to serve"))?;
    let [sources, sinks] =
        [A, B].map(|pe| BufferPool::new(Some(table.registrar(fixture.at(pe))), None));
    for id in (0..3).map(|serial| OfferId { from: A, serial }) {
        let (source, sink) =
            (sources.scope(|| contents(id, LEN)), sinks.scope(|| Buffer::zeroed(LEN)));
        source.source().register();
        sink.sink().register();
        transfers.offer(fixture.at(A), B, id.serial, source)?;
        transfers.fetch(fixture.at(B), id, sink)?;
        expect(fixture, transfers, id, LEN)?;
    }
    // The pools' registrations end after the endpoints.
    fixture.close()
}
