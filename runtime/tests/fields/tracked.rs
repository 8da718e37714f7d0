//! Owners, wrappers, loans and bad input, through the calls that track the status.

use charmeuse::device::{DeviceError, Queue};
use charmeuse::field::ndarray::{Array, Array3, ArrayD, Dimension, IntoDimension, IxDyn, s};
use charmeuse::field::{Field, FieldError, FieldOptions, ReadOnly, ReadWrite, Status, WriteOnly};

use crate::{all, another, grid, on_host, queues, transfers, write_on_device};

fn round_trip<D: Dimension>(queue: &Queue, shape: impl IntoDimension<Dim = D>) {
    let mut count = 0..;
    let values = Array::from_shape_simple_fn(shape.into_dimension(), || count.next().unwrap());
    let mut field = Field::<u16, D>::from_array(queue, values.clone()).unwrap();
    field.sync_device(ReadOnly).unwrap();
    field.get_host_data(WriteOnly).unwrap().fill(9);
    field.sync_device(WriteOnly).unwrap();
    assert_eq!(field.get_host_data(ReadOnly).unwrap(), values);
    let (statistics, bytes) = (field.statistics(), 2 * values.len() as u64);
    assert_eq!([statistics.to_device.bytes, statistics.to_host.bytes], [bytes; 2]);

    field.sync_device_force(all().queue(&another(queue))).unwrap();
    field.wait().and_then(|()| field.set_device_fresh()).unwrap();
    assert_eq!(field.share(..).unwrap().download().unwrap(), values.as_slice().unwrap());
    assert_eq!(field.clone_on_device().unwrap().get_host_data(ReadOnly).unwrap(), values);
}

#[test]
fn each_rank_goes_there_and_back() {
    for queue in queues() {
        round_trip(&queue, 7);
        for rank in 2..=5 {
            round_trip(&queue, IxDyn(&[2, 3, 1, 5, 2][..rank]));
        }
        round_trip(&queue, (2, 3, 1, 5, 2));
    }
}

#[test]
fn so_does_a_field_with_no_elements() {
    for queue in queues() {
        for shape in [&[0][..], &[0, 3], &[3, 0], &[2, 0, 2]] {
            round_trip(&queue, IxDyn(shape));
            let mut data = ArrayD::<u8>::zeros(shape);
            let mut wrapper = Field::wrap(&queue, &mut data).unwrap();
            assert!(wrapper.get_device_data_force(all().queue(&queue)).unwrap().is_empty());
        }
    }
}

#[test]
fn bad_shapes_and_ranges_are_refused() {
    for queue in queues() {
        for shape in [&[][..], &[1; 6], &[usize::MAX / 4, 2], &[0, usize::MAX, 2]] {
            let error = Field::<u32>::new(&queue, IxDyn(shape)).unwrap_err();
            assert_eq!(error, FieldError::BadShape { shape: shape.into() });
        }
        let mut field = grid(&queue, 5);
        let (first, last) = (4, 2);
        assert_eq!(
            field.lend(first..last).unwrap_err().to_string(),
            "blocks 4..2 are not within the field, which has 6"
        );
        assert!(matches!(field.share(..=6), Err(FieldError::BadRange { .. })));
        assert!(matches!(
            field.sync_device_force(all().blocks(..=usize::MAX)),
            Err(FieldError::BadRange { .. })
        ));
        assert!(matches!(
            field.sync_host_force(all().offset(usize::MAX)),
            Err(FieldError::BadOffset { .. })
        ));
        assert!(field.resize((usize::MAX, 2)).is_err());
        assert_eq!((field.status(), on_host(&mut field)), (Status::Blank, vec![5; 24]));
    }
}

