//! Several main chares, each of which prints a line. The scenario says how `Second` ends.

use charmeuse::prelude::*;

charmeuse::include_ci!("imported_ci");
charmeuse::include_ci!("mains_ci");

pub struct Imported;

impl imported_ci::ImportedEntries for Imported {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Self {
        println!("Imported {}", args[1]);
        imported_ci::BASE.set(7);
        Self
    }
}

pub struct First;

impl mains_ci::FirstEntries for First {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        println!("First {}", imported_ci::BASE.get());
        mains_ci::FIRST.set(cx.proxy());
        Self
    }

    #[entry]
    fn finish(&mut self, cx: &Cx<Self>) {
        crate::pass(cx);
    }
}

pub struct Second;

impl mains_ci::SecondEntries for Second {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, String> {
        println!("Second {}", args[1]);
        // Though it is `[inline]`, and its chare is here, this waits for the last constructor.
        mains_ci::FIRST.get().finish();
        match &*args[1] {
            "fail" => return Err("no input".into()),
            "exit" => cx.exit(3),
            _ => {}
        }
        Ok(Self)
    }
}

pub struct Main;

impl mains_ci::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Self {
        println!("Main {}", args[1]);
        Self
    }
}
