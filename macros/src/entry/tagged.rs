//! Writes the post entry for `#[entry(tag(...))]`.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, ImplItemFn, Pat, PatType, Signature, parse_quote};

use super::form::Tag;
use super::parameter::{self, Parameter};
use super::{Errors, borrowing, post_entry_name, variables};

/// Generates the post entry for `method`. `tags` is `None` if they failed to parse, and the post
/// entry is then empty.
pub fn post_entry(
    method: &mut ImplItemFn,
    tags: Option<&[Tag]>,
    errors: &mut Errors,
) -> TokenStream {
    let errors_before = errors.0.len();
    let mut inputs: Vec<_> = parameter::all(&method.sig).map(TaggedParameter::new).collect();
    if let Some(tags) = tags {
        assign(tags, &mut inputs, &method.sig.ident, errors);
        refuse_buffers_in(tags, &inputs, errors);
    }
    let is_valid = errors.0.len() == errors_before;
    let post_entry = emit(method, &inputs, is_valid);
    allow_unused(&mut method.sig, tags.unwrap_or_default());
    post_entry
}

/// A parameter of the regular entry, with the tag that names it, if any.
struct TaggedParameter<'a> {
    parameter: Parameter<'a>,
    tag: Option<&'a Tag>,
}

impl<'a> TaggedParameter<'a> {
    fn new(parameter: Parameter<'a>) -> Self {
        Self { parameter, tag: None }
    }

    fn name(&self) -> Option<String> {
        self.parameter.name().map(|name| name.unraw().to_string())
    }

    fn is_buffer(&self) -> bool {
        self.parameter.is_buffer() || self.tag.is_some()
    }

    fn lacks_tag(&self) -> bool {
        self.parameter.is_buffer() && self.tag.is_none()
    }
}

/// Gives each tag to the parameter that it names, and reports unknown names and untagged buffers.
fn assign<'a>(
    tags: &'a [Tag],
    inputs: &mut [TaggedParameter<'a>],
    entry: &Ident,
    errors: &mut Errors,
) {
    let errors_before = errors.0.len();
    let mut unknown = Vec::new();
    for tag in tags {
        let name = tag.buffer.unraw().to_string();
        let named = |name| inputs.iter().position(|input| input.name().as_ref() == Some(name));
        let underscored = format!("_{name}");
        match named(&name).or_else(|| named(&underscored)).map(|index| &mut inputs[index]) {
            None => unknown.push(tag),
            Some(input) if input.tag.is_some() => {
                errors.add(&tag.buffer, format!("`{name}` already has a tag"));
            }
            Some(input) if !input.parameter.may_be_buffer() => {
                let message = format!(
                    "`{name}` is not a `Buffer<T>`; only a `nocopypost` parameter takes a tag"
                );
                errors.add(&tag.buffer, message);
            }
            Some(input) => input.tag = Some(tag),
        }
    }

    let mut untagged: Vec<_> = inputs.iter_mut().filter(|input| input.lacks_tag()).collect();
    // A buffer written `_` has no name to match, but one tag left over can only be its own.
    if let ([input], [tag]) = (&mut untagged[..], &unknown[..])
        && input.name().is_none()
    {
        input.tag = Some(tag);
        return;
    }
    for tag in unknown {
        errors.add(&tag.buffer, unknown_buffer(&tag.buffer, &untagged));
    }
    // A misdirected tag was probably meant for the buffer that has none.
    if errors.0.len() > errors_before {
        return;
    }
    for input in &untagged {
        let message = match input.parameter.name() {
            Some(name) => format!("buffer `{name}` has no tag; add `{name} = ...` to `tag(...)`"),
            None => "this buffer has no tag; name it, and add the name to `tag(...)`".to_owned(),
        };
        errors.add(input.parameter.0, message);
    }
    if tags.is_empty() && untagged.is_empty() {
        errors.add(entry, format!("`{entry}` has no buffer to tag; write `#[entry]`"));
    }
}

