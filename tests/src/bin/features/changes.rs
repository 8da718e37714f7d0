//! One program before and after many changes. `changes-before CHANGE FOLDER` saves only what that change
//! concerns, and `changes-after +restart FOLDER` reads it. Each `restarted` hook prints a line.
//!
//! A checkpoint in `tests/checkpoints` is of the change `compatible`, so what that saves must not change.

/// What both programs have. The brackets hold pairs of parameters in the order that the program has them,
/// and the last two names are those of the overloads of `heard`.
macro_rules! program {
    ([$a:ident $b:ident] [$c:ident $d:ident] [$e:ident $f:ident] $number:ident $word:ident) => {
        use changes_ci::*;
        use charmeuse::prelude::*;
        use charmeuse::{ArrayMap, Restart, UserIndex};
        use serde::{Deserialize, Serialize};

        pub mod heat {}
        pub mod wind {}
        cell!(ocean, 200);

        #[derive(Serialize, Deserialize)]
        pub struct Main {
            probes: ProbeProxy,
            ocean: changes_ci::ocean::CellProxy,
            to_number: Callback<i32>,
            settings: AnyValue,
        }

        impl Migratable for Main {
            fn restarted(&mut self, _cx: &Cx<Self>, _: &Restart) {
                println!("hook");
            }
        }

        impl MainEntries for Main {
            #[entry]
            fn new(cx: &Cx<Self>, args: Args) -> Self {
                let probes = ProbeProxy::create(4, &args[1]);
                let witnesses = WitnessProxy::create();
                changes_ci::wind::RATE.set(9);
                prepare(&args[1], probes, witnesses);
                cx.checkpoint(&args[2], cx.proxy().callbacks().saved());
                let (ocean, to_number) = (changes_ci::ocean::CellProxy::create(1, 2), cx.proxy().callbacks().$number());
                Main { probes, ocean, to_number, settings: AnyValue::new(Settings::usual()) }
            }

            #[entry]
            fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
                match outcome {
                    Checkpointed::Written => cx.exit(0),
                    _ => cx.proxy().check(),
                }
            }

            #[entry]
            async fn check(cx: &AsyncCx<Self>) {
                let (probes, ocean) = cx.with(|it| (it.probes, it.ocean));
                // An `AnyValue` knows its type's path, and each program has `Settings` in a module of its own.
                let settings = cx.with(|it| it.settings.clone());
                assert!(!settings.is::<super::after::Settings>());
                assert!(settings.downcast::<super::before::Settings>().is_ok());
                assert_eq!((ocean.at(0).value().await, changes_ci::wind::RATE.get()), (202, 9));
                let report = probes.at(3).report().await;
                assert_eq!(report, format!("mixed 1 2 [3] [4] [5] [6], place 1 2, wait 1 2 0, {WALKED}"));
                cx.with(|it| it.to_number).send(6);
            }

            #[entry]
            fn $number(&mut self, cx: &Cx<Self>, number: i32) {
                assert_eq!(number, 6);
                crate::pass(cx);
            }

            #[entry]
            fn $word(&mut self, cx: &Cx<Self>, word: String) {
                cx.abort(format!("the wrong overload has got {word}"));
            }
        }

        #[derive(Serialize, Deserialize)]
        pub struct Witness;

        impl Migratable for Witness {
            fn restarted(&mut self, _cx: &Cx<Self>, _: &Restart) {
                println!("hook");
            }
        }

        impl WitnessEntries for Witness {
            #[entry]
            fn new(_cx: &Cx<Self>) -> Self {
                Witness
            }
        }

        #[derive(Serialize, Deserialize)]
        pub struct Probe {
            state: State,
            seen: Vec<String>,
        }

        impl Migratable for Probe {}

        impl ProbeEntries for Probe {
            #[entry]
            fn new(cx: &Cx<Self>, change: String) -> Self {
                let change = if cx.index() == 3 { &*change } else { "compatible" };
                Probe { state: state(cx, change), seen: Vec::new() }
            }

            #[entry]
            async fn report(cx: &AsyncCx<Self>) -> String {
                cx.post_buffer(Buffer::<i64>::zeroed(1), WEST);
                cx.proxy().go();
                cx.proxy().leg(2);
                cx.proxy().pass(1);
                let ($a, $b) = cx.when().place().await;
                cx.quiescence().await;
                cx.with(|this| {
                    assert!(matches!(&this.state, State::Kept(it) if *it == Settings::usual()));
                    this.seen.push(in_order!("place", [$a $b]));
                    this.seen.sort();
                    this.seen.join(", ")
                })
            }

            #[entry(tag(east = EAST, west = WEST))]
            fn mixed(
                &mut self,
                _cx: &Cx<Self>,
                $a: usize,
                $b: usize,
                $c: &[i64],
                $d: &[i64],
                $e: Buffer<i64>,
                $f: Buffer<i64>,
            ) {
                let (views, posts) = (in_order!("", [$c $d]), in_order!("", [$e $f]));
                self.seen.push(in_order!("mixed", [$a $b]) + &views + &posts);
            }

            #[entry(tag(values = 0))]
            fn resize(&mut self, _cx: &Cx<Self>, _len: Length, values: Buffer<i64>) {
                drop(values);
            }

            #[entry(tag(values = 0))]
            fn data(&mut self, _cx: &Cx<Self>, values: Buffer<Element>) {
                drop(values);
            }
        }

        const EAST: usize = 5;
        const WEST: usize = 6;

        impl UserIndex for Spot {}

        #[derive(Serialize, Deserialize)]
        pub struct Marker;

        impl Migratable for Marker {}

        impl MarkerEntries for Marker {
            #[entry]
            fn new(_cx: &Cx<Self>) -> Self {
                Marker
            }
        }

        #[derive(Serialize, Deserialize)]
        pub struct Last(usize);

        impl Migratable for Last {
            fn restarted(&mut self, cx: &Cx<Self>, _: &Restart) {
                self.0 = cx.pe_count() - 1;
            }
        }

        impl ArrayMap for Last {
            type Key = usize;

            fn pe_of(&self, _: usize) -> usize {
                self.0
            }
        }

        impl LastEntries for Last {
            #[entry]
            fn new(cx: &Cx<Self>) -> Self {
                Last(cx.pe_count() - 1)
            }
        }

        impl Migratable for Tenant {}

        impl TenantEntries for Tenant {
            #[entry]
            fn new(_cx: &Cx<Self>) -> Self {
                Tenant(1)
            }
        }
    };
}

