//! Pool buffers that another process reads in place. `lend` prints whether that one did.

use charmeuse::prelude::*;

use crate::{lending_ci, passed, pattern};

const LEN: usize = 30_000;
/// Their frames alone would take under a third of a window.
const LOANS: usize = 1000;
/// A window is 1 MiB, and a loan counts as 8 KiB.
const LOANS_PER_WINDOW: usize = 128;

pub struct Neighbour;

impl lending_ci::NeighbourEntries for Neighbour {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Neighbour
    }

    #[entry]
    async fn lend(cx: &AsyncCx<Self>) {
        let (other, mut source) = (cx.collection().at(1), SendBuffer::from(Buffer::zeroed(LEN)));
        source.make_mut().copy_from_slice(&pattern(LEN, 1));
        // The first message has the receiver map this process's heap.
        other.is_in_place(&source).await;
        cx.quiescence().await;
        let is_in_place = other.is_in_place(&source).await;
        // Copies are lent for these, of more bytes in all than may be out at once.
        for _ in 0..50 {
            assert_eq!(other.is_in_place(pattern(LEN, 1)).await, is_in_place);
        }
        other.fill(&source).await;
        cx.quiescence().await;
        assert!(Buffer::try_from(source).is_ok(), "it has not been given back");
        println!("{is_in_place}");
        passed().send(());
    }

    #[entry]
    async fn flood(cx: &AsyncCx<Self>) {
        let (other, mut source) = (cx.collection().at(1), SendBuffer::from(Buffer::zeroed(LEN)));
        source.make_mut().copy_from_slice(&pattern(LEN, 1));
        other.is_in_place(&source).await;
        cx.quiescence().await;
        assert!(other.is_in_place(&source).await, "it is not lent");
        // No credit is taken before the next await.
        (0..LOANS).for_each(|_| other.glance(&source));
        let sent = LOANS - cx.backlog();
        assert!((LOANS_PER_WINDOW / 2..=LOANS_PER_WINDOW).contains(&sent), "{sent} have gone");
        cx.drained().await;
        cx.quiescence().await;
        assert!(Buffer::try_from(source).is_ok(), "it has not been given back");
        passed().send(());
    }

    #[entry]
    fn glance(&mut self, _cx: &Cx<Self>, values: &[i32]) {
        assert_eq!((values.len(), values[0]), (LEN, pattern(1, 1)[0]));
    }

    #[entry]
    fn is_in_place(&mut self, _cx: &Cx<Self>, values: &[i32]) -> bool {
        assert_eq!(values, pattern(LEN, 1));
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let heaps =
            maps.lines().filter(|it| it.contains(" r--s ") && it.contains("memfd:charmeuse"));
        heaps.map(|line| line.split_once(' ').unwrap().0.split_once('-').unwrap()).any(|ends| {
            let [start, end] = [ends.0, ends.1].map(|it| usize::from_str_radix(it, 16).unwrap());
            (start..end).contains(&values.as_ptr().addr())
        })
    }

    #[entry(post)]
    fn fill(&mut self, _cx: &Cx<Self>, post: &mut Post) {
        post.receive_into(0, Buffer::<i32>::zeroed(LEN));
    }

    #[entry]
    fn fill(&mut self, _cx: &Cx<Self>, values: Buffer<i32>) {
        assert_eq!(*values, pattern(LEN, 1));
    }
}
