//! A thread computes without calling anything, as a PE does in a long entry. The program ends once another thread,
//! which reads as the runtime's probe does, has seen the value that the first has lent.

#[path = "../../../runtime/memory/src/scoped.rs"]
#[allow(dead_code)]
mod scoped;

use std::os::unix::fs::FileExt;

use scoped::Scoped;

thread_local!(static RUNNING: Scoped<u8> = const { Scoped::new() });

#[inline(never)]
fn compute(chare: &u8, rounds: u64) -> u64 {
    Scoped::lend(&RUNNING, chare, || (0..rounds).fold(1, |x, _| x ^ x << 13 ^ x >> 7))
}

fn main() {
    let address = RUNNING.with(|running| std::ptr::from_ref(running).expose_provenance());
    std::thread::spawn(move || {
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        let mut word = [0; size_of::<usize>()];
        while usize::from_ne_bytes(word) == 0 {
            memory.read_exact_at(&mut word, address as u64).unwrap();
        }
        println!("seen");
        std::process::exit(0)
    });
    println!("{}", compute(&0, std::hint::black_box(u64::MAX)));
}
