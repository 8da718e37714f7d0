//! A runtime behind an async service. A call blocks its thread, so one blocking task has the runtime and makes them all.

use anyhow::Result;
use charmeuse::Job;
use charmeuse::prelude::*;
use divisors::{Batch, BatchProxy, divisors};
use tokio::sync::{mpsc, oneshot};

/// A number, and where the count of its divisors goes.
type Request = (i64, oneshot::Sender<i64>);

fn serve(mut requests: mpsc::Receiver<Request>) -> Result<()> {
    let mut runtime = Job::new().flags(std::env::args_os())?.start::<Batch>()?;
    while let Some((number, answer)) = requests.blocking_recv() {
        let counts = runtime.call(async move |_| {
            let (done, counts) = Callback::future();
            BatchProxy::create(&[number], done);
            counts.await
        })?;
        _ = answer.send(counts[0]);
    }
    Ok(runtime.shut_down()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (service, requests) = mpsc::channel(8);
    let server = tokio::task::spawn_blocking(|| serve(requests));
    let mut clients = tokio::task::JoinSet::new();
    for number in 1..=50 {
        let service = service.clone();
        clients.spawn(async move {
            let (answer, count) = oneshot::channel();
            service.send((number, answer)).await.ok()?;
            count.await.ok()
        });
    }
    drop(service);
    let counts = clients.join_all().await;
    server.await??;
    let total: i64 = counts.into_iter().flatten().sum();
    assert_eq!(total, (1..=50).map(divisors).sum());
    println!("{total} divisors");
    Ok(())
}
