//! What an array costs per element.

use charmeuse::prelude::*;

use crate::gauge::resident_bytes;
use crate::timing::{self, ROUNDS};
use crate::{Main, scale};

/// Between the indices of a sparse array.
const GAP: usize = 1009;
/// Insertions that are queued at once. More would add the queue's memory to the elements'.
const BURST: usize = 1000;

pub enum Filling {
    Bulk,
    Sparse,
}

/// Each is per element, and the times are in nanoseconds.
pub struct Costs {
    pub bytes: f64,
    pub creation: f64,
    pub broadcast: f64,
    pub reduction: f64,
}

/// The array is never destroyed, so that the next one gets fresh memory too.
pub async fn measure(
    cx: &Cx<Main>,
    gauges: scale::GaugeProxy,
    filling: Filling,
    len: usize,
) -> Costs {
    let before = resident_bytes(gauges).await;
    let (array, creation) = timing::once(len, create(cx, filling, len)).await;
    let broadcast = timing::median(len, async || {
        array.hear();
        cx.quiescence().await;
    })
    .await;
    let reduction = timing::median(len, async || {
        let (total, heard) = Callback::future();
        array.report(total);
        assert_eq!(heard.await, ROUNDS * len, "every element hears every broadcast");
    })
    .await;
    let growth = resident_bytes(gauges).await.saturating_sub(before);
    let bytes = growth as f64 / len as f64 - size_of::<Element>() as f64;
    Costs { bytes, creation, broadcast, reduction }
}

async fn create(cx: &Cx<Main>, filling: Filling, len: usize) -> scale::ElementProxy {
    let array = match filling {
        Filling::Bulk => scale::ElementProxy::create(len),
        Filling::Sparse => {
            let array = scale::ElementProxy::create_empty(ArrayOptions::sparse());
            for count in 1..=len {
                array.at(count * GAP).insert();
                if count % BURST == 0 {
                    cx.quiescence().await;
                }
            }
            array.done_inserting();
            array
        }
    };
    cx.quiescence().await;
    array
}

pub struct Element {
    heard: usize,
}

impl scale::ElementEntries for Element {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Element { heard: 0 }
    }

    #[entry]
    fn hear(&mut self, _cx: &Cx<Self>) {
        self.heard += 1;
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, total: Callback<usize>) {
        cx.contribute(self.heard, reduce::Sum, total);
    }
}
