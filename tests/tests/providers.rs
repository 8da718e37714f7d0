//! The provider interface, as another crate sees it.

use charmeuse::provider::{
    Endpoint, Flags, Interface, Messages, Opening, PeId, Provider, Providers, Result, Segments,
    Table, Tasks, conformance, open_here,
};
use charmeuse_test_library::providers::Sockets;
use charmeuse_tests::{MIXED, PROCESSES, command, passes, run};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

#[test]
fn every_table_of_every_provider_conforms() {
    let providers = Providers::built_in().with(&Sockets);
    let count =
        |provider: &dyn Provider| (provider.name(), conformance::check(provider).unwrap().len());
    let checks = Vec::from_iter(providers.iter().map(count));
    assert_eq!(
        checks,
        [("threads", 3), ("shm", 21), ("ucx", 22), ("ofi", 22), ("sim", 21), ("sockets", 8)]
    );
}

/// `sim`, with a promise that its table does not keep, and with a newer interface of its own.
struct Boastful;

impl Provider for Boastful {
    fn name(&self) -> &'static str {
        "boastful"
    }

    fn probe(&self) -> Result<String> {
        Ok("nothing".into())
    }

    fn tables(&self) -> Vec<Table> {
        let unordered = Providers::built_in().table::<dyn Messages>("sim", Flags::NONE).unwrap();
        vec![
            Table::new(unordered, Flags::ORDERED),
            Table::new::<dyn Gauges2>(&Boastful, Flags::NONE),
        ]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        Providers::built_in().get("sim")?.open(opening)
    }
}

#[test]
fn a_broken_promise_fails_the_suite() {
    assert_eq!(
        conformance::check(&Boastful).unwrap_err().to_string(),
        "`boastful` fails messages v1 (ordered): a burst from two senders: the order changed"
    );
}

trait Gauges: Sync {
    fn speed(&self) -> u32;
}

impl Interface for dyn Gauges {
    const NAME: &str = "gauges";
    const VERSION: u32 = 1;
}

trait Gauges2: Gauges {
    fn heat(&self) -> u32;
}

impl Interface for dyn Gauges2 {
    const NAME: &str = "gauges";
    const VERSION: u32 = 2;

    fn older(&'static self, flags: Flags) -> Option<Table> {
        Some(Table::new::<dyn Gauges>(self, flags))
    }
}

impl Gauges for Boastful {
    fn speed(&self) -> u32 {
        1
    }
}

impl Gauges2 for Boastful {
    fn heat(&self) -> u32 {
        2
    }
}

#[test]
fn a_newer_table_serves_older_callers() {
    let providers = Providers::built_in().with(&Boastful);
    assert_eq!(providers.table::<dyn Gauges>("boastful", Flags::NONE).unwrap().speed(), 1);
    assert_eq!(providers.table::<dyn Gauges2>("boastful", Flags::NONE).unwrap().heat(), 2);
}

#[test]
fn an_absent_table_names_those_who_have_it() {
    let providers = Providers::built_in().with(&Sockets);
    let absent = [
        providers.table::<dyn Messages>("threads", Flags::ORDERED).err(),
        providers.table::<dyn Gauges2>("ucx", Flags::NONE).err(),
        providers.table::<dyn Tasks>("mpi", Flags::NONE).err(),
    ];
    assert_eq!(
        absent.map(|error| error.unwrap().to_string()),
        [
            "the provider `threads` has no table for messages v1 (ordered); these have: shm, ucx, ofi, sim, sockets",
            "the provider `ucx` has no table for gauges v2; nor has any other",
            "there is no provider `mpi`; there are threads, shm, ucx, ofi, sim, sockets",
        ]
    );
}

#[test]
#[should_panic = "was given another provider's endpoint"]
fn a_table_refuses_another_providers_endpoint() {
    let providers = Providers::built_in();
    let mut endpoints = open_here(providers.get("sim").unwrap(), 1).unwrap();
    providers.table::<dyn Tasks>("threads", Flags::NONE).unwrap().receive(&mut *endpoints[0]);
}

