//! Settles clashes between Rust names by numbering the later one.

use std::collections::{BTreeMap, HashMap, HashSet};

use proc_macro2::Ident;
use quote::format_ident;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::syntax::tree::Name;

/// The names taken so far in one Rust scope.
#[derive(Clone, Default)]
pub struct Claims {
    taken: HashSet<Ident>,
    /// The last number given to each name, so that many clashes take linear time.
    numbers: HashMap<Ident, usize>,
}

impl Claims {
    /// `wanted`, or else `wanted_2`, `wanted_3` ...
    pub fn claim(&mut self, wanted: &Ident) -> Ident {
        self.claim_with(wanted, "_", |name| vec![name.clone()])
    }

    /// `wanted`, or else `Wanted2`, `Wanted3` ...
    pub fn claim_type(&mut self, wanted: &Ident) -> Ident {
        self.claim_with(wanted, "", |name| vec![name.clone()])
    }

    /// The first name of which all the `forms` are free. It takes those.
    pub fn claim_with(
        &mut self,
        wanted: &Ident,
        separator: &str,
        forms: impl Fn(&Ident) -> Vec<Ident>,
    ) -> Ident {
        let mut name = wanted.clone();
        loop {
            let forms = forms(&name);
            if !forms.iter().any(|form| self.taken.contains(form)) {
                self.taken.extend(forms);
                return name;
            }
            let number = self.numbers.entry(wanted.clone()).or_insert(1);
            *number += 1;
            name = format_ident!("{}{separator}{number}", wanted);
        }
    }
}

/// The Rust names for all the declarations of one scope. One that is spelt as Rust spells it keeps
/// that spelling.
pub fn settle(wanted: &[(&Name, Ident)], diagnostics: &mut Diagnostics) -> Vec<Ident> {
    let mut order: Vec<_> = (0..wanted.len()).collect();
    order.sort_by_key(|&place| wanted[place].1 != wanted[place].0.text);
    let (mut claims, mut given) = (Claims::default(), BTreeMap::new());
    for place in order {
        let (written, wanted) = &wanted[place];
        let name = claims.claim(wanted);
        diagnostics.extend(renamed(written, wanted, &name));
        given.insert(place, name);
    }
    given.into_values().collect()
}

/// Tells the user of a name that they could not have guessed.
pub fn renamed(written: &Name, wanted: &Ident, given: &Ident) -> Option<Diagnostic> {
    (wanted != given).then(|| {
        let message = format!("`{}` is `{given}` in Rust, since `{wanted}` is taken", written.text);
        Diagnostic::warning(written.span, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::escaped;

    #[test]
    fn numbers_skip_what_is_taken_and_drop_the_raw_prefix() {
        let mut claims = Claims::default();
        let names = ["type", "type_2", "type", "type"].map(|name| claims.claim(&escaped(name)));
        assert_eq!(names, ["r#type", "type_2", "type_3", "type_4"]);
    }
}
