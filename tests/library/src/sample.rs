//! A job in which the examples of the runtime's rustdoc run.

use std::error::Error;
use std::pin::Pin;
use std::sync::OnceLock;

use charmeuse::Job;
use charmeuse::prelude::*;
pub use sample_ci::WorkerProxy;

charmeuse::include_ci!("sample_ci");

type Outcome = Result<(), Box<dyn Error>>;
type Running<'a> = Pin<Box<dyn Future<Output = Outcome> + 'a>>;
type Body = Box<dyn for<'a> Fn(&'a AsyncCx<Worker>) -> Running<'a> + Send + Sync>;

static BODY: OnceLock<Body> = OnceLock::new();

/// Runs `body` in each of four workers, on two PEs. A process can do so once.
///
/// # Panics
///
/// If the job fails.
pub fn in_four_workers(body: impl AsyncFn(&AsyncCx<Worker>) -> Outcome + Send + Sync + 'static) {
    let body = &*Box::leak(Box::new(body));
    assert!(BODY.set(Box::new(move |cx| Box::pin(body(cx)))).is_ok());
    assert_eq!(Job::new().pes(2).run::<Main>(), Ok(0));
}

/// Creates the workers, and exits with 0 when all have finished.
pub struct Main;

impl sample_ci::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, _args: Args) -> Self {
        WorkerProxy::create(4).run();
        Self
    }
}

/// Has the entries that the examples call.
pub struct Worker;

impl sample_ci::WorkerEntries for Worker {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>) -> Outcome {
        if let Some(body) = BODY.get() {
            body(cx).await?;
        }
        cx.barrier(Callback::exit(0));
        Ok(())
    }

    #[entry]
    fn square(&mut self, _cx: &Cx<Self>, number: i64) -> i64 {
        number * number
    }

    #[entry(post)]
    fn halo(&mut self, _cx: &Cx<Self>, post: &mut Post, step: i32) {
        post.match_buffer(0, step);
    }
}
