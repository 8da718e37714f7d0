//! Marks the lines that name a type of the user's with the `.ci` line that brought it in.
//!
//! Only rustc can tell that such a type is misspelt or unfit, and it quotes the generated line.

use quote::ToTokens;

use crate::model::{Argument, Chare, Method, Origin, Returns, Type};

/// `code` is any part of what is generated for `chare`.
pub fn cite_user_types(code: String, chare: &Chare) -> String {
    let mut cited: Vec<(String, String)> = Vec::new();
    for (ty, origin) in types(chare) {
        user_names(ty, &mut |name| {
            if cited.iter().all(|(known, _)| *known != name) {
                cited.push((name, origin.short()));
            }
        });
    }
    let cite = |line: &str| {
        let first = cited.iter().find(|(name, _)| words(line).any(|word| word == name));
        match first.filter(|_| !line.contains("//") && !line.contains("#[doc")) {
            Some((name, origin)) => format!("{line} // `{name}` is from {origin}\n"),
            None => format!("{line}\n"),
        }
    };
    if cited.is_empty() { code } else { code.lines().map(cite).collect() }
}

/// Every type that the chare's declaration names, and where.
fn types(chare: &Chare) -> Vec<(&Type, &Origin)> {
    let entries = chare.entries.iter().map(|entry| (&entry.method, entry.returns()));
    let local_entries = chare.local_entries.iter().map(|entry| (&entry.method, &entry.returns));
    let mut types = vec![(&chare.index, &chare.declared.origin)];
    for (Method { declared, parameters }, returns) in
        [(&chare.constructor, &Returns::Nothing)].into_iter().chain(entries).chain(local_entries)
    {
        types.extend(parameters.iter().map(|parameter| (&parameter.ty, &declared.origin)));
        if let Returns::Value(ty) = returns {
            types.push((ty, &declared.origin));
        }
    }
    let loop_variables = chare.script.iter().flat_map(|script| &script.loop_variables);
    types.extend(loop_variables.map(|(ty, origin)| (ty, origin)));
    types
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Gives `found` the last word of each user's type within `ty`.
fn user_names(ty: &Type, found: &mut impl FnMut(String)) {
    match ty {
        Type::Primitive(_)
        | Type::String
        | Type::Proxy(_)
        | Type::Args
        | Type::SectionHandle
        | Type::SectionInfo => {}
        Type::Container(_, types) | Type::Tuple(types) | Type::Callback(types) => {
            types.iter().for_each(|ty| user_names(ty, found));
        }
        Type::Array(element, _)
        | Type::SendBuffer(element)
        | Type::Slice(element)
        | Type::Reference(_, element) => user_names(element, found),
        Type::User(path, arguments) => {
            if let syn::Type::Path(path) = &*path.0 {
                path.path
                    .segments
                    .last()
                    .into_iter()
                    .for_each(|last| found(last.ident.to_token_stream().to_string()));
            }
            for argument in arguments {
                if let Argument::Type(ty) = argument {
                    user_names(ty, found);
                }
            }
        }
    }
}
