//! Tests of what `#[entry]` expands to, and of the errors that it reports.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{ImplItem, ItemImpl, LitStr, parse_quote};

use super::expand;

/// The errors and the names of the methods in an expansion.
fn outline(arguments: &str, signature: &str) -> (Vec<String>, Vec<String>) {
    let expansion =
        expand(arguments.parse().unwrap(), format!("{signature} {{}}").parse().unwrap());
    let block: ItemImpl = parse_quote!(impl X { #expansion });
    let (mut errors, mut methods) = (Vec::new(), Vec::new());
    for item in block.items {
        match item {
            ImplItem::Macro(error) => {
                errors.push(error.mac.parse_body::<LitStr>().unwrap().value())
            }
            ImplItem::Fn(method) => methods.push(method.sig.ident.to_string()),
            other => panic!("unexpected item: {}", other.to_token_stream()),
        }
    }
    (errors, methods)
}

#[track_caller]
fn accepts(arguments: &str, signature: &str, methods: &[&str]) {
    let (errors, emitted) = outline(arguments, signature);
    assert!(errors.is_empty(), "{errors:?}");
    assert_eq!(emitted, methods);
}

#[track_caller]
fn refuses(arguments: &str, signature: &str, message: &str, methods: &[&str]) {
    let (errors, emitted) = outline(arguments, signature);
    assert!(matches!(&errors[..], [only] if only.contains(message)), "{errors:?}");
    assert_eq!(emitted, methods);
}

fn pretty(methods: TokenStream) -> String {
    prettyplease::unparse(&parse_quote!(impl X { #methods }))
}

const PAIR: &[&str] = &["f_post_entry", "f"];
const ONE_BUFFER: &str = "fn f(&mut self, cx: &Cx<Self>, data: Buffer<u8>, n: usize)";

#[test]
fn a_regular_entry_only_gains_an_allow() {
    let method = quote! { fn f(&mut self, cx: &Cx<Self>) -> io::Result<()> { work() } };
    let expected = quote!(#[allow(refining_impl_trait)] #method);
    assert_eq!(pretty(expand(quote!(), method)), pretty(expected));
}

#[test]
fn tags_become_matches_in_parameter_order() {
    let expansion = expand(
        quote!(tag(right = (step, 1), left = self.tag)),
        quote! {
            fn f(&self, _: &Cx<Self>, mut left: Buffer<f64>, step: u32, _right: Halo, n: usize) {}
        },
    );
    let expected = quote! {
        #[allow(refining_impl_trait)]
        #[allow(unused_mut, unused_variables, clippy::useless_conversion)]
        fn f_post_entry(&self, _: &Cx<Self>, post: &mut ::charmeuse::Post, _lent3: &u32, _lent4: &usize) {
            let step = ::core::clone::Clone::clone(_lent3);
            ::charmeuse::ck::CkMatchBuffer(post, 0, ::charmeuse::Tag::from(self.tag));
            ::charmeuse::ck::CkMatchBuffer(post, 1, ::charmeuse::Tag::from((step, 1)));
        }
        #[allow(refining_impl_trait)]
        fn f(
            &self,
            _: &Cx<Self>,
            mut left: Buffer<f64>,
            #[allow(unused_mut, unused_variables)] step: u32,
            _right: Halo,
            n: usize,
        ) {}
    };
    assert_eq!(pretty(expansion), pretty(expected));
}

#[test]
fn an_async_entry_has_no_self() {
    accepts("", "async fn f(cx: &AsyncCx<Self>, n: i32) -> i32", &["f"]);
}

#[test]
fn the_post_entry_of_an_async_entry_is_an_ordinary_method() {
    let method = quote! { async fn f(ctx: &AsyncCx<Self>, data: Buffer<u8>) {} };
    let expected = quote! {
        #[allow(refining_impl_trait)]
        #[allow(unused_mut, unused_variables, clippy::useless_conversion)]
        fn f_post_entry(&mut self, ctx: &::charmeuse::Cx<Self>, post: &mut ::charmeuse::Post) {
            ::charmeuse::ck::CkMatchBuffer(post, 0, ::charmeuse::Tag::from(self.step));
        }
        #[allow(refining_impl_trait)]
        #method
    };
    assert_eq!(pretty(expand(quote!(tag(data = self.step)), method)), pretty(expected));
}

#[test]
fn constructors_and_post_entries_are_not_async() {
    let post_entry = "async fn f(&mut self, cx: &Cx<Self>, post: &mut Post)";
    refuses("post", post_entry, "a post entry cannot be `async`", &["f_post_entry"]);
    refuses("", "async fn new(cx: &Cx<Self>) -> Self", "a constructor cannot be `async`", &["new"]);
}

#[test]
fn a_post_entry_is_renamed() {
    accepts("post", "fn r#move(&mut self, cx: &Cx<Self>, p: &mut Post)", &["move_post_entry"]);
}

#[test]
fn a_lone_unnamed_buffer_takes_the_remaining_tag() {
    accepts("tag(data = 1)", "fn f(&mut self, cx: &Cx<Self>, _: Buffer<u8>)", PAIR);
}

#[test]
fn a_field_or_a_local_may_share_a_buffers_name() {
    accepts("tag(data = self.data)", ONE_BUFFER, PAIR);
    accepts("tag(data = self.tags.map(|data| data + 1))", ONE_BUFFER, PAIR);
}

#[test]
fn wrong_shapes_are_refused() {
    for (signature, message) in [
        ("fn f(cx: &Cx<Self>)", "takes `&mut self`"),
        ("fn f(self, cx: &Cx<Self>)", "takes `&mut self`"),
        ("fn f(&mut self)", "expected `cx: &Cx<Self>` right after `self`"),
        ("fn f(&mut self, n: i32)", "expected `cx: &Cx<Self>` right after `self`"),
        ("fn f(&mut self, n: i32, cx: &Cx<Self>)", "comes right after `self`"),
        ("fn f(&mut self, cx: &mut Cx<Self>)", "expected `&Cx<Self>`"),
        ("fn f(&mut self, cx: &AsyncCx<Self>)", "expected `&Cx<Self>`"),
        ("fn f(cx: &AsyncCx<Self>)", "is an `async fn`"),
        ("async fn f(&mut self, cx: &Cx<Self>)", "`cx.with(|this| ...)`"),
        ("async fn f(cx: &Cx<Self>)", "expected `&AsyncCx<Self>`"),
        ("async fn f(n: i32)", "expected `cx: &AsyncCx<Self>` first"),
        ("async fn f(n: i32, cx: &AsyncCx<Self>)", "`cx: &AsyncCx<Self>` comes first"),
        ("fn f<T>(&mut self, cx: &Cx<Self>, x: T)", "cannot be generic"),
        ("fn f(&mut self, cx: &Cx<Self>, x: impl Copy)", "cannot be generic"),
    ] {
        refuses("", signature, message, &["f"]);
    }
}

#[test]
fn a_constructor_has_no_self_and_no_post_entry() {
    accepts("", "fn new(cx: &Cx<Self>) -> Self", &["new"]);
    refuses("", "fn new(&self, cx: &Cx<Self>) -> Self", "has no `self`", &["new"]);
    refuses("post", "fn new(cx: &Cx<Self>) -> Self", "no post entry", &["new"]);
    refuses("tag(x = 1)", "fn new(cx: &Cx<Self>) -> Self", "no post entry", &["new"]);
}

#[test]
fn wrong_post_entries_are_refused() {
    for (arguments, parameters, message) in [
        ("", "post: &mut Post", "write `#[entry(post)]`"),
        ("posts", "post: &mut Post", "expected `#[entry]`"),
        ("post", "", "takes `post: &mut Post`"),
        ("post", "n: usize, post: &mut Post", "takes `post: &mut Post`"),
        ("post", "post: &mut Post, data: Buffer<u8>", "takes no `Buffer`"),
    ] {
        let signature = format!("fn f(&mut self, cx: &Cx<Self>, {parameters})");
        refuses(arguments, &signature, message, &["f_post_entry"]);
    }
}

#[test]
fn wrong_tags_are_refused_and_both_methods_remain() {
    for (arguments, message) in [
        ("tag(dta = 1)", "did you mean `data`?"),
        ("tag(data = 1, other = 2)", "no buffer is named `other`"),
        ("tag()", "buffer `data` has no tag"),
        ("tag(data = 1, data = 2)", "`data` already has a tag"),
        ("tag(n = 1)", "`n` is not a `Buffer<T>`"),
        ("tag(data = data.len())", "a tag cannot use `data`"),
        ("tag(data = dbg!(data[0]))", "a tag cannot use `data`"),
        ("tag(7)", "as in `buffer = 7`"),
        ("tag = 7", "expected `#[entry]`"),
        ("tag(data = 1), post", "expected `#[entry]`"),
    ] {
        refuses(arguments, ONE_BUFFER, message, PAIR);
    }
    refuses("tag()", "fn f(&mut self, cx: &Cx<Self>)", "has no buffer to tag", PAIR);
}

#[test]
fn other_items_are_refused_and_kept() {
    let expansion = expand(quote!(), "struct S;".parse().unwrap()).to_string();
    assert!(expansion.contains("belongs on a method") && expansion.ends_with("struct S ;"));
}

#[test]
fn a_name_that_begins_with_new_is_a_constructor_unless_it_is_an_entry() {
    accepts("", "fn new_sized(cx: &Cx<Self>, n: i32) -> Self", &["new_sized"]);
    refuses("post", "fn new_sized(cx: &Cx<Self>) -> Self", "has no post entry", &["new_sized"]);
    refuses("", "fn newest(cx: &Cx<Self>) -> Self", "takes `&mut self`", &["newest"]);

    accepts("", "async fn new_step(cx: &AsyncCx<Self>)", &["new_step"]);
    refuses("", "fn new_step(cx: &AsyncCx<Self>)", "is an `async fn`", &["new_step"]);
    let entry = "fn new_step(&mut self, cx: &Cx<Self>, data: Buffer<u8>)";
    accepts("tag(data = 1)", entry, &["new_step_post_entry", "new_step"]);
}
