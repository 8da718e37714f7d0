//! The hosts and processes of a job, and a process's memory.

use charmeuse::prelude::*;
use charmeuse::rpc;
use charmeuse::topology::{MemoryUse, Topology};

/// What PE 5 says of the job: its counts, the host of each PE, and the PEs of the last host.
async fn as_seen_from_afar() -> ([usize; 3], Vec<usize>, Vec<usize>) {
    let describe = |_: &Cx<Caller>, ()| {
        let it = Topology::current();
        assert_eq!((it.process_of(3), it.pes_of_process(2)), (1, 4..6));
        let hosts = (0..6).map(|pe| it.host_of(pe)).collect();
        (
            [it.pe_count(), it.process_count(), it.host_count()],
            hosts,
            it.pes_on_host(it.host_count() - 1).collect(),
        )
    };
    rpc(5, (), describe).await
}

#[charmeuse::test(pes = 6, processes = 3, timeout = 180)]
async fn real_processes_share_this_host(_: &AsyncCx<Caller>) {
    assert_eq!(as_seen_from_afar().await, ([6, 3, 1], vec![0; 6], Vec::from_iter(0..6)));
}

#[charmeuse::test(pes = 6, processes = 3, sim = [1])]
async fn simulated_processes_have_a_host_each(_: &AsyncCx<Caller>) {
    assert_eq!(as_seen_from_afar().await, ([6, 3, 3], vec![0, 0, 1, 1, 2, 2], vec![4, 5]));
    assert_eq!(Topology::current().numa_domain_of(0), None);
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
async fn memory_use_follows_what_is_touched(_: &AsyncCx<Caller>) {
    // No other test runs in that process.
    let measure = |_: &Cx<Caller>, bytes: usize| {
        let (before, touched) =
            (MemoryUse::current().unwrap(), std::hint::black_box(vec![1_u8; bytes]));
        let during = MemoryUse::current().unwrap();
        drop(touched);
        (during.resident - before.resident, during.peak >= during.resident)
    };
    let (grown, is_within_peak) = rpc(1, 64 << 20, measure).await;
    assert!((60 << 20..80 << 20).contains(&grown) && is_within_peak, "{grown}");
}

#[test]
fn a_pinned_pe_is_in_the_numa_domain_of_its_core() {
    let job = charmeuse::Job::new().pes(1).flags(["+pin"]).unwrap();
    let ask = async |_: &AsyncCx<Caller>| {
        (rustix::thread::sched_getcpu(), Topology::current().numa_domain_of(0))
    };
    let (core, domain) = job.call::<(), _>(ask).unwrap();
    let has_core = |node: &usize| {
        std::fs::exists(format!("/sys/devices/system/node/node{node}/cpu{core}")).unwrap()
    };
    assert_eq!(domain, (0..1024).find(has_core));
}
