charmeuse::include_ci!("Twin");

fn main() {}
