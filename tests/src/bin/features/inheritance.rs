//! Derived chares, and calls through their bases' proxies.

use charmeuse::prelude::*;
use charmeuse::{LocalError, One, SectionHandle};
use charmeuse_test_library::library::{self, EchoProxy, ShelfProxy};

use crate::result;

charmeuse::include_ci!("inheritance_ci");
use inheritance_ci::*;

crate::scenarios!(inheritance_ci: upward, collectives, sdag, across_crates, exclusive, insertion);

/// Implements the entries that `Shape` declares, for a shape of so many sides.
macro_rules! shape {
    ($shape:ident: $entries:ident, $sides:literal, { $($more:item)* }) => {
        pub struct $shape;

        impl $entries for $shape {
            #[entry]
            fn name(&mut self, _cx: &Cx<Self>) -> String {
                stringify!($shape).into()
            }

            #[entry]
            fn name_int(&mut self, _cx: &Cx<Self>, times: i32) -> String {
                stringify!($shape).repeat(times as usize)
            }

            #[entry]
            fn count(&mut self, cx: &Cx<Self>, to: Callback<i32>) {
                cx.contribute($sides, reduce::Sum, to);
            }

            #[entry]
            fn gather(&mut self, cx: &Cx<Self>, mut section: SectionHandle, to: Callback<i32>) {
                cx.contribute_to(&mut section, $sides, reduce::Sum, to);
            }

            #[entry(post)]
            fn fill(&mut self, _cx: &Cx<Self>, post: &mut Post, n: i32, _to: Callback<i32>) {
                post.receive_into(0, Buffer::<i32>::zeroed(n as usize));
            }

            #[entry]
            fn fill(&mut self, _cx: &Cx<Self>, values: Buffer<i32>, _n: i32, to: Callback<i32>) {
                to.send($sides * values.iter().sum::<i32>());
            }

            #[entry]
            fn number(&mut self, cx: &Cx<Self>) -> Option<i64> {
                cx.refnum()
            }

            #[entry]
            fn sides(&mut self, _cx: &Cx<Self>) -> i32 {
                $sides
            }

            $($more)*
        }
    };
}

shape!(Shape: ShapeEntries, 0, {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }
});
shape!(Left: LeftEntries, 1, {});
shape!(Right: RightEntries, 2, {});
shape!(Square: SquareEntries, 4, {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn name_double(&mut self, _cx: &Cx<Self>, size: f64) -> String {
        format!("Square of {size}")
    }
});

pub struct Loud;

impl LoudEntries for Loud {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn echo(&mut self, _cx: &Cx<Self>, value: i32) -> i32 {
        value * 10
    }
}

pub struct Stack(Vec<i32>);

impl StackEntries for Stack {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(Vec::new())
    }

    #[entry]
    fn swap(&mut self, _cx: &Cx<Self>, item: Vec<i32>) -> Vec<i32> {
        self.0.extend(item);
        self.0.clone()
    }
}

pub struct Reader;

impl ReaderEntries for Reader {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn touch(&self, _cx: &Cx<Self>) -> i32 {
        0
    }
}

pub struct Writer(i32);

impl WriterEntries for Writer {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn touch(&mut self, _cx: &Cx<Self>) -> i32 {
        self.0 += 1;
        self.0
    }
}

async fn upward(cx: &AsyncCx<Main>) {
    let (squares, last) = (SquareProxy::create(cx.pe_count()), cx.pe_count() - 1);
    assert_eq!(squares.at(last).name_double(1.5).await, "Square of 1.5");
    let right = RightProxy::<One>::from(squares.at(last));
    assert_eq!(right.name_int(2).await, "SquareSquare");

    let shapes: [ShapeProxy<One>; 3] =
        [squares.at(last).into(), right.into(), ShapeProxy::create(cx.pe_count()).at(last)];
    for (shape, (name, sides)) in
        shapes.into_iter().zip([("Square", 4), ("Square", 4), ("Shape", 0)])
    {
        assert_eq!((shape.name().await, shape.name_int(1).await), (name.into(), name.into()));
        assert_eq!(shape.with_refnum(7).number().await, Some(7));
        // Too long to travel inside its message.
        assert_eq!(result(|to| shape.fill(vec![1; 5000], 5000, to)).await, 5000 * sides);
    }

    squares.at(0).name().await;
    assert_eq!(squares.at(0).sides(), Ok(4));
    assert!(matches!(
        ShapeProxy::<One>::from(squares.at(0)).sides(),
        Err(LocalError::OtherType(_))
    ));
}

async fn collectives(_cx: &AsyncCx<Main>) {
    let shapes: ShapeProxy = SquareProxy::create(10).into();
    assert_eq!(result(|to| shapes.count(to)).await, 40);
    assert_eq!(result(|to| shapes.callbacks().count().send(to)).await, 40);
    assert_eq!(result(|to| shapes.section([1, 5, 9]).gather(to)).await, 12);
}

async fn sdag(cx: &AsyncCx<Main>) {
    let square = SquareProxy::create(cx.pe_count()).at(cx.pe_count() - 1);
    let left: LeftProxy<One> = square.into();
    left.token(10);
    square.token(20);
    assert_eq!(result(|to| left.add(to)).await, 34);
}

async fn across_crates(cx: &AsyncCx<Main>) {
    let last = cx.pe_count() - 1;
    let echoes: EchoProxy = LoudProxy::create(cx.pe_count()).into();
    assert_eq!(echoes.at(last).echo(70).await, 700);
    let shelves: ShelfProxy<Vec<i32>> = StackProxy::create().into();
    assert_eq!(shelves.at(last).swap(vec![1]).await, [1]);
    assert_eq!(shelves.at(last).swap(vec![2]).await, [1, 2]);
}

async fn exclusive(cx: &AsyncCx<Main>) {
    let readers: ReaderProxy = WriterProxy::create().into();
    for count in 1..=8 {
        assert_eq!(readers.at(cx.process_count() - 1).touch().await, count);
    }
}

async fn insertion(cx: &AsyncCx<Main>) {
    let shapes: ShapeProxy = SquareProxy::create_empty(4).into();
    shapes.at(3).insert();
    cx.quiescence().await;
}
