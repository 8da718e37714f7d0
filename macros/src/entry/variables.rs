//! Finds the variables that a pattern binds and that an expression uses.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Expr, ExprPath, Macro, Pat, PatIdent, Token};

/// Lists the free variables of `expr`. A name that the expression binds anywhere does not count.
pub fn used_by(expr: &Expr) -> Vec<Ident> {
    let mut found = Variables::default();
    found.visit_expr(expr);
    found.used.retain(|name| !found.bound.contains(name));
    found.used
}

pub fn bound_by(pattern: &Pat) -> Vec<Ident> {
    let mut found = Variables::default();
    found.visit_pat(pattern);
    found.bound
}

/// A visitor that collects the variables that are used and those that are bound.
#[derive(Default)]
struct Variables {
    used: Vec<Ident>,
    bound: Vec<Ident>,
}

impl<'ast> Visit<'ast> for Variables {
    fn visit_expr_path(&mut self, path: &'ast ExprPath) {
        self.used.extend(path.path.get_ident().map(Ident::unraw));
    }

    fn visit_pat_ident(&mut self, pattern: &'ast PatIdent) {
        self.bound.push(pattern.ident.unraw());
        visit::visit_pat_ident(self, pattern);
    }

    /// Looks inside a macro call if its input is a list of expressions, as most are.
    fn visit_macro(&mut self, call: &'ast Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        self.used.extend(arguments.iter().flatten().flat_map(used_by));
    }
}
