//! Translates C++ default arguments into Rust values.

use proc_macro2::Ident;
use syn::parse::{ParseStream, Parser};

use super::Checker;
use super::name_allocator::NameAllocator;
use crate::diagnostic::Diagnostic;
use crate::model::{DefaultValue, Parameter, Primitive, Type};
use crate::names;
use crate::source::Span;
use crate::syntax::ast::{Path, without_unit};

/// Allocates a name for the proxy method that fills in default arguments, if any parameter has one.
pub fn name(
    method: &Ident,
    parameters: &[Parameter],
    allocator: &mut NameAllocator,
) -> Option<Ident> {
    parameters
        .iter()
        .any(|it| it.default.is_some())
        .then(|| allocator.allocate(&names::defaulted(method)))
}

impl Checker<'_> {
    /// Translates the default argument at `span`, or warns that it cannot. `ty` is `None` if the
    /// parameter is an array.
    pub(super) fn default(&mut self, span: Span, ty: Option<&Type>) -> Option<DefaultValue> {
        let value = ty.and_then(|ty| self.value(span, ty));
        if value.is_none() {
            let warning = Diagnostic::warning(span, "this default has no counterpart in Rust");
            self.diagnostics.push(warning.help("every call gives the argument"));
        }
        value
    }

    fn value(&mut self, span: Span, ty: &Type) -> Option<DefaultValue> {
        let text = self.sources.text(span).trim();
        let compact: String = text.split_whitespace().collect();
        if let Type::Primitive(ty) = ty
            && let Some(value) = literal(&compact, *ty)
        {
            return Some(value);
        }
        match (ty, compact.as_str()) {
            (_, "NULL" | "nullptr") => None,
            (Type::Callback(_), "CkCallback::ignore" | "CkCallback(CkCallback::ignore)") => {
                Some(DefaultValue::Ignore)
            }
            (Type::String, _) => string(text).map(DefaultValue::String),

            (Type::Primitive(_) | Type::User(..), compact) if !ty.is_generic() => {
                let path = path(compact, span).filter(|it| self.scope.binding(it).is_none())?;
                let cast = match ty {
                    Type::Primitive(number) if *ty != Type::BOOL => Some(*number),
                    _ => None,
                };
                Some(DefaultValue::Constant(
                    self.undeclared_path(&path, names::escaped(path.split().1)),
                    cast,
                ))
            }
            _ => None,
        }
    }
}

/// Parses adjacent C string literals as Rust ones. An escape that only C has gives `None`.
fn string(text: &str) -> Option<String> {
    let adjacent = |input: ParseStream| {
        let mut joined = input.parse::<syn::LitStr>()?.value();
        while !input.is_empty() {
            joined += &input.parse::<syn::LitStr>()?.value();
        }
        Ok(joined)
    };
    adjacent.parse_str(text).ok()
}

fn path(text: &str, span: Span) -> Option<Path> {
    let rest = text.strip_prefix("::");
    let is_name = |word: &String| {
        word.starts_with(|first: char| !first.is_ascii_digit())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["true", "false"].contains(&word.as_str())
    };
    let segments: Vec<_> = rest.unwrap_or(text).split("::").map(str::to_owned).collect();
    segments.iter().all(is_name).then_some(Path { span, is_global: rest.is_some(), segments })
}

/// Converts a number to `ty` as C++ does.
fn literal(text: &str, ty: Primitive) -> Option<DefaultValue> {
    let float = || {
        let number = text.trim_end_matches(['f', 'F', 'l', 'L']);
        let limit = if ty.name() == "f32" { f32::MAX.into() } else { f64::MAX };
        number.parse::<f64>().ok().filter(|float| float.abs() <= limit)
    };
    Some(match integer(text) {
        Some(integer) if ty.is_float() => DefaultValue::Float(integer as f64),
        None if ty.is_float() => DefaultValue::Float(float()?),
        integer if ty.is_integer() => {
            DefaultValue::Integer(ty.wrap(integer.or_else(|| Some(float()? as i128))?))
        }
        integer => DefaultValue::Bool(integer? != 0),
    })
}

fn integer(text: &str) -> Option<i128> {
    let lower = text.to_ascii_lowercase();
    let (sign, rest) = lower.strip_prefix('-').map_or((1, &*lower), |rest| (-1, rest));
    let (rest, unit) = without_unit(rest);
    let (digits, radix) = match (text, rest.trim_start_matches('+').trim_end_matches(['u', 'l'])) {
        ("true", _) => ("1", 10),
        ("false", _) => ("0", 10),
        _ if text.starts_with('\'') => {
            return syn::parse_str::<syn::LitChar>(text)
                .ok()
                .map(|it| u32::from(it.value()).into());
        }
        (_, digits) if digits.starts_with("0x") => (&digits[2..], 16),
        (_, digits) if digits.starts_with('0') => (digits, 8),
        (_, digits) => (digits, 10),
    };
    Some(sign * i128::from(unit) * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(text: &str, ty: &str) -> Option<String> {
        Some(match literal(text, Primitive::named(ty).unwrap())? {
            DefaultValue::Integer(integer) => integer.to_string(),
            DefaultValue::Float(float) => format!("{float:?}"),
            DefaultValue::Bool(truth) => truth.to_string(),
            _ => unreachable!(),
        })
    }

    #[test]
    fn numbers_convert_as_in_c() {
        let cases = [
            ("-1", "u32", "4294967295"),
            ("200", "i8", "-56"),
            ("0x1Fu", "usize", "31"),
            ("010", "i32", "8"),
            ("+2K", "i32", "2048"),
            ("'a'", "i8", "97"),
            ("2.9", "i32", "2"),
            ("3", "f64", "3.0"),
            ("-1.5e3f", "f32", "-1500.0"),
            ("0", "bool", "false"),
            ("true", "i32", "1"),
        ];
        for (text, ty, expected) in cases {
            assert_eq!(converted(text, ty).as_deref(), Some(expected), "{text} as {ty}");
        }
        for (text, ty) in [("1e39", "f32"), ("inf", "f64"), ("nan", "f64"), ("1+2", "i32")] {
            assert_eq!(converted(text, ty), None, "{text} as {ty}");
        }
    }
}