/// A word, and then two variables in the order of their names' lengths or else of the names.
macro_rules! in_order {
    ($word:literal, [$($name:ident)*]) => {{
        let mut values = [$((stringify!($name), format!("{:?}", $name))),*];
        values.sort_by_key(|(name, _)| (name.len(), *name));
        format!("{} {} {}", $word, values[0].1, values[1].1)
    }};
}

/// A namespace's `Cell`, whose value tells the namespace.
macro_rules! cell {
    ($space:ident, $offset:literal) => {
        pub mod $space {
            use charmeuse::prelude::*;

            #[derive(serde::Serialize, serde::Deserialize)]
            pub struct Cell(i32);

            impl Migratable for Cell {}

            impl super::changes_ci::$space::CellEntries for Cell {
                #[entry]
                fn new(_cx: &Cx<Self>, value: i32) -> Self {
                    Cell(value)
                }

                #[entry]
                fn value(&mut self, _cx: &Cx<Self>) -> i32 {
                    self.0 + $offset
                }
            }
        }
    };
}

pub mod before {
    charmeuse::include_ci!("changes_ci");
    program!([row column] [north south] [east west] heard heard_string);

    type Length = i32;
    type Element = f32;

    const WALKED: &str = "walk 0 10 0 0, walk 0 10 1 1, walk 1 20 0 2, walk 1 20 1 3, walk rests 8";

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Mode {
        Slow,
        Fast,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub(super) struct Settings {
        step: usize,
        steps: usize,
        mode: Mode,
    }

    impl Settings {
        fn usual() -> Self {
            Self { step: 5, steps: 90, mode: Mode::Fast }
        }
    }

    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Pair([f32; 2]);

    #[derive(Serialize, Deserialize)]
    enum State {
        Kept(Settings),
        Retyped { scale: f32 },
        Shrunk { step: u8, steps: u8 },
        Grown { step: u8 },
        Retired,
        Buffer(Buffer<Element>),
        Region(Region<Pair>),
        Proxy(ProbeProxy),
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Spot {
        x: u8,
        y: u8,
    }

    #[derive(Serialize, Deserialize)]
    pub struct Tenant(i64);

    fn state(cx: &Cx<Probe>, change: &str) -> State {
        match change {
            "compatible" => _ = cx.post_buffer(Buffer::<i64>::zeroed(1), EAST),
            "post" => _ = cx.post_buffer(Buffer::<Element>::zeroed(1), 0),
            _ => {}
        }
        match change {
            "field" => State::Retyped { scale: 2.0 },
            "removed" => State::Shrunk { step: 1, steps: 2 },
            "added" => State::Grown { step: 1 },
            "variant" => State::Retired,
            "buffer" => State::Buffer(Buffer::zeroed(1)),
            "region" => State::Region(Region::zeroed([3])),
            "proxy" => State::Proxy(cx.collection()),
            _ => State::Kept(Settings::usual()),
        }
    }

    fn prepare(change: &str, probes: ProbeProxy, witnesses: WitnessProxy) {
        let probe = probes.at(3);
        changes_ci::heat::RATE.set(4);
        match change {
            "compatible" => {
                probe.wait(1, 2);
                probe.place(1, 2);
                probe.mixed(1, 2, vec![3], vec![4], vec![5], vec![6]);
                witnesses.look();
                probe.walk("walk", 7);
                [(0, 10), (1, 20)].into_iter().for_each(|(lap, gate)| probe.open(lap, gate));
                [0, 1, 3].into_iter().for_each(|leg| probe.leg(leg));
                probe.pass(0);
                probe.rest(8);
            }
            "gone" | "moved" | "twin" | "spent" | "branch" => probe.stray(change, 1),
            "retired" => probe.retired(),
            "chime" => probe.chime(),
            "trigger" => probe.count(21),
            "variable" => probe.grow(1),
            "parameter" => probe.resize(1, vec![1]),
            "elements" => probe.data(vec![3.0]),
            "index" => {
                MarkerProxy::create_empty(ArrayOptions::sparse()).at(Spot { x: 1, y: 2 }).insert()
            }
            "mapped" => _ = TenantProxy::create(ArrayOptions::new(1).map(LastProxy::create())),
            "readonly" => LIMIT.set(50),
            _ => {}
        }
    }
}

pub mod after {
    #[allow(warnings, clippy::all, reason = "as `include_ci!` does")]
    mod changes_ci {
        include!(concat!(env!("OUT_DIR"), "/after/charmeuse/changes_ci.rs"));
    }
    program!([column row] [south north] [west east] heard_int heard);
    cell!(land, 300);

    type Length = u32;
    type Element = u32;

    const WALKED: &str = "walk 0 10 0 0, walk 0 10 1 1, walk 1 20 0 2, walk 1 20 1 3, walk closes 20 7, walk rests 8";

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Mode {
        Fast,
        Added,
        Slow,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub(super) struct Settings {
        mode: Mode,
        #[serde(default)]
        added: Vec<u8>,
        steps: usize,
        #[serde(rename = "step")]
        renamed: usize,
    }

    impl Settings {
        fn usual() -> Self {
            Self { renamed: 5, steps: 90, mode: Mode::Fast, added: Vec::new() }
        }
    }

    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Pair([f32; 3]);

    #[derive(Serialize, Deserialize)]
    enum State {
        Proxy(MarkerProxy),
        Region(Region<Pair>),
        Buffer(Buffer<Element>),
        Grown { step: u8, steps: u8 },
        Shrunk { step: u8 },
        Retyped { scale: u32 },
        Kept(Settings),
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Spot {
        y: u8,
        x: u8,
    }

    #[derive(Serialize, Deserialize)]
    pub struct Tenant(u64);

    const RESTARTED: &str = "this program is only restarted";

    fn state(_cx: &Cx<Probe>, _change: &str) -> State {
        unreachable!("{RESTARTED}")
    }

    fn prepare(_change: &str, _probes: ProbeProxy, _witnesses: WitnessProxy) {
        unreachable!("{RESTARTED}")
    }
}