#[test]
fn an_array_in_any_layout_is_taken_over() {
    let queue = queues().next().unwrap();
    let array = Array::from_shape_fn((4, 3), |(row, column)| (10 * row + column) as u32);
    for part in [array.clone().slice_move(s![1..3, ..]), array.clone().reversed_axes()] {
        let mut field = Field::from_array(&queue, part.clone()).unwrap();
        assert_eq!(field.get_host_data(ReadOnly).unwrap(), part);
    }
    let start = array.as_ptr();
    assert_eq!(
        Field::from_array(&queue, array).unwrap().get_host_data(ReadOnly).unwrap().as_ptr(),
        start
    );
}

#[test]
fn a_delayed_owner_that_stays_on_the_device_has_no_host_memory() {
    for queue in queues() {
        // Elements of an odd size, and more of them than are written from the host.
        let options = FieldOptions::new().initial([1_u8, 2, 3]).delayed();
        let mut field = Field::with_options(&queue, 100_001, options).unwrap();
        assert!(!field.is_on_host() && !field.is_on_device());
        field.sync_device(ReadWrite).unwrap();
        assert!(field.share(..).unwrap().download().unwrap() == vec![[1, 2, 3]; 100_001]);
        assert!(!field.is_on_host() && field.statistics() == Default::default());
        assert_eq!(field.set_host_fresh(), Err(FieldError::NotHeld { side: "host" }));
        assert_eq!(queue.device().memory_in_use(), 300_003);
    }
}

#[test]
fn pooled_memory_is_used_again_and_starts_afresh() {
    #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);

    for queue in queues() {
        let use_one = |options| {
            let mut field = Field::<Page, _>::with_options(&queue, 3, options).unwrap();
            field.sync_host(ReadOnly).and_then(|()| field.sync_device(ReadWrite)).unwrap();
            let mut pages = field.get_host_data(ReadWrite).unwrap();
            assert!(pages.iter().all(|page| page.0 == [0; 4096]));
            pages.fill(Page([7; 4096]));
            pages.as_ptr()
        };
        let first = use_one(FieldOptions::new().pooled());
        assert_ne!(use_one(FieldOptions::new().pinned()), first);
        assert_eq!(use_one(FieldOptions::new().pooled()), first);
    }
}

#[test]
fn threads_write_a_block_each() {
    for queue in queues() {
        let mut field = grid(&queue, 0);
        write_on_device(&mut field, 10);
        let blocks = field.blocks_mut().unwrap();
        std::thread::scope(|scope| {
            for (number, mut block) in (0..).zip(blocks) {
                scope.spawn(move || block += number);
            }
        });
        let sums = Vec::from_iter(field.blocks().unwrap().map(|block| block.sum()));
        assert_eq!(sums, [40, 44, 48, 52, 56, 60]);
    }
}

#[test]
fn a_clone_is_fresh_on_its_side_and_apart_from_the_original() {
    for queue in queues() {
        let mut field = grid(&queue, 0);
        write_on_device(&mut field, 4);
        let mut clones = [field.clone_on_device().unwrap(), field.clone_on_host().unwrap()];
        write_on_device(&mut field, 5);
        let sides = clones.each_ref().map(|it| (it.status(), it.is_on_host(), it.is_on_device()));
        assert_eq!(sides, [(Status::DeviceFresh, false, true), (Status::HostFresh, true, false)]);
        assert_eq!(clones.each_mut().map(on_host), [[4; 24]; 2]);
    }
}

#[test]
fn a_strided_wrapper_of_several_pieces_touches_only_its_own_elements() {
    for queue in queues() {
        let number = |(x, y, z)| [(100 * x + 10 * y + z) as u64; 4096];
        let mut data = Array3::from_shape_fn((50, 3, 4), number);
        let part = s![..;-1, 1.., ..;2];
        let mut wrapper = Field::wrap(&queue, data.slice_mut(part)).unwrap();
        wrapper.sync_device(ReadOnly).unwrap();
        assert_eq!(wrapper.share(49..).unwrap().download().unwrap()[3], number((0, 2, 2)));
        wrapper.get_host_data(WriteOnly).unwrap().fill([0; 4096]);
        wrapper.sync_device(WriteOnly).unwrap();
        drop(wrapper);
        assert!(data == Array3::from_shape_fn((50, 3, 4), number));
    }
}

