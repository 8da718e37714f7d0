//! Uses a provider with no job, and measures what the promise of order costs.
//!
//! `tables [PROVIDER [WINDOWS]]` opens the interface `Messages` twice on the same two endpoints.
//! One thread drives both, so the times are those of the work on both sides.

use std::process::ExitCode;
use std::time::Instant;

use charmeuse::provider::{
    self, Activity, Endpoint, Error, Flags, Frame, Messages, PeId, Providers, Result,
};

const USAGE: &str = "usage: tables [PROVIDER [WINDOWS]]";
/// Messages sent before any is received.
const WINDOW: u64 = 8;

/// The nanoseconds per message of `len` bytes.
fn measure(
    table: &dyn Messages,
    endpoints: &mut [Box<dyn Endpoint>],
    len: usize,
    windows: u64,
) -> Result<f64> {
    let (tail, mut head, mut frame) = (vec![0; len - 8], Vec::new(), Frame::default());
    let (start, mut sum) = (Instant::now(), 0);
    for window in 0..windows {
        for number in window * WINDOW..(window + 1) * WINDOW {
            head.clear();
            head.extend(number.to_le_bytes());
            table.send(&mut *endpoints[0], PeId(1), &mut head, &tail)?;
        }
        for _ in 0..WINDOW {
            while !table.receive(&mut *endpoints[1], &mut frame) {
                endpoints.iter_mut().try_for_each(|it| it.poll(Activity::Busy).map(drop))?;
            }
            sum += frame.head.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        }
    }
    let count = windows * WINDOW;
    if sum != count * (count - 1) / 2 {
        return Err(Error::new("a message was lost or changed"));
    }
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

fn compare(name: &str, windows: u64) -> Result<()> {
    let providers = Providers::built_in();
    let unordered = providers.table::<dyn Messages>(name, Flags::NONE)?;
    let ordered = providers.table::<dyn Messages>(name, Flags::ORDERED)?;
    let mut endpoints = provider::open_here(providers.get(name)?, 2)?;
    for len in [8, 2048] {
        for (label, table) in [("unordered", unordered), ("ordered", ordered)] {
            measure(table, &mut endpoints, len, windows.div_ceil(10))?;
            println!("{label}-{len},{:.0}", measure(table, &mut endpoints, len, windows)?);
        }
    }
    provider::close_here(endpoints)
}

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    let name = args.next().unwrap_or_else(|| "shm".into());
    let outcome = match (args.next().map_or(Ok(100_000), |text| text.parse()), args.next()) {
        (Ok(windows @ 1..=100_000_000), None) => compare(&name, windows),
        _ => Err(Error::new(USAGE)),
    };
    outcome
        .inspect_err(|error| eprintln!("tables: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
