//! Times the balancers on made-up loads: `balancers [OBJECTS [PES]]`.

use std::process::ExitCode;
use std::time::Instant;

use charmeuse::balance::{Balancer, Comm, Greedy, Loads, Refine};
use charmeuse_examples::numbers;

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let Some([objects @ 1..=100_000_000, pes @ 1..=1_000_000]) = numbers(&args, [1_000_000, 4096])
    else {
        eprintln!("usage: balancers [OBJECTS [PES]], with 1 to 10^8 objects and 1 to 10^6 PEs");
        return ExitCode::FAILURE;
    };
    // A ring in equal blocks, whose first quarter has ten times the load.
    let mut loads = Loads::new(vec![0.0; pes]);
    for number in 0..objects {
        let load = 0.5 + (number as f64 * std::f64::consts::SQRT_2).fract();
        loads.add_object(
            number * pes / objects,
            if number < objects / 4 { 10.0 * load } else { load },
        );
    }
    (0..objects).for_each(|number| loads.add_traffic(number, (number + 1) % objects, 1));
    let old = Vec::from_iter(loads.objects().iter().map(|object| object.pe));
    for balancer in [&Greedy as &dyn Balancer, &Refine, &Comm] {
        let began = Instant::now();
        let (new, time) = (balancer.place(&loads), began.elapsed());
        let (name, before, after) = (balancer.name(), loads.imbalance(&old), loads.imbalance(&new));
        let moved = old.iter().zip(&new).filter(|(old, new)| old != new).count();
        let cut = loads.traffic().iter().filter(|it| new[it.from] != new[it.to]).count();
        println!(
            "{name}: {time:.2?}, imbalance {before:.3} -> {after:.3}, {moved} moved, {cut} links cut"
        );
    }
    ExitCode::SUCCESS
}
