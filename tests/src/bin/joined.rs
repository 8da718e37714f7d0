//! Scenarios in which a launcher's processes join runtimes: `joined SCENARIO`. Each process prints one line.

use std::error::Error;
use std::time::Duration;

use charmeuse::prelude::*;
use charmeuse::{Bootstrap, Job, Launched};

struct Pile(Vec<usize>);

#[chare(group)]
impl Pile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, value: usize) {
        self.0.push(value);
    }
}

/// Has each process put its rank on the pile of every other, in many calls on several runtimes.
fn exchange(group: &mut Launched) -> Result<(), Box<dyn Error>> {
    let (rank, size) = (group.rank(), group.size());
    for pes in [1, 2, 1] {
        let mut runtime = Job::new().pes(pes * size).join::<Pile>(group)?;
        let piles = runtime.call(async |cx| cx.once(PileProxy::create).await)?;
        for round in 0..5 {
            let mut pile = runtime.call(async move |cx| {
                assert_eq!((cx.process(), cx.once(|| rank).await), (rank, 0));
                (0..size).for_each(|other| piles.at(other * pes).add(round + rank));
                cx.quiescence().await;
                std::mem::take(&mut cx.local(piles).unwrap().0)
            })?;
            pile.sort_unstable();
            assert_eq!(pile, Vec::from_iter(round..round + size));
            group.all_gather(&[0], &mut vec![0; size]).map_err(|it| it.to_string())?;
        }
    }
    Ok(())
}

fn run(scenario: &str, group: &mut Launched) -> Result<(), Box<dyn Error>> {
    let is_last = group.rank() + 1 == group.size();
    match scenario {
        "exchange" => return exchange(group),
        "other-chares" if is_last => _ = Job::new().join::<()>(group)?,
        "simulated" if is_last => _ = Job::new().simulate(1).join::<Pile>(group)?,
        _ => {}
    }
    let job = if scenario == "absent" {
        Job::new().message_timeout(Duration::from_secs(5))
    } else {
        Job::new()
    };
    let mut runtime = job.join::<Pile>(group)?;
    match scenario {
        "second" => _ = Job::new().join::<Pile>(group)?,
        "other-once" => runtime.call(async move |cx| match is_last {
            true => _ = cx.once(|| 1_u32).await,
            false => _ = cx.once(|| -1_i32).await,
        })?,
        "other-call" if is_last => runtime.call(async |_| ())?,
        "no-call" if is_last => return Ok(runtime.shut_down()?),
        "absent" => {
            // The last process waits for the others outside the runtime, while they wait for it inside.
            let outcome = if is_last { Ok(()) } else { runtime.call(async |_| ()) };
            group.all_gather(&[0], &mut vec![0; group.size()]).map_err(|it| it.to_string())?;
            outcome?;
        }
        "unwinding" if is_last => {
            let unwind = move || {
                let _runtime = runtime;
                std::panic::resume_unwind(Box::new(()))
            };
            let _: Result<(), _> = std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind));
            return Err("its thread has panicked".into());
        }
        _ => runtime.call(async move |cx| {
            if is_last {
                cx.abort("one closure has failed")
            }
        })?,
    }
    Ok(runtime.shut_down()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (scenario, mut group) = (std::env::args().nth(1).unwrap_or_default(), Launched::connect()?);
    let outcome =
        run(&scenario, &mut group).map_or_else(|error| error.to_string(), |()| "passed".into());
    println!("{}", outcome.replace('\n', " "));
    Ok(())
}
