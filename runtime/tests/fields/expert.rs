//! Forced and queued copies.

use std::sync::atomic::Ordering;
use std::time::Duration;

use charmeuse::device::{Backend, DeviceError};
use charmeuse::field::ndarray::{Array2, s};
use charmeuse::field::{Field, FieldError, FieldOptions, ReadOnly, Status};

use crate::barrier::{Barrier, delay};
use crate::{
    all, another, asynchronous_queues, grid, kernel, on_host, open, queues, write_on_device,
};

#[test]
fn a_queued_copy_to_the_device_and_then_a_sync_to_the_host_is_refused() {
    for queue in queues() {
        let (mut field, other) = (grid(&queue, 7), another(&queue));
        field.sync_device_force(all().queue(&other)).unwrap();
        let advice = field.sync_host(ReadOnly).unwrap_err().to_string();
        assert!(advice.contains("`wait`") && advice.contains("`set_host_fresh`"), "{advice}");
        let ways_round = [
            field.sync_host_force(all()),
            field.sync_host_force(all().queue(&queue)),
            field.get_host_data_force(all().blocks(5..)).map(drop),
            field.set_host_fresh(),
            field.set_device_fresh(),
            field.free_device(),
        ];
        assert_eq!(ways_round, [const { Err(FieldError::CopyPending) }; 6]);
        other.finish().unwrap();
        field.set_device_fresh().unwrap();
        assert_eq!(on_host(&mut field), [7; 24]);
    }
}

#[test]
fn a_field_streams_through_a_smaller_device() {
    for home in queues() {
        let queues = [(); 3].map(|()| another(&home));
        let options = FieldOptions::new().pinned();
        let mut field = Field::<u32, _>::with_options(&home, (40, 20_000), options).unwrap();
        home.device().set_memory_limit(6 * 80_000);
        field.allocate_device(6).unwrap();
        for part in 0..20 {
            let copy =
                all().queue(&queues[part % 3]).blocks(2 * part..2 * part + 2).offset(part % 3 * 2);
            kernel::fill(field.get_device_data_force(copy).unwrap(), part as u32);
            field.sync_host_force(copy).unwrap();
        }
        field.wait().unwrap();
        assert_eq!(field.set_device_fresh(), Err(FieldError::NotHeld { side: "device" }));
        field.set_host_fresh().unwrap();
        assert!(matches!(field.sync_device(ReadOnly), Err(FieldError::Device(_))));
        let sums = Vec::from_iter(field.blocks().unwrap().map(|block| block.sum()));
        assert_eq!(sums, Vec::from_iter((0..40).map(|block| block / 2 * 20_000)));
        let to_host = field.statistics().to_host;
        assert!(
            (to_host.transfers, to_host.bytes) == (20, 3_200_000) && to_host.time > Duration::ZERO
        );
    }
}

#[test]
fn a_wrapper_with_more_copies_than_it_stages_at_once_loses_none() {
    for queue in queues() {
        let (mut data, other) =
            (Array2::from_shape_fn((30, 8), |(row, _)| row as u32), another(&queue));
        let mut wrapper = Field::wrap(&queue, data.slice_mut(s![.., ..;2])).unwrap();
        wrapper.allocate_device(1).unwrap();
        // Each row goes to the next, which then has to be packed with its new values.
        for row in (0..29).rev().chain(0..10) {
            let copy = all().queue(&other).offset(0);
            wrapper.sync_device_force(copy.blocks(row..=row)).unwrap();
            wrapper.sync_host_force(copy.blocks(row + 1..=row + 1)).unwrap();
        }
        drop(wrapper);
        let expected = |(row, column): (usize, usize)| match (row, column % 2) {
            (_, 1) => row as u32,
            (..=10, _) => 0,
            _ => row as u32 - 1,
        };
        assert_eq!(data, Array2::from_shape_fn((30, 8), expected));
    }
}

#[test]
fn the_queue_must_be_the_devices() {
    let mut field = grid(&open(Backend::OpenCl), 1);
    for queue in queues() {
        assert_eq!(field.sync_device_force(all().queue(&queue)), Err(FieldError::WrongDevice));
    }
    assert_eq!(field.status(), Status::Blank);
}

