//! The procedural macros of Charmeuse. Use them through the `charmeuse` crate.
//!
//! They read no files. What a `.ci` file requires of a method is in a generated trait, so rustc
//! checks it.

mod entry;
mod include;

use proc_macro::TokenStream;

/// Declares the module that `charmeuse_ci` generated in the build script.
///
/// `include_ci!("hello")` declares `mod hello` for the `.ci` file's `module hello`. A visibility
/// may come first, as in `include_ci!(pub "hello")`. The chares' own types, and any other names
/// that the `.ci` file uses, are looked up in the module that calls the macro.
#[proc_macro]
pub fn include_ci(input: TokenStream) -> TokenStream {
    include::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Marks a constructor or an entry in the `impl` of a generated `…Entries` trait.
///
/// | form | the method is |
/// |---|---|
/// | `#[entry]` | a constructor (`new`, or `new_…` for an overload), or a regular entry |
/// | `#[entry(post)]` | the post entry of the regular entry with the same name |
/// | `#[entry(tag(x = expr, ...))]` | a regular entry, whose post entry the macro writes |
///
/// An entry takes `&mut self` (`&self` in a nodegroup), then `cx: &Cx<Self>`, then the parameters
/// that the `.ci` file declares. It returns nothing or a `Result`. A constructor has no `self`,
/// and returns `Self` or a `Result` of it.
///
/// A `[threaded]` entry is an `async fn` with no `self`, whose first parameter is
/// `cx: &AsyncCx<Self>`. It reaches the chare with `cx.with(|this| ...)`. Its post entry is an
/// ordinary one. An entry that the `.ci` file gives a return type returns that, or a `Result` of it.
///
/// A post entry takes `post: &mut Post` after `cx`, and leaves out the `nocopypost` parameters.
/// It may take any other as `&T`; by value it gets a clone.
///
/// `tag` names every `Buffer` parameter once. The post entry that it writes matches each buffer
/// to `Tag::from(expr)`, where `expr` can use `self`, `cx` and the parameters that are not buffers.
#[proc_macro_attribute]
pub fn entry(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(arguments.into(), item.into()).into()
}
