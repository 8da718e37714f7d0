//! [`Pattern`]: a long list of numbers, kept short where it is regular.

use serde::{Deserialize, Serialize};

/// A list that repeats some [`Stairs`]. The lists that launchers make, in blocks or in turn, take a few bytes however
/// long they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pattern {
    period: u32,
    stairs: Vec<Stairs>,
}

/// From the place `start` on, `first` and the numbers after it, each `width` times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stairs {
    start: u32,
    first: u32,
    width: u32,
}

impl Stairs {
    fn get(self, place: u32) -> u32 {
        self.first + (place - self.start) / self.width
    }
}

/// The length of the shortest prefix of `list` that repeats to its end, by the method of Knuth, Morris and Pratt.
fn period(list: &[u32]) -> usize {
    // For each prefix, the length of its longest proper suffix that is also a prefix.
    let mut borders = vec![0; list.len()];
    for place in 1..list.len() {
        let mut border = borders[place - 1];
        while border > 0 && list[border] != list[place] {
            border = borders[border - 1];
        }
        borders[place] = border + usize::from(list[border] == list[place]);
    }
    list.len() - borders[list.len() - 1]
}

impl Pattern {
    /// The pattern of a list that is not empty.
    pub(crate) fn of(list: &[u32]) -> Self {
        let (mut stairs, mut start) = (Vec::<Stairs>::new(), 0);
        for run in list[..period(list)].chunk_by(u32::eq) {
            let (first, width) = (run[0], run.len() as u32);
            if !stairs.last().is_some_and(|it| it.width == width && it.get(start) == first) {
                stairs.push(Stairs { start, first, width });
            }
            start += width;
        }
        Self { period: start, stairs }
    }

    pub(crate) fn get(&self, place: u32) -> u32 {
        let place = place % self.period;
        self.stairs[self.stairs.partition_point(|it| it.start <= place) - 1].get(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_list_is_kept_exactly() {
        for mut rng in (0..2000).map(fastrand::Rng::with_seed) {
            let list = Vec::from_iter((0..rng.usize(1..14)).map(|_| rng.u32(..3)));
            let pattern = Pattern::of(&list);
            assert_eq!(Vec::from_iter((0..list.len() as u32).map(|at| pattern.get(at))), list);
        }
    }

    #[test]
    fn a_launchers_list_does_not_grow_with_the_job() {
        for host_of in [|it| it / 24, |it| it % 1000, |it| it / 4 % 1000] as [fn(u32) -> u32; 3] {
            assert!(Pattern::of(&Vec::from_iter((0..100_001).map(host_of))).stairs.len() <= 2);
        }
    }
}
