//! A job for the attempts that need one.

use charmeuse::{__private as rt, Args, Chare, Cx, Job, MainChare, One};
use parking_lot::Mutex;

/// What `mainchare Main { entry Main(CkArgMsg *); }` would generate, as this package has no `.ci` compiler.
pub struct Main;

rt::proxy! {
    #[doc = "It has no entries."]
    MainProxy for Main = One
}

impl Chare for Main {
    const NAME: &str = "Main";
    const KIND: rt::Kind = rt::Kind::Main;
    type Proxy = MainProxy<One>;
    type Index = usize;
    type Bits = u64;
}

impl MainChare for Main {
    const CONSTRUCTOR: &rt::MethodInfo = &rt::MethodInfo {
        chare: "Main",
        name: "Main",
        declared: file!(),
        views: &[],
        posts: &[],
        is_traced: true,
        index: rt::show_index::<Self>,
    };

    fn register(registry: &mut rt::Registry) {
        registry.main_chare::<Self>();
    }

    fn construct(cx: &Cx<Self>, _: Args) -> rt::Result<Self> {
        let work = WORK.lock().take();
        work.unwrap()(cx);
        cx.exit(0);
        Ok(Self)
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
