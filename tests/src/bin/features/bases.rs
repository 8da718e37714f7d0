//! What a call through a base's proxy keeps: attributes, options and template arguments.

use std::fmt::Debug;

use charmeuse::prelude::*;
use charmeuse::{One, Plain};
use charmeuse_test_library::library::{self, InboxProxy, ShelfProxy};

charmeuse::include_ci!("bases_ci");
use bases_ci::*;

crate::scenarios!(
    bases_ci: options,
    forwarded,
    batches,
    inline,
    on_demand,
    entry_templates,
    main_chare,
    unknown_entry,
    unknown_base,
);

/// A value and its reference number.
type Note = (i32, Option<i64>);

pub struct Diary(Vec<Note>);

impl DiaryEntries for Diary {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    #[entry]
    fn note(&mut self, cx: &Cx<Self>, value: i32) {
        self.0.push((value, cx.refnum()));
    }

    #[entry]
    fn item(&mut self, cx: &Cx<Self>, value: i32) {
        self.note(cx, value);
    }

    #[entry]
    fn jot(&mut self, cx: &Cx<Self>, value: i32) {
        self.note(cx, value);
    }

    #[entry]
    fn open(&mut self, cx: &Cx<Self>, value: i32) {
        self.note(cx, value);
    }

    #[entry]
    fn notes(&mut self, _cx: &Cx<Self>) -> Vec<Note> {
        std::mem::take(&mut self.0)
    }

    #[entry]
    fn count(&mut self, _cx: &Cx<Self>) -> usize {
        self.0.len()
    }
}

impl<T: Debug> DiaryDescribeEntry<T> for Diary {
    #[entry]
    fn describe(&mut self, _cx: &Cx<Self>, value: T) -> String {
        format!("{value:?}")
    }
}

impl<T: Plain> DiaryLengthEntry<T> for Diary {
    #[entry]
    fn length(&mut self, _cx: &Cx<Self>, values: &[T], _n: i32) -> usize {
        values.len()
    }
}

pub struct Greeter;

impl GreeterEntries for Greeter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    async fn greet(_cx: &AsyncCx<Self>) -> String {
        HOST.get().greet().await + ", by way of a greeter"
    }
}

pub struct Host;

impl HostEntries for Host {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        HOST.set(cx.proxy().into());
        Self
    }

    #[entry]
    async fn greet(_cx: &AsyncCx<Self>) -> String {
        "the host".into()
    }
}

pub struct Rack;

impl RackEntries for Rack {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn swap(&mut self, _cx: &Cx<Self>, item: i32) -> i32 {
        item
    }
}

/// One diary on each PE, all constructed, and the same as their base.
async fn diaries(cx: &AsyncCx<Main>) -> (DiaryProxy, InboxProxy) {
    let diaries = DiaryProxy::create(cx.pe_count());
    cx.quiescence().await;
    (diaries, diaries.into())
}

/// All that a diary has noted once every message has come, in the order of arrival.
async fn notes(cx: &AsyncCx<Main>, diary: DiaryProxy<One>) -> Vec<Note> {
    cx.quiescence().await;
    diary.notes().await
}

async fn options(cx: &AsyncCx<Main>) {
    let (diaries, inboxes) = diaries(cx).await;
    inboxes.at(0).with_priority(2).note(2);
    inboxes.at(0).with_priority(1).with_refnum(10).item(1);
    inboxes.at(0).note(0);
    inboxes.at(0).with_priority(-2).with_refnum(20).jot(-2);
    inboxes.at(0).with_priority(-1).note(-1);
    let expected = [(-2, Some(20)), (-1, None), (0, None), (1, Some(10)), (2, None)];
    assert_eq!(notes(cx, diaries.at(0)).await, expected);

    let last = cx.pe_count() - 1;
    inboxes.with_refnum(30).note(3);
    assert_eq!(notes(cx, diaries.at(last)).await, [(3, Some(30))]);
    inboxes.section([last]).with_refnum(40).note(4);
    assert_eq!(notes(cx, diaries.at(last)).await, [(4, Some(40))]);
}

/// The element is away from its home, and the calls may come before it.
async fn forwarded(cx: &AsyncCx<Main>) {
    let diary = DiaryProxy::create_empty(1).at(0);
    let inbox = InboxProxy::<One>::from(diary);
    inbox.with_refnum(10).note(1);
    inbox.with_refnum(20).jot(2);
    diary.insert_on(cx.pe_count() - 1);
    inbox.with_refnum(30).note(3);
    let mut notes = notes(cx, diary).await;
    notes.sort();
    assert_eq!(notes, [(1, Some(10)), (2, Some(20)), (3, Some(30))]);
}

async fn batches(cx: &AsyncCx<Main>) {
    let ((diaries, inboxes), last) = (diaries(cx).await, cx.pe_count() - 1);
    (0..10).for_each(|value| inboxes.at(last).item(value));
    let mut notes = notes(cx, diaries.at(last)).await;
    notes.sort();
    assert_eq!(notes, Vec::from_iter((0..10).map(|value| (value, None))));
}

async fn inline(cx: &AsyncCx<Main>) {
    let ((diaries, inboxes), last) = (diaries(cx).await, cx.pe_count() - 1);
    inboxes.at(0).jot(1);
    assert_eq!(diaries.at(0).count(), Ok(1));
    diaries.at(0).notes().await;
    inboxes.at(last).jot(2);
    assert_eq!(notes(cx, diaries.at(last)).await, [(2, None)]);
}

async fn on_demand(cx: &AsyncCx<Main>) {
    let diaries = DiaryProxy::create_empty(4);
    let inboxes = InboxProxy::from(diaries);
    inboxes.at(3).with_refnum(10).open(1);
    assert_eq!(notes(cx, diaries.at(3)).await, [(1, Some(10))]);
    // Were the call first, the insertion would find its place taken.
    diaries.at(2).insert_on(0);
    inboxes.at(2).open(2);
    assert_eq!(notes(cx, diaries.at(2)).await, [(2, None)]);
}

async fn entry_templates(cx: &AsyncCx<Main>) {
    let inbox = diaries(cx).await.1.at(cx.pe_count() - 1);
    assert_eq!(inbox.describe(7).await, "7");
    assert_eq!(inbox.describe(7.0).await, "7.0");
    // These instances differ only in their buffers.
    assert_eq!(inbox.length::<i16>(vec![1; 4], 4).await, 4);
    assert_eq!(inbox.length::<f64>(vec![1.0; 4000], 4000).await, 4000);
}

async fn main_chare(cx: &AsyncCx<Main>) {
    assert_eq!(HOST.get().greet().await, "the host");
    let greeter = GreeterProxy::create_on(cx.pe_count() - 1);
    assert_eq!(greeter.greet().await, "the host, by way of a greeter");
}

async fn unknown_entry(cx: &AsyncCx<Main>) {
    diaries(cx).await.1.at(cx.pe_count() - 1).describe(true).await;
}

async fn unknown_base(cx: &AsyncCx<Main>) {
    ShelfProxy::<i32>::from(RackProxy::create()).at(cx.pe_count() - 1).swap(1).await;
}
