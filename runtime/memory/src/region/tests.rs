use std::ops::Range;

use proptest::prelude::*;

use super::*;

const SHAPE: [usize; 3] = [4, 3, 5];
const LEN: u32 = 60;

type Part = (Range<usize>, Range<usize>, Range<usize>);

fn part() -> impl Strategy<Value = Part> {
    let range = |len: usize| (0..=len, 0..=len).prop_map(|(a, b)| a.min(b)..a.max(b));
    (range(SHAPE[0]), range(SHAPE[1]), range(SHAPE[2]))
}

fn indices((planes, rows, columns): Part) -> Vec<u32> {
    let inside = |i: &u32| {
        let i = *i as usize;
        planes.contains(&(i / 15)) && rows.contains(&(i / 5 % 3)) && columns.contains(&(i % 5))
    };
    (0..LEN).filter(inside).collect()
}

/// Element `i` holds `first + i`.
fn counting(first: u32) -> Region<u32> {
    let mut region = Region::from(Vec::from_iter(first..first + LEN));
    region.reshape(SHAPE).unwrap();
    region
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_box_fills_any_other_and_nothing_else(
        from in part(), to in part(), pack_source: bool, pack_target: bool,
    ) {
        let (mut source, mut target) = (counting(0), counting(100));
        let (sent, mut posted) = (source.share(from.clone())?, target.lend(to.clone())?);
        if pack_source {
            prop_assert_eq!(&*sent, indices(from.clone()));
        }
        if pack_target {
            prop_assert!(posted.iter().map(|value| value - 100).eq(indices(to.clone())));
        }
        posted.sink.fill(&sent.source);
        drop(posted);

        let mut expected = Vec::from_iter(100..100 + LEN);
        for (value, index) in indices(from).into_iter().zip(indices(to)) {
            expected[index as usize] = value;
        }
        prop_assert_eq!(target.as_slice()?, expected);
    }

    #[test]
    fn boxes_conflict_exactly_when_they_share_an_element(first in part(), second in part()) {
        let taken = indices(first.clone());
        let disjoint = indices(second.clone()).iter().all(|index| !taken.contains(index));
        let mut region = counting(0);

        let shared = region.share(first.clone())?;
        prop_assert!(region.share(second.clone()).is_ok());
        prop_assert_eq!(region.lend(second.clone()).is_ok(), disjoint);
        drop(shared);

        let _lent = region.lend(first)?;
        prop_assert_eq!(region.share(second.clone()).is_ok(), disjoint);
        prop_assert_eq!(region.lend(second).is_ok(), disjoint);
    }

    #[test]
    fn a_box_is_a_slice_exactly_when_it_has_no_gaps(part in part()) {
        let expected = indices(part.clone());
        let contiguous = expected.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let region = counting(0);
        prop_assert_eq!(region.get(part).ok(), contiguous.then_some(&expected[..]));
    }
}

#[test]
fn a_shared_part_can_be_read_but_never_written() {
    let mut region = Region::from(vec![1, 2, 3]);
    let shared = region.share(..2).unwrap();
    assert_eq!(region.as_slice().unwrap(), [1, 2, 3]);
    assert!(region.get_mut(1).is_err());
    let mut shared = Buffer::try_from(shared).unwrap_err();
    shared.make_mut()[0] = 9;
    assert_eq!(region.as_mut_slice().unwrap(), [1, 2, 3]);
}

#[test]
fn a_forgotten_loan_stays_out() {
    let mut region = Region::<u8>::zeroed([2, 2]);
    std::mem::forget(region.lend((.., 1)).unwrap());
    assert_eq!(
        region.get((0, ..)).unwrap_err().to_string(),
        "[0..1, 0..2] overlaps [0..2, 1..2], which `lend` or `share` has given to a buffer that is still alive; \
         wait for its message, or for `when_sent`, and drop it"
    );
    assert!(region.reshape([4]).is_err());
}

