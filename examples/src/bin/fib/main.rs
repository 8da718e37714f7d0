//! A Fibonacci number by divide and conquer: `fib [N [CUTOFF]]`.
//!
//! Each call above the cut-off creates two singleton chares, which the runtime places on PEs that
//! need work. A chare destroys itself once it has answered.

use charmeuse::prelude::*;
use charmeuse_examples::numbers;

charmeuse::include_ci!("fib");

struct Main {
    n: usize,
}

impl fib::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let Some([n @ ..=90, cutoff @ 1..=90]) = numbers(&args, [36, 20]) else {
            return Err("usage: fib [N [CUTOFF]], with N <= 90, 1 <= CUTOFF <= 90");
        };
        fib::CUTOFF.set(cutoff);
        fib::FibProxy::create(n, cx.proxy().callbacks().done());
        Ok(Main { n })
    }

    #[entry]
    fn done(&mut self, cx: &Cx<Self>, value: u64) -> Result<(), String> {
        let (expected, _) = (0..self.n).fold((0, 1), |(a, b), _| (b, a + b));
        if value != expected {
            return Err(format!("got {value}, but the serial run gives {expected}"));
        }
        println!("fib({}) = {value}", self.n);
        cx.exit(0);
        Ok(())
    }
}

struct Fib {
    /// A callback, because the parent may be the main chare or another `Fib`.
    parent: Callback<u64>,
    first_answer: Option<u64>,
}

impl fib::FibEntries for Fib {
    #[entry]
    fn new(cx: &Cx<Self>, n: usize, parent: Callback<u64>) -> Self {
        let fib = Fib { parent, first_answer: None };
        if n <= fib::CUTOFF.get() {
            fib.answer(cx, recurse(n));
        } else {
            let add = cx.proxy().callbacks().add();
            fib::FibProxy::create(n - 1, add);
            fib::FibProxy::create(n - 2, add);
        }
        fib
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>, value: u64) {
        match self.first_answer {
            None => self.first_answer = Some(value),
            Some(first) => self.answer(cx, first + value),
        }
    }
}

impl Fib {
    fn answer(&self, cx: &Cx<Self>, value: u64) {
        self.parent.send(value);
        cx.destroy();
    }
}

fn recurse(n: usize) -> u64 {
    if n < 2 { n as u64 } else { recurse(n - 1) + recurse(n - 2) }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
