//! What becomes of the memory that is sent and posted.

use charmeuse::ArrayOptions;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::tags::{LONG, SHORT};
use crate::{heap, inspect, passed, pattern, sources_ci};

/// Stands out from everything else that is allocated.
const LARGE: usize = 16 << 20;
const HALO_LENS: [usize; 6] = [0, 1, SHORT, 1000, LONG, 100_000];

/// Six halos in flight with callbacks, and a large one without. They are posted one at a time, last
/// first, each only when the callback of the one before has come.
pub struct Halos {
    addresses: Vec<usize>,
    matched: usize,
    released: Option<usize>,
    live_before: usize,
}

impl Halos {
    fn release_next(&mut self, cx: &Cx<Self>) {
        self.released = self.addresses.len().checked_sub(1);
        cx.collection().at(1).release(self.released.unwrap_or(HALO_LENS.len()));
    }
}

impl sources_ci::HalosEntries for Halos {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let mut halos = Self {
            addresses: Vec::new(),
            matched: 0,
            released: None,
            live_before: heap::live_bytes(),
        };
        if cx.index() == 0 {
            for (side, len) in HALO_LENS.into_iter().enumerate() {
                let source = SendBuffer::from(pattern(len, side));
                halos.addresses.push(source.address());
                cx.collection()
                    .at(1)
                    .halo(source.when_sent(cx.proxy().callbacks().returned()), side);
            }
            cx.collection().at(1).halo(vec![0; LARGE / 4], HALO_LENS.len());
        }
        halos
    }

    #[entry(post)]
    fn halo(&mut self, cx: &Cx<Self>, post: &mut Post, side: usize) {
        post.match_buffer(0, side);
        self.matched += 1;
        if self.matched > HALO_LENS.len() {
            cx.collection().at(0).all_matched();
        }
    }

    #[entry]
    fn halo(&mut self, cx: &Cx<Self>, values: Buffer<i32>, side: usize) {
        match HALO_LENS.get(side) {
            Some(&len) => assert_eq!(*values, pattern(len, side)),
            None => cx.collection().at(0).await_free(),
        }
    }

    #[entry]
    fn all_matched(&mut self, cx: &Cx<Self>) {
        assert!(heap::live_bytes() > self.live_before + LARGE);
        self.release_next(cx);
    }

    #[entry]
    fn release(&mut self, cx: &Cx<Self>, side: usize) {
        cx.post_buffer(
            Buffer::from(vec![0; HALO_LENS.get(side).copied().unwrap_or(LARGE / 4)]),
            side,
        );
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, source: SendBuffer<i32>) {
        let side = self.released.expect("no callback comes before its buffer is posted");
        assert_eq!(
            (Some(source.address()), &*source),
            (self.addresses.pop(), &*pattern(HALO_LENS[side], side))
        );
        self.release_next(cx);
    }

    /// If it is never freed, the test times out. A second free would wrap the count around.
    #[entry]
    fn await_free(&mut self, cx: &Cx<Self>) {
        let freed = heap::live_bytes() < self.live_before + LARGE / 2;
        if freed { passed().send(()) } else { cx.proxy().await_free() }
    }
}

/// Broadcasts to elements that are all on the last PE, and then to an empty array.
pub struct Root {
    events: usize,
}

impl Root {
    fn broadcast(cx: &Cx<Self>, options: ArrayOptions) {
        let (source, callbacks) = (SendBuffer::from(pattern(LONG, 1)), cx.proxy().callbacks());
        let leaves = sources_ci::LeafProxy::create(options, pattern(LONG, 2), callbacks.counted());
        leaves.data(source.when_sent(callbacks.returned()));
    }

    fn note(&mut self, cx: &Cx<Self>) {
        self.events += 1;
        match self.events {
            1 => {}
            2 => Self::broadcast(cx, 0.into()),
            _ => passed().send(()),
        }
    }
}

impl sources_ci::RootEntries for Root {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Self::broadcast(cx, ArrayOptions::new(3).on_pes(cx.pe_count() - 1..cx.pe_count()));
        Self { events: 0 }
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, source: SendBuffer<i32>) {
        assert!(Buffer::try_from(source).is_ok_and(|buffer| *buffer == pattern(LONG, 1)));
        self.note(cx);
    }

    #[entry]
    fn counted(&mut self, cx: &Cx<Self>, elements: usize) {
        assert!(elements == 3 && self.events < 2);
        self.note(cx);
    }
}

pub struct Leaf(Callback<usize>);

impl sources_ci::LeafEntries for Leaf {
    #[entry]
    fn new(cx: &Cx<Self>, table: &[i32], counted: Callback<usize>) -> Self {
        assert_eq!((cx.pe() + 1, table), (cx.pe_count(), &*pattern(LONG, 2)));
        cx.post_buffer(Buffer::<i32>::zeroed(LONG), 0);
        Self(counted)
    }

    #[entry(tag(values = 0))]
    fn data(&mut self, cx: &Cx<Self>, values: Buffer<i32>) {
        assert_eq!(*values, pattern(LONG, 1));
        cx.contribute(1, reduce::Sum, self.0);
    }
}

