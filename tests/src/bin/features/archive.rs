//! A job with all that a checkpoint can hold: `archive LENGTH FOLDER`, and after a restart
//! `archive [FOLDER]`. Either goes on to check all of its state.
//!
//! The checkpoints in `tests/checkpoints` are this program's, so what it saves must not change.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use charmeuse::prelude::*;
use charmeuse::{
    ArrayMap, One, RegionError, Restart, Section, SectionHandle, UserIndex, WithOptions,
};
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("archive_ci");
use archive_ci::*;

const CELLS: [[usize; 2]; 6] = [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]];

#[derive(Serialize, Deserialize)]
pub struct Main {
    folder: Option<String>,
    is_new: bool,
    len: usize,
    held: Held,
}

#[derive(Clone, Serialize, Deserialize)]
struct Held {
    cells: CellProxy,
    corners: CellProxy<Section>,
    urgent: CellProxy<WithOptions<One>>,
    shadows: ShadowProxy,
    leaves: LeafProxy,
    hermits: Vec<HermitProxy>,
    tally: TallyProxy,
    ledger: LedgerProxy,
}

impl Migratable for Main {
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {
        assert_eq!(PE_COUNT.get(), restart.old_pe_count);
        PE_COUNT.set(cx.pe_count());
        self.folder = restart.args.get(1).cloned();
        // These wait until all has been restored.
        self.held.tally.at(cx.pe_count() - 1).add(0);
        self.held.hermits.push(HermitProxy::create("new"));
    }
}

impl Main {
    fn save(&mut self, cx: &Cx<Self>) {
        cx.checkpoint(self.folder.take().unwrap(), cx.proxy().callbacks().saved());
        if std::mem::take(&mut self.is_new) {
            cx.on_quiescence(cx.proxy().callbacks().calm());
            cx.after(Duration::from_millis(30), cx.proxy().callbacks().rang());
        }
    }
}

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (len, last) = (args[1].parse().unwrap(), cx.pe_count() - 1);
        MAIN_PROXY.set(cx.proxy());
        MOTTO.set("semper idem".into());
        PE_COUNT.set(cx.pe_count());

        let cells = CellProxy::create((3, 2), len);
        let (corners, urgent) =
            (cells.section([(0, 0), (2, 1), (1, 0)]), cells.at((1, 1)).with_priority(-3));
        cells.run();
        corners.enlist();
        for cell in CELLS.map(|index| cells.at(index)) {
            cell.edge(0, vec![1; len]);
            cell.pair(0);
            (0..3).for_each(|step| cell.note(step, vec![10; len]));
            cell.early(vec![100; len]);
        }
        let shadows = ShadowProxy::create(ArrayOptions::bound_to(cells), cells);
        let leaves = LeafProxy::create_empty(ArrayOptions::sparse().map(ReverseProxy::create()));
        ["a", "bb", "ccc"]
            .into_iter()
            .for_each(|name| leaves.at(Name(name.into())).insert(name.len()));
        let hermits = vec![HermitProxy::create_with(ChareOptions::new().on_pe(last), "old")];
        let (tally, ledger) = (TallyProxy::create(), LedgerProxy::create());
        for amount in 0..10 {
            tally.at(amount % cx.pe_count()).add(amount);
            ledger.at(amount % cx.process_count()).add(amount);
        }
        cx.proxy().run();
        let held = Held { cells, corners, urgent, shadows, leaves, hermits, tally, ledger };
        Main { folder: Some(args[2].clone()), is_new: true, len, held }
    }

    #[entry]
    async fn verify(cx: &AsyncCx<Self>) {
        let (len, held) = cx.with(|main| (main.len, main.held.clone()));
        let Held { cells, corners, urgent, shadows, leaves, hermits, tally, ledger } = held;
        let mut places = String::new();
        for index in CELLS {
            places += &cells.at(index).place().await.to_string();
            assert!(shadows.at(index).is_with_cell().await);
            (1..3).for_each(|step| cells.at(index).edge(step, vec![1; len]));
            (1..3).for_each(|step| cells.at(index).pair(step));
        }
        assert!(urgent.place().await < cx.pe_count());
        println!("cells on {places}");
        let ((to_all, all), (to_some, some)) = (Callback::future(), Callback::future());
        cells.finish(to_all, to_some);
        assert_eq!((all.await, some.await), (6 * (3 + 30 + 100) * len as i64, 7));
        corners.enlist();

        leaves.at(Name("dddd".into())).insert(4);
        leaves.done_inserting();
        assert_eq!(result(|to| leaves.weigh(to)).await, 10);
        for (hermit, word) in hermits.iter().zip(["old"].into_iter().chain(["new"; 9])) {
            assert_eq!(hermit.word().await, word);
        }
        assert_eq!((result(|to| tally.sum(to)).await, result(|to| ledger.sum(to)).await), (45, 45));
        let fresh = TallyProxy::create();
        assert_eq!(result(|to| fresh.sum(to)).await, 0);
        cx.when().calm().await;
        cx.when().rang().await;
        cx.quiescence().await;
        crate::pass(cx);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    grid: Region<i64>,
    len: usize,
    total: i64,
    section: Option<SectionHandle>,
}

