use charmeuse::prelude::*;

charmeuse::include_ci!("constant");

#[derive(Clone)]
struct Settings;

fn configure(_: &Cx<Caller>) {
    constant::SETTINGS.set(Settings);
}

fn main() {}
