//! What `jacobi` is measured against: its kernel on two plain threads with a barrier, each with half
//! of the rows. `jacobi-threads [SIZE [TILES [STEPS]]]` ignores the tiles.

#[expect(dead_code, reason = "this has no tiles")]
mod problem;

use std::sync::{Barrier, Mutex};
use std::time::Instant;

use problem::{Problem, initial, relax};

/// The row that each thread has for the other, in steps of each parity.
type Edges = [[Mutex<Vec<f64>>; 2]; 2];

/// Returns the thread's rows, with one more above and below.
fn solve_half(problem: Problem, me: usize, edges: &Edges, barrier: &Barrier) -> Vec<f64> {
    let Problem { size, steps, .. } = problem;
    let (first, width) = (me * size / 2, size + 2);
    let rows = (me + 1) * size / 2 - first;
    let [mut old, mut new] = [(); 2].map(|()| {
        let cell = |at| initial(first + at / width, at % width);
        Vec::from_iter((0..(rows + 2) * width).map(cell))
    });
    let row = |number: usize| number * width..(number + 1) * width;
    let (edge, ghost) = if me == 0 { (rows, rows + 1) } else { (1, 0) };
    for edges in edges.iter().cycle().take(steps as usize) {
        old[row(edge)].clone_into(&mut edges[me].lock().unwrap());
        barrier.wait();
        old[row(ghost)].copy_from_slice(&edges[1 - me].lock().unwrap());
        for at in 1..=rows {
            let (above, below) = (&old[row(at - 1)][1..=size], &old[row(at + 1)][1..=size]);
            relax(above, &old[row(at)], below, &mut new[row(at)][1..=size]);
        }
        std::mem::swap(&mut old, &mut new);
    }
    old
}

fn main() -> Result<(), &'static str> {
    let problem = Problem::parse(&Vec::from_iter(std::env::args().skip(1)))?;
    let (edges, barrier, began) = (&Edges::default(), &Barrier::new(2), Instant::now());
    let halves = std::thread::scope(|scope| {
        let threads = [0, 1].map(|me| scope.spawn(move || solve_half(problem, me, edges, barrier)));
        threads.map(|thread| thread.join().unwrap())
    });
    println!("{:.1?} per step", began.elapsed().div_f64(problem.steps.into()));
    let width = problem.size + 2;
    let cells = halves.iter().flat_map(|half| &half[width..half.len() - width]);
    if !problem.solve_serially()[1..=problem.size].iter().flatten().eq(cells) {
        return Err("the result differs from the serial run");
    }
    println!("matches the serial run");
    Ok(())
}
