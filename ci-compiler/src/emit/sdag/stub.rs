//! Emits stubs: the trait methods that the user writes in place of C++ fragments.

use proc_macro2::TokenStream;
use quote::quote;

use super::scope::ScopeFields;
use crate::emit::signature::{Output, Signature};
use crate::emit::{generics, types};
use crate::lower::{self, CodeFragment, Fragment, ResultKind};
use crate::model::sdag::{CodeSource, SdagProgram, Stub, VariableUse};
use crate::model::{Chare, Primitive, ReturnType, Type};

pub fn signatures(chare: &Chare) -> Vec<Signature<'_>> {
    let Some(sdag) = &chare.sdag else { return Vec::new() };
    let fields = ScopeFields::new(chare, sdag);
    let signature = |fragment| {
        let Fragment::Code(CodeFragment { code, result_kind, .. }) = fragment else { return None };
        let CodeSource::Cpp(Stub { name, cpp, origin }) = &code.source else { return None };
        let variables = code.variable_uses.iter().map(|VariableUse { variable, .. }| {
            let (name, ty) = (&variable.name, fields.of(variable).variable_type());
            quote!(#name: &mut #ty)
        });
        Some(Signature {
            docs: cpp_docs(cpp, &origin.to_string()),
            name: name.clone(),
            parameters: quote!(&mut self, cx: &::charmeuse::Cx<Self>, #(#variables),*),
            output: Output::Sync(returns(sdag, result_kind)),
            regular: None,
            origin,
            hint: None,
            cpp: Some(cpp),
        })
    };
    lower::machine(chare, sdag).fragments.into_iter().filter_map(signature).collect()
}

/// Emits a call to a stub. The variables that the fragment uses must be in scope.
pub fn call(
    chare: &Chare,
    sdag: &SdagProgram,
    Stub { name, .. }: &Stub,
    run: &CodeFragment,
) -> TokenStream {
    let entries = generics::entries_trait(chare);
    let variables = run.code.variable_uses.iter().map(|variable_use| &variable_use.variable.name);
    let call = quote!(<Self as #entries>::#name(self, cx, #(&mut #variables),*));
    let result = types::into_result(&returns(sdag, run.result_kind), call);
    quote!(#result?)
}

fn returns(sdag: &SdagProgram, result_kind: ResultKind) -> ReturnType {
    ReturnType::Value(match result_kind {
        ResultKind::Nothing => return ReturnType::Nothing,
        ResultKind::Bool => Type::BOOL,
        ResultKind::Number => Type::Primitive(Primitive::I64),
        ResultKind::Variable(number) => sdag.loop_variables[number].ty.clone(),
    })
}

/// Emits a doc comment that quotes a C++ fragment.
pub fn cpp_docs(cpp: &str, origin: &str) -> TokenStream {
    // No run of backticks in the code is as long as the fence.
    let longest = cpp.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    let head = [format!("Stands for this C++, at `{origin}`:"), format!("{fence}cpp")];
    let lines = head.into_iter().chain(dedented(cpp)).chain([fence]).map(|line| format!(" {line}"));
    quote!(#(#[doc = #lines])*)
}

/// Returns the lines of a fragment, without a block's braces or their common indentation.
fn dedented(cpp: &str) -> Vec<String> {
    let inside = cpp.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(cpp);
    let text = inside.replace('\t', "    ").replace(|c: char| c.is_control() && c != '\n', " ");
    let (first, rest) = text.trim_end().split_once('\n').unwrap_or((text.trim_end(), ""));
    let indentation = |line: &str| line.find(|c| c != ' ');
    let shared = rest.lines().filter_map(indentation).min().unwrap_or_default();
    let rest = rest.lines().map(|line| line.get(shared..).unwrap_or_default().trim_end());
    [first.trim()]
        .into_iter()
        .chain(rest)
        .skip_while(|it| it.is_empty())
        .map(str::to_owned)
        .collect()
}
