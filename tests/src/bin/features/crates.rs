//! Chares and templates of another crate, with nothing more than `extern module` and a `use`.

use charmeuse::prelude::*;
use charmeuse_test_library::library::{self, EchoProxy, ShelfProxy};
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("crates_ci");
use crates_ci::*;

crate::scenarios!(crates_ci: chares, templates);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel(String);

pub struct Caller(EchoProxy);

impl CallerEntries for Caller {
    #[entry]
    fn new(_cx: &Cx<Self>, echoes: EchoProxy) -> Self {
        Self(echoes)
    }

    #[entry]
    async fn ask(cx: &AsyncCx<Self>, value: i32) -> i32 {
        cx.with(|this| this.0).at(0).echo(value).await
    }
}

async fn chares(cx: &AsyncCx<Main>) {
    let (echoes, last) = (EchoProxy::create(cx.pe_count()), cx.pe_count() - 1);
    assert_eq!(echoes.at(last).echo(7).await, 7);
    // The library's own main chare has set the limit.
    assert_eq!(echoes.at(last).echo(700).await, 100);
    assert_eq!(CallerProxy::create_on(last, echoes).ask(8).await, 8);
}

async fn templates(cx: &AsyncCx<Main>) {
    let (parcel, last) = (|text: &str| Parcel(text.into()), cx.pe_count() - 1);
    let shelf = ShelfProxy::<Parcel>::create(parcel("first")).at(last);
    assert_eq!(shelf.swap(parcel("second")).await, parcel("first"));
    assert_eq!(shelf.swap(parcel("third")).await, parcel("second"));
    let echo = EchoProxy::create(cx.pe_count()).at(last);
    assert_eq!(echo.repeat(parcel("again"), 2).await, [parcel("again"), parcel("again")]);
}
