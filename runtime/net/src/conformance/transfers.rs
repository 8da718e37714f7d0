//! The checks of [`Transfers`] and [`Registrations`].

use super::{A, B, Bench, C, Check, ensure, pattern};
use crate::{Error, Flags, OfferId, PeId, Registrations, Result, Transfers};
use charmeuse_memory::{Buffer, BufferPool, SendBuffer};

pub(super) const CHECKS: &[Check<dyn Transfers>] = &[
    ("every size, fetched early or late", sizes),
    ("offers fetched in any order", any_order),
    ("a sink of another length", misfit),
    ("closing with offers and fetches unmatched", unmatched),
];

pub(super) const REGISTERED: &[Check<dyn Registrations>] =
    &[("transfers between registered buffers", registered)];

fn offer(bench: &mut Bench, table: &dyn Transfers, id: OfferId, len: usize) -> Result<()> {
    table.offer(bench.at(id.from), B, id.serial, contents(id, len))
}

fn contents(id: OfferId, len: usize) -> SendBuffer<u8> {
    pattern(len, id.serial as usize + 100 * id.from.0 as usize).as_slice().into()
}

/// Waits for `B`'s only fetch.
fn expect(bench: &mut Bench, table: &dyn Transfers, id: OfferId, len: usize) -> Result<Buffer<u8>> {
    let (fetched, sink) = bench.after_progress(B, |at| table.fetched(at))?.remove(0);
    ensure(fetched == id, "a fetch names the wrong offer")?;
    ensure(*sink == *contents(id, len), "the data changed")?;
    Ok(sink)
}

fn sizes(bench: &mut Bench, table: &dyn Transfers, _: Flags) -> Result<()> {
    let cases = [1, 9, 8192, 100_000, 3 << 20].into_iter().flat_map(|len| [(len, 0), (len, 1)]);
    for (serial, (len, lingerings)) in (0..).zip(cases) {
        let id = OfferId { from: A, serial };
        let (source, sink) = (contents(id, len), Buffer::zeroed(len));
        let address = sink.address();
        table.offer(bench.at(A), B, serial, source.clone())?;
        (0..lingerings).try_for_each(|_| bench.linger())?;
        ensure(table.taken(bench.at(A)) == serial, "an offer counts as taken before its fetch")?;
        table.fetch(bench.at(B), id, sink)?;
        ensure(expect(bench, table, id, len)?.address() == address, "another sink came back")?;
        bench.until(|bench| (table.taken(bench.at(A)) > serial).then_some(()))?;
        ensure(Buffer::try_from(source).is_ok(), "a source is held after it counts as taken")?;
    }
    Ok(())
}

fn any_order(bench: &mut Bench, table: &dyn Transfers, _: Flags) -> Result<()> {
    let of = |from: PeId| (0..100).map(move |serial| OfferId { from, serial });
    of(A).chain(of(C)).try_for_each(|id| offer(bench, table, id, 10_000))?;
    of(A).chain(of(C)).rev().try_for_each(|id| {
        table.fetch(bench.at(B), id, Buffer::zeroed(10_000))?;
        expect(bench, table, id, 10_000).map(drop)
    })
}

fn misfit(bench: &mut Bench, table: &dyn Transfers, _: Flags) -> Result<()> {
    let id = OfferId { from: A, serial: 0 };
    offer(bench, table, id, 10_000)?;
    let outcome = table
        .fetch(bench.at(B), id, Buffer::zeroed(9_999))
        .and_then(|()| bench.until(|bench| table.fetched(bench.at(B))));
    // After an error, endpoints are only dropped.
    bench.endpoints.clear();
    ensure(outcome.is_err() && std::time::Instant::now() < bench.deadline, "it was no error")
}

fn unmatched(bench: &mut Bench, table: &dyn Transfers, _: Flags) -> Result<()> {
    offer(bench, table, OfferId { from: A, serial: 0 }, 100_000)?;
    table.fetch(bench.at(B), OfferId { from: C, serial: 5 }, Buffer::zeroed(10))?;
    bench.linger()?;
    offer(bench, table, OfferId { from: A, serial: 1 }, 100_000)
}

fn registered(bench: &mut Bench, table: &dyn Registrations, _: Flags) -> Result<()> {
    const LEN: usize = 1 << 20;
    let transfers = bench.transfers.ok_or_else(|| Error::new("it has no transfers to serve"))?;
    let [sources, sinks] =
        [A, B].map(|pe| BufferPool::new(Some(table.registrar(bench.at(pe))), None));
    for id in (0..3).map(|serial| OfferId { from: A, serial }) {
        sources.scope(|| offer(bench, transfers, id, LEN))?;
        transfers.fetch(bench.at(B), id, sinks.scope(|| Buffer::zeroed(LEN)))?;
        expect(bench, transfers, id, LEN)?;
    }
    // The pools' registrations end after the endpoints.
    Bench { endpoints: std::mem::take(&mut bench.endpoints), ..*bench }.close()
}
