//! The balancers that go by loads and calls alone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::{Balancer, Loads};

/// How far above the mean [`Refine`] leaves a PE alone.
pub(super) const TOLERANCE: f64 = 1.003;

/// The number of a PE or an object with its load, by which it sorts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ByLoad {
    bits: u64,
    pub(super) number: usize,
}

impl ByLoad {
    pub(super) fn new(load: f64, number: usize) -> Self {
        Self { bits: if load > 0.0 { load.to_bits() } else { 0 }, number }
    }

    pub(super) fn load(self) -> f64 {
        f64::from_bits(self.bits)
    }
}

/// `+balancer greedy`: the heaviest object first, each to the lightest PE. Most of them move,
/// unless that is no gain.
#[derive(Clone, Copy, Debug)]
pub struct Greedy;

impl Balancer for Greedy {
    fn name(&self) -> &str {
        "greedy"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        let pes =
            loads.background().iter().zip(0..).map(|(&load, pe)| Reverse(ByLoad::new(load, pe)));
        let objects =
            loads.objects().iter().zip(0..).map(|(it, number)| ByLoad::new(it.load, number));
        // Objects with no load stay where they are, or they would all go to one PE.
        let mut objects = Vec::from_iter(objects.filter(|it| it.load() > 0.0));
        objects.sort_unstable();
        let (mut pes, mut places) = (BinaryHeap::from_iter(pes), loads.places());
        for object in objects.into_iter().rev() {
            let Reverse(lightest) = &mut *pes.peek_mut().expect("there is a PE");
            places[object.number] = lightest.number;
            *lightest = ByLoad::new(lightest.load() + object.load(), lightest.number);
        }
        let old = loads.places();
        if loads.imbalance(&places) < loads.imbalance(&old) { places } else { old }
    }
}

/// `+balancer refine`: moves a few objects from the PEs above the mean to those below it.
#[derive(Clone, Copy, Debug)]
pub struct Refine;

impl Balancer for Refine {
    fn name(&self) -> &str {
        "refine"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        refine(loads, loads.places())
    }
}

fn refine(loads: &Loads, mut places: Vec<usize>) -> Vec<usize> {
    let (limit, totals) = (loads.mean() * TOLERANCE, loads.totals(&places));
    let mut spare = vec![Vec::new(); totals.len()];
    for (number, (object, &pe)) in loads.objects().iter().zip(&places).enumerate() {
        if totals[pe] > limit && object.load > 0.0 {
            spare[pe].push(ByLoad::new(object.load, number));
        }
    }
    let mut spare = Vec::from_iter(spare.into_iter().map(BTreeSet::from_iter));
    let (mut heavy, mut light) = (BinaryHeap::new(), BinaryHeap::new());
    for (pe, &total) in totals.iter().enumerate() {
        let pe = ByLoad::new(total, pe);
        if total > limit { heavy.push(pe) } else { light.push(Reverse(pe)) }
    }
    while let (Some(donor), Some(&Reverse(taker))) = (heavy.pop(), light.peek()) {
        // The largest object that the taker has room for moves, or else the smallest, if even that is a gain.
        let objects = &mut spare[donor.number];
        let fitting = objects.range(..ByLoad::new(limit - taker.load(), usize::MAX)).next_back();
        let smallest = || objects.first().filter(|it| taker.load() + it.load() < donor.load());
        let Some(&object) = fitting.or_else(smallest) else { continue };
        objects.remove(&object);
        places[object.number] = taker.number;
        light.pop();
        light.push(Reverse(ByLoad::new(taker.load() + object.load(), taker.number)));
        let donor = ByLoad::new(donor.load() - object.load(), donor.number);
        if donor.load() > limit { heavy.push(donor) } else { light.push(Reverse(donor)) }
    }
    places
}

/// `+balancer rotate`: moves every object to the next PE, which tests that a program can move.
#[derive(Clone, Copy, Debug)]
pub struct Rotate;

impl Balancer for Rotate {
    fn name(&self) -> &str {
        "rotate"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        loads.objects().iter().map(|object| (object.pe + 1) % loads.background().len()).collect()
    }
}

/// `+balancer comm`: keeps objects together that call each other.
///
/// Each PE starts from one of its objects, and takes the one that has most calls with those that it
/// has, until it has its share. What imbalance that leaves is [refined](Refine).
#[derive(Clone, Copy, Debug)]
pub struct Comm;