impl Migratable for Cell {}

fn number([x, y]: [usize; 2]) -> usize {
    2 * x + y
}

impl Cell {
    fn begin(&mut self, cx: &Cx<Self>, step: usize) -> Result<(), RegionError> {
        cx.post_buffer(self.grid.lend((0..self.len, 1))?, step);
        if step == 1 {
            cx.contribute(number(cx.index()), reduce::Set, MAIN_PROXY.get().callbacks().token());
            // The last stays at home.
            _ = cx.migrate_to(if cx.index() == [2, 1] { cx.pe() } else { 1 % cx.pe_count() });
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), RegionError> {
        self.total += self.grid.share((0..self.len, 1))?.iter().sum::<i64>();
        Ok(())
    }

    fn report(&mut self, cx: &Cx<Self>, values: &[i64], all: Callback<i64>, some: Callback<usize>) {
        assert_eq!((MOTTO.get().as_str(), PE_COUNT.get()), ("semper idem", cx.pe_count()));
        cx.contribute(self.total + values.iter().sum::<i64>(), reduce::Sum, all);
        if let Some(section) = &mut self.section {
            cx.contribute_to(section, number(cx.index()), reduce::Sum, some);
        }
    }
}

impl CellEntries for Cell {
    #[entry]
    fn new(_cx: &Cx<Self>, len: usize) -> Self {
        Cell { grid: Region::zeroed([len, 2]), len, total: 0, section: None }
    }

    #[entry(post)]
    fn edge(&mut self, _cx: &Cx<Self>, post: &mut Post, step: usize) {
        post.match_buffer(0, step);
    }

    #[entry(post)]
    fn early(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.match_buffer(0, 9);
    }

    #[entry]
    fn enlist(&mut self, _cx: &Cx<Self>, section: SectionHandle) {
        self.section = Some(section);
    }

    #[entry]
    fn place(&mut self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Shadow(CellProxy<One>);

impl Migratable for Shadow {}

impl ShadowEntries for Shadow {
    #[entry]
    fn new(cx: &Cx<Self>, cells: CellProxy) -> Self {
        Shadow(cells.at(cx.index()))
    }

    #[entry]
    fn is_with_cell(&mut self, cx: &Cx<Self>) -> bool {
        cx.local(self.0).is_ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Name(String);

impl UserIndex for Name {}

/// With the count of PEs.
#[derive(Serialize, Deserialize)]
pub struct Reverse(usize);

impl Migratable for Reverse {
    fn restarted(&mut self, cx: &Cx<Self>, _: &Restart) {
        self.0 = cx.pe_count();
    }
}

impl ArrayMap for Reverse {
    type Key = Name;

    fn pe_of(&self, Name(name): Name) -> usize {
        self.0 - 1 - name.len() % self.0
    }
}

impl ReverseEntries for Reverse {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Reverse(cx.pe_count())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Leaf(usize);

impl Migratable for Leaf {}

impl LeafEntries for Leaf {
    #[entry]
    fn new(_cx: &Cx<Self>, weight: usize) -> Self {
        Leaf(weight)
    }

    #[entry]
    fn weigh(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        assert_eq!(cx.pe(), Reverse(cx.pe_count()).pe_of(cx.index()));
        cx.contribute(self.0, reduce::Sum, to);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Hermit(String);

impl Migratable for Hermit {}

impl HermitEntries for Hermit {
    #[entry]
    fn new(_cx: &Cx<Self>, word: String) -> Self {
        Hermit(word)
    }

    #[entry]
    fn word(&mut self, _cx: &Cx<Self>) -> String {
        self.0.clone()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Tally(usize);

impl Migratable for Tally {
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {
        if cx.index() >= restart.old_pe_count {
            self.0 = 0;
        }
    }

    fn absorb(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl TallyEntries for Tally {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Tally(0)
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, amount: usize) {
        self.0 += amount;
    }

    #[entry]
    fn sum(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(self.0, reduce::Sum, to);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Ledger(AtomicUsize);

impl Migratable for Ledger {
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {
        if cx.index() >= restart.old_process_count {
            self.0 = 0.into();
        }
    }

    fn absorb(&mut self, other: Self) {
        *self.0.get_mut() += other.0.into_inner();
    }
}

impl LedgerEntries for Ledger {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Ledger(0.into())
    }

    #[entry]
    fn add(&self, _cx: &Cx<Self>, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    #[entry]
    fn sum(&self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(self.0.load(Relaxed), reduce::Sum, to);
    }
}
