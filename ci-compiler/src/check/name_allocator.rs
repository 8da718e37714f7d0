//! Allocates unique Rust names within a scope.
//!
//! Different `.ci` names can map to one Rust name, as `getX` and `get_x` do. The later one gets a
//! number.

use std::collections::{BTreeMap, HashMap, HashSet};

use proc_macro2::Ident;
use quote::format_ident;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::syntax::ast::Name;

/// The set of Rust names that are taken in one scope, from which new ones are allocated.
#[derive(Clone, Default)]
pub struct NameAllocator {
    taken: HashSet<Ident>,
    /// The last number given to each name, so that many clashes take linear time.
    numbers: HashMap<Ident, usize>,
}

impl NameAllocator {
    /// Takes the first free name among `wanted`, `wanted_2`, `wanted_3` and so on.
    pub fn allocate(&mut self, wanted: &Ident) -> Ident {
        self.allocate_with(wanted, "_", |name| vec![name.clone()])
    }

    /// Takes the first free name among `Wanted`, `Wanted2`, `Wanted3` and so on.
    pub fn allocate_type(&mut self, wanted: &Ident) -> Ident {
        self.allocate_with(wanted, "", |name| vec![name.clone()])
    }

    /// Finds the first name for which all the names that `forms` derives are free, and takes those.
    pub fn allocate_with(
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

/// Allocates Rust names for all the declarations of one scope. A declaration whose `.ci` name is
/// already in Rust's style goes first, so it keeps that name.
pub fn allocate_all(wanted: &[(&Name, Ident)], diagnostics: &mut Diagnostics) -> Vec<Ident> {
    let mut order: Vec<_> = (0..wanted.len()).collect();
    order.sort_by_key(|&position| wanted[position].1 != wanted[position].0.text);
    let (mut allocator, mut allocated) = (NameAllocator::default(), BTreeMap::new());
    for position in order {
        let (parsed, wanted) = &wanted[position];
        let name = allocator.allocate(wanted);
        diagnostics.extend(rename_warning(parsed, wanted, &name));
        allocated.insert(position, name);
    }
    allocated.into_values().collect()
}

/// Warns that a declaration got a numbered name, which the user could not have guessed.
pub fn rename_warning(parsed: &Name, wanted: &Ident, allocated: &Ident) -> Option<Diagnostic> {
    (wanted != allocated).then(|| {
        let message =
            format!("`{}` is `{allocated}` in Rust, since `{wanted}` is taken", parsed.text);
        Diagnostic::warning(parsed.span, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::escaped;

    #[test]
    fn numbers_skip_what_is_taken_and_drop_the_raw_prefix() {
        let mut allocator = NameAllocator::default();
        let names =
            ["type", "type_2", "type", "type"].map(|name| allocator.allocate(&escaped(name)));
        assert_eq!(names, ["r#type", "type_2", "type_3", "type_4"]);
    }
}
