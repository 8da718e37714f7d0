//! Multicasts, and reductions over sections.

use std::collections::BTreeSet;

use charmeuse::prelude::*;
use charmeuse::{Section, SectionHandle};

use crate::{noise, result};

charmeuse::include_ci!("sections_ci");
use sections_ci::*;

crate::scenarios!(sections_ci: every_third, overlapping, of_a_nodegroup);

const SIDE: usize = 6;
const LONG: usize = 100_000;

fn position([row, column]: [usize; 2]) -> usize {
    row * SIDE + column
}

fn index(position: usize) -> [usize; 2] {
    [position / SIDE, position % SIDE]
}

pub struct Member {
    received: i32,
}

impl MemberEntries for Member {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self { received: 0 }
    }

    #[entry]
    fn view(
        &mut self,
        cx: &Cx<Self>,
        mut section: SectionHandle,
        values: &[i32],
        to: Callback<Vec<(usize, usize)>>,
    ) {
        self.received += values[LONG - 1];
        cx.contribute_to(&mut section, (cx.process(), values.as_ptr().addr()), reduce::Set, to);
    }

    #[entry(post)]
    fn copy(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.receive_into(0, Buffer::<i32>::zeroed(LONG));
    }

    #[entry]
    fn copy(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) {
        self.received += values[LONG - 1];
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, to: Callback<Vec<i32>>) {
        cx.contribute(self.received, reduce::Set, to);
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>, mut section: SectionHandle, mut to: Vec<Callback<usize>>) {
        cx.contribute_to(&mut section, position(cx.index()), reduce::Sum, to.remove(0));
        let bytes = postcard::to_stdvec(&section).unwrap();
        cx.proxy().add_later(postcard::from_bytes::<SectionHandle>(&bytes).unwrap(), to);
    }

    #[entry]
    fn add_later(&mut self, cx: &Cx<Self>, mut section: SectionHandle, to: Vec<Callback<usize>>) {
        cx.contribute_to(&mut section, 1, reduce::Sum, to[0]);
        cx.contribute_to(&mut section, position(cx.index()), reduce::Max, to[1]);
    }

    #[entry]
    fn multicast(
        &mut self,
        _cx: &Cx<Self>,
        section: MemberProxy<Section>,
        to: Vec<Callback<usize>>,
    ) {
        section.add(to);
    }
}

/// Each member gets it once, and those of a process read the same memory.
async fn every_third(cx: &AsyncCx<Main>) {
    let members = MemberProxy::create((SIDE, SIDE));
    let section = members.section((0..SIDE * SIDE).step_by(3).map(index));
    let source = SendBuffer::from(vec![1; LONG]);
    let seen = result(|to| section.view(&source, to)).await;
    assert_eq!((seen.len(), seen[0]), (12, (0, source.address())));
    assert_eq!(BTreeSet::from_iter(seen).len(), cx.process_count());

    result(|sent| section.copy(SendBuffer::from(vec![10; LONG]).when_sent(sent))).await;
    result(|sent| members.section(None::<[usize; 2]>).copy(source.when_sent(sent))).await;
    cx.quiescence().await;
    assert_eq!(result(|to| members.count(to)).await, [11, 0, 0].repeat(12));
}

/// Rows, columns and single members, all at once from any PE, with most members away from home.
async fn overlapping(cx: &AsyncCx<Main>) {
    let members = MemberProxy::create_empty((SIDE, SIDE));
    (0..SIDE * SIDE).for_each(|at| members.at(index(at)).insert_on(noise(at) % cx.pe_count()));
    let mut pending = Vec::new();
    for line in (0..SIDE).cycle().take(3 * SIDE) {
        let (row, column) = ((0..SIDE).map(|at| [line, at]), (0..SIDE).rev().map(|at| [at, line]));
        for indices in [row.collect(), column.collect(), vec![[line, line]]] {
            let (to, replies): (Vec<_>, Vec<_>) = (0..3).map(|_| Callback::future()).unzip();
            let sender = members.at(index(noise(pending.len()) % (SIDE * SIDE)));
            _ = sender.multicast(members.section(indices.clone()), to);
            let positions = indices.into_iter().map(position);
            let expected = [positions.clone().sum(), positions.len(), positions.max().unwrap()];
            pending.extend(replies.into_iter().zip(expected));
        }
    }
    for (reply, expected) in pending {
        assert_eq!(reply.await, expected);
    }
}

pub struct Host;

impl HostEntries for Host {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Host
    }

    #[entry]
    fn meet(&self, cx: &Cx<Self>, mut section: SectionHandle, done: Callback<()>) {
        assert_eq!((cx.index() % 2, cx.refnum()), ((cx.process_count() - 1) % 2, Some(4)));
        cx.barrier_in(&mut section, done);
    }
}

async fn of_a_nodegroup(cx: &AsyncCx<Main>) {
    let hosts = HostProxy::create().section((0..cx.process_count()).rev().step_by(2));
    result(|done| hosts.with_refnum(4).with_priority(-1).meet(done)).await;
}
