//! Caches of remote data.

use std::sync::{Arc, Weak};

use charmeuse::prelude::*;
use charmeuse::{Cache, Job};

use crate::everywhere;

/// Has the value of each key that is its index, and counts how often that is fetched.
struct Owner(usize);

#[chare(array)]
impl Owner {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn fetch(&mut self, cx: &Cx<Self>, phase: usize) -> usize {
        self.0 += 1;
        100 * phase + cx.index()
    }

    #[entry]
    fn fetches(&self, _cx: &Cx<Self>) -> usize {
        self.0
    }

    /// Holds its handle until all have read, so that no table is dropped in the middle of the phase.
    #[entry]
    async fn read_all(
        cx: &AsyncCx<Self>,
        cache: Cache<usize, usize>,
        phase: usize,
        sum: Callback<usize>,
    ) {
        let (mut own, world) = (0, cx.world());
        world.barrier().await.unwrap();
        for key in 0..8 {
            own += *cache.get(key, || cx.collection().at(key).fetch(phase)).await;
        }
        world.barrier().await.unwrap();
        cx.contribute(own, reduce::Sum, sum);
    }

    #[entry]
    async fn ask_in_vain(_cx: &AsyncCx<Self>, cache: Cache<usize, usize>) {
        cache.get(0, || Callback::future().1).await;
    }

    #[entry]
    fn leave(&self, cx: &Cx<Self>) {
        cx.destroy();
    }
}

everywhere! {
    each_process_fetches_a_value_once_in_a_phase uses(Owner);
    a_request_whose_entry_is_cancelled_is_taken_over uses(Owner);
}

async fn each_process_fetches_a_value_once_in_a_phase(cx: &AsyncCx<Caller>) {
    let owners = OwnerProxy::create(8);
    for phase in 1..3 {
        assert_eq!(
            Callback::ask(|sum| owners.read_all(Cache::new(), phase, sum)).await,
            8 * (800 * phase + 28)
        );
        assert_eq!(owners.at(5).fetches().await, phase * cx.process_count());
    }
}

async fn a_request_whose_entry_is_cancelled_is_taken_over(cx: &AsyncCx<Caller>) {
    let (owners, cache) = (OwnerProxy::create(8), Cache::new());
    owners.at(0).ask_in_vain(cache.clone());
    cx.quiescence().await;
    owners.at(0).leave();
    assert_eq!(*cache.get(0, || owners.at(7).fetch(0)).await, 7);
}

#[test]
fn values_are_dropped_with_the_last_handle() {
    let run = Job::new().pes(1).call::<(), _>(async |_| {
        let cache = Cache::<u8, u8>::new();
        let value: Weak<u8> = Arc::downgrade(&cache.get(1, async || 2).await);
        let copy: Cache<u8, u8> =
            postcard::from_bytes(&postcard::to_stdvec(&cache).unwrap()).unwrap();
        drop(cache);
        assert_eq!((copy.peek(&1).as_deref(), copy.peek(&2)), (Some(&2), None));
        drop(copy);
        value.upgrade()
    });
    assert_eq!(run, Ok(None));
}
