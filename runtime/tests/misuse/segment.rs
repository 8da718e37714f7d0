//! `Segment` and `GlobalPtr`.

use std::cell::Cell;
use std::rc::Rc;

use charmeuse::completion::{AsCall, Eager};
use charmeuse::rma::{GlobalPtr, Segment, rget, rput, rput_slice};
use charmeuse::{TransferError, TransferErrorKind};

use crate::job::in_a_job;
use crate::{Page, drop_elsewhere, page, panic_of};

fn is_dangling<T>(outcome: Result<T, TransferError>) -> bool {
    outcome.is_err_and(|error| matches!(error.kind(), TransferErrorKind::Dangling { .. }))
}

#[test]
fn a_segment_outlives_its_job_on_any_thread() {
    let segment = in_a_job(1, |_| Segment::from_slice(&[1_u8, 2, 3]));
    assert_eq!(segment.to_vec(), [1, 2, 3]);
    assert!(panic_of(|| rput(9, segment.ptr(), ())).contains("PE"));
    drop_elsewhere(segment);
}

#[test]
fn a_pointer_reaches_nothing_in_the_next_job() {
    let old = in_a_job(1, |_| Segment::<u64>::zeroed(100));
    let ptr = old.ptr();
    in_a_job(2, move |_| {
        let new = Segment::<u64>::zeroed(1);
        rput(1, new.ptr(), ()).unwrap();
        assert_eq!(*rput(9, ptr, ()).unwrap_err().kind(), TransferErrorKind::OtherJob { pe: 0 });
        assert_eq!(new.to_vec(), [1]);
    });
    assert_eq!(old.to_vec(), [0; 100]);
}

#[test]
fn a_forgotten_segment_stays_usable() {
    in_a_job(1, |_| {
        let ptr = std::mem::ManuallyDrop::new(Segment::from_slice(&[5_u32])).ptr();
        let got = Rc::new(Cell::new(0));
        let into = got.clone();
        rget(ptr, Eager(AsCall(move |value| into.set(value)))).unwrap();
        assert_eq!(got.get(), 5);
    });
}

#[test]
fn a_completion_that_frees_its_segment_leaves_no_way_to_it() {
    in_a_job(1, |_| {
        let segment = Segment::<u64>::zeroed(1);
        let ptr = segment.ptr();
        // From the second access on, it is found in the cache.
        rput(1, ptr, ()).unwrap();
        rput(2, ptr, Eager(AsCall(move |()| drop(segment)))).unwrap();
        assert!(is_dangling(rput(3, ptr, ())));
    });
}

#[test]
fn a_pointer_with_a_forged_end_writes_nothing_beyond_its_segment() {
    in_a_job(1, |_| {
        let [segment, after] = [(); 2].map(|()| Segment::<u8>::zeroed(120));
        let mut bytes = postcard::to_stdvec(&segment.ptr()).unwrap();
        // Only the end is 120, and it comes just before the deed.
        let end = bytes.windows(3).position(|it| it == [0, 120, 1]).unwrap() + 1;
        bytes.splice(end..=end, postcard::to_stdvec(&100_000_usize).unwrap());
        let forged: GlobalPtr<u8> = postcard::from_bytes(&bytes).unwrap();
        // From here on the segment is in the cache, where a panic's hook could free it mid-access.
        rput(0, segment.ptr(), ()).unwrap();
        for (at, len) in [(120, 1), (120, 8), (0, 10_000), (50_000, 10_000)] {
            let error = rput_slice(&vec![9; len], forged.at(at), ()).unwrap_err();
            assert!(matches!(error.kind(), TransferErrorKind::OutOfBounds { .. }), "{error}");
        }
        assert_eq!(after.to_vec(), [0; 120]);
    });
}

#[test]
fn over_aligned_elements_are_copied_whatever_the_segments_address() {
    in_a_job(1, |_| {
        let segment = Segment::<Page>::zeroed(2);
        rput(page(3), segment.ptr().at(1), ()).unwrap();
        assert_eq!(segment.to_vec(), [0, 3].map(page));
    });
}

#[test]
fn a_size_that_overflows_is_refused_and_an_empty_segment_takes_no_write() {
    in_a_job(1, |_| {
        assert!(panic_of(|| Segment::<u64>::zeroed((1 << 61) + 1)).contains("address space"));
        let empty = Segment::<u64>::zeroed(0);
        assert!(rput(1, empty.ptr().cast::<u8>(), ()).is_err());
    });
}
