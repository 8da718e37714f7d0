//! Chares of a `.ci` file and chares that are declared in Rust bring each other into a job, across crates too.

use charmeuse::prelude::*;
use charmeuse_test_library::{Doubler, DoublerProxy};

use crate::everywhere;

charmeuse::include_ci!("mixed", uses(Doubler));

type Weight = f32;

struct Middle;

impl mixed::MiddleEntries for Middle {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn relay(
        _cx: &AsyncCx<Self>,
        doubler: DoublerProxy,
        single: (u32,),
        plain: f64,
        _nothing: (),
    ) -> (u32, Vec<(u32, f64)>) {
        (doubler.double(single.0).await, vec![(single.0, plain)])
    }
}

struct Top;

#[chare(uses(Middle))]
impl Top {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn ask(_cx: &AsyncCx<Self>, number: u32) -> (u32, Vec<(u32, f64)>) {
        mixed::MiddleProxy::create_on(2).relay(DoublerProxy::create_on(3), (number,), 0.5, ()).await
    }
}

everywhere! {
    both_kinds_mix uses(Top);
}

async fn both_kinds_mix(_: &AsyncCx<Caller>) {
    assert_eq!(TopProxy::create_on(1).ask(21).await, (42, vec![(21, 0.5)]));
}

#[charmeuse::test(uses(Top))]
async fn an_alias_among_the_parameters_changes_the_type_of_no_literal(_: &AsyncCx<Caller>) {
    let (done, is_double) = Callback::future();
    mixed::MiddleProxy::create().weigh(2.0, done);
    assert!(is_double.await);
}