const TRANSFERS: usize = 100_000;
const FLAT_LEN: usize = 2100;

/// 100,000 transfers, each on a new tag: from and into fresh pool buffers, then fresh `Vec`s, then
/// reused ones. The resident size covers what UCX keeps, registrations included.
pub struct Flat {
    source: SendBuffer<i32>,
    warm_bytes: usize,
    warm_resident: usize,
}

impl sources_ci::FlatEntries for Flat {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::<i32>::zeroed(FLAT_LEN), 1 - cx.index());
        let source = SendBuffer::from(Buffer::zeroed(FLAT_LEN));
        if cx.index() == 0 {
            cx.collection().at(1).data(&source, 0);
        }
        Self { source, warm_bytes: usize::MAX, warm_resident: 0 }
    }

    #[entry(tag(values = round))]
    fn data(&mut self, cx: &Cx<Self>, mut values: Buffer<i32>, round: usize) {
        assert_eq!(values[FLAT_LEN - 1], round as i32);
        if round / 2 == 500 {
            (self.warm_bytes, self.warm_resident) = (heap::live_bytes(), inspect::resident_bytes());
        } else if round + 2 >= TRANSFERS {
            assert!(inspect::resident_bytes() < self.warm_resident + 40 * TRANSFERS);
        }
        // Less than two bytes for each transfer.
        assert!(heap::live_bytes().saturating_sub(self.warm_bytes) < 2 * TRANSFERS);
        if round < TRANSFERS / 3 {
            (self.source, values) = (Buffer::zeroed(FLAT_LEN).into(), Buffer::zeroed(FLAT_LEN));
        } else if round < 2 * TRANSFERS / 3 {
            (self.source, values) = (vec![0; FLAT_LEN].into(), vec![0; FLAT_LEN].into());
        }
        cx.post_buffer(values, round + 2);
        self.source.make_mut()[FLAT_LEN - 1] = round as i32 + 1;
        match round + 1 {
            TRANSFERS => passed().send(()),
            next => cx.collection().at(1 - cx.index()).data(&self.source, next),
        }
    }
}

/// Is destroyed with a post waiting. Its heir on the same PE then uses the same tag.
pub struct Doomed;

impl sources_ci::DoomedEntries for Doomed {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::from(vec![0_i32; LARGE / 4]), 23);
        cx.proxy().leave();
        Self
    }

    #[entry]
    fn leave(&mut self, cx: &Cx<Self>) {
        cx.destroy();
        sources_ci::HeirProxy::create_on(cx.pe(), heap::live_bytes()).data(&[1]);
    }
}

pub struct Heir;

impl sources_ci::HeirEntries for Heir {
    #[entry]
    fn new(cx: &Cx<Self>, live_bytes: usize) -> Self {
        assert!(heap::live_bytes() < live_bytes - LARGE / 2);
        cx.post_buffer(Buffer::from(vec![0]), 23);
        Self
    }

    #[entry(tag(values = 23))]
    fn data(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) {
        assert_eq!((values[0], values.capacity()), (1, 1));
        passed().send(());
    }
}

/// A value whose destructor needs a PE, as it has for as long as the job runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Note;

impl Drop for Note {
    fn drop(&mut self) {
        assert_eq!(passed(), passed());
    }
}

/// Exits with status 7 from the last PE, while posts, matches, transfers and callbacks are pending.
pub struct Pending;

impl sources_ci::PendingEntries for Pending {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.post_buffer(Buffer::<i32>::zeroed(LONG), 99);
        let returned = cx.proxy().callbacks().returned();
        let source: SendBuffer<i32> = SendBuffer::from(vec![1; 1 << 18]).when_sent(returned).into();
        for _ in 0..20 {
            cx.collection().data(&source, false);
            for to in (0..cx.pe_count()).map(|to| cx.collection().at(to)) {
                to.data(&source, false);
                to.data(&source, true);
                to.bulk("x".repeat(70_000));
                to.note_and_data(Note, &[1]);
            }
        }
        Self
    }

    #[entry(post)]
    fn data(&mut self, _cx: &Cx<Self>, post: &mut Post, wanted: bool) {
        if wanted {
            post.receive_into(0, Buffer::<i32>::zeroed(1 << 18));
        } else {
            post.match_buffer(0, 3);
        }
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, _values: Buffer<i32>, wanted: bool) {
        assert!(wanted);
        if cx.pe() + 1 == cx.pe_count() {
            cx.exit(7);
            (0..300).for_each(|_| cx.collection().note(Note));
            cx.collection().at(0).data(vec![1; 1 << 18], true);
        }
    }

    #[entry]
    fn note(&mut self, _cx: &Cx<Self>, _note: Note) {}

    #[entry(tag(values = 3))]
    fn note_and_data(&mut self, cx: &Cx<Self>, _note: Note, values: Buffer<i32>) {
        cx.abort(format_args!("{values:?} came with no post"));
    }

    #[entry]
    fn bulk(&mut self, _cx: &Cx<Self>, text: String) {
        assert_eq!(text.len(), 70_000);
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, _source: SendBuffer<i32>) {
        cx.abort("an unmatched source came back");
    }
}
