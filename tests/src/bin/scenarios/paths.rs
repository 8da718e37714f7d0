//! One entry on every path that its data can take, and at every size.

use charmeuse::ck::{CkMatchBuffer, CkMatchNodeBuffer, CkPostBuffer, CkPostNodeBuffer};
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{passed, paths_ci};

#[derive(Clone, Serialize, Deserialize)]
pub enum Plan {
    Paths,
    Sizes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Before,
    Inside,
    After,
    ReceiveInto,
}

#[derive(Clone, Copy, Debug)]
enum Scope {
    Chare,
    Pe,
    Node,
    CkPe,
    CkNode,
    CkPrivate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Vec,
    Pool,
    Row,
    Column,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reach {
    One,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    LetGo,
    Returned,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    when: When,
    scope: Scope,
    from: Memory,
    into: Memory,
    reach: Reach,
    source: Source,
    len: usize,
}

/// Each of `cases` once for each of `values`.
fn vary<T: Copy>(cases: Vec<Case>, values: &[T], set: fn(&mut Case, T)) -> Vec<Case> {
    let with = |mut case, value| {
        set(&mut case, value);
        case
    };
    cases.into_iter().flat_map(|case| values.iter().map(move |&value| with(case, value))).collect()
}

fn cases(plan: Plan) -> Vec<Case> {
    let (from, into, reach, source) = (Memory::Vec, Memory::Vec, Reach::One, Source::LetGo);
    let first = Case { when: When::Before, scope: Scope::Chare, from, into, reach, source, len: 0 };
    let cases = vary(vec![first], &[Reach::One, Reach::All], |case, reach| case.reach = reach);
    let cases =
        vary(cases, &[Source::LetGo, Source::Returned], |case, source| case.source = source);
    let whens = [When::Before, When::After, When::Inside, When::ReceiveInto];
    if let Plan::Sizes = plan {
        // A word, a lane's slot, a frame's tail, a loan, pooled memory, an inline payload with RDMA and
        // without, a copy that is shared, and one that is lent.
        let limits = (1..80).chain([511, 2 << 10, 4 << 10, 8 << 10, 64 << 10, 512 << 10, 1 << 20]);
        let lens = limits.flat_map(|limit| [limit - 1, limit, limit + 1]).chain([64 << 20]);
        let lens = Vec::from_iter(std::collections::BTreeSet::from_iter(lens));
        let cases = vary(cases, &whens[..2], |case, when| case.when = when);
        return vary(cases, &lens, |case, len| case.len = len);
    }
    let cases = vary(cases, &whens, |case, when| case.when = when);
    let cases = vary(cases, &[5, 100, 600, 9000], |case, len| case.len = len);
    let scopes = [Scope::Pe, Scope::Node, Scope::CkPe, Scope::CkNode, Scope::CkPrivate];
    let memories = [Memory::Vec, Memory::Pool, Memory::Row, Memory::Column];
    let by_scope = vary(cases.clone(), &scopes, |case, scope| case.scope = scope);
    let cases = vary(cases, &memories, |case, memory| case.from = memory);
    [by_scope, vary(cases, &memories, |case, memory| case.into = memory)].concat()
}

const GUARD: u8 = 0xEE;

fn bytes(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter((0..251).map(|at| (at + seed) as u8)).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// A buffer of `len` guard values, and for a row or a column the region whose middle it is.
fn allocate(memory: Memory, len: usize) -> (Buffer<u8>, Option<Region<u8>>) {
    let mut region = match memory {
        Memory::Vec => return (vec![GUARD; len].into(), None),
        Memory::Pool => return (Buffer::zeroed(len), None),
        Memory::Row | Memory::Column => Region::from(vec![GUARD; 3 * len]),
    };
    let buffer = if memory == Memory::Row {
        region.reshape([3, len]).and_then(|()| region.lend((1, ..)))
    } else {
        region.reshape([len, 3]).and_then(|()| region.lend((.., 1)))
    };
    (buffer.unwrap(), Some(region))
}

/// All elements go through the cases in step, and take turns to send.
pub struct Paths {
    cases: Vec<Case>,
    count: usize,
    /// The running case's position.
    turn: usize,
    /// Deliveries and source callbacks that this element still expects in it.
    expected: usize,
    region: Option<Region<u8>>,
    posted_at: usize,
    sent_from: usize,
}

impl Paths {
    fn case(&self) -> Case {
        self.cases[self.turn]
    }

    fn root(&self) -> usize {
        // The dimensions have even sizes, so a plain remainder would tie the root to one of them.
        (self.turn + self.turn / 5) % self.count
    }

    fn receiver(&self) -> usize {
        self.count - 1 - self.root() / 2
    }

    fn target(&mut self) -> Buffer<u8> {
        let (buffer, region) = allocate(self.case().into, self.case().len);
        (self.region, self.posted_at) = (region, buffer.address());
        buffer
    }

    fn post(&mut self, cx: &Cx<Self>) {
        let (buffer, me) = (self.target(), cx.index());
        match self.case().scope {
            Scope::Chare => cx.post_buffer(buffer, 23),
            Scope::Pe => cx.post_buffer(buffer, Tag::pe(me)),
            Scope::Node => cx.post_buffer(buffer, Tag::node(me)),
            Scope::CkPe => CkPostBuffer(buffer, me),
            Scope::CkNode => CkPostNodeBuffer(buffer, me),
            Scope::CkPrivate => CkPostNodeBuffer(buffer, Tag::from(23)),
        };
    }

    fn finish_if_done(&mut self, cx: &Cx<Self>) {
        if self.expected == 0 {
            self.turn += 1;
            let more = self.turn < self.cases.len();
            cx.barrier(if more { cx.collection().callbacks().prepare() } else { passed() });
        }
    }
}

impl paths_ci::PathsEntries for Paths {
    #[entry]
    fn new(cx: &Cx<Self>, plan: Plan) -> Self {
        let count = if let Plan::Sizes = plan { 2 } else { cx.pe_count().max(2) + 1 };
        cx.proxy().prepare();
        Self {
            cases: cases(plan),
            count,
            turn: 0,
            expected: 0,
            region: None,
            posted_at: 0,
            sent_from: 0,
        }
    }

    #[entry]
    fn prepare(&mut self, cx: &Cx<Self>) {
        let receives = self.case().reach == Reach::All || cx.index() == self.receiver();
        if receives && self.case().when == When::Before {
            self.post(cx);
        }
        self.expected = usize::from(receives) + usize::from(cx.index() == self.root());
        cx.barrier(cx.collection().at(self.root()).callbacks().go());
        self.finish_if_done(cx);
    }

    #[entry]
    fn go(&mut self, cx: &Cx<Self>) {
        let case = self.case();
        let [mut source, viewed] = [self.turn, self.turn + 1].map(|seed| {
            let (mut buffer, region) = allocate(case.from, case.len);
            buffer.copy_from_slice(&bytes(case.len, seed));
            let Some(mut region) = region else { return SendBuffer::from(buffer) };
            drop(buffer);
            let part = if case.from == Memory::Row {
                region.share((1, ..))
            } else {
                region.share((.., 1))
            };
            part.unwrap()
        });
        self.sent_from = source.address();
        match case.source {
            Source::LetGo => self.expected -= 1,
            Source::Returned => source = source.when_sent(cx.proxy().callbacks().returned()).into(),
        }
        match case.reach {
            Reach::One => cx.collection().at(self.receiver()).data(source, viewed, case.len),
            Reach::All => cx.collection().data(source, viewed, case.len),
        }
        self.finish_if_done(cx);
    }

    #[entry]
    fn post_late(&mut self, cx: &Cx<Self>) {
        self.post(cx);
    }

    #[entry(post)]
    fn data(&mut self, cx: &Cx<Self>, post: &mut Post, viewed: &[u8], n: usize) {
        assert_eq!((post.sent_len(0), viewed.len()), (n, n));
        match self.case().when {
            When::Before => {}
            When::Inside => self.post(cx),
            When::After => cx.proxy().post_late(),
            When::ReceiveInto => return post.receive_into(0, self.target()),
        }
        // Each spelling meets the other, which pins the scopes of the `ck` calls.
        match self.case().scope {
            Scope::Chare => CkMatchBuffer(post, 0, Tag::from(23)),
            Scope::Pe => CkMatchBuffer(post, 0, cx.index()),
            Scope::Node => CkMatchNodeBuffer(post, 0, cx.index()),
            Scope::CkPe => post.match_buffer(0, Tag::pe(cx.index())),
            Scope::CkNode => post.match_buffer(0, Tag::node(cx.index())),
            Scope::CkPrivate => post.match_buffer(0, 23),
        }
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, posted: Buffer<u8>, viewed: &[u8], n: usize) {
        let (case, sent) = (self.case(), bytes(n, self.turn));
        assert_eq!((posted.address(), n), (self.posted_at, case.len), "{case:?}");
        if case.into != Memory::Column {
            assert_eq!(posted.as_ptr().addr(), self.posted_at, "{case:?}");
        }
        assert!(*posted == sent && viewed == bytes(n, self.turn + 1), "{case:?}");
        drop(posted);
        if let Some(region) = self.region.take() {
            let whole = match case.into {
                Memory::Row => [vec![GUARD; n], sent, vec![GUARD; n]].concat(),
                _ => sent.into_iter().flat_map(|byte| [GUARD, byte, GUARD]).collect(),
            };
            assert!(region.as_slice().unwrap() == whole, "{case:?}");
        }
        self.expected -= 1;
        self.finish_if_done(cx);
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, source: SendBuffer<u8>) {
        assert_eq!((source.address(), source.len()), (self.sent_from, self.case().len));
        let is_own = matches!(self.case().from, Memory::Vec | Memory::Pool);
        assert_eq!(Buffer::try_from(source).is_ok(), is_own, "{:?}", self.case());
        self.expected -= 1;
        self.finish_if_done(cx);
    }
}

/// Transfers whose sizes do not fit 31 and 32 bits.
pub struct Huge {
    lens: Vec<usize>,
    /// One for both, as the first touch of its pages takes most of the time.
    target: Option<Buffer<u8>>,
}

/// Zeros, which take no memory until written, with a mark every so often and at the end.
fn marked(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    for (count, at) in (0..len).step_by(3_000_017).chain([len - 1]).enumerate() {
        bytes[at] = (count % 200 + 1) as u8;
    }
    bytes
}

impl paths_ci::HugeEntries for Huge {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { lens: vec![(2 << 30) + 1, (4 << 30) + 1], target: None }
    }

    #[entry]
    fn next(&mut self, cx: &Cx<Self>) {
        match self.lens.pop() {
            Some(len) => cx.collection().at(1).data(marked(len), len),
            None => passed().send(()),
        }
    }

    #[entry(post)]
    fn data(&mut self, _cx: &Cx<Self>, post: &mut Post, n: usize) {
        let mut target = self.target.take().unwrap_or_else(|| Buffer::zeroed(n));
        target.chunks_mut(4096).for_each(|page| page[0] = GUARD);
        post.receive_into(0, target);
    }

    #[entry]
    fn data(&mut self, cx: &Cx<Self>, bytes: Buffer<u8>, n: usize) {
        assert!(Some(n) == self.lens.pop() && *bytes == marked(n));
        self.target = Some(bytes);
        cx.collection().at(0).next();
    }
}
