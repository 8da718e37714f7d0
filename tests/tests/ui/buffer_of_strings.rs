use charmeuse::prelude::*;

fn main() {
    let _names = Buffer::from(vec![String::new()]);
}
