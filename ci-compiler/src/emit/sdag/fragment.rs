//! Emits the fragments of the user's code inside SDAG, each as a block that takes its variables out of their scopes.
//!
//! That code is pasted as text, after formatting, so that rustc quotes it as the user wrote it.

use proc_macro2::TokenStream;
use quote::quote;

use super::places::Places;
use super::scope::{self, Field, ScopeFields};
use super::stub;
use crate::emit::types;
use crate::lower::{CodeFragment, Fragment, FragmentId, ResultKind};
use crate::model::sdag::{CodeLine, CodeSource, Scope, SdagProgram, Variable, VariableUse};
use crate::model::{Chare, Container, Parameter, Shape, Type};

/// The formatted text of the macro call that marks where a fragment's code is pasted.
const PLACEHOLDER: &str = "__code! {}";
/// The start of a formatted statement that moves a variable back into its scope.
const PUT_BACK: &str = "*__";

/// Emits the fragments of one chare, and then pastes their code.
pub struct Fragments<'a> {
    chare: &'a Chare,
    sdag: &'a SdagProgram,
    fields: ScopeFields<'a>,
    all: &'a [Fragment<'a>],
    /// The fragments that have a placeholder, in the order that they were emitted.
    emitted: Vec<(&'a [CodeLine], &'a CodeFragment<'a>)>,
}

