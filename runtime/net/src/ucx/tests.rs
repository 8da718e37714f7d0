//! Tests of `ucx` with settings, or with processes, that no job on a test's machine has.

use super::*;
use crate::launch::ProcessTree;
use crate::opening::{Caller, Locality};
use crate::provider::close_here;
use crate::topology::{PeId, ProcessId, Topology};

/// `ucx` as it is on a network that signals no events.
struct Silent;

impl Provider for Silent {
    fn name(&self) -> &'static str {
        "silent"
    }

    fn probe(&self) -> Result<String> {
        Ucx.probe()
    }

    fn tables(&self) -> Vec<Table> {
        Ucx.tables()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let estimates = Estimates { endpoints: 3, workers_on_host: 3 };
        open_in(&UcpContext::with_wakeup(&config_for(opening)?, estimates, false)?, opening)
    }
}

#[test]
fn workers_without_wake_ups_conform() {
    assert_eq!(crate::conformance::check(&Silent).unwrap().len(), 22);
}

/// Has process 1 of two do `second` with its opening, and returns the route to it that process 0 finds then.
fn route_after(second: impl Fn(Opening<'_>) + Sync) -> Result<String> {
    let routes = ProcessTree::run_as(2, |peers| {
        let (me, topology) = (peers.me(), Topology { processes: 2, per_process: 1 });
        let opening = Opening::new(Locality::on_one_host(topology), Caller::OtherProvider, peers);
        let first = if me == ProcessId::FIRST {
            opening.open(&Ucx).unwrap().pop()
        } else {
            second(opening);
            None
        };
        peers.finish_publishing().unwrap();
        let route =
            first.map(|mut endpoint| peers.while_serving(move || endpoint.route(PeId(1))).unwrap());
        peers.finish_publishing().unwrap();
        route
    });
    routes.into_iter().flatten().next().unwrap()
}

/// If it closed its descriptors, its address would lead to whatever files it opens next.
#[test]
fn a_process_that_closes_early_keeps_what_its_address_names() {
    let route = route_after(|opening| close_here(opening.open(&Ucx).unwrap()).unwrap());
    assert!(route.unwrap().starts_with("posix/memory"));
}

/// This happens when a wrapping provider publishes an address of its own in one process.
#[test]
fn only_ucx_gives_ucx_an_address() {
    let route = route_after(|mut opening| drop(opening.publish(vec![vec![0; 64]]).unwrap()));
    assert_eq!(route.unwrap_err().to_string(), "process 1 gives no address");
}
