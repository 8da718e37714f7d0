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

/// `#[entry]` goes on every method in the `impl` of a generated `…Entries` trait, and on those
/// methods of a [`chare`](macro@chare) block that messages are to invoke.
///
/// | form | the method is |
/// |---|---|
/// | `#[entry]` | a constructor (`new`, or `new_…` for an overload), or a regular entry |
/// | `#[entry(post)]` | the post entry of the regular entry with the same name |
/// | `#[entry(tag(x = expr, ...))]` | a regular entry, whose post entry the macro writes |
///
/// ## Signatures
///
/// An entry takes `&mut self`, then `cx: &Cx<Self>`, then its parameters. In a nodegroup it takes
/// `&self`, unless it is `[exclusive]`. It returns what the `.ci` file declares, or a `Result` of
/// that. A constructor has no `self`, and returns `Self` or a `Result` of it. An `Err` ends the job
/// with its message.
///
/// A `[threaded]` entry is an `async fn` with no `self`, whose first parameter is
/// `cx: &AsyncCx<Self>`. It reaches the chare with `cx.with(|this| ...)`. Its post entry, if it has
/// one, is an ordinary method with `&mut self`.
///
/// A `[whenidle]` entry, once called, runs whenever its PE has nothing else to do, until it returns
/// `false`. It neither delays quiescence nor keeps a job from being reported as stalled.
///
/// ## Post entries
///
/// An entry with `nocopypost` parameters also needs a *post entry*, which runs first and says where
/// the data goes.
///
/// `tag` writes a post entry that matches each buffer to `Tag::from(expr)`. It names every `Buffer`
/// parameter once, in any order, and `halo` also names a parameter `_halo`. An expression can use
/// `self`, `cx` and the parameters that are not buffers. Only the parameters that the expressions
/// name are cloned.
///
/// To do more than name tags, write both methods under the same name, and mark the first
/// `#[entry(post)]`. It takes `post: &mut Post` after `cx`, and leaves out the `nocopypost`
/// parameters, which `post` numbers from 0 in their order. The regular entry needs the other
/// parameters later, so the post entry gets a clone of each that it takes by value. Take one as
/// `&T` to avoid that.
///
/// The triggers and SDAG entries of a `.ci` file have no method to put `tag` on, so they always use
/// `#[entry(post)]`.
#[proc_macro_attribute]
pub fn entry(arguments: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(arguments.into(), item.into()).into()
}

/// `#[chare]` reads the signatures in an `impl` block, and generates the same proxy as a `.ci` file
/// would. For a type `Tile` that is `TileProxy`.
///
/// | argument | says |
/// |---|---|
/// | none | it is a singleton |
/// | `main`, `array`, `group`, `nodegroup` | its kind; a main chare's `new` takes `Args` or nothing |
/// | `array([usize; 2])`, `array(Key)` | it is an array with that index |
/// | `map` | it is a group that implements `ArrayMap` |
/// | `uses(A, B)` | it creates or calls those chares, which a job that has this one then has too |
/// | `readonly(NAME: Type, ...)` | a `static` for each, which a main chare's constructor sets; any but a number, a `bool`, a proxy or a callback is read as a `Shared` |
/// | `pub` | its proxy and readonlies are public, as they must be if its type is |
///
/// ## Entries
///
/// Each method under [`entry`](macro@entry) is a constructor or an entry, and its signature is its
/// declaration. It remains an ordinary method too. Methods without `#[entry]` stay as they are.
///
/// | in Rust | in a `.ci` file |
/// |---|---|
/// | `fn new`, `fn new_blank` | constructors, which give the proxy `create` and `create_blank` |
/// | `values: &[T]` | `T values[n]` |
/// | `#[nocopy] values: &[T]` | `nocopy T values[n]` |
/// | `values: Buffer<T>`, `values: DeviceBuffer<T>` | `nocopypost`, `nocopydevice`; the entry needs a `tag` or a post entry |
/// | `#[section] handle: SectionHandle` | `CkSectionInfo` |
/// | `async fn` | `[threaded]` |
/// | a value, or a `Result` of one, is returned | `[sync]` |
/// | `&mut self` in a nodegroup | `[exclusive]` |
/// | `#[entry(trigger)] fn halo(step: usize);` | `[trigger]`; with a `Buffer<T>`, write `#[entry(trigger, tag(cells = step))]` |
/// | `#[entry(aggregate(64))]` | `[aggregate(maxItems: 64)]` |
/// | `#[entry(sync)]`, `#[entry(local)]`, `#[entry(expedited)]` and so on | those attributes |
///
/// The macro sees only the names of types. So write `Buffer`, `Result` and `AnyValue` as such, and
/// not through an alias of another name. An alias for `Buffer<T>` makes an ordinary parameter,
/// which is what the callback of a channel's receive needs.
///
/// ## What needs a `.ci` file
///
/// SDAG bodies, templates, inheritance, default arguments and `initnode` need a `.ci` file. In
/// place of SDAG, an async entry can await triggers, but its chare cannot move or be saved while it
/// waits.
///
/// One program can have both kinds of chare, and they can come from other crates. `uses(Tile)` can
/// name a chare of a `.ci` file, and brings that chare's whole module along. For the other
/// direction, write `include_ci!("app", uses(Strip))`, and add `extern chare Strip;` to the file if
/// it mentions `CProxy_Strip`.
///
/// A checkpoint identifies a `#[chare]` by its name and the name of its Rust module.
#[proc_macro_attribute]
pub fn chare(arguments: TokenStream, item: TokenStream) -> TokenStream {
    chare::expand(arguments.into(), item.into()).into()
}

/// `#[charmeuse::test]` gives its layout to each `Job::new()` on the test's thread, even to one
/// deep inside a library. It works under `cargo test` and nextest.
///
/// | argument | each job has |
/// |---|---|
/// | `pes = 4` | that many PEs |
/// | `processes = 2` | that many processes |
/// | `sim = 0..100` | a simulation; the test runs once for each seed, and a failure prints that |
/// | `balancer = "rotate"` | that balancer, as with `+balancer` |
///
/// With `timeout = 60`, a run that takes more than so many seconds fails.
///
/// A plain `fn` makes its jobs itself, or calls a library that does. An `async fn` that takes
/// `cx: &AsyncCx<Caller>` is run as a call in a job of the chares that `uses(A, B)` names. Either
/// returns nothing or a `Result`.
///
/// The test also fails if it drops a `Runtime` whose failure no call has returned, or if its own
/// thread never calls `Job::new`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    test::expand(arguments.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
