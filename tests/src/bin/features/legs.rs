//! Ranks with channels, whose run has several legs. What each sends in one leg is received in the next, so messages are
//! in flight at every point between two. There they wait for the balancer (`legs LEGS`), or are saved after the
//! second leg (`legs LEGS FOLDER`). After a restart, `legs again FOLDER` saves them again before they go on.
//!
//! A checkpoint in `tests/checkpoints` is this program's, so what it saves must not change.

use charmeuse::completion::AsFuture;
use charmeuse::prelude::*;
use charmeuse::ranks::{Any, Communicator};
use charmeuse::{Channel, TransferError};
use serde::{Deserialize, Serialize};

const RANKS: usize = 6;
/// The lengths of one leg's messages. The second is long enough for its send to wait.
const LENGTHS: [usize; 3] = [1, 1100, 0];

#[derive(Serialize, Deserialize)]
pub struct Main {
    /// Each resumes a section of the ranks. The last rank has made them.
    resume: Vec<Callback<()>>,
    folder: Option<String>,
}

impl Migratable for Main {
    fn restarted(&mut self, _cx: &Cx<Self>, restart: &Restart) {
        self.folder = restart.args.get(2).cloned();
    }
}

#[chare(main, pub, uses(Runner))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let folder = args.get(2).cloned();
        let runners = RunnerProxy::create(
            RANKS,
            cx.proxy(),
            args[1].parse::<u64>().unwrap(),
            folder.is_some(),
        );
        runners.run();
        runners.at(RANKS - 1).make_callbacks();
        Self { resume: Vec::new(), folder }
    }

    #[entry]
    fn keep(&mut self, _cx: &Cx<Self>, resume: Vec<Callback<()>>) {
        self.resume = resume;
    }

    #[entry]
    fn save(&mut self, cx: &Cx<Self>) {
        cx.checkpoint(self.folder.take().unwrap(), cx.proxy().callbacks().saved());
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        assert!(matches!(outcome, Checkpointed::Written | Checkpointed::Restarted));
        match self.folder {
            Some(_) => self.save(cx),
            None => self.resume.iter().for_each(|it| it.send(())),
        }
    }

    #[entry]
    async fn finish(cx: &AsyncCx<Self>, moves: u64) {
        cx.quiescence().await;
        println!("{moves} moves");
        cx.exit(0);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Runner {
    main: MainProxy,
    leg: u64,
    legs: u64,
    saves: bool,
    /// Two clones of the communicator of every other rank, in descending order.
    halves: Option<[Communicator; 2]>,
    left: Channel<u64>,
    right: Channel<u64>,
    moves: u64,
}

impl Migratable for Runner {
    const USES_AT_SYNC: bool = true;

    fn arrived(&mut self, _cx: &Cx<Self>) {
        self.moves += 1;
    }

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        cx.proxy().run();
    }
}

fn message(sender: usize, leg: u64, len: usize) -> Vec<u64> {
    (0..len as u64).map(|place| place * 10_000 + leg * 10 + sender as u64).collect()
}

#[chare(array, pub)]
impl Runner {
    #[entry]
    fn new(cx: &Cx<Self>, main: MainProxy, legs: u64, saves: bool) -> Self {
        let [left, right] =
            [RANKS - 1, 1].map(|by| cx.channel(cx.collection().at((cx.index() + by) % RANKS), 0));
        Self { main, leg: 0, legs, saves, halves: None, left, right, moves: 0 }
    }

    #[entry]
    fn make_callbacks(&self, cx: &Cx<Self>) {
        let sections = [[0, 1, 4], [2, 3, 5]].map(|it| cx.collection().section(it));
        self.main.keep(Vec::from(sections.map(|section| section.callbacks().run())));
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>) -> Result<(), TransferError> {
        let (world, leg) = (cx.world(), cx.with(|it| it.leg));
        let (me, left) = (world.rank(), (world.rank() + RANKS - 1) % RANKS);
        if leg == 0 {
            let half = world.split(me % 2, RANKS - me).await?;
            cx.with(|it| it.halves = Some([half.clone(), half]));
            // The channels have to be connected before the first point.
            cx.quiescence().await;
        }
        for (tag, len) in (0..).zip(LENGTHS).filter(|_| leg > 0) {
            let (values, status) = world.recv(Buffer::<u64>::zeroed(2000), Any, Any).await?;
            assert_eq!((status.source(), status.tag()), (left, tag));
            assert_eq!(*values, *message(left, leg - 1, len));
            let values = cx.with(|it| it.left.recv(Buffer::zeroed(2000), 7, AsFuture)).await?;
            assert_eq!(*values, *message(left, leg - 1, len));
        }
        // The ranks differ in the clone that they use, so the clones must share their count of collectives.
        let half = cx.with(|it| it.halves.as_ref().unwrap()[(me / 2) * leg as usize % 2].clone());
        let members = half.allreduce(me, reduce::Set).await?;
        assert_eq!(members, [4, 2, 0].map(|it| it + me % 2));
        assert_eq!(
            world.split(0, me).await?.allreduce(leg, reduce::Sum).await?,
            RANKS as u64 * leg
        );
        cx.with(|it| it.end_leg(cx, &world))
    }

    fn end_leg(&mut self, cx: &Cx<Self>, world: &Communicator) -> Result<(), TransferError> {
        if self.leg == self.legs {
            cx.contribute(self.moves, reduce::Sum, self.main.callbacks().finish());
            return Ok(());
        }
        for (tag, len) in LENGTHS.into_iter().enumerate() {
            let values = message(world.rank(), self.leg, len);
            drop(world.isend(values.clone(), (world.rank() + 1) % RANKS, tag)?);
            self.right.send(values, 7, ());
        }
        self.leg += 1;
        if self.saves && self.leg == 2 {
            cx.barrier(self.main.callbacks().save());
        } else {
            cx.at_sync();
        }
        Ok(())
    }
}
