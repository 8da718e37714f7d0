//! Times the balancers on made-up loads: `balancers [SIDE [PES]]`.
//!
//! The objects are a cube that calls its six neighbours. They start in equal blocks, on hosts of 64 PEs, and those in a
//! ball near one corner have ten times the load.

use std::process::ExitCode;
use std::time::Instant;

use charmeuse::balance::{Balancer, Bisect, Comm, Curve, Greedy, Loads, Refine, Tree};
use charmeuse_examples::numbers;

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let Some([side @ 1..=400, pes @ 1..=1_000_000]) = numbers(&args, [100, 4096]) else {
        eprintln!(
            "usage: balancers [SIDE [PES]], with a side of 1 to 400 objects and 1 to 10^6 PEs"
        );
        return ExitCode::FAILURE;
    };
    let (mut loads, objects, strides) =
        (Loads::new(vec![0.0; pes]), side.pow(3), [side * side, side, 1]);
    loads.set_hosts(|pe| pe / 64);
    for number in 0..objects {
        let point = strides.map(|stride| (number / stride % side) as f64 / side as f64);
        let is_hot = point.iter().map(|it| (it - 0.3).powi(2)).sum::<f64>() < 0.04;
        let load = 0.5 + (number as f64 * std::f64::consts::SQRT_2).fract();
        loads.add_object(number * pes / objects, if is_hot { 10.0 * load } else { load });
        loads.set_coordinates(number, point);
    }
    for (number, stride) in (0..objects).flat_map(|it| strides.map(|stride| (it, stride))) {
        if number / stride % side + 1 < side {
            loads.add_traffic(number, number + stride, 1);
        }
    }
    let old = Vec::from_iter(loads.objects().iter().map(|object| object.pe));
    for balancer in [&Greedy as &dyn Balancer, &Refine, &Comm, &Curve, &Bisect, &Tree] {
        let began = Instant::now();
        let (new, time) = (balancer.place(&loads), began.elapsed());
        let (name, before, after) = (balancer.name(), loads.imbalance(&old), loads.imbalance(&new));
        let moved = old.iter().zip(&new).filter(|(old, new)| old != new).count();
        let cut = |size| {
            loads.traffic().iter().filter(|it| new[it.from] / size != new[it.to] / size).count()
        };
        println!(
            "{name}: {time:.2?}, imbalance {before:.3} -> {after:.3}, {moved} moved, {} links cut, {} between hosts",
            cut(1),
            cut(64)
        );
    }
    ExitCode::SUCCESS
}
