use charmeuse::prelude::*;

fn main() {
    let mut grid = Region::<f64>::zeroed([4, 4]);
    let cells = grid.as_slice().unwrap();
    let _ghosts = grid.lend((0, ..));
    println!("{}", cells[0]);
}
