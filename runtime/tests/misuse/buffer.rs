//! `Buffer` and `SendBuffer`.

use std::sync::Barrier;

use charmeuse::{Buffer, SendBuffer};

use crate::job::in_a_job;
use crate::{Page, drop_elsewhere, page, panic_of};

#[test]
fn a_length_whose_bytes_wrap_around_is_refused() {
    let mut buffer = Buffer::from(vec![1_u64, 2]);
    assert!(panic_of(|| buffer.set_len((1 << 61) + 1)).contains("cannot have length"));
    assert_eq!(*buffer, [1, 2]);
}

#[test]
fn a_size_just_beyond_any_allocation_is_refused() {
    assert!(panic_of(|| Buffer::<u8>::zeroed(usize::MAX / 2 + 1)).contains("address space"));
}

#[test]
fn a_copy_of_a_shortened_buffer_cannot_grow_to_the_old_length() {
    let mut buffer = Buffer::from(vec![1_u32, 2, 3]);
    buffer.set_len(1);
    assert_eq!(buffer.clone().capacity(), 1);
    let shared = SendBuffer::from(buffer);
    let mut copy = shared.clone();
    copy.make_mut()[0] = 9;
    let [copy, mut original] = [copy, shared].map(|it| Buffer::try_from(it).unwrap());
    original.set_len(3);
    assert_eq!((copy.capacity(), &*original), (1, &[1, 2, 3][..]));
}

#[test]
fn a_forgotten_clone_keeps_the_memory_read_only() {
    let mut shared = SendBuffer::from(vec![1_u8]);
    let forgotten = std::mem::ManuallyDrop::new(shared.clone());
    shared = Buffer::try_from(shared).unwrap_err();
    shared.make_mut()[0] = 2;
    drop(shared);
    assert_eq!(**forgotten, [1]);
}

#[test]
fn threads_that_write_their_clones_at_once_see_only_their_own() {
    let barrier = Barrier::new(4);
    let write = |(mut clone, value): (SendBuffer<u32>, u32)| {
        barrier.wait();
        clone.make_mut().iter_mut().for_each(|it| *it += value);
        barrier.wait();
        assert_eq!(*clone, [7 + value; 100]);
    };
    std::thread::scope(|scope| {
        for share in vec![SendBuffer::from(vec![7; 100]); 4].into_iter().zip(1..) {
            scope.spawn(move || write(share));
        }
    });
}

#[test]
fn a_vec_comes_back_whole_after_its_clones_die_elsewhere() {
    let mut values = Vec::with_capacity(10);
    values.extend([1_u16, 2]);
    let (address, shared) = (values.as_ptr(), SendBuffer::from(values));
    drop_elsewhere(shared.clone());
    let mut values = Vec::from(Buffer::try_from(shared).unwrap());
    values.extend(3..=10);
    assert_eq!((values.as_ptr(), values), (address, Vec::from_iter(1..=10)));
}

#[test]
fn over_aligned_elements_stay_aligned_through_every_copy() {
    for len in [0, 1, 3] {
        let values = vec![page(5); len];
        let bytes = postcard::to_stdvec(&SendBuffer::from(&values)).unwrap();
        let mut buffer: Buffer<Page> = postcard::from_bytes(&bytes).unwrap();
        buffer = buffer.clone();
        let shared = SendBuffer::from(buffer);
        let mut copy = shared.clone();
        assert!(copy.make_mut().as_ptr().is_aligned() && shared.as_ptr().is_aligned());
        assert_eq!(Vec::from(Buffer::try_from(copy).unwrap()), values);
    }
}

#[test]
fn a_serialised_length_beyond_the_bytes_is_refused() {
    let bytes = postcard::to_stdvec(&(usize::MAX / 2, [1_u8; 8])).unwrap();
    assert!(postcard::from_bytes::<Buffer<u8>>(&bytes).is_err());
    assert!(postcard::from_bytes::<SendBuffer<u64>>(&bytes).is_err());
}

#[test]
fn a_post_of_an_earlier_job_cancels_nothing() {
    let stale = in_a_job(1, |cx| cx.post_buffer(Buffer::<u8>::zeroed(1), 7));
    in_a_job(2, move |cx| {
        let post = cx.post_buffer(Buffer::from(vec![1.5_f64]), 7);
        assert!(cx.cancel_post(stale).is_none());
        assert_eq!(*cx.cancel_post(post).unwrap(), [1.5]);
    });
}
