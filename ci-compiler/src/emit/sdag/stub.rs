//! The methods that stand for C++ fragments.

use proc_macro2::TokenStream;
use quote::quote;

use super::scope::Fields;
use crate::emit::signature::{Output, Signature};
use crate::emit::{generics, types};
use crate::lower::{self, Fragment, Gives, Run};
use crate::model::sdag::{Mention, Script, Source, Stub};
use crate::model::{Chare, Primitive, Returns, Type};

pub fn signatures(chare: &Chare) -> Vec<Signature<'_>> {
    let Some(script) = &chare.script else { return Vec::new() };
    let fields = Fields::new(chare, script);
    let signature = |fragment| {
        let Fragment::Run(Run { code, gives, .. }) = fragment else { return None };
        let Source::Method(Stub { name, cpp, origin }) = &code.source else { return None };
        let variables = code.mentions.iter().map(|Mention { variable, .. }| {
            let (name, ty) = (&variable.name, fields.type_of(variable));
            quote!(#name: &mut #ty)
        });
        Some(Signature {
            docs: quotation(cpp, &origin.to_string()),
            name: name.clone(),
            parameters: quote!(&mut self, cx: &::charmeuse::Cx<Self>, #(#variables),*),
            output: Output::Now(returns(script, gives)),
            regular: None,
            origin,
            hint: None,
            cpp: Some(cpp),
        })
    };
    lower::machine(chare, script).fragments.into_iter().filter_map(signature).collect()
}

/// An expression that calls the method, with the variables that it mentions in scope.
pub fn call(chare: &Chare, script: &Script, Stub { name, .. }: &Stub, run: &Run) -> TokenStream {
    let entries = generics::entries_trait(chare);
    let variables = run.code.mentions.iter().map(|mention| &mention.variable.name);
    let call = quote!(<Self as #entries>::#name(self, cx, #(&mut #variables),*));
    let result = types::into_result(&returns(script, run.gives), call);
    quote!(#result?)
}

fn returns(script: &Script, gives: Gives) -> Returns {
    Returns::Value(match gives {
        Gives::Nothing => return Returns::Nothing,
        Gives::Truth => Type::BOOL,
        Gives::Number => Type::Primitive(Primitive::I64),
        Gives::Variable(number) => script.loop_variables[number].ty.clone(),
    })
}

/// Documentation that shows a fragment.
pub fn quotation(cpp: &str, place: &str) -> TokenStream {
    // No run of backticks in the code is as long as the fence.
    let longest = cpp.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    let head = [format!("Stands for this C++, at `{place}`:"), format!("{fence}cpp")];
    let lines = head.into_iter().chain(dedented(cpp)).chain([fence]).map(|line| format!(" {line}"));
    quote!(#(#[doc = #lines])*)
}

/// The lines of a fragment, without a block's braces or the indentation that they all share.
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
