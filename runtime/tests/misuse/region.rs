//! `Region`.

use std::any::Any;
use std::ops::Range;
use std::sync::Barrier;

use charmeuse::{Buffer, Region, RegionError, SendBuffer};

use crate::{ORDERS, drop_elsewhere, page, panic_of};

#[test]
fn a_region_and_its_loans_go_in_any_order() {
    for order in ORDERS {
        let mut region = Region::from(vec![1_u32, 2, 3, 4]);
        region.reshape([2, 2]).unwrap();
        let (mut lent, shared) = (region.lend((.., 0)).unwrap(), region.share((.., 1)).unwrap());
        lent.fill(9);
        let mut all: [Option<Box<dyn Any>>; 3] =
            [Some(Box::new(region)), Some(Box::new(lent)), Some(Box::new(shared))];
        for gone in order {
            all[gone] = None;
            let [_, lent, shared] = all.each_ref().map(Option::as_deref);
            assert!(lent.is_none_or(|it| **it.downcast_ref::<Buffer<u32>>().unwrap() == [9, 9]));
            let read = |it: &dyn Any| it.downcast_ref::<SendBuffer<u32>>().unwrap().to_vec();
            assert!(shared.map(read).is_none_or(|it| it == [2, 4]));
        }
    }
}

#[test]
fn a_panic_returns_a_column_with_what_was_written() {
    let mut region = Region::<u8>::zeroed([2, 2]);
    let mut column = region.lend((.., 1)).unwrap();
    panic_of(move || (0..3).for_each(|row| column[row] = 7));
    assert_eq!(region.as_slice().unwrap(), [0, 7, 0, 7]);
}

#[test]
fn a_loan_stays_out_in_whatever_form_it_takes() {
    let mut region = Region::from(vec![1_u32, 2]);
    let shared = SendBuffer::from(region.lend(..).unwrap()).anywhere();
    let mut last = shared.clone();
    drop_elsewhere(shared);
    assert!(region.get(0).is_err() && region.reshape([1, 2]).is_err());
    let mut buffer = Buffer::try_from(last).unwrap();
    buffer.as_host_mut().unwrap()[0] = 9;
    last = buffer.into();
    assert!(region.get(0).is_err());
    drop(last);
    assert_eq!(region.as_slice().unwrap(), [9, 2]);
}

#[test]
fn a_loan_of_everything_cannot_take_the_regions_vec() {
    let mut region = Region::from(vec![1_u32, 2]);
    let mut taken = Vec::from(region.lend(..).unwrap());
    taken.fill(9);
    drop(taken);
    assert_eq!(region.as_slice().unwrap(), [1, 2]);
}

#[test]
fn a_loan_cannot_grow_into_its_neighbours() {
    let mut region = Region::<u8>::zeroed([8]);
    let mut part = region.lend(2..4).unwrap();
    assert!(panic_of(|| part.set_len(3)).contains("capacity 2"));
}

#[test]
fn swapped_regions_take_their_loans_along() {
    let (mut first, mut second) = (Region::<u8>::zeroed([2]), Region::<u8>::zeroed([2]));
    let _lent = first.lend(..).unwrap();
    std::mem::swap(&mut first, &mut second);
    assert!(first.as_mut_slice().is_ok() && second.as_slice().is_err());
}

#[test]
fn threads_write_interleaved_columns_beside_the_owner() {
    let (mut region, barrier) = (Region::<u8>::zeroed([50, 4]), &Barrier::new(4));
    std::thread::scope(|scope| {
        for at in 1..4 {
            let mut column = region.lend((.., at)).unwrap();
            scope.spawn(move || {
                column.fill(at as u8);
                barrier.wait();
            });
        }
        barrier.wait();
        (0..50).for_each(|row| region.get_mut((row, 0)).unwrap()[0] = 9);
    });
    assert_eq!(region.as_slice().unwrap(), [9, 1, 2, 3].repeat(50));
}

#[test]
fn threads_that_pack_one_column_at_once_get_one_copy() {
    let (mut region, barrier) = (Region::<u64>::zeroed([500, 2]), Barrier::new(4));
    let column = region.share((.., 1)).unwrap();
    let pack = || {
        barrier.wait();
        column.as_ptr().addr()
    };
    let copies = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(pack)).map(|it| it.join().unwrap())
    });
    assert_eq!(copies, [column.as_ptr().addr(); 4]);
}

#[test]
fn an_empty_loan_reaches_nothing_after_a_reshape() {
    let mut region = Region::from(vec![1_u8; 6]);
    let empty = region.lend(6..).unwrap();
    region.reshape([2, 3]).unwrap();
    let _all = region.lend((.., ..)).unwrap();
    assert_eq!(empty.capacity(), 0);
    drop(empty);
    assert!(region.get((0, 0)).is_err());
}

#[test]
fn huge_axes_beside_an_empty_one_give_no_elements() {
    let mut region = Region::<u64>::zeroed([usize::MAX, 0]);
    assert_eq!(region.lend((usize::MAX - 1, ..)).unwrap().capacity(), 0);
    assert!(matches!(region.get((0, 0)), Err(RegionError::OutOfBounds { axis: 1, .. })));
    assert!(panic_of(|| Region::<u64>::zeroed([1 << 31, 1 << 31])).contains("address space"));
}

#[test]
fn a_column_of_over_aligned_elements_is_aligned() {
    let mut region = Region::zeroed([2, 2]);
    region.lend((.., 1)).unwrap().fill(page(3));
    assert_eq!(region.as_slice().unwrap(), [0, 3, 0, 3].map(page));
}

#[test]
fn a_forged_shape_or_loan_is_refused() {
    let forged = |shape: &[usize], loans: &[&[Range<usize>]]| {
        // The zero says that the bytes follow.
        let bytes = postcard::to_stdvec(&(shape, loans, 0_u8, &[7_u8; 8][..])).unwrap();
        postcard::from_bytes::<Region<u16>>(&bytes).map(|it| it.as_slice().unwrap().len()).ok()
    };
    assert_eq!(forged(&[2, 2], &[&[0..2, 0..1]]), Some(4));
    for shape in [&[5][..], &[], &[(1 << 63) + 2, 2], &[1, 1, 1, 1, 1, 1, 4]] {
        assert_eq!(forged(shape, &[]), None, "{shape:?}");
    }
    assert_eq!(forged(&[2, 2], &[&[0..3, 0..1]]), None);
    assert_eq!(forged(&[2, 2], &[&[0..1, 0..1, 0..9]]), None);
}

#[test]
fn serialising_cannot_read_a_lent_part() {
    let mut region = Region::<u8>::zeroed([2]);
    let _lent = region.lend(0).unwrap();
    assert!(postcard::to_stdvec(&region).is_err());
}
