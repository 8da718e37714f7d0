//! `Device`, `Queue`, `DeviceBuffer` and the views, on the host device.

use std::any::Any;

use charmeuse::device::{DeviceBuffer, DeviceError, DeviceSendBuffer};
use charmeuse::{Buffer, SendBuffer};

use crate::{Page, drop_elsewhere, host_queue, page, panic_of};

#[test]
fn a_buffer_outlives_its_queue_and_device() {
    let queue = host_queue();
    let mut buffer = queue.upload(&[1_u32, 2]).unwrap();
    drop_elsewhere([Box::new(queue.device().clone()) as Box<dyn Any + Send>, Box::new(queue)]);
    buffer.as_device_mut().unwrap().as_mut_slice().unwrap()[0] = 9;
    assert_eq!(buffer.clone().download().unwrap(), [9, 2]);
}

#[test]
fn a_size_that_overflows_is_an_error_and_is_not_charged() {
    let queue = host_queue();
    for len in [usize::MAX, (1 << 61) + 1, 1 << 60] {
        assert!(matches!(queue.zeroed::<u64>(len), Err(DeviceError::OutOfMemory { .. })));
    }
    assert_eq!(queue.device().memory_in_use(), 0);
}

#[test]
fn a_clone_that_panics_for_room_leaves_the_original() {
    let queue = host_queue();
    let buffer = queue.upload(&[1_u32, 2]).unwrap();
    queue.device().set_memory_limit(0);
    assert!(panic_of(|| buffer.clone()).contains("cannot clone"));
    let buffer = Buffer::try_from(SendBuffer::from(buffer)).unwrap();
    assert_eq!(buffer.download().unwrap(), [1, 2]);
    drop(buffer);
    assert_eq!(queue.device().memory_in_use(), 0);
}

#[test]
fn no_buffer_gives_a_view_of_the_side_that_it_is_not_on() {
    let mut on_device = host_queue().zeroed::<u8>(4).unwrap();
    let mut on_host = Buffer::<u8>::zeroed(4).anywhere();
    assert!(on_device.as_host_mut().is_none() && on_host.as_device_mut().is_none());
    std::mem::swap(&mut on_device, &mut on_host);
    assert!(SendBuffer::from(on_device).as_device().is_none());
    assert!(SendBuffer::from(on_host).as_host().is_none());
}

#[test]
fn a_view_is_not_written_while_a_clone_can_read() {
    let shared = DeviceSendBuffer::from(host_queue().upload(&[1_u8]).unwrap());
    let view = shared.as_device().unwrap();
    assert!(DeviceBuffer::try_from(shared.clone()).is_err());
    assert_eq!(view.as_slice().unwrap(), [1]);
}

#[test]
fn a_view_of_a_shortened_buffer_ends_with_it() {
    let mut buffer = host_queue().upload(&[1_u16, 2, 3]).unwrap();
    buffer.set_len(1);
    buffer.as_device_mut().unwrap().as_mut_slice().unwrap().fill(9);
    assert_eq!(buffer.clone().capacity(), 1);
    buffer.set_len(3);
    assert_eq!(buffer.download().unwrap(), [9, 2, 3]);
}

#[test]
fn threads_share_a_queue_and_a_buffer() {
    let queue = host_queue();
    let buffer = queue.upload(&[5_u64; 100]).unwrap();
    std::thread::scope(|scope| {
        for value in 0..4 {
            let (queue, buffer) = (&queue, &buffer);
            scope.spawn(move || {
                let mut copy = buffer.clone();
                copy.as_device_mut().unwrap().as_mut_slice().unwrap()[0] += value;
                queue.finish().unwrap();
                assert_eq!(copy.download().unwrap()[..2], [5 + value, 5]);
            });
        }
    });
    assert_eq!(queue.device().memory_in_use(), 800);
}

#[test]
fn views_of_over_aligned_elements_are_aligned_even_when_empty() {
    // The last is longer than the pattern that is repeated.
    for len in [0, 1, 17] {
        let mut buffer = host_queue().zeroed::<Page>(len).unwrap();
        assert_eq!(buffer.download().unwrap(), vec![page(0); len]);
        assert!(buffer.as_device_mut().unwrap().as_mut_slice().unwrap().as_ptr().is_aligned());
    }
}

#[test]
fn a_forgotten_clone_keeps_its_memory_charged_and_read_only() {
    let queue = host_queue();
    let shared = DeviceSendBuffer::from(queue.upload(&[1_u32, 2]).unwrap());
    std::mem::forget(shared.clone());
    assert!(DeviceBuffer::try_from(shared).is_err());
    assert_eq!(queue.device().memory_in_use(), 8);
}
