//! `Field` and `Wrapper`, on the host device.

use std::cell::Cell;
use std::ops::{Bound, RangeBounds};

use charmeuse::field::ndarray::{Array1, Array2, Ix2, s};
use charmeuse::field::{CopyOptions, Field, FieldError, FieldOptions, ReadOnly, ReadWrite};

use crate::{drop_elsewhere, host_queue, page, panic_of};

fn ones() -> Field<u32, Ix2> {
    Field::with_options(&host_queue(), (4, 2), FieldOptions::new().initial(1)).unwrap()
}

#[test]
fn a_range_that_changes_its_mind_is_asked_once() {
    struct Fickle(Cell<bool>);
    impl RangeBounds<usize> for Fickle {
        fn start_bound(&self) -> Bound<&usize> {
            Bound::Unbounded
        }

        fn end_bound(&self) -> Bound<&usize> {
            Bound::Excluded(if self.0.replace(true) { &1000 } else { &1 })
        }
    }
    assert_eq!(ones().lend(Fickle(false.into())).unwrap().capacity(), 2);
    assert_eq!(ones().share(Fickle(false.into())).unwrap().len(), 2);
}

#[test]
fn an_offset_whose_bytes_wrap_around_is_refused() {
    for offset in [usize::MAX, 1 << 61, (1 << 61) - 1] {
        let (mut field, options) = (ones(), || CopyOptions::new().blocks(0..1).offset(offset));
        assert!(field.sync_device_force(options()).is_err());
        field.sync_device(ReadOnly).unwrap();
        assert!(field.sync_host_force(options()).is_err());
    }
}

#[test]
fn a_field_is_not_resized_or_forced_under_a_loan() {
    for is_on_device in [false, true] {
        let mut field = ones();
        field.sync_device(ReadOnly).unwrap();
        if !is_on_device {
            field.sync_host(ReadWrite).unwrap();
        }
        let lent = field.lend(1..2).unwrap();
        assert!(matches!(field.resize((1, 1)), Err(FieldError::Lent)));
        assert!(field.sync_host_force(CopyOptions::new()).is_err());
        assert!(field.get_device_data_force(CopyOptions::new()).is_err());
        assert_eq!(lent.download().unwrap(), [1, 1]);
        drop_elsewhere(lent);
        field.resize((1, 1)).unwrap();
    }
}

#[test]
fn pooled_memory_is_not_reused_while_a_loan_has_it() {
    let queue = host_queue();
    let pooled = |value| {
        Field::with_options(&queue, 8, FieldOptions::new().pooled().initial(value)).unwrap()
    };
    let shared = pooled(1_u8).share(..).unwrap();
    let _next = pooled(2);
    assert_eq!(shared.as_host().unwrap(), [1; 8]);
}

#[test]
fn a_panic_in_a_kernel_still_copies_a_wrapper_back() {
    let mut data = Array2::<u32>::zeros((2, 2));
    panic_of(|| {
        let mut wrapper = Field::wrap(&host_queue(), data.slice_mut(s![..;-1, 1])).unwrap();
        let mut view = wrapper.get_device_data(ReadWrite).unwrap();
        (0..3).for_each(|at| view.as_mut_slice().unwrap()[at] = at as u32 + 1);
    });
    assert_eq!(data.as_slice().unwrap(), [0, 2, 0, 1]);
}

#[test]
fn what_a_wrapper_shares_outlives_the_wrapped_data() {
    for is_on_device in [false, true] {
        let mut data = Array1::from(vec![1_u32, 2]);
        let mut wrapper = Field::wrap(&host_queue(), data.view_mut()).unwrap();
        if is_on_device {
            wrapper.sync_device(ReadWrite).unwrap();
        }
        let shared = wrapper.share(..).unwrap();
        drop(wrapper);
        data.fill(9);
        drop(data);
        assert_eq!(shared.download().unwrap(), [1, 2]);
    }
}

#[test]
fn over_aligned_elements_are_aligned_on_both_sides() {
    let plain = FieldOptions::new().initial(page(4));
    for (options, len) in [(plain, 0), (plain, 3), (plain.pinned(), 1), (plain.pooled(), 3)] {
        let mut field = Field::with_options(&host_queue(), len, options).unwrap();
        assert!(field.get_host_data(ReadOnly).unwrap().as_ptr().is_aligned());
        let mut view = field.get_device_data(ReadWrite).unwrap();
        let on_device = view.as_mut_slice().unwrap();
        assert!(on_device.as_ptr().is_aligned() && *on_device == vec![page(4); len]);
    }
}
