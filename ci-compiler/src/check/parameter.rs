//! Checks parameter lists.

use std::collections::{HashMap, HashSet};

use proc_macro2::Ident;

use super::Checker;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::{Length, Parameter, Shape, Transfer, Type};
use crate::names;
use crate::syntax::tree::{self, Entry, Expression};

impl Checker<'_> {
    pub(super) fn parameters(&mut self, entry: &Entry) -> Vec<Parameter> {
        let written = without_void(entry);
        let mut unique = Unique::new("parameter");
        for name in written.iter().filter_map(|parameter| parameter.name.as_ref()) {
            self.diagnostics.report(unique.claim(name, &names::escaped(&name.text)));
        }

        // Callers never write a parameter's name, so a clash in Rust is settled, not reported.
        let mut taken = HashSet::new();
        let mut checked = Vec::new();
        for (index, parameter) in written.iter().enumerate() {
            let Some(ty) = self.diagnostics.report(self.parameter_type(parameter)) else {
                continue;
            };
            let ci_name = name_or(parameter, format!("arg{index}"));
            let name = names::variable(&ci_name, |name| taken.contains(name));
            taken.insert(name.clone());
            checked.push((parameter, ci_name, name, ty));
        }

        // A length may name a later parameter, so lengths come last.
        let integers: HashMap<_, _> = checked
            .iter()
            .filter(|(parameter, .., ty)| {
                parameter.dimension.is_none()
                    && matches!(ty, Type::Primitive(ty) if ty.is_integer())
            })
            .filter_map(|(parameter, _, name, _)| {
                Some((parameter.name.as_ref()?.text.as_str(), name.clone()))
            })
            .collect();
        let finish = |(parameter, ci_name, name, ty): (&tree::Parameter, _, _, _)| {
            let shape = parameter.dimension.as_ref().map_or(Shape::Value, |dimension| {
                Shape::Array(dimension.length.as_ref().and_then(|it| length(it, &integers)))
            });
            Parameter { ci_name, name, ty, shape, transfer: parameter.transfer }
        };
        checked.into_iter().map(finish).collect()
    }

    /// The runtime calls a main chare's constructor, and has only the command line to give it.
    pub(super) fn main_parameters(&mut self, constructor: &Entry) -> Vec<Parameter> {
        match without_void(constructor) {
            [] => Vec::new(),
            [only] if only.ty.is_pointer_to("CkArgMsg") && is_simple(only) => {
                let ci_name = name_or(only, "args".to_owned());
                let name = names::variable(&ci_name, |_| false);
                let (ty, shape, transfer) = (Type::Args, Shape::Value, Transfer::Marshalled);
                vec![Parameter { ci_name, name, ty, shape, transfer }]
            }
            [.., last] => {
                let message = "a mainchare's constructor takes one `CkArgMsg *` or nothing";
                self.diagnostics.push(Diagnostic::error(last.span, message));
                Vec::new()
            }
        }
    }

    fn parameter_type(&self, parameter: &tree::Parameter) -> Result<Type, Diagnostic> {
        match (parameter.transfer, &parameter.dimension) {
            (Transfer::Marshalled, _) => self.types.marshalled(&parameter.ty),
            (_, Some(_)) => self.types.plain_data(&parameter.ty),
            (_, None) => {
                Err(Diagnostic::error(parameter.span, "only an array can be sent without a copy")
                    .help("give it a name and a length, as in `double values[n]`"))
            }
        }
    }
}

fn without_void(entry: &Entry) -> &[tree::Parameter] {
    match &entry.parameters[..] {
        [only] if only.ty.is_void() && only.name.is_none() && is_simple(only) => &[],
        all => all,
    }
}

fn is_simple(parameter: &tree::Parameter) -> bool {
    parameter.dimension.is_none() && parameter.transfer == Transfer::Marshalled
}

fn name_or(parameter: &tree::Parameter, default: String) -> String {
    parameter.name.as_ref().map_or(default, |name| name.text.clone())
}

/// `None` if the expression needs anything but the given integer parameters.
fn length(expression: &Expression, integers: &HashMap<&str, Ident>) -> Option<Length> {
    Some(match expression {
        Expression::Number(number) => Length::Literal(*number),
        Expression::Name(name) => Length::Parameter(integers.get(name.as_str())?.clone()),
        Expression::Binary(left, operator, right) => {
            let (left, right) = (length(left, integers)?, length(right, integers)?);
            Length::Binary(Box::new(left), *operator, Box::new(right))
        }
    })
}