impl<'a> Fragments<'a> {
    pub fn new(chare: &'a Chare, sdag: &'a SdagProgram, all: &'a [Fragment<'a>]) -> Self {
        Self { chare, sdag, fields: ScopeFields::new(chare, sdag), all, emitted: Vec::new() }
    }

    /// Whether a fragment may call anything, and so end its chare or the job.
    pub fn may_call(&self, id: FragmentId) -> bool {
        matches!(&self.all[id], Fragment::Code(it) if it.code.may_call())
    }

    /// Emits a block with the fragment's value. The blocks must stand in the text in the order of these calls.
    pub fn emit(&mut self, id: FragmentId) -> TokenStream {
        match &self.all[id] {
            Fragment::Code(fragment) => {
                let statements = self.code(fragment);
                // With the label, a stray `break` or `continue` is an error, and does not reach the loop of the steps.
                quote!('__fragment: { #statements })
            }
            Fragment::Drop(dead) => {
                let field_refs = dead.iter().map(|&(slot, scope)| scope::field_ref(scope, slot));
                quote!({ #(#field_refs.take();)* })
            }
        }
    }

    fn code(
        &mut self,
        run @ CodeFragment { code, result_kind, kept, .. }: &'a CodeFragment,
    ) -> TokenStream {
        let (source, pasted) = match &code.source {
            CodeSource::Rust(pasted) => (quote!(__code! {}), Some(pasted)),
            CodeSource::Cpp(method) => (stub::call(self.chare, self.sdag, method, run), None),
        };
        self.emitted.extend(pasted.map(|pasted| (&pasted.lines[..], run)));
        let places = Places::of(run);
        let take = code.variable_uses.iter().map(|it| self.take(&it.variable, &places));
        let is_kept =
            |it: &&VariableUse| kept.iter().any(|(variable, _)| **variable == it.variable);
        let recycle =
            code.variable_uses.iter().filter(|it| !is_kept(it)).filter_map(|it| self.recycle(it));
        let put_back: TokenStream = kept
            .iter()
            .map(|(variable, _)| self.put_back(variable, &places))
            .chain(recycle)
            .collect();
        let rest = match *result_kind {
            ResultKind::Nothing => {
                // The closure catches a `return`. It is used only then, because a variable that a
                // closure moves and then assigns stays moved.
                let run = if pasted.is_some_and(|pasted| pasted.has_return) {
                    quote! {
                        #[allow(clippy::redundant_closure_call)]
                        (|| -> __rt::Result<()> {
                            __code! {}
                            #[allow(unreachable_code)]
                            ::core::result::Result::Ok(())
                        })()?;
                    }
                } else if pasted.is_some() {
                    source
                } else {
                    quote!(#source;)
                };
                quote!(#run #[allow(unreachable_code)] { #put_back })
            }
            ResultKind::Bool => quote!(let __value: bool = #source; #put_back __value),
            // rustc would infer `i32` for a bare literal, whereas `i128` holds any `i64` or `u64`.
            ResultKind::Number if pasted.is_some_and(|pasted| pasted.is_bare_integer) => {
                quote!(let __value: i128 = #source; __rt::number(__value))
            }
            ResultKind::Number => quote!(let __value = #source; #put_back __rt::number(__value)),
            ResultKind::Variable(number) => {
                let ty = &self.sdag.loop_variables[number].ty;
                let scope = scope::value(self.chare, Scope::For(number), [quote!(__value)]);
                quote!(let __value: #ty = #source; #put_back __scopes.own.enter(#scope);)
            }
        };
        quote!(#places #(#take)* #rest)
    }

    fn take(&self, variable: &Variable, places: &Places) -> TokenStream {
        let (name, field_ref) = (&variable.name, places.field_ref(variable));
        let value = match self.fields.of(variable) {
            Field::Parameter(parameter) => {
                types::to_owned(parameter, quote!(#field_ref.take().unwrap()))
            }
            Field::Loop(_) => quote!(#field_ref.take().unwrap()),
        };
        quote!(#[allow(unused)] let mut #name = #value;)
    }

    fn put_back(&self, variable: &Variable, places: &Places) -> TokenStream {
        let (name, field_ref) = (&variable.name, places.field_ref(variable));
        let value = match self.fields.of(variable) {
            Field::Parameter(parameter) => types::to_carried(parameter, name),
            Field::Loop(_) => quote!(#name),
        };
        quote!(*#field_ref = ::core::option::Option::Some(#value);)
    }

    /// Emits a statement that keeps a dead variable's memory for the next message, if it is a `Vec` or a `String` that is still there.
    fn recycle(
        &self,
        VariableUse { variable, is_borrow, .. }: &VariableUse,
    ) -> Option<TokenStream> {
        let (Field::Parameter(parameter), name) = (self.fields.of(variable), &variable.name) else {
            return None;
        };
        let is_collection = matches!(
            parameter,
            Parameter {
                shape: Shape::Value,
                ty: Type::String | Type::Container(Container::Vec, _),
                ..
            }
        );
        (*is_borrow && (is_collection || parameter.is_marshalled_array()))
            .then(|| quote!(__rt::Recycle::recycle(#name);))
    }

    /// Replaces the placeholders in `formatted` with the user's code, and ends each line of that with
    /// its `.ci` line.
    pub fn paste(&self, formatted: &str) -> String {
        let mut runs = self.emitted.iter();
        let (mut kept, mut is_putting_back) = ([].iter(), false);
        let mut pasted = String::new();
        for line in formatted.lines() {
            is_putting_back |= line.trim_start().starts_with(PUT_BACK);
            if let Some((before, after)) = line.split_once(PLACEHOLDER)
                && let Some((lines, fragment)) = runs.next()
            {
                pasted += &annotated(before, lines, after);
                kept = fragment.kept.iter();
            } else if is_putting_back
                && line.ends_with([';', ','])
                && let Some((_, needed)) = kept.next()
            {
                // rustc quotes the line with the variable's name when the code has moved it. The
                // statement may be wrapped, so that need not be its first.
                is_putting_back = false;
                pasted += &format!("{line} // needed again at {}\n", needed.short());
            } else {
                pasted += &format!("{line}\n");
            }
        }
        pasted
    }
}

fn annotated(before: &str, lines: &[CodeLine], after: &str) -> String {
    let mut annotated = before.to_owned();
    for (number, CodeLine { text, origin }) in (1..).zip(lines) {
        let after = if number == lines.len() { after } else { "" };
        annotated += &match text.trim_end() {
            "" => format!("{after}\n"),
            text => format!("{text}{after} // {}\n", origin.short()),
        };
    }
    annotated
}
