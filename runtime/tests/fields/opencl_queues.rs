//! Several OpenCL queues on one field, which must never use one memory object at once if either writes it.
//!
//! PoCL gives the right values either way, so these tests look at the order itself. A queue has waited for a
//! [`Barrier`] on another exactly if it fails with that barrier.

use std::ops::Range;

use charmeuse::device::{Backend, DeviceViewMut, NativeMemory, NativeQueue, Queue};
use charmeuse::field::{Field, FieldOptions, ReadOnly};
use charmeuse_memory::{BufferExt, DeviceCopy, SendBufferExt};
use opencl3::memory::{CL_MEM_OFFSET, CL_MEM_SIZE, get_mem_object_info};

use crate::barrier::Barrier;
use crate::{Grid, all, another, kernel, on_host, open};

/// The alignment of a sub-buffer, in bytes.
fn alignment(queue: &Queue) -> usize {
    let NativeQueue::OpenCl { device, .. } = queue.native() else { panic!("{queue:?}") };
    opencl3::device::Device::new(device).mem_base_addr_align().unwrap() as usize / 8
}

/// Six blocks of ones on both sides, of which each pair begins where a sub-buffer may.
fn halves(home: &Queue) -> Grid {
    let options = FieldOptions::new().initial(1);
    let mut field = Field::with_options(home, (6, alignment(home) / 8), options).unwrap();
    field.sync_device(ReadOnly).unwrap();
    home.finish().unwrap();
    field
}

/// The bytes of its buffer that a view's memory object has, and the view's offset in that.
fn object(view: &DeviceViewMut<'_, u32>) -> (Range<usize>, usize) {
    let NativeMemory::OpenCl { buffer, offset } = view.native() else { panic!("{view:?}") };
    let [origin, size] = [CL_MEM_OFFSET, CL_MEM_SIZE]
        .map(|name| get_mem_object_info(buffer, name).unwrap().to_size());
    (origin..origin + size, offset)
}

#[test]
fn each_other_queue_has_a_sub_buffer_and_its_kernels_reach_the_right_elements() {
    let home = open(Backend::OpenCl);
    let (mut field, queues) = (halves(&home), [(); 3].map(|()| another(&home)));
    let half = alignment(&home) / 2;
    for block in 0..6 {
        let copy = all().queue(&queues[block % 3]).blocks(block..=block);
        let view = field.get_device_data_force(copy).unwrap();
        let origin = block / 2 * 2 * half;
        assert_eq!(object(&view), (origin..(block + 1) * half, block % 2 * half / 4));
        kernel::fill(view, block as u32);
        field.sync_host_force(copy).unwrap();
    }
    field.wait().unwrap();
    let expected = Vec::from_iter((0..6).flat_map(|block| vec![block; half / 4]));
    field.set_host_fresh().unwrap();
    assert_eq!(on_host(&mut field), expected);
    field.set_device_fresh().unwrap();
    assert_eq!(on_host(&mut field), expected);
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Work {
    Read,
    Write,
    /// A kernel, whose view comes from a copy that is done.
    Kernel,
}

/// Whether some work on a block waits for earlier work on block 0, which is on another queue.
fn waits(earlier: Work, later: Work, block: usize, is_later_at_home: bool) -> bool {
    let home = open(Backend::OpenCl);
    let (mut field, first) = (halves(&home), another(&home));
    let second = if is_later_at_home { home.clone() } else { another(&home) };
    let copy = all().queue(&first).blocks(0..1);
    let barrier = if earlier == Work::Kernel {
        let view = field.get_device_data_force(copy).unwrap();
        let barrier = Barrier::on(&first);
        kernel::fill(view, 2);
        barrier
    } else {
        let barrier = Barrier::on(&first);
        let force = [Grid::sync_host_force, Grid::sync_device_force];
        force[usize::from(earlier == Work::Write)](&mut field, copy).unwrap();
        barrier
    };
    let force = [Grid::sync_host_force, Grid::sync_device_force];
    force[usize::from(later == Work::Write)](
        &mut field,
        all().queue(&second).blocks(block..=block),
    )
    .unwrap();
    barrier.fail();
    second.finish().is_err()
}

#[test]
fn queues_take_turns_exactly_where_their_memory_objects_overlap_and_one_writes() {
    for earlier in [Work::Read, Work::Write, Work::Kernel] {
        for later in [Work::Read, Work::Write] {
            let writes = earlier != Work::Read || later != Work::Read;
            // The sub-buffer of block 1 takes in block 0, and the home queue uses the whole buffer.
            let found = [(1, false), (2, false), (2, true)]
                .map(|(block, is_at_home)| waits(earlier, later, block, is_at_home));
            assert_eq!(found, [writes, false, writes], "{later:?} after {earlier:?}");
        }
    }
}

#[test]
fn ghost_blocks_are_not_written_while_a_neighbours_queue_reads_the_field() {
    for is_kernel in [false, true] {
        let home = open(Backend::OpenCl);
        let (mut field, neighbour) = (halves(&home), another(&home));
        let len = field.shape()[1];
        let (edge, mut ghosts) = (field.share(2..3).unwrap(), field.lend(0..1).unwrap());
        let (theirs, arrived) =
            (neighbour.zeroed::<u32>(len).unwrap(), home.zeroed::<u32>(len).unwrap());
        let barrier = Barrier::on(&neighbour);
        let _sent = DeviceCopy::start(edge.into_source(), theirs.into_sink()).unwrap();
        let _received = if is_kernel {
            kernel::fill(ghosts.as_device_mut().unwrap(), 2);
            None
        } else {
            Some(DeviceCopy::start(arrived.into_sink().into(), ghosts.into_sink()).unwrap())
        };
        barrier.fail();
        assert!(home.finish().is_err());
    }
}
