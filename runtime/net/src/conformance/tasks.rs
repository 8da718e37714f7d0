//! The checks of [`Tasks`].

use std::sync::{Arc, mpsc};

use charmeuse_memory::Task;

use super::fixture::{A, B, C, Check, Fixture, ensure};
use crate::error::Result;
use crate::interfaces::Tasks;
use crate::table::Flags;

pub(super) const CHECKS: &[Check<dyn Tasks>] = &[
    ("a burst from two senders", burst),
    ("waking a sleeper", waking),
    ("closing with tasks undelivered", undelivered),
];

fn burst(fixture: &mut Fixture, table: &dyn Tasks, flags: Flags) -> Result<()> {
    const EACH: usize = 10_000;
    let (log, logged) = mpsc::channel();
    for (number, from) in (0..EACH).flat_map(|number| [(number, A), (number, C)]) {
        let log = log.clone();
        table.send(fixture.at(from), B, Task::new(move || _ = log.send((from, number))));
    }
    for _ in 0..2 * EACH {
        fixture.until(|fixture| table.receive(fixture.at(B)))?.run();
    }
    super::messages::check_burst(logged.try_iter().collect(), EACH, flags)
}

fn waking(fixture: &mut Fixture, table: &dyn Tasks, _: Flags) -> Result<()> {
    for _ in 0..2 {
        fixture.wakes(|sender| {
            table.send(sender, B, Task::new(|| ()));
            Ok(())
        })?;
        fixture.until(|fixture| table.receive(fixture.at(B)))?;
    }
    Ok(())
}

fn undelivered(fixture: &mut Fixture, table: &dyn Tasks, _: Flags) -> Result<()> {
    let token = Arc::new(());
    let held = token.clone();
    table.send(fixture.at(A), B, Task::new(move || drop(held)));
    fixture.close()?;
    ensure(Arc::strong_count(&token) == 1, "a task was never dropped")
}
