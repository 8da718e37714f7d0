charmeuse::include_ci!("fields");

struct Halo {
    cells: Vec<f32>,
}

fn main() {}
