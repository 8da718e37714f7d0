//! Cases in which one chare has many buffers out at once.

use charmeuse::prelude::*;
use charmeuse::rma::Segment;

use crate::Main;

/// The numbers below `size`, in an order that jumps about.
fn scattered(size: usize) -> Vec<usize> {
    let mut numbers = Vec::from_iter(0..size);
    numbers.sort_by_key(|number| number.reverse_bits());
    numbers
}

/// Lends every row of one region in order, and every column of another out of order.
pub fn lent_parts(size: usize) -> Result<(), RegionError> {
    let (mut tall, mut wide) = (Region::<u8>::zeroed([size, 4]), Region::<u8>::zeroed([4, size]));
    let mut parts = Vec::new();
    for (row, column) in scattered(size).into_iter().enumerate() {
        parts.extend([tall.lend((row, ..))?, wide.lend((.., column))?]);
    }
    assert!((0..size).all(|at| tall.get((at, 0)).is_err() && wide.get((0, at)).is_err()));
    drop(parts);
    assert!((0..size).all(|_| tall.as_slice().is_ok() && wide.as_slice().is_ok()));
    Ok(())
}

/// Posts many buffers on one tag, and cancels them out of order.
pub async fn cancelled_posts(cx: &Cx<Main>, size: usize) {
    let posts =
        Vec::from_iter((0..size).map(|number| cx.post_buffer(Buffer::from(vec![number]), 0)));
    for number in scattered(size) {
        assert_eq!(cx.cancel_post(posts[number]).as_deref(), Some(&[number][..]));
        assert!(cx.cancel_post(posts[number]).is_none());
    }
}

pub fn segments(size: usize) {
    let all = Vec::from_iter((0..size).map(|number| Segment::from_slice(&[number])));
    assert!(all.into_iter().enumerate().all(|(number, segment)| segment.to_vec() == [number]));
}
