//! Checks the parameter lists of entries and constructors, and resolves their types and array
//! lengths.

use std::collections::{HashMap, HashSet};

use proc_macro2::Ident;

use super::Checker;
use super::duplicates::DuplicateChecker;
use super::encoding::Encoding;
use crate::diagnostic::Diagnostic;
use crate::model::{Length, Memory, Mutability, Parameter, Shape, Transfer, Type};
use crate::names;
use crate::syntax::ast::{self, Entry, Expression};

impl Checker<'_> {
    pub(super) fn parameters(&mut self, entry: &Entry) -> Vec<Parameter> {
        self.parameters_typed(entry, |checker, index, parameter| match index {
            0 if is_section_info(parameter) => Ok(Type::SectionInfo),
            _ => checker.owned_type(entry, parameter),
        })
    }

    /// Checks the parameters of a `[local]` SDAG entry or trigger. They become SDAG variables, which outlive the call,
    /// so they are owned as if they were sent.
    pub(super) fn local_sdag_parameters(&mut self, entry: &Entry) -> Vec<Parameter> {
        self.parameters_typed(entry, |checker, _, parameter| {
            reject_buffer_in_local(parameter)?;
            checker.owned_type(entry, parameter)
        })
    }

    /// Resolves the type of a parameter that its receiver owns. It may be a message if it is all that the sender passes.
    fn owned_type(
        &mut self,
        entry: &Entry,
        parameter: &ast::Parameter,
    ) -> Result<Type, Diagnostic> {
        let handles = usize::from(entry.parameters.first().is_some_and(is_section_info));
        match entry.parameters.len() == handles + 1 && is_simple(parameter) {
            true => self.resolve_marshalled_or_message(&parameter.ty),
            false => self.sent_type(parameter),
        }
    }

    /// Checks the parameters of a `[local]` entry. They are not marshalled, so an array is a single
    /// value of slice type.
    pub(super) fn local_parameters(&mut self, entry: &Entry) -> Vec<Parameter> {
        let all = self.parameters_typed(entry, |checker, _, it| checker.local_type(it));
        all.into_iter().map(|parameter| Parameter { shape: Shape::Value, ..parameter }).collect()
    }

    fn parameters_typed(
        &mut self,
        entry: &Entry,
        ty: impl Fn(&mut Self, usize, &ast::Parameter) -> Result<Type, Diagnostic>,
    ) -> Vec<Parameter> {
        let parsed = &entry.parameters;
        let mut unique = DuplicateChecker::new("parameter");
        for name in parsed.iter().filter_map(|parameter| parameter.name.as_ref()) {
            self.diagnostics.report(unique.declare(name));
        }

        // Callers never write a parameter's name, so a clash between Rust names is fixed silently.
        let mut taken = HashSet::new();
        let mut checked = Vec::new();
        for (index, parameter) in parsed.iter().enumerate() {
            let ty = ty(self, index, parameter);
            let Some(ty) = self.diagnostics.report(ty) else {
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
        let finish = |(parameter, ci_name, name, ty): (&ast::Parameter, _, _, Type)| {
            let single = is_simple(parameter).then_some(&ty);
            let default = parameter.default.and_then(|span| self.default(span, single));
            let shape = parameter.dimension.as_ref().map_or(Shape::Value, |dimension| {
                Shape::Array(dimension.length.as_ref().and_then(|it| length(it, &integers)))
            });
            Parameter {
                ci_name,
                name,
                ty,
                shape,
                transfer: parameter.transfer,
                memory: parameter.memory,
                default,
            }
        };
        checked.into_iter().map(finish).collect()
    }

    /// Checks the parameters of a main chare's constructor, which can only take the command line.
    pub(super) fn main_parameters(&mut self, constructor: &Entry) -> Vec<Parameter> {
        match &constructor.parameters[..] {
            [] => Vec::new(),
            [only] if only.ty.is_pointer_to("CkArgMsg") && is_simple(only) => {
                let ci_name = name_or(only, "args".to_owned());
                let name = names::variable(&ci_name, |_| false);
                let (ty, shape, transfer) = (Type::Args, Shape::Value, Transfer::Marshalled);
                vec![Parameter {
                    ci_name,
                    name,
                    ty,
                    shape,
                    transfer,
                    memory: Memory::Host,
                    default: None,
                }]
            }
            [.., last] => {
                let message = "a mainchare's constructor takes one `CkArgMsg *` or nothing";
                self.diagnostics.push(Diagnostic::error(last.span, message));
                Vec::new()
            }
        }
    }

    fn sent_type(&mut self, parameter: &ast::Parameter) -> Result<Type, Diagnostic> {
        match (parameter.transfer, &parameter.dimension) {
            (Transfer::Marshalled, _) => self.resolve_marshalled(&parameter.ty),
            (_, Some(_)) => self.resolve_plain_data(&parameter.ty),
            (_, None) => {
                Err(Diagnostic::error(parameter.span, "only an array can be sent without a copy")
                    .help("give it a name and a length, as in `double values[n]`"))
            }
        }
    }

    fn local_type(&mut self, parameter: &ast::Parameter) -> Result<Type, Diagnostic> {
        reject_buffer_in_local(parameter)?;
        let ast::Parameter { ty, dimension, .. } = parameter;
        let value = match ty.path.as_ident() {
            Some("void") if ty.pointers > 0 => dyn_any(),
            _ => self.resolve_pointee(ty, Encoding::Raw)?,
        };
        let borrowed = |target| Type::Reference(ty.mutability, Box::new(target));
        let is_constant_number =
            ty.mutability == Mutability::Const && matches!(value, Type::Primitive(_));
        // The outermost `&`, `*` or `[]` becomes a reference, and a pointer inside that a `Box`.
        let is_pointer_borrowed = dimension.is_none() && !ty.is_reference;
        let value = match ty.pointers.saturating_sub(usize::from(is_pointer_borrowed)) {
            0 => value,
            _ => Type::boxed(value),
        };
        Ok(match (ty.pointers, ty.is_reference, dimension) {
            (.., Some(_)) => borrowed(Type::Slice(Box::new(value))),
            (0, false, None) => value,
            (0, true, None) if is_constant_number => value,
            _ => borrowed(value),
        })
    }
}

fn reject_buffer_in_local(parameter: &ast::Parameter) -> Result<(), Diagnostic> {
    match parameter.transfer {
        Transfer::Marshalled => Ok(()),
        _ => Err(Diagnostic::error(
            parameter.span,
            "a `[local]` entry sends nothing, so it copies nothing",
        )
        .help("leave out `nocopy` or `nocopypost`")),
    }
}

/// Returns `dyn Any`, the type that a `void *` points to in Rust.
pub fn dyn_any() -> Type {
    Type::Verbatim("dyn ::core::any::Any".into(), Vec::new())
}

pub fn is_section_info(parameter: &ast::Parameter) -> bool {
    let ty = &parameter.ty;
    ty.is("CkSectionInfo") && ty.arguments.is_empty() && is_simple(parameter)
}

fn is_simple(parameter: &ast::Parameter) -> bool {
    parameter.dimension.is_none() && parameter.transfer == Transfer::Marshalled
}

fn name_or(parameter: &ast::Parameter, default: String) -> String {
    parameter.name.as_ref().map_or(default, |name| name.text.clone())
}

/// Resolves an array's length. Returns `None` if it names anything but the given integer
/// parameters.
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