fn unknown_buffer(name: &Ident, untagged: &[&mut TaggedParameter]) -> String {
    let typed = name.unraw().to_string();
    let names = untagged.iter().filter_map(|input| input.name());
    match names.min_by_key(|candidate| strsim::osa_distance(&typed, candidate)) {
        Some(closest) => format!("no buffer is named `{typed}`; did you mean `{closest}`?"),
        None => format!("no buffer is named `{typed}`; a tag names a `Buffer<T>` parameter"),
    }
}

fn refuse_buffers_in(tags: &[Tag], inputs: &[TaggedParameter], errors: &mut Errors) {
    let buffers: Vec<_> =
        inputs.iter().filter(|it| it.is_buffer()).filter_map(TaggedParameter::name).collect();
    for used in tags.iter().flat_map(|tag| variables::used_by(&tag.value)) {
        if buffers.iter().any(|buffer| used == buffer) {
            let message = format!("a tag cannot use `{used}`: the tag is what finds the buffer");
            errors.add(used, message);
        }
    }
}

fn emit(method: &ImplItemFn, inputs: &[TaggedParameter], with_body: bool) -> TokenStream {
    // This name is hygienic, so that it neither hides a parameter called `post` nor is visible to a
    // tag.
    let post = Ident::new("post", Span::mixed_site());
    let tags = inputs.iter().filter_map(|input| input.tag).filter(|_| with_body);
    let matches = tags.enumerate().map(|(index, Tag { value, .. })| {
        let index = Literal::usize_unsuffixed(index);
        let tag = quote_spanned!(value.span()=> ::charmeuse::Tag::from(#value));
        quote!(::charmeuse::ck::CkMatchBuffer(#post, #index, #tag);)
    });

    let Signature { ident, generics, .. } = &method.sig;
    let name = post_entry_name(ident);
    let mut parameters =
        inputs.iter().filter(|input| !input.is_buffer()).map(|input| input.parameter.0);
    let leading = receiver_and_cx(&method.sig, parameters.next());
    let allowed = method.attrs.iter().filter(|attribute| attribute.path().is_ident("allow"));
    let mut post_entry = parse_quote! {
        #(#allowed)*
        #[allow(unused_mut, unused_variables, clippy::useless_conversion)]
        fn #name #generics(#leading #post: &mut ::charmeuse::Post, #(#parameters),*) {
            #(#matches)*
        }
    };
    let tags = inputs.iter().filter_map(|input| input.tag);
    borrowing::borrow_parameters(&mut post_entry, |pattern| is_mentioned(pattern, tags.clone()));
    post_entry.into_token_stream()
}

/// Emits the post entry's `self` and `cx`. An async entry's post entry is an ordinary method, so it
/// takes `&mut self` and `Cx`.
fn receiver_and_cx(entry: &Signature, cx: Option<&PatType>) -> TokenStream {
    let (receiver, cx) = (entry.receiver().into_iter(), cx.into_iter());
    if entry.asyncness.is_none() {
        return quote!(#(#receiver,)* #(#cx,)*);
    }
    // With the name's span, this is the `self` that the tags see.
    let receiver = quote_spanned!(entry.ident.span()=> &mut self);
    let cx = cx.map(|cx| &cx.pat);
    quote!(#receiver, #(#cx: &::charmeuse::Cx<Self>,)*)
}

/// Whether a tag may use a variable of `pattern`. The search is textual, so it sees into macros and
/// format strings. A false match only costs a clone.
fn is_mentioned<'a>(pattern: &Pat, tags: impl Iterator<Item = &'a Tag>) -> bool {
    let (names, values) = (variables::bound_by(pattern), tags.map(|tag| &tag.value));
    let text = quote!(#(#values)*).to_string();
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| names.iter().any(|name| name == word))
}

/// Silences the unused-variable lints for each parameter that a tag uses, since the regular entry's
/// body may ignore it.
fn allow_unused(signature: &mut Signature, tags: &[Tag]) {
    for input in &mut signature.inputs {
        if let FnArg::Typed(parameter) = input
            && is_mentioned(&parameter.pat, tags.iter())
        {
            parameter.attrs.push(parse_quote!(#[allow(unused_mut, unused_variables)]));
        }
    }
}
