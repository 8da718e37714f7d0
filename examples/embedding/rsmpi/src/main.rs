//! The even ranks and the odd ranks of an MPI program each have a runtime, and use MPI between its calls.

use charmeuse::{Job, JobError};
use divisors::{Batch, divisors};
use mpi::collective::SystemOperation;
use mpi::topology::Color;
use mpi::traits::*;

fn main() -> Result<(), JobError> {
    let universe = mpi::initialize().expect("MPI is initialised once");
    let world = universe.world();
    let mut half = world.split_by_color(Color::with_value(world.rank() % 2)).expect("each rank has a colour");
    let mut runtime = Job::new().join::<Batch>(&mut half)?;

    let mut total = 0;
    for step in 1..=3 {
        let numbers = Vec::from_iter((1..=100).map(|it| it * step * i64::from(world.rank() + 1).pow(4)));
        let expected = Vec::from_iter(numbers.iter().map(|&it| divisors(it)));
        let counts: Vec<i64> = runtime.call(async move |_| divisors::count(numbers.into()).await.into())?;
        assert_eq!(counts, expected);
        world.all_reduce_into(&counts.iter().sum::<i64>(), &mut total, SystemOperation::sum());
    }
    if world.rank() == 0 {
        println!("{total} divisors");
    }
    runtime.shut_down()
}
