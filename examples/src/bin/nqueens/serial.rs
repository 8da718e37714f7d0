//! Plain backtracking, which shares no code with the search that it checks.

/// The solutions that begin with `queens`, the column of the queen in each of the first rows.
pub fn solutions(size: usize, queens: &mut Vec<usize>) -> u64 {
    if queens.len() == size {
        return 1;
    }
    let mut found = 0;
    for column in 0..size {
        let mut above = queens.iter().rev().zip(1..);
        if above.all(|(&other, rows)| other != column && other.abs_diff(column) != rows) {
            queens.push(column);
            found += solutions(size, queens);
            queens.pop();
        }
    }
    found
}