impl Balancer for Comm {
    fn name(&self) -> &str {
        "comm"
    }

    fn uses_traffic(&self) -> bool {
        true
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        let (objects, background, mean) = (loads.objects(), loads.background(), loads.mean());
        let mut partners = vec![Vec::new(); objects.len()];
        for traffic in loads.traffic() {
            partners[traffic.from].push((traffic.to, traffic.calls));
            partners[traffic.to].push((traffic.from, traffic.calls));
        }
        let mut residents = vec![Vec::new(); background.len()];
        objects.iter().enumerate().for_each(|(number, object)| residents[object.pe].push(number));

        let (mut places, mut is_placed) = (loads.places(), vec![false; objects.len()]);
        let (mut others, mut room) = (0..objects.len(), 0.0);
        // For each object, the last PE that it has had calls with, and how many.
        let mut ties = vec![(0, 0_u64); objects.len()];
        for (pe, residents) in residents.into_iter().enumerate() {
            // The next PE makes up for what this one is over or under its share by.
            room += mean - background[pe];
            let (mut residents, mut frontier) = (residents.into_iter(), BinaryHeap::new());
            loop {
                let tied = std::iter::from_fn(|| frontier.pop().map(|(_, Reverse(it))| it));
                let mut candidates = tied.chain(&mut residents).chain(others.clone());
                let next = candidates.find(|&it: &usize| !is_placed[it]);
                let Some(next) = next.filter(|&it| objects[it].load < 2.0 * room) else { break };
                (places[next], is_placed[next], room) = (pe, true, room - objects[next].load);
                others.start = others.clone().find(|&it| !is_placed[it]).unwrap_or(others.end);
                for &(partner, calls) in partners[next].iter().filter(|it| !is_placed[it.0]) {
                    let earlier = if ties[partner].0 == pe { ties[partner].1 } else { 0 };
                    ties[partner] = (pe, earlier.saturating_add(calls));
                    frontier.push((ties[partner].1, Reverse(partner)));
                }
            }
        }
        refine(loads, places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pe_is_left_more_than_one_object_above_its_share() {
        for mut rng in (0..300).map(fastrand::Rng::with_seed) {
            let (pes, count) = (rng.usize(1..12), rng.usize(..200));
            let mut loads = Loads::new((0..pes).map(|_| rng.f64() * 3.0));
            for _ in 0..count {
                loads.add_object(rng.usize(..pes).min(rng.usize(..pes)), rng.f64().max(0.1) - 0.1);
            }
            (0..count).for_each(|from| loads.add_traffic(from, rng.usize(..count), rng.u64(..)));
            for balancer in [&Greedy as &dyn Balancer, &Refine, &Comm] {
                let totals = loads.totals(&balancer.place(&loads));
                let bounds =
                    loads.background().iter().map(|it| it.max(loads.mean() * TOLERANCE + 0.9));
                assert!(
                    totals.iter().zip(bounds).all(|(&it, most)| it <= most),
                    "{}",
                    balancer.name()
                );
            }
            assert!(loads.imbalance(&Refine.place(&loads)) <= loads.imbalance(&loads.places()));
        }
    }

    #[test]
    fn even_loads_are_left_alone() {
        let mut loads = Loads::new([0.0; 3]);
        (0..9).for_each(|number| _ = loads.add_object(number / 3, 1.0));
        assert_eq!([Greedy.place(&loads), Refine.place(&loads)], [loads.places(), loads.places()]);
    }

    #[test]
    fn refine_moves_no_more_than_it_must() {
        let mut loads = Loads::new([0.0; 3]);
        [0, 0, 0, 0, 1, 1, 1, 2, 2].into_iter().for_each(|pe| _ = loads.add_object(pe, 1.0));
        assert_eq!(Refine.place(&loads), [0, 0, 0, 2, 1, 1, 1, 2, 2]);
    }

    #[test]
    fn comm_cuts_a_scattered_ring_once_for_each_pe() {
        let mut loads = Loads::new([0.0; 4]);
        (0..40).for_each(|number| _ = loads.add_object(number % 4, 1.0));
        (0..40).for_each(|number| loads.add_traffic(number, (number + 1) % 40, 5));
        let places = Comm.place(&loads);
        let cuts = loads.traffic().iter().filter(|it| places[it.from] != places[it.to]).count();
        assert_eq!((cuts, loads.imbalance(&places)), (4, 1.0));
    }
}
