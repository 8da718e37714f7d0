//! [`Curve`]: cuts a Hilbert curve through the objects into one stretch for each PE.

use super::loads::even_load;
use super::{Balancer, Loads};

/// The bits of each coordinate. Three such fit a `u128`.
const BITS: u32 = 42;

/// `+balancer curve`: orders the objects along a space-filling curve through their
/// [coordinates](crate::Migratable::coordinates), and gives each PE a stretch.
///
/// No other cuts of the curve leave the heaviest PE lighter. A host's PEs get consecutive stretches, and objects with no
/// coordinates come last. When the loads change a little, few objects move.
#[derive(Clone, Copy, Debug)]
pub struct Curve;

/// How far along a Hilbert curve a point is, by Skilling's method. The point is overwritten.
fn distance(point: &mut [u64]) -> u128 {
    let Some(last) = point.len().checked_sub(1) else { return 0 };
    let bits = || (1..BITS).rev().map(|bit| 1_u64 << bit);
    for bit in bits() {
        for axis in 0..=last {
            // A set bit reflects the rest of the first axis, and a clear one exchanges that with the rest of its own.
            let is_set = point[axis] & bit != 0;
            let exchanged = if is_set { 0 } else { (point[0] ^ point[axis]) & (bit - 1) };
            point[0] ^= if is_set { bit - 1 } else { exchanged };
            point[axis] ^= exchanged;
        }
    }
    (1..=last).for_each(|axis| point[axis] ^= point[axis - 1]);
    let flips = bits().filter(|bit| point[last] & bit != 0).fold(0, |flips, bit| flips ^ (bit - 1));
    let digit =
        |sum, bit| point.iter().fold(sum, |sum, it| sum << 1 | u128::from((it ^ flips) >> bit & 1));
    (0..BITS).rev().fold(0, digit)
}

/// The least and the greatest of some points' coordinates, on each axis.
pub(super) fn bounds(points: impl Iterator<Item = [f64; 3]>) -> [(f64, f64); 3] {
    points.fold([(f64::INFINITY, f64::NEG_INFINITY); 3], |bounds, point| {
        [0, 1, 2].map(|axis| (bounds[axis].0.min(point[axis]), bounds[axis].1.max(point[axis])))
    })
}

/// The places of the objects, in the order of the curve.
fn order(loads: &Loads) -> Vec<usize> {
    let bounds = bounds(loads.objects().iter().filter_map(|it| it.coordinates));
    // A curve in three dimensions would jump about in a plane.
    let axes = Vec::from_iter((0..3).filter(|&axis| bounds[axis].0 < bounds[axis].1));
    let side = bounds.iter().map(|(least, most)| most - least).fold(0.0, f64::max);
    let key = |point: [f64; 3]| {
        let mut cell = [0; 3];
        for (cell, &axis) in cell.iter_mut().zip(&axes) {
            *cell = ((point[axis] - bounds[axis].0) / side * ((1_u64 << BITS) - 1) as f64) as u64;
        }
        distance(&mut cell[..axes.len()])
    };
    let mut order = Vec::from_iter(0..loads.objects().len());
    order.sort_by_cached_key(|&place| {
        let object = &loads.objects()[place];
        (object.coordinates.map_or(u128::MAX, key), object.element.map(|it| it.0))
    });
    order
}

/// Where each PE's stretch ends, given the PEs' `backgrounds` and the load before each place of the curve and its end.
fn cuts(backgrounds: &[f64], sums: &[f64]) -> Vec<usize> {
    let (count, total) = (sums.len() - 1, sums[sums.len() - 1]);
    // The end of the longest stretch from `start` that keeps a PE within `limit`.
    let reach = |start: usize, background: f64, limit: f64| {
        start + sums[start + 1..].partition_point(|sum| sum - sums[start] <= limit - background)
    };
    let suffices =
        |limit| backgrounds.iter().fold(0, |start, &it| reach(start, it, limit)) == count;
    let even = even_load(backgrounds, total);
    let (mut too_low, mut limit) = (even, 2.0 * (even + total));
    for _ in 0..f64::MANTISSA_DIGITS {
        let middle = too_low.midpoint(limit);
        if suffices(middle) { limit = middle } else { too_low = middle }
    }
    // Each stretch must end late enough for the PEs after it to take the rest.
    let mut earliest = vec![count; backgrounds.len()];
    for pe in (1..backgrounds.len()).rev() {
        let (end, room) = (earliest[pe], limit - backgrounds[pe]);
        earliest[pe - 1] = sums[..end].partition_point(|sum| sums[end] - sum > room);
    }
    let (mut end, mut share) = (0, 0.0);
    let cut = |(&background, earliest): (&f64, usize)| {
        share += (even - background).max(0.0);
        let ideal = sums.partition_point(|&sum| sum < share).min(count);
        end = ideal.min(reach(end, background, limit)).max(earliest).max(end);
        end
    };
    backgrounds.iter().zip(earliest).map(cut).collect()
}

impl Balancer for Curve {
    fn name(&self) -> &str {
        "curve"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        let (order, pes, mut sums) = (order(loads), loads.pes_by_host(), vec![0.0]);
        order.iter().for_each(|&it| sums.push(sums[sums.len() - 1] + loads.objects()[it].load));
        let backgrounds = Vec::from_iter(pes.iter().map(|&pe| loads.background()[pe]));
        let (mut places, mut start) = (loads.places(), 0);
        for (pe, end) in pes.into_iter().zip(cuts(&backgrounds, &sums)) {
            order[start..end].iter().for_each(|&object| places[object] = pe);
            start = end;
        }
        loads.unless_worse(places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_of_the_curve_is_to_a_neighbour() {
        for shape in [[8, 8, 8], [16, 1, 16], [1, 9, 1]] {
            let mut loads = Loads::new([0.0]);
            for number in (0..shape.iter().product::<usize>()).rev() {
                let point =
                    [number % shape[0], number / shape[0] % shape[1], number / shape[0] / shape[1]];
                let place = loads.add_object(0, 1.0);
                loads.set_coordinates(place, point.map(|it| it as f64 - 3.0));
            }
            for pair in order(&loads).windows(2) {
                let [a, b] = [0, 1].map(|it| loads.objects()[pair[it]].coordinates.unwrap());
                assert_eq!((0..3).map(|axis| (a[axis] - b[axis]).abs()).sum::<f64>(), 1.0);
            }
        }
    }

    #[test]
    fn no_cuts_are_better() {
        for mut rng in (0..300).map(fastrand::Rng::with_seed) {
            let (backgrounds, mut sums) = ([(); 3].map(|()| f64::from(rng.u8(..12))), vec![0.0]);
            (0..rng.usize(..9)).for_each(|at| sums.push(sums[at] + f64::from(rng.u8(..6))));
            let count = sums.len() - 1;
            let heaviest = |a: usize, b: usize| {
                let stretches = [sums[a], sums[b] - sums[a], sums[count] - sums[b]];
                (0..3).map(|pe| backgrounds[pe] + stretches[pe]).fold(0.0, f64::max)
            };
            let all = (0..=count).flat_map(|b| (0..=b).map(move |a| heaviest(a, b)));
            let [a, b, end] = cuts(&backgrounds, &sums)[..] else { panic!("there are three PEs") };
            assert_eq!((heaviest(a, b), end), (all.fold(f64::INFINITY, f64::min), count));
        }
    }
}
