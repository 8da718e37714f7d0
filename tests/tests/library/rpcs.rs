//! Closures that run on other PEs.

use charmeuse::prelude::*;
use charmeuse::rma::{Segment, atomic};
use charmeuse::{Job, completion::Eager, rpc};

use crate::{assert_has, everywhere, report};

struct Tally(usize);

#[chare(group)]
impl Tally {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Self(10 * cx.pe())
    }
}

everywhere! {
    a_closure_runs_on_the_pe_that_is_named;
    a_closure_finds_the_branch_of_a_group_that_was_just_created uses(Tally);
    a_closure_runs_where_a_pointer_leads;
}

async fn a_closure_runs_on_the_pe_that_is_named(cx: &AsyncCx<Caller>) {
    fn generic<T: charmeuse::Param>(_: &Cx<Caller>, value: T) -> Vec<T> {
        vec![value; 100_000]
    }
    let replies = Vec::from_iter(
        (0..cx.pe_count())
            .map(|pe| rpc(pe, "PE".to_owned(), |cx, word| format!("{word} {}", cx.pe()))),
    );
    for (pe, reply) in replies.into_iter().enumerate() {
        assert_eq!(reply.await, format!("PE {pe}"));
    }
    assert_eq!(rpc(3, 7_u8, generic).await, [7; 100_000]);

    // A closure can send another, whose value goes straight to the first caller.
    let (done, last) = Callback::future();
    rpc(2, done, |_, done| drop(rpc(1, done, |cx, done| done.send(cx.pe())))).await;
    assert_eq!(last.await, 1);
}

async fn a_closure_finds_the_branch_of_a_group_that_was_just_created(cx: &AsyncCx<Caller>) {
    for pe in 0..cx.pe_count() {
        assert_eq!(
            rpc(pe, TallyProxy::create(), |cx, tally| cx.local(tally).unwrap().0).await,
            10 * pe
        );
    }
    let tally = cx.once(TallyProxy::create).await;
    assert_eq!(cx.local(tally).unwrap().0, 0);
}

async fn a_closure_runs_where_a_pointer_leads(_: &AsyncCx<Caller>) {
    thread_local!(static KEPT: std::cell::RefCell<Vec<Segment<u64>>> = const { std::cell::RefCell::new(Vec::new()) });
    let words = rpc(3, (), |_, ()| {
        KEPT.with_borrow_mut(|kept| {
            kept.push(Segment::from_slice(&[5, 6]));
            kept[0].ptr()
        })
    })
    .await;
    let seen = words.at(1).rpc(10, |cx, (word, more)| {
        (cx.pe(), atomic::fetch_add(word, more, Eager(AsFuture)).unwrap().into_ready().ok())
    });
    assert_eq!(seen.await, (3, Some(6)));
    assert_eq!(words.rpc((), |_, _| KEPT.take()[0].to_vec()).await, [5, 16]);
}

#[test]
fn a_pe_that_the_job_lacks_is_refused() {
    let outcome = Job::new().pes(2).call::<(), _>(async |_| rpc(2, (), |_, ()| ()).await);
    assert_has(&report(outcome), &["there is no PE 2: the job has 2"]);
}