#[test]
fn a_shortened_and_hooked_loan_is_packed_whole() {
    let mut region = counting(1000);
    let mut face = region.lend((.., .., 2)).unwrap();
    face.set_len(1);
    let hooked = SendBuffer::from(face).source.with_release_hook(drop);
    assert_eq!(*SendBuffer::<u32>::from_source(hooked), [1002]);
    assert_eq!(region.as_slice().unwrap(), counting(1000).as_slice().unwrap());
}

#[test]
fn a_loan_outlives_its_region() {
    let column = counting(0).lend((.., 1, 2)).unwrap();
    assert_eq!(*column, [7, 22, 37, 52]);
}

#[test]
fn bad_selections_and_shapes_are_refused() {
    let mut region = Region::<u8>::zeroed([2, 3]);
    let mut error = |part| region.lend((0, part)).unwrap_err().to_string();
    assert_eq!(error(0..=3), "0..4 is not within axis 1, whose length is 3");
    assert!(error(0..=usize::MAX).contains("not within axis 1"));
    assert!(region.get((0, Range { start: 2, end: 1 })).is_err());
    assert_eq!(region.get(0), Err(RegionError::Rank { selected: 1, rank: 2 }));
    assert_eq!(region.reshape([7]), Err(RegionError::Shape { len: 6, shape: vec![7] }));
    assert!(Region::<u8>::from(vec![]).reshape([usize::MAX, 2, 0]).is_err());
}

#[test]
fn a_forged_region_cannot_lend_one_element_twice() {
    let is_accepted = |loans: [[Range<usize>; 1]; 2]| {
        // The zero says that the bytes follow.
        let forged = (&[4_usize][..], loans.map(Vec::from).to_vec(), 0_u8, &[7_u8; 4][..]);
        let bytes = postcard::to_stdvec(&forged).unwrap();
        crate::packing::UnpackContext::run([], || {
            postcard::from_bytes::<Region<u8>>(&bytes).is_ok()
        })
    };
    let halves = |middle| [[Range { start: 0, end: middle }], [Range { start: 2, end: 4 }]];
    assert!(is_accepted(halves(2)) && !is_accepted(halves(3)));
}

/// Hundreds of loans at once, so that their trees are divided and swept.
#[test]
fn many_loans_conflict_as_a_list_of_them_does() {
    const SIDE: usize = 40;
    let (mut random, mut region) = (fastrand::Rng::with_seed(1), Region::<u8>::zeroed([SIDE; 2]));
    let (mut out, mut most) = (Vec::<([Range<usize>; 2], bool, Box<dyn std::any::Any>)>::new(), 0);
    for step in 1..=if cfg!(miri) { 400 } else { 20_000 } {
        let [rows, columns] = [(); 2].map(|()| {
            let (start, len) = (
                random.usize(..=SIDE),
                if random.u8(..16) == 0 { SIDE } else { random.usize(..3) },
            );
            start..SIDE.min(start + len)
        });
        let (part, writes) = ((rows.clone(), columns.clone()), random.bool());
        let meets = |a: &Range<usize>, b: &Range<usize>| a.clone().any(|at| b.contains(&at));
        let is_free = !out.iter().any(|([a, b], is_written, _)| {
            (writes || *is_written) && meets(a, &rows) && meets(b, &columns)
        });
        let loan = match writes {
            true => region.lend(part).map(|it| Box::new(it) as _),
            false => region.share(part).map(|it| Box::new(it) as _),
        };
        assert_eq!(loan.is_ok(), is_free);
        out.extend(loan.map(|loan| ([rows, columns], writes, loan)));
        most = most.max(out.len());
        if step % 400 == 0 {
            let kept = random.u8(..4);
            out.retain(|_| random.u8(..3) < kept);
            assert_eq!(
                region.as_slice().is_ok(),
                !out.iter().any(|([a, b], writes, _)| *writes && a.len() * b.len() > 0)
            );
        }
    }
    assert!(most > 100);
}
