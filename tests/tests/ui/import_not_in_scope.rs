charmeuse::include_ci!("importer");

fn main() {}
