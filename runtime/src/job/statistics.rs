//! The tables of `+stats`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use charmeuse_net::PeId;

use crate::scheduler::recorder::{Totals, Usage};

/// The time that each entry has taken over all PEs, and how each PE has spent its own.
#[derive(Default)]
pub(super) struct StatisticsTables {
    methods: BTreeMap<String, Usage>,
    pes: BTreeMap<PeId, Totals>,
}

impl StatisticsTables {
    pub(super) fn add(&mut self, pe: PeId, totals: Totals, methods: Vec<(String, Usage)>) {
        self.pes.insert(pe, totals);
        methods
            .into_iter()
            .for_each(|(name, usage)| *self.methods.entry(name).or_default() += usage);
    }
}

/// Shows a time with three or four digits and a unit.
fn time(time: Duration) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let nanos = time.as_nanos() as f64;
    match units.into_iter().find(|&(unit, _)| nanos >= unit) {
        Some((unit, name)) if nanos >= 100.0 * unit => format!("{:.0} {name}", nanos / unit),
        Some((unit, name)) => format!("{:.2} {name}", nanos / unit),
        None => format!("{nanos} ns"),
    }
}

fn share(part: Duration, whole: Duration) -> String {
    format!("{:.1}%", 100.0 * part.div_duration_f64(whole.max(Duration::from_nanos(1))))
}

/// Writes a table whose first column is aligned left, and the others right.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = Vec::from_iter([head.map(String::from)].into_iter().chain(rows));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        write!(f, "{:1$}", row[0], widths[0])?;
        row.iter()
            .zip(widths)
            .skip(1)
            .try_for_each(|(cell, width)| write!(f, "  {cell:>width$}"))?;
        writeln!(f)
    })
}

/// Shows both tables, or nothing if no PE has reported.
impl fmt::Display for StatisticsTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pes.is_empty() {
            return Ok(());
        }
        let all = self.methods.values().map(|usage| usage.time).sum();
        let mut methods = Vec::from_iter(&self.methods);
        methods.sort_by_key(|(_, usage)| Reverse(usage.time));
        let methods = methods.into_iter().map(|(name, usage)| {
            [
                name.clone(),
                usage.runs.to_string(),
                time(usage.time),
                share(usage.time, all),
                time(usage.time.div_f64(usage.runs.max(1) as f64)),
                time(usage.longest),
                usage.longest_in.clone(),
                usage.bytes.to_string(),
            ]
        });
        table(f, ["entry", "runs", "time", "share", "mean", "longest", "in", "bytes"], methods)?;
        writeln!(f)?;
        let pes = self.pes.iter().map(|(pe, totals)| {
            let Totals { life, in_entries, idle, early_posts, late_posts } = *totals;
            [
                pe.0.to_string(),
                time(life),
                share(in_entries, life),
                share(life.saturating_sub(in_entries + idle), life),
                share(idle, life),
                early_posts.to_string(),
                late_posts.to_string(),
            ]
        });
        table(f, ["PE", "time", "entries", "runtime", "idle", "early posts", "late posts"], pes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn methods_are_added_up_over_the_pes_and_the_costliest_comes_first() {
        let (mut statistics, micros) = (StatisticsTables::default(), Duration::from_micros);
        let usage = |runs, all, longest| Usage {
            runs,
            time: micros(all),
            longest: micros(longest),
            longest_in: format!("T[{runs}]"),
            bytes: 8,
        };
        let totals = |in_entries, idle| Totals {
            life: micros(4000),
            in_entries: micros(in_entries),
            idle: micros(idle),
            early_posts: 3,
            late_posts: 1,
        };
        let b = || "Tile::b".to_owned();
        statistics.add(PeId(1), totals(1000, 2900), vec![(b(), usage(4, 1000, 400))]);
        statistics.add(
            PeId(0),
            totals(3000, 0),
            vec![("A::a".into(), usage(2000, 1000, 7)), (b(), usage(2, 2000, 1500))],
        );
        let expected = "\
entry    runs     time  share    mean  longest       in  bytes
Tile::b     6  3.00 ms  75.0%  500 us  1.50 ms     T[2]     16
A::a     2000  1.00 ms  25.0%  500 ns  7.00 us  T[2000]      8

PE     time  entries  runtime   idle  early posts  late posts
0   4.00 ms    75.0%    25.0%   0.0%            3           1
1   4.00 ms    25.0%     2.5%  72.5%            3           1
";
        assert_eq!(statistics.to_string(), expected);
    }
}
