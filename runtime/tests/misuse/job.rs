//! A job for the attempts that need one.

use charmeuse::{Cx, Job, chare};
use parking_lot::Mutex;

pub(crate) struct Main;

#[chare(main)]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let work = WORK.lock().take();
        work.unwrap()(cx);
        cx.exit(0);
        Self
    }
}

type Work = Box<dyn FnOnce(&Cx<Main>) + Send>;

static WORK: Mutex<Option<Work>> = Mutex::new(None);

/// Runs `work` in a job of its own.
pub(crate) fn in_a_job<R: Send + 'static>(
    seed: u64,
    work: impl FnOnce(&Cx<Main>) -> R + Send + 'static,
) -> R {
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, (sender, result)) = (TURN.lock(), std::sync::mpsc::channel());
    *WORK.lock() = Some(Box::new(move |cx| sender.send(work(cx)).unwrap()));
    Job::new().pes(1).simulate(seed).run::<Main>().unwrap();
    result.recv().unwrap()
}
