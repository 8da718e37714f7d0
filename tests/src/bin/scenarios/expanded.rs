//! Entries that a `macro_rules!` writes, whose fragments must mean what they do in any other function.

use charmeuse::prelude::*;

use crate::{expanded_ci, passed};

/// Takes its argument as bare tokens, so only the caller's invisible group holds that together.
macro_rules! twice {
    ($($token:tt)*) => { $($token)* * 2 };
}

/// The entries run in their order here. `$sum` is 7.
macro_rules! entries {
    ($sum:expr, $negative:literal, $small:pat, $object:ty, $number:ty, $body:block) => {
        impl expanded_ci::ExpandedEntries for Expanded {
            #[entry]
            fn new(cx: &Cx<Self>, two: $number) -> Self {
                let object: &$object = &two;
                assert_eq!((object.to_string(), stringify!($sum)), ("2".into(), "3 + 4"));
                assert_eq!([$sum * two, twice!($sum), -$sum * -2], [14; 3]);
                assert!(matches!(two, _found @ $small) && $negative.abs() == 5);
                cx.proxy().posted(two, vec![1]);
                cx.post_buffer(Buffer::<i32>::zeroed(1), 14);
                Self
            }

            #[entry(post)]
            fn posted(&mut self, _cx: &Cx<Self>, post: &mut Post, two: $number) {
                post.match_buffer(0, $sum * two)
            }

            #[entry]
            fn posted(&mut self, cx: &Cx<Self>, _two: $number, _values: Buffer<$number>) {
                cx.proxy().tagged([0; $sum * 2], vec![1], vec![2]);
                for tag in [21, 28] {
                    cx.post_buffer(Buffer::<i32>::zeroed(1), tag);
                }
            }

            #[entry(tag(first = $sum * 3, second = twice!($sum * 2)))]
            fn tagged(
                &mut self,
                cx: &Cx<Self>,
                _sized: [i32; $sum * 2],
                first: Buffer<i32>,
                second: Buffer<i32>,
            ) {
                assert_eq!([first[0], second[0]], [1, 2]);
                cx.proxy().finish();
            }

            #[entry]
            async fn finish(_cx: &AsyncCx<Self>) $body
        }
    };
}

/// Passes a fragment on within a block, which is a fragment in turn.
macro_rules! with_sum {
    ($sum:expr) => {
        entries!($sum, -5_i32, 1 | 2, dyn ToString + Send, i32, {
            assert_eq!($sum * 2, 14);
            passed().send(());
        });
    };
}

pub struct Expanded;

with_sum!(3 + 4);
