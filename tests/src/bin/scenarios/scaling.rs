//! Simulations of many PEs, each a process, with their memory and their messages counted: `with-scaling PES...`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use charmeuse::__private::run_tapped;
use charmeuse::Job;
use charmeuse::prelude::*;
use charmeuse::provider::{Frame, PeId};

use crate::heap;

charmeuse::include_ci!("scaling_ci");

/// Each with a word that the type of its messages has.
const PATTERNS: [(&str, &str); 4] = [
    ("start-up", "Start"),
    ("broadcast", "CallMembers"),
    ("reduction", "ReductionUpdate"),
    ("detection", "IdleQuery"),
];

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
/// For each pattern, how many frames have gone from one PE to another.
static FRAMES: Mutex<[BTreeMap<(PeId, PeId), usize>; 4]> =
    Mutex::new([const { BTreeMap::new() }; 4]);

pub struct Surveyor;

impl scaling_ci::SurveyorEntries for Surveyor {
    #[entry]
    fn new(cx: &Cx<Self>, _args: Args) -> Self {
        cx.proxy().run();
        Self
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>) {
        let (total, reply) = Callback::future();
        scaling_ci::CellProxy::create(cx.pe_count()).count(total);
        assert_eq!(reply.await, cx.pe_count());
        cx.quiescence().await;
        LIVE_BYTES.store(heap::live_bytes(), Relaxed);
        cx.exit(0);
    }
}

pub struct Cell;

impl scaling_ci::CellEntries for Cell {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, total: Callback<usize>) {
        cx.contribute(1, reduce::Sum, total);
    }
}

fn tap(frame: &mut Frame, to: PeId, message: &str) {
    if let Some(pattern) = PATTERNS.iter().position(|(_, word)| message.contains(word)) {
        *FRAMES.lock().unwrap()[pattern].entry((frame.from, to)).or_default() += 1;
    }
}

/// Prints a table.
pub fn main() -> ExitCode {
    println!(
        "PEs, bytes per PE, then frames in all and at the busiest PE: {:?}",
        PATTERNS.map(|it| it.0)
    );
    let mut smallest = usize::MAX;
    for pes in std::env::args().skip(2).map(|word| word.parse::<usize>().unwrap()) {
        let before = heap::live_bytes();
        assert_eq!(run_tapped::<Surveyor>(Job::new().pes(pes), 1, |_, _, _| ()), Ok(0));
        let each = (LIVE_BYTES.load(Relaxed) - before) / pes;
        smallest = smallest.min(each);
        assert!(each < smallest + smallest / 4, "{each} bytes for each of {pes} PEs");

        assert_eq!(run_tapped::<Surveyor>(Job::new().pes(pes), 1, tap), Ok(0));
        let counts = std::mem::take(&mut *FRAMES.lock().unwrap()).map(|frames| {
            // A detection round is repeated, and the exit may cut one short.
            let (rounds, mut load) = (*frames.values().min().unwrap(), vec![0; pes]);
            assert!(frames.values().all(|&count| count <= rounds + 1));
            frames
                .keys()
                .for_each(|(from, to)| [from, to].iter().for_each(|pe| load[pe.0 as usize] += 1));
            (frames.len(), load.into_iter().max().unwrap())
        });
        let most = [(pes - 1, 5), (pes - 1, 5), (pes - 1, 5), (2 * (pes - 1), 10)];
        assert!(
            counts.iter().zip(most).all(|(is, most)| is.0 == most.0 && is.1 <= most.1),
            "{counts:?}"
        );
        println!("{pes}, {each}, {counts:?}");
    }
    ExitCode::SUCCESS
}
