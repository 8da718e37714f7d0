//! The procedural macros of Charmeuse. Use them through the `charmeuse` crate.
//!
//! They read no files. What a `.ci` file requires of a method is in a generated trait, so rustc
//! checks it.

mod chare;
mod entry;
mod include;
mod lints;
mod test;

use proc_macro::TokenStream;

/// Declares the module that `charmeuse_ci` generated in the build script.
///
/// `include_ci!("hello")` declares `mod hello` for the `.ci` file's `module hello`. A visibility
/// may come first, as in `include_ci!(pub "hello")`. The chares' own types, and any other names
/// that the `.ci` file uses, are looked up in the module that calls the macro.
///
/// `include_ci!("hello", uses(Tile))` brings a chare that [`chare`](macro@chare) declares into every job that has the module.
#[proc_macro]
pub fn include_ci(input: TokenStream) -> TokenStream {
    include::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Marks a constructor or an entry, in the `impl` of a generated `…Entries` trait or in a [`chare`](macro@chare) block.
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

/// Declares a chare by its `impl` block, in place of a `.ci` file. For a type `Tile` it generates `TileProxy`.
///
/// | argument | says |
/// |---|---|
/// | none | it is a singleton |
/// | `main`, `array`, `group`, `nodegroup` | its kind |
/// | `array([usize; 2])`, `array(Key)` | it is an array with that index |
/// | `map` | it is a group that places the elements of arrays |
/// | `uses(A, B)` | it creates or calls those chares, which a job that has this one then has too |
/// | `readonly(NAME: Type, ...)` | a `static` for each, which a main chare's constructor sets |
/// | `pub` | its proxy and readonlies are public, as they must be if its type is |
///
/// Each method under [`entry`](macro@entry) is a constructor or an entry, and its signature is its declaration:
///
/// | in Rust | in a `.ci` file |
/// |---|---|
/// | `values: &[T]` | `T values[n]` |
/// | `#[nocopy] values: &[T]` | `nocopy T values[n]` |
/// | `values: Buffer<T>`, `values: DeviceBuffer<T>` | `nocopypost`, `nocopydevice` |
/// | `#[section] handle: SectionHandle` | `CkSectionInfo` |
/// | `async fn` | `[threaded]` |
/// | a value, or a `Result` of one, is returned | `[sync]` |
/// | `&mut self` in a nodegroup | `[exclusive]` |
/// | `#[entry(trigger)] fn halo(step: usize);` | `[trigger]` |
/// | `#[entry(sync)]`, `#[entry(local)]`, `#[entry(aggregate(64))]` and so on | those attributes |
#[proc_macro_attribute]
pub fn chare(arguments: TokenStream, item: TokenStream) -> TokenStream {
    chare::expand(arguments.into(), item.into()).into()
}

/// Marks a test whose jobs have a given layout.
///
/// | argument | `Job::new()` on the test's thread has |
/// |---|---|
/// | `pes = 4` | that many PEs |
/// | `processes = 2` | that many processes |
/// | `sim = 0..100` | a simulation; the test runs once for each seed, and a failure prints that |
///
/// With `timeout = 60`, a run that takes more than so many seconds fails.
///
/// A plain `fn` makes its jobs itself, or calls a library that does. An `async fn` that takes `cx: &AsyncCx<Caller>` is
/// run as a call in a job of the chares that `uses(A, B)` names. Either returns nothing or a `Result`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    test::expand(arguments.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
