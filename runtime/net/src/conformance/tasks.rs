//! The checks of [`Tasks`].

use std::sync::{Arc, mpsc};

use super::{A, B, Bench, C, Check, ensure};
use crate::{Flags, Result, Task, Tasks};

pub(super) const CHECKS: &[Check<dyn Tasks>] = &[
    ("a burst from two senders", burst),
    ("waking a sleeper", waking),
    ("closing with tasks undelivered", undelivered),
];

fn burst(bench: &mut Bench, table: &dyn Tasks, flags: Flags) -> Result<()> {
    const EACH: usize = 10_000;
    let (log, logged) = mpsc::channel();
    for (number, from) in (0..EACH).flat_map(|number| [(number, A), (number, C)]) {
        let log = log.clone();
        table.send(bench.at(from), B, Task::new(move || _ = log.send((from, number))));
    }
    for _ in 0..2 * EACH {
        bench.until(|bench| table.receive(bench.at(B)))?.run();
    }
    super::messages::check_burst(logged.try_iter().collect(), EACH, flags)
}

fn waking(bench: &mut Bench, table: &dyn Tasks, _: Flags) -> Result<()> {
    for _ in 0..2 {
        bench.wakes(|sender| {
            table.send(sender, B, Task::new(|| ()));
            Ok(())
        })?;
        bench.until(|bench| table.receive(bench.at(B)))?;
    }
    Ok(())
}

fn undelivered(bench: &mut Bench, table: &dyn Tasks, _: Flags) -> Result<()> {
    let token = Arc::new(());
    let held = token.clone();
    table.send(bench.at(A), B, Task::new(move || drop(held)));
    Bench { endpoints: std::mem::take(&mut bench.endpoints), ..*bench }.close()?;
    ensure(Arc::strong_count(&token) == 1, "a task was never dropped")
}
