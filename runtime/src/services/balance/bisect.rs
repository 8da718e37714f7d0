//! [`Bisect`]: orthogonal recursive bisection.

use super::curve::bounds;
use super::loads::even_load;
use super::{Balancer, Loads, Object};

/// `+balancer bisect`: cuts the objects' [coordinates](crate::Migratable::coordinates) across their longest axis, and
/// each part again, until every PE has a box. The first cuts are between hosts.
#[doc(alias = "OrbLB")]
#[derive(Clone, Copy, Debug)]
pub struct Bisect;

/// Where to cut several `pes`, which are in the order of their hosts: as near the middle as divides no host.
fn middle(loads: &Loads, pes: &[usize]) -> usize {
    let between_hosts =
        (1..pes.len()).filter(|&at| loads.hosts()[pes[at - 1]] != loads.hosts()[pes[at]]);
    between_hosts.min_by_key(|at| (2 * at).abs_diff(pes.len())).unwrap_or(pes.len() / 2)
}

/// Sorts objects along their longest axis, and within a plane along the next longest. Those with no coordinates come last.
fn sort(all: &[Object], objects: &mut [usize]) {
    let bounds = bounds(objects.iter().filter_map(|&it| all[it].coordinates));
    let (mut axes, extent) = ([0, 1, 2], |axis: usize| bounds[axis].1 - bounds[axis].0);
    axes.sort_by(|&a, &b| extent(b).total_cmp(&extent(a)));
    let key = |&object: &usize| {
        let point = all[object].coordinates.unwrap_or([f64::INFINITY; 3]);
        (axes.map(|axis| point[axis]), all[object].element.map(|it| it.0))
    };
    objects.sort_by(|a, b| key(a).partial_cmp(&key(b)).expect("no coordinate is NaN"));
}

fn divide(loads: &Loads, pes: &[usize], objects: &mut [usize], places: &mut [usize]) {
    if pes.len() == 1 || objects.is_empty() {
        return objects.iter().for_each(|&object| places[object] = pes[0]);
    }
    let (all, middle) = (loads.objects(), middle(loads, pes));
    let backgrounds = Vec::from_iter(pes.iter().map(|&pe| loads.background()[pe]));
    let even = even_load(&backgrounds, objects.iter().map(|&it| all[it].load).sum());
    let mut room: f64 = backgrounds[..middle].iter().map(|it| (even - it).max(0.0)).sum();
    sort(all, objects);
    let half_fits = |&&object: &&usize| {
        room -= all[object].load;
        -room < all[object].load / 2.0
    };
    let (first, second) = objects.split_at_mut(objects.iter().take_while(half_fits).count());
    divide(loads, &pes[..middle], first, places);
    divide(loads, &pes[middle..], second, places);
}

impl Balancer for Bisect {
    fn name(&self) -> &str {
        "bisect"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        let mut places = loads.places();
        divide(loads, &loads.pes_by_host(), &mut Vec::from_iter(0..places.len()), &mut places);
        loads.unless_worse(places)
    }
}
