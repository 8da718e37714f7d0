//! The balancers that know of space and hosts, on loads that are made up.

use super::*;

/// A cube of objects that call their neighbours, dealt out in turn, with a hot spot near one corner.
fn stencil(side: usize, pes: usize) -> Loads {
    let mut loads = Loads::new(vec![0.0; pes]);
    for place in 0..side.pow(3) {
        let point = [1, side, side * side].map(|stride| (place / stride % side) as f64);
        let is_hot = point.iter().all(|it| (2.0..8.0).contains(it));
        loads.add_object(place % pes, if is_hot { 4.0 } else { 1.0 });
        loads.set_coordinates(place, point);
    }
    for (place, stride) in (0..side.pow(3)).flat_map(|it| [1, side, side * side].map(|by| (it, by)))
    {
        if place / stride % side + 1 < side {
            loads.add_traffic(place, place + stride, 1);
        }
    }
    loads
}

fn cut(loads: &Loads, owner: impl Fn(usize) -> usize) -> usize {
    loads.traffic().iter().filter(|it| owner(it.from) != owner(it.to)).count()
}

#[test]
fn neighbours_stay_together_on_pes_and_on_hosts() {
    let mut loads = stencil(20, 21);
    loads.set_hosts(|pe| pe % 3);
    for balancer in [&Curve as &dyn Balancer, &Bisect] {
        let (places, links) = (balancer.place(&loads), loads.traffic().len());
        assert!(loads.imbalance(&places) < 1.01, "{}", balancer.name());
        assert!(cut(&loads, |it| places[it]) < links / 6, "{}", balancer.name());
        assert!(cut(&loads, |it| places[it] % 3) < links / 20, "{}", balancer.name());
    }
}

#[test]
fn any_loads_are_placed_and_made_no_worse() {
    for mut rng in (0..500).map(fastrand::Rng::with_seed) {
        let (pes, hosts) = (rng.usize(1..12), rng.usize(1..4));
        let mut loads = Loads::new((0..pes).map(|_| rng.f64().powi(4) * 20.0));
        loads.set_hosts(|_| rng.usize(..hosts));
        for _ in 0..rng.usize(..200) {
            let place =
                loads.add_object(rng.usize(..pes).min(rng.usize(..pes)), rng.f64().max(0.1) - 0.1);
            if rng.u8(..) > 20 {
                loads.set_coordinates(place, [rng.f64(), f64::from(rng.u8(..2)), 1e300]);
            }
        }
        let before = loads.imbalance(&loads.places());
        let fixed = loads.background().iter().fold(loads.mean(), |a, &b| a.max(b));
        for (balancer, most, slack) in
            [(&Curve as &dyn Balancer, 1.05, 0.9), (&Bisect, 1.05, 1.8), (&Tree, 1.0, 1.8)]
        {
            let after = loads.imbalance(&balancer.place(&loads));
            assert!(after <= most * before + 1e-9, "{}: {before} to {after}", balancer.name());
            assert!(after * loads.mean() <= fixed * 1.003 + slack, "{}: {after}", balancer.name());
        }
    }
}

#[test]
fn tree_crosses_hosts_only_with_what_a_host_has_too_much() {
    let mut loads = Loads::new([0.0; 6]);
    loads.set_hosts(|pe| pe % 2);
    [(0, 30), (1, 4), (2, 3), (3, 20), (5, 3)]
        .into_iter()
        .for_each(|(pe, count)| (0..count).for_each(|_| _ = loads.add_object(pe, 1.0)));
    let places = Tree.place(&loads);
    let crossed =
        loads.objects().iter().zip(&places).filter(|(it, pe)| it.pe % 2 != *pe % 2).count();
    assert_eq!((loads.totals(&places), crossed), (vec![10.0; 6], 3));
}

#[test]
fn tree_moves_an_object_that_is_larger_than_its_quota() {
    let mut loads = Loads::new([0.0; 3]);
    [(0, 1.0), (0, 1.0), (2, 1.3)]
        .into_iter()
        .for_each(|(pe, load)| _ = loads.add_object(pe, load));
    assert_eq!(loads.totals(&Tree.place(&loads)), [1.0, 1.0, 1.3]);
}