/// The files take the numbers of any descriptors that the endpoint has closed.
#[test]
fn a_send_to_an_abandoned_endpoint_writes_to_no_file() {
    let providers = Providers::built_in();
    let messages = providers.table::<dyn Messages>("ucx", Flags::NONE).unwrap();
    let mut endpoints = open_here(providers.get("ucx").unwrap(), 2).unwrap();
    let (file, contents) = (tempfile::NamedTempFile::new().unwrap(), vec![7; 1 << 20]);
    std::fs::write(&file, &contents).unwrap();
    endpoints.pop();
    let _files = [(); 40].map(|()| std::fs::File::open(&file).unwrap());
    messages.send(&mut *endpoints[0], PeId(1), &mut b"hello".to_vec(), &[]).unwrap();
    assert!(std::fs::read(&file).unwrap() == contents);
}

#[test]
fn a_job_runs_on_a_provider_from_another_crate_with_no_ucx() {
    for scenario in ["paths", "chain", "kinds", "late-posts"] {
        let mut command = command(SCENARIOS, &format!("{scenario} with-sockets"), MIXED);
        command.env("CHARMEUSE_LIBUCP", "/nowhere/libucp.so");
        assert_eq!(run(command).succeeded(), "passed\n");
    }
    passes(SCENARIOS, "tree with-sockets +provider ucx", [PROCESSES]);
}

#[test]
fn a_provider_that_cannot_serve_the_job_is_refused() {
    for (name, cause) in [
        ("threads", "no table for messages v1; these have: shm, ucx, ofi, sim"),
        ("sim", "use `+sim SEED`"),
    ] {
        run(command(SCENARIOS, &format!("tree +provider {name}"), PROCESSES)).failed_with(&[cause]);
    }
    run(command(SCENARIOS, "tree +provider mpi", PROCESSES))
        .refused_with(&["there is no provider `mpi`"]);
    run(command(SCENARIOS, "tree +provider ucx,ofi", PROCESSES))
        .refused_with(&["more than `shm` and one network"]);
}

#[test]
fn a_lost_message_is_reported_with_its_pair_and_the_version_of_ucx() {
    let run = run(command(SCENARIOS, "low-flood with-lossy +timeout 1", PROCESSES));
    run.failed_with(&["are lost", "over UCX 1.", "\n  PE 0 to PE 1: 1003 sent, 1002 received"]);
}

/// The built-in provider trusts its peers with loans of memory, which the other could forge.
#[test]
fn a_provider_does_not_pass_for_ucx_by_its_name() {
    run(command(SCENARIOS, "tree with-namesake +provider ucx", PROCESSES))
        .failed_with(&["process 1 on ", "with a provider of its own by that name"]);
}

/// A network's segments, with endpoints that do not belong together.
struct Mismatched(&'static str, Mistake);

enum Mistake {
    OtherOpening,
    OtherOrder,
}

impl Provider for Mismatched {
    fn name(&self) -> &'static str {
        "mismatched"
    }

    fn probe(&self) -> Result<String> {
        Ok(self.0.into())
    }

    fn tables(&self) -> Vec<Table> {
        let segments = Providers::built_in().table::<dyn Segments>(self.0, Flags::NONE).unwrap();
        vec![Table::new(segments, Flags::NONE)]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let network = Providers::built_in().get(self.0)?;
        let mut endpoints = network.open(opening)?;
        match self.1 {
            Mistake::OtherOpening => endpoints[0] = network.open(opening)?.remove(0),
            Mistake::OtherOrder => endpoints.swap(1, 2),
        }
        Ok(endpoints)
    }
}

#[test]
fn a_key_attaches_only_to_the_endpoint_that_it_was_made_for() {
    let mistakes =
        |name| [Mistake::OtherOpening, Mistake::OtherOrder].map(|it| Mismatched(name, it));
    for provider in ["ucx", "ofi"].into_iter().flat_map(mistakes) {
        let error = conformance::check(&provider).unwrap_err().to_string();
        assert!(error.ends_with("a key is not for this segment of this opening's PE 1"), "{error}");
    }
}