#[test]
fn a_forgotten_wrappers_data_is_in_no_copy() {
    for queue in asynchronous_queues() {
        let mut data = Array2::from_elem((6, 4), 1_u32);
        let mut wrapper = Field::wrap(&queue, &mut data).unwrap();
        write_on_device(&mut wrapper, 2);
        // Only OpenCL's queue can be held for as long as it takes.
        let barrier = (queue.device().backend() == Backend::OpenCl).then(|| Barrier::on(&queue));
        delay(&queue);
        wrapper.sync_host_force(all().queue(&queue)).unwrap();
        std::mem::forget(wrapper);
        data.fill(3);
        drop(barrier);
        queue.finish().unwrap();
        assert_eq!(data, Array2::from_elem((6, 4), 3));
    }
}

#[test]
fn an_owners_memory_is_not_reused_before_its_queued_copy_is_done() {
    let pooled = FieldOptions::new().pooled();
    for options in [pooled, pooled.pinned()] {
        for home in asynchronous_queues() {
            let mut field = Field::with_options(&home, (6, 4), options).unwrap();
            let other = another(&home);
            write_on_device(&mut field, 2);
            delay(&other);
            field.sync_host_force(all().queue(&other)).unwrap();
            drop(field);
            let mut next = Field::with_options(&home, (6, 4), options.initial(5)).unwrap();
            other.finish().unwrap();
            assert_eq!(on_host(&mut next), [5; 24]);
        }
    }
}

#[test]
fn copies_follow_the_kernels_of_other_queues() {
    for home in asynchronous_queues() {
        let (mut field, other) = (grid(&home, 1), another(&home));
        field.sync_device(ReadOnly).unwrap();
        delay(&home);
        write_on_device(&mut field, 2);
        assert_eq!(field.get_host_data_force(all().queue(&other)).unwrap().sum(), 48);

        // A kernel that comes after the wait.
        let view = field.get_device_data_force(all().queue(&other)).unwrap();
        other.finish().unwrap();
        delay(&other);
        kernel::fill(view, 3);
        field.set_device_fresh().unwrap();
        assert_eq!(on_host(&mut field), [3; 24]);
    }
}

#[test]
fn a_copy_that_fails_on_its_queue_is_not_taken_for_done() {
    let home = open(Backend::OpenCl);
    let (mut field, other) = (grid(&home, 1), another(&home));
    write_on_device(&mut field, 2);
    home.finish().unwrap();
    let barrier = Barrier::on(&home);
    field.sync_host_force(all().queue(&home)).unwrap();
    barrier.fail();
    // The second finds the failure too, since the first could be a destructor's.
    for outcome in [home.finish(), home.finish()] {
        assert!(matches!(outcome, Err(DeviceError::Failed { .. })), "{outcome:?}");
    }
    assert!(matches!(field.wait(), Err(FieldError::Device(_))));
    field.set_device_fresh().unwrap();
    assert!(matches!(field.free_device(), Err(FieldError::Device(_))));
    // What failed before the copy may have been a kernel, so no other queue reads the data either.
    assert!(matches!(field.get_host_data_force(all().queue(&other)), Err(FieldError::Device(_))));
}

#[test]
fn a_kernel_that_has_failed_fails_all_that_would_use_its_results() {
    let home = open(Backend::OpenCl);
    let (mut field, other) = (grid(&home, 1), another(&home));
    write_on_device(&mut field, 2);
    let buffer = home.upload(&[1_u32]).unwrap();
    Barrier::on(&home).tracked_by(&home).fail();
    assert!(matches!(buffer.download(), Err(DeviceError::Failed { .. })));
    assert!(matches!(home.finish(), Err(DeviceError::Failed { .. })));
    assert!(matches!(field.get_host_data(ReadOnly), Err(FieldError::Device(_))));
    assert!(matches!(field.get_host_data_force(all().queue(&other)), Err(FieldError::Device(_))));
}

/// OpenCL would keep the memory for them by itself, but CUDA does not promise to.
#[test]
fn device_memory_is_freed_only_after_its_kernels() {
    for home in asynchronous_queues() {
        let mut buffer = home.zeroed(4).unwrap();
        // The first launch can be slow, and would use up the delay.
        kernel::fill(buffer.as_device_mut().unwrap(), 1);
        let is_over = delay(&home);
        kernel::fill(buffer.as_device_mut().unwrap(), 2);
        drop(buffer);
        assert!(is_over.load(Ordering::SeqCst));
    }
}