#[test]
fn running_out_of_memory_loses_nothing() {
    for queue in queues() {
        let mut field = grid(&queue, 0);
        field.get_host_data(WriteOnly).unwrap().fill(8);
        queue.device().set_memory_limit(95);
        let full = DeviceError::OutOfMemory { device: queue.device().to_string(), bytes: 96 };
        let errors = [field.sync_device(WriteOnly), field.sync_device_force(all())];
        assert_eq!(errors, [Err(full.clone().into()), Err(full.clone().into())]);
        assert_eq!((field.status(), transfers(&field)), (Status::HostFresh, [0, 0]));

        queue.device().set_memory_limit(96);
        field.sync_device(ReadWrite).unwrap();
        assert_eq!(field.clone_on_device().unwrap_err(), full.into());
        queue.device().set_memory_limit(usize::MAX);
        assert!(matches!(
            field.allocate_device(1 << 50),
            Err(FieldError::Device(DeviceError::OutOfMemory { .. }))
        ));
        assert_eq!((on_host(&mut field), queue.device().memory_in_use()), (vec![8; 24], 0));

        for options in [FieldOptions::new(), FieldOptions::new().pinned()] {
            let error = Field::<u8, _>::with_options(&queue, 1 << 60, options).unwrap_err();
            assert_eq!(error, DeviceError::OutOfHostMemory { bytes: 1 << 60 }.into());
        }
    }
}

#[test]
fn a_loan_outlives_its_field_and_a_forgotten_one_never_returns() {
    for queue in queues() {
        let (mut first, mut second) = (grid(&queue, 3), grid(&queue, 3));
        write_on_device(&mut first, 4);
        let loans = [first.lend(2..3).unwrap(), second.lend(2..3).unwrap()];
        std::mem::forget(second.lend(3..4).unwrap());
        drop(first);
        assert_eq!(loans.map(|loan| loan.clone().download().unwrap()), [[4; 4], [3; 4]]);
        assert_eq!(second.sync_device(WriteOnly), Err(FieldError::Lent));
        assert_eq!(second.resize((1, 1)), Err(FieldError::Lent));
    }
}

#[test]
fn buffers_serialise_from_the_device_to_the_host() {
    for queue in queues() {
        let bytes = postcard::to_stdvec(&queue.upload(&[1_u16, 2]).unwrap()).unwrap();
        let copy: charmeuse::device::DeviceBuffer<u16> = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(copy.as_host(), Some(&[1, 2][..]));
        assert_eq!(queue.zeroed::<u16>(3).unwrap().download().unwrap(), [0; 3]);
        assert!(matches!(queue.zeroed::<u64>(usize::MAX), Err(DeviceError::OutOfMemory { .. })));
    }
}

#[test]
fn elements_may_be_of_any_size_and_aligned_to_a_page() {
    #[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);

    fn check<T: charmeuse::Plain + PartialEq>(queue: &Queue, value: T) {
        // More than the pattern that the host writes, and no multiple of it.
        for len in [0, 1, 200_000 / size_of::<T>()] {
            let plain = FieldOptions::new().initial(value).delayed();
            for options in [plain, plain.pinned(), plain.pooled()] {
                let mut field = Field::with_options(queue, len, options).unwrap();
                field.sync_device(ReadWrite).unwrap();
                let half = field.share(len / 2..).unwrap().download().unwrap();
                assert!(half == vec![value; len - len / 2]);
                let cells = field.get_host_data(ReadOnly).unwrap();
                assert!(cells.as_ptr().is_aligned() && cells.iter().all(|&cell| cell == value));
            }
        }
    }
    for queue in queues() {
        check(&queue, [1_u8, 2, 3]);
        check(&queue, Page([7; 4096]));
    }
}
