use charmeuse::prelude::*;

struct Tile;

#[chare(array)]
impl Tile {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry(expedite)]
    fn step(&mut self, _cx: &Cx<Self>) {}

    #[entry(exclusive)]
    fn reset(&mut self, _cx: &Cx<Self>) {}

    #[entry]
    fn halo(&mut self, _cx: &Cx<Self>, _cells: Buffer<f64>) {}

    #[entry]
    fn verdict(stop: bool);
}

struct Logger;

#[chare(group)]
impl Logger {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn log(&mut self, _cx: &Cx<Self>, _line: &str) {}
}

struct Store;

#[chare]
impl Store {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn insert(&mut self, _cx: &Cx<Self>, _key: u32) {}
}

struct Idle;

#[chare(nodegroup)]
impl Idle {}

#[chare(array, group)]
impl Idle {}

#[chare]
impl Default for Idle {
    fn default() -> Self {
        Self
    }
}

fn main() {}
