//! The methods that a user must write for a chare.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::{docs, sdag, types};
use crate::model::{
    Chare, Entry, LocalEntry, Method, Origin, Parameter, Returns, Role, Shape, Transfer,
};
use crate::names;

pub struct Signature<'a> {
    pub docs: TokenStream,
    pub name: Ident,
    /// With `self` and `cx`.
    pub parameters: TokenStream,
    pub output: Output,
    /// The entry that this is the post entry of.
    pub regular: Option<&'a Ident>,
    pub origin: &'a Origin,
    /// How to write it, if that is not as an ordinary method.
    pub hint: Option<String>,
    /// The code that it stands for.
    pub cpp: Option<&'a str>,
}

pub enum Output {
    Chare,
    Now(Returns),
    Later(Returns),
}

/// Those of the chare's own trait.
pub fn of_chare(chare: &Chare) -> Vec<Signature<'_>> {
    let constructors = chare.constructors.iter().map(|it| constructor(&it.method));
    let entries = all(chare).filter(|(method, _)| method.generics.is_empty()).flat_map(|it| it.1);
    constructors.chain(entries).chain(sdag::stubs(chare)).collect()
}

/// Those of each entry template, which has a trait to itself.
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
    let regular = match entry.role {
        Role::Method | Role::WhenIdle => Some(regular_entry(method, entry.returns(), &receiver)),
        Role::Threaded => Some(threaded_entry(method, entry.returns())),
        Role::Trigger(_) | Role::Sdag(_) => None,
    };
    let post = method.has_post_entry().then(|| post_entry(entry, &receiver));
    post.into_iter().chain(regular).collect()
}

/// `head` is all that comes before the declared parameters.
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
    let cx = method.local("cx");
    plain(method, "A constructor.", quote!(#cx: &::charmeuse::Cx<Self>), Output::Chare)
}

fn regular_entry<'a>(
    entry: &'a Method,
    returns: &Returns,
    receiver: &TokenStream,
) -> Signature<'a> {
    let (summary, cx) = (format!("The entry `{}`.", entry.declared.ci_name), entry.local("cx"));
    let head = quote!(#receiver, #cx: &::charmeuse::Cx<Self>);
    plain(entry, &summary, head, Output::Now(returns.clone()))
}

fn threaded_entry<'a>(entry: &'a Method, returns: &Returns) -> Signature<'a> {
    let (declared, cx) = (&entry.declared, entry.local("cx"));
    let summary = format!("The threaded entry `{}`.", declared.ci_name);
    let head = quote!(#cx: &::charmeuse::AsyncCx<Self>);
    Signature {
        hint: Some(format!("write `#[entry] async fn {}`", declared.name)),
        ..plain(entry, &summary, head, Output::Later(returns.clone()))
    }
}

fn post_entry<'a>(
    Entry { method: entry, role, .. }: &'a Entry,
    receiver: &TokenStream,
) -> Signature<'a> {
    let (declared, cx, post) = (&entry.declared, entry.local("cx"), entry.local("post"));
    let parameters =
        entry.parameters.iter().filter(|it| it.transfer != Transfer::Posted).map(lent_parameter);
    let mut hint = format!("write `#[entry(post)] fn {}`", declared.name);
    // `tag` goes on the regular entry, which these lack.
    if !matches!(role, Role::Trigger(_) | Role::Sdag(_)) {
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
        output: Output::Now(Returns::Nothing),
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

/// `#[entry]` clones the value for a post entry that declares it without the `&`.
fn lent_parameter(lent @ Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    if let Shape::Value = shape { quote!(#name: &#ty) } else { parameter(lent) }
}
