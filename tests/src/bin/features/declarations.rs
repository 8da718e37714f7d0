//! Overloads, defaults, messages and namespaces, in a file that needs the preprocessor.

use charmeuse::WrongType;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::result;

charmeuse::include_ci!("declarations_ci");
use declarations_ci::*;

crate::scenarios!(declarations_ci: overloads, defaults, messages, untyped, relayed, namespaces);

const MARK: i32 = 7;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    count: i32,
    values: Vec<f64>,
    file_name: Box<[i8]>,
    unlisted: String,
}

pub struct Declarations(String);

impl DeclarationsEntries for Declarations {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self("bare".into())
    }

    #[entry]
    fn new_int_double(_cx: &Cx<Self>, first: i32, second: f64) -> Self {
        Self(format!("{first} and {second}"))
    }

    #[entry]
    fn new_samples(_cx: &Cx<Self>, samples: Samples) -> Self {
        Self(samples.unlisted)
    }

    #[entry]
    fn show(&mut self, _cx: &Cx<Self>) -> String {
        self.0.clone()
    }

    #[entry]
    fn show_int(&mut self, _cx: &Cx<Self>, value: i32) -> String {
        format!("int {value}")
    }

    #[entry]
    fn show_long(&mut self, _cx: &Cx<Self>, value: i64) -> String {
        format!("long {value}")
    }

    #[entry]
    fn show_long_long(&mut self, _cx: &Cx<Self>, value: i64) -> String {
        format!("long long {value}")
    }

    #[entry]
    fn show_int_double_array(&mut self, _cx: &Cx<Self>, _n: i32, values: &[f64]) -> String {
        format!("{values:?}")
    }

    #[entry]
    fn greet(&mut self, _cx: &Cx<Self>, name: String, times: u32, mark: i32) -> String {
        format!("{} {mark}", name.repeat(times as usize))
    }

    #[entry]
    fn reverse(&mut self, _cx: &Cx<Self>, mut samples: Samples) -> Samples {
        samples.values.reverse();
        samples
    }

    #[entry]
    fn reduced(&mut self, cx: &Cx<Self>, result: AnyValue) -> Result<(), WrongType> {
        let result = result.downcast::<f32>().unwrap_err().into_inner();
        cx.signal().news(format!("sum {}", result.downcast::<f64>()?));
        Ok(())
    }

    #[entry]
    fn returned(&mut self, cx: &Cx<Self>, buffer: AnyValue) -> Result<(), WrongType> {
        cx.signal().news(format!("{:?}", &buffer.downcast::<SendBuffer<f64>>()?[..]));
        Ok(())
    }

    #[entry]
    fn quiet(&mut self, cx: &Cx<Self>, _message: ()) {
        cx.signal().news("quiet");
    }

    #[entry]
    fn view(&mut self, _cx: &Cx<Self>, values: &[f64]) {
        assert_eq!(values.len(), 3);
    }

    #[entry]
    async fn next(cx: &AsyncCx<Self>) -> String {
        cx.when().news().await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Factor(f64);

mod geo {
    use super::declarations_ci::geo::{CellEntries, ORIGIN};
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Point(pub f64);

    pub struct Cell(Point);

    impl CellEntries for Cell {
        #[entry]
        fn new(_cx: &Cx<Self>, at: Point) -> Self {
            Self(at)
        }

        #[entry]
        fn offset(&mut self, _cx: &Cx<Self>) -> Point {
            Point(self.0.0 - ORIGIN.get().0)
        }

        #[entry]
        fn add(&mut self, cx: &Cx<Self>, to: Callback<f64>) {
            cx.contribute(self.0.0, reduce::Sum, to);
        }
    }

    pub mod fine {
        use super::super::declarations_ci::geo::CellProxy;
        use super::super::declarations_ci::geo::fine::{CellEntries, WEIGHTS};
        use super::*;

        pub struct Cell(CellProxy);

        impl CellEntries for Cell {
            #[entry]
            fn new(_cx: &Cx<Self>, coarse: CellProxy) -> Self {
                Self(coarse)
            }

            #[entry]
            async fn scaled(cx: &AsyncCx<Self>, factor: Factor) -> Point {
                let Point(offset) = cx.with(|this| this.0).at(0).offset().await;
                Point(offset * factor.0 + f64::from(WEIGHTS.get()[39]))
            }
        }
    }

    /// Sets the readonlies, as only a main chare can.
    pub struct Start;

    impl super::declarations_ci::geo::StartEntries for Start {
        #[entry]
        fn new(_cx: &Cx<Self>) -> Self {
            ORIGIN.set(Point(1.0));
            super::declarations_ci::geo::fine::WEIGHTS.set((0..40).collect());
            Self
        }
    }
}

fn far(cx: &AsyncCx<Main>) -> DeclarationsProxy {
    DeclarationsProxy::create_on(cx.pe_count() - 1)
}

async fn overloads(cx: &AsyncCx<Main>) {
    let chare = far(cx);
    assert_eq!(chare.show().await, "bare");
    assert_eq!(chare.show_int(1).await, "int 1");
    assert_eq!(chare.show_long(2).await, "long 2");
    assert_eq!(chare.show_long_long(3).await, "long long 3");
    assert_eq!(chare.show_int_double_array(1, &[4.0, 5.0]).await, "[4.0]");
    let other = DeclarationsProxy::create_on_int_double(cx.pe_count() - 1, 1, 2.5);
    assert_eq!(other.show().await, "1 and 2.5");

    chare.signal_string("six");
    chare.signal(6);
    assert_eq!(result(|to| chare.pair(to)).await, "6 six");
}

async fn defaults(cx: &AsyncCx<Main>) {
    assert_eq!(far(cx).greet_default().await, "youyou 7");
    assert_eq!(far(cx).greet("me", 1, 2).await, "me 2");
    assert_eq!(DeclarationsProxy::create_int_double_default(3).show().await, "3 and 0.5");
}

async fn messages(cx: &AsyncCx<Main>) {
    let (file_name, unlisted) = ([1, 2].into(), "more".into());
    let samples = Samples { count: 2, values: vec![1.0, 2.0], file_name, unlisted };
    let chare = DeclarationsProxy::create_on_samples(cx.pe_count() - 1, &samples);
    assert_eq!(chare.show().await, "more");
    assert_eq!(chare.reverse(&samples).await, Samples { values: vec![2.0, 1.0], ..samples });
}

async fn untyped(cx: &AsyncCx<Main>) {
    let chare = far(cx);
    declarations_ci::geo::CellProxy::create(6, geo::Point(0.5)).add(chare.callbacks().reduced());
    assert_eq!(chare.next().await, "sum 3");
    chare.view(SendBuffer::from(vec![1.0, 2.0, 3.0]).when_sent(chare.callbacks().returned()));
    assert_eq!(chare.next().await, "[1.0, 2.0, 3.0]");
    cx.on_quiescence(chare.callbacks().quiet());
    assert_eq!(chare.next().await, "quiet");
}

async fn namespaces(cx: &AsyncCx<Main>) {
    let coarse = declarations_ci::geo::CellProxy::create(1, geo::Point(4.0));
    let fine = declarations_ci::geo::fine::CellProxy::create_on(cx.pe_count() - 1, coarse);
    assert_eq!(fine.scaled(Factor(2.0)).await, geo::Point(45.0));
}

/// Hands a value on unopened, until the last PE.
pub struct Relay(Callback<Vec<String>>);

impl RelayEntries for Relay {
    #[entry]
    fn new(_cx: &Cx<Self>, done: Callback<Vec<String>>) -> Self {
        Self(done)
    }

    #[entry]
    fn pass(&mut self, cx: &Cx<Self>, value: AnyValue) -> Result<(), WrongType> {
        match cx.index() + 1 {
            next if next < cx.pe_count() => cx.collection().at(next).pass(value),
            _ => self.0.send(value.downcast()?),
        }
        Ok(())
    }
}

async fn relayed(_cx: &AsyncCx<Main>) {
    let words = vec!["handed".to_owned(), "on".repeat(10_000)];
    let start = |done| RelayProxy::create(done).at(0).callbacks().pass().send(words.clone());
    assert_eq!(result(start).await, words);
}
