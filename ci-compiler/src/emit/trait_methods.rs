//! Lists the methods that the user must write for a chare, each with its signature.

use proc_macro2::TokenStream;
use quote::quote;

use super::signature::{Output, Signature};
use super::{docs, sdag, types};
use crate::model::{
    Chare, Entry, EntryKind, LocalEntry, Method, Parameter, ReturnType, Shape, Transfer,
};
use crate::names;

/// Lists the methods of the chare's `…Entries` trait.
pub fn of_chare(chare: &Chare) -> Vec<Signature<'_>> {
    let constructors = chare.constructors.iter().map(|it| constructor(&it.method));
    let entries = all(chare).filter(|(method, _)| method.generics.is_empty()).flat_map(|it| it.1);
    constructors.chain(entries).chain(sdag::stubs(chare)).collect()
}

/// Lists the methods of each entry template, which has a trait of its own.
pub fn of_templates(chare: &Chare) -> impl Iterator<Item = (&Method, Vec<Signature<'_>>)> {
    all(chare).filter(|(method, _)| !method.generics.is_empty())
}

fn all(chare: &Chare) -> impl Iterator<Item = (&Method, Vec<Signature<'_>>)> {
    let local = chare.local_entries.iter().map(|LocalEntry { method, returns }| {
        (method, vec![regular_entry(method, returns, &quote!(&mut self))])
    });
    chare.entries.iter().map(|it| (&it.method, entry(it))).chain(local)
}

fn entry(entry: &Entry) -> Vec<Signature<'_>> {
    let method = &entry.method;
    let receiver = if entry.is_shared() { quote!(&self) } else { quote!(&mut self) };
    let regular = match entry.kind {
        EntryKind::Method | EntryKind::WhenIdle => {
            Some(regular_entry(method, entry.returns(), &receiver))
        }
        EntryKind::Threaded => Some(threaded_entry(method, entry.returns())),
        EntryKind::Trigger(_) | EntryKind::Sdag(_) => None,
    };
    let post = method.has_post_entry().then(|| post_entry(entry, &receiver));
    post.into_iter().chain(regular).collect()
}

/// Builds an ordinary signature. `head` holds the parameters that come before the declared ones.
fn plain<'a>(
    method: &'a Method,
    summary: &str,
    head: TokenStream,
    output: Output,
) -> Signature<'a> {
    let (declared, parameters) = (&method.declared, method.parameters.iter().map(parameter));
    Signature {
        docs: docs(declared, summary),
        name: declared.name.clone(),
        parameters: quote!(#head, #(#parameters),*),
        output,
        regular: None,
        origin: &declared.origin,
        hint: None,
        cpp: None,
    }
}

fn constructor(method: &Method) -> Signature<'_> {
    let cx = method.fresh_local("cx");
    plain(method, "A constructor.", quote!(#cx: &::charmeuse::Cx<Self>), Output::Chare)
}

fn regular_entry<'a>(
    entry: &'a Method,
    returns: &ReturnType,
    receiver: &TokenStream,
) -> Signature<'a> {
    let (summary, cx) =
        (format!("The entry `{}`.", entry.declared.ci_name), entry.fresh_local("cx"));
    let head = quote!(#receiver, #cx: &::charmeuse::Cx<Self>);
    plain(entry, &summary, head, Output::Sync(returns.clone()))
}

fn threaded_entry<'a>(entry: &'a Method, returns: &ReturnType) -> Signature<'a> {
    let (declared, cx) = (&entry.declared, entry.fresh_local("cx"));
    let summary = format!("The threaded entry `{}`.", declared.ci_name);
    let head = quote!(#cx: &::charmeuse::AsyncCx<Self>);
    Signature {
        hint: Some(format!("write `#[entry] async fn {}`", declared.name)),
        ..plain(entry, &summary, head, Output::Async(returns.clone()))
    }
}

fn post_entry<'a>(
    Entry { method: entry, kind, .. }: &'a Entry,
    receiver: &TokenStream,
) -> Signature<'a> {
    let (declared, cx, post) =
        (&entry.declared, entry.fresh_local("cx"), entry.fresh_local("post"));
    let parameters = entry
        .parameters
        .iter()
        .filter(|it| it.transfer != Transfer::Posted)
        .map(borrowed_parameter);
    let mut hint = format!("write `#[entry(post)] fn {}`", declared.name);
    // `#[entry(tag(...))]` goes on the regular entry, which SDAG entries and triggers lack.
    if !matches!(kind, EntryKind::Trigger(_) | EntryKind::Sdag(_)) {
        let tags: Vec<_> =
            entry.sent_as(Transfer::Posted).map(|it| format!("{} = ...", it.name)).collect();
        hint += &format!(" or `#[entry(tag({}))]`", tags.join(", "));
    }
    Signature {
        docs: docs(declared, &format!("Says where the buffers of `{}` go.", declared.ci_name)),
        name: names::post_entry(&declared.name),
        parameters: quote! {
            #receiver, #cx: &::charmeuse::Cx<Self>, #post: &mut ::charmeuse::Post, #(#parameters),*
        },
        output: Output::Sync(ReturnType::Nothing),
        regular: Some(&declared.name),
        origin: &declared.origin,
        hint: Some(hint),
        cpp: None,
    }
}

fn parameter(parameter @ Parameter { name, ty, shape, transfer, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) => quote!(#name: #ty),
        (Shape::Array(_), Transfer::Posted) => {
            let buffer = types::owned(parameter);
            quote!(#name: #buffer)
        }
        (Shape::Array(_), _) => quote!(#name: &[#ty]),
    }
}

/// Emits a post entry's parameter, which is borrowed. If the user declares it by value, `#[entry]`
/// clones it.
fn borrowed_parameter(borrowed @ Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    if let Shape::Value = shape { quote!(#name: &#ty) } else { parameter(borrowed) }
}
