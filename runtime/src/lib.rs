//! Charm++'s programming model for Rust.
//!
//! A `.ci` file declares parallel objects (*chares*) and the methods that messages invoke
//! (*entries*). `charmeuse_ci::compile` in `build.rs` turns it into traits and proxies, which
//! [`include_ci!`] brings in. You implement the traits, marking each method with [`entry`], and
//! [`run`] delivers the messages between *PEs*: one scheduler thread per core, in one process or
//! several.
//!
//! Large arrays move straight into memory that the receiver names, at any time:
//!
//! 1. The receiver posts a [`Buffer`] under a [`Tag`], with [`Cx::post_buffer`].
//! 2. A message with a `nocopypost` parameter arrives, before or after that. Its post entry gives
//!    the parameter a tag, with [`Post::match_buffer`].
//! 3. When the two meet the data moves, and then the regular entry runs and gets the buffer back.
//!
//! A [`Region`] lends parts of a grid as buffers, so that halos are sent from it and land in it.
//!
//! For the rest of the model, start from [`Cx`], which every entry is given, and [`Proxy`],
//! [`ArrayOptions`], [`Callback`], [`reduce`] and [`AsyncCx`]. Data can also move with no entry
//! of its own: by [one-sided access](rma), on a [`Channel`], or between MPI-style [`ranks`].
//! For GPUs, see [`device`] and, with the Cargo feature `fields`, `field`. A [`Migratable`] chare can move, be [balanced](balance), and be
//! in a [checkpoint](Cx::checkpoint). The repository's `docs` folder has a tutorial and the manual.

#![forbid(unsafe_code)]

mod job;
mod matching;
mod model;
pub mod provider;
mod scheduler;
mod services;

#[doc(inline)]
pub use buffer::{Buffer, Plain, Region, RegionError, Selection, SendBuffer};
pub use charmeuse_macros::{entry, include_ci};
use charmeuse_memory::{self as buffer, device as backend};
pub use job::{Job, JobError, run};
pub use matching::{Integer, Post, Tag, TagValue};
pub use model::call::any_value::{AnyValue, WrongType};
pub use model::call::callback::{Callback, WhenSent};
pub use model::call::marshal::Arg;
pub use model::call::method::Param;
pub use model::call::proxy::{Destination, Proxy, WithOptions};
pub use model::chare::local::{Local, LocalError};
pub use model::chare::{
    Args, Chare, Constructed, Cx, MainChare, Member, Outcome, Posted, Returned,
};
pub use model::ck;
pub use model::collective::reduce;
pub use model::collective::section::{Section, SectionHandle};
pub use model::create::array_options::{ArrayMap, ArrayOptions};
pub use model::create::singleton::ChareOptions;
pub use model::external::{External, JobEnded};
pub use model::init::Init;
pub use model::moving::{Migratable, MigrateError, Restart};
pub use model::place::address::{All, One};
pub use model::place::index::{IntoIndex, Shape, UserIndex};
pub use model::readonly::{Readonly, Shared, SharedReadonly};
pub use model::sdag::when::When;
pub use model::waiting::reply::Reply;
pub use model::waiting::task::AsyncCx;
pub use model::waiting::time::Timer;
pub use services::channel::Channel;
pub use services::checkpoint::Checkpointed;
pub use services::error::{TransferError, TransferErrorKind};
#[cfg(feature = "fields")]
pub use services::field;
pub use services::trace::span;
pub use services::{balance, completion, device, ranks, rma};

/// What nearly every program uses.
pub mod prelude {
    pub use crate::completion::AsFuture;
    pub use crate::{
        AnyValue, Args, ArrayOptions, AsyncCx, Buffer, Callback, Channel, ChareOptions,
        Checkpointed, Cx, Migratable, Post, Proxy, Region, RegionError, SendBuffer, Tag, entry,
        reduce,
    };
}

/// For generated code, and the project's own tests. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    pub use crate::job::run_tapped;
    pub use crate::matching::{Filled, Payload};
    pub use crate::model::call::callback::{any_callback, callback};
    pub use crate::model::call::manner::Manner;
    pub use crate::model::call::marshal::{Length, array, count, device_payload, payload};
    pub use crate::model::call::method::{CallbackEntry, Constructor, Entry, Message, Method};
    pub use crate::model::call::proxy::{Addressable, Sectional, Single, send, target};
    pub use crate::model::call::proxy_type::deserialize_address;
    pub use crate::model::chare::local::{Near, call_local};
    pub use crate::model::chare::{
        Array, Branch, Destructible, Failure, Kind, MainChare, Member, Result, This, Unshared,
    };
    pub use crate::model::collective::reduce::sealed::{Combine, by_fields};
    pub use crate::model::collective::section::no_section;
    pub use crate::model::create::array_options::{MapGroup, place};
    pub use crate::model::create::collection::{
        create_array, create_empty, create_group, create_node_group,
    };
    pub use crate::model::create::insert::{insert, insert_on};
    pub use crate::model::create::singleton::create_chare;
    pub use crate::model::letter::options::refnum;
    pub use crate::model::letter::registry::Registry;
    pub use crate::model::letter::registry::membership::check_registered;
    pub use crate::model::moving::portable::{Probe, Unable};
    pub use crate::model::moving::tape::{Reader, Tape};
    pub use crate::model::place::address::{Target, at};
    pub use crate::model::place::index::show_index;
    pub use crate::model::readonly::{readonly, shared_readonly};
    pub use crate::model::sdag::script::{Arm, Script, Scripted, Step, Value, Wanted};
    pub use crate::model::sdag::strand::Scopes;
    pub use crate::model::sdag::when::when;
    pub use crate::model::sdag::{signal, start, trigger};
    pub use crate::model::waiting::reply::reply;
    pub use crate::model::waiting::task::spawn;
    pub use crate::model::waiting::time::when_idle;
    pub use crate::scheduler::{BufferInfo, Code, MethodInfo};
    pub use crate::{__probe as probe, __proxy as proxy};
}

/// No buffer holds elements of no size, or aligned beyond a page. The first of these shows that the
/// others fail for no other reason.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C, align(4096))]
/// struct Pages([u64; 1024]);
/// charmeuse::Buffer::<Pages>::zeroed(1);
/// charmeuse::SendBuffer::<[u8; 1]>::from(&[[0; 1]]);
/// charmeuse::Region::from(vec![0_u8]);
/// charmeuse::device::Queue::zeroed::<u8> as fn(_, _) -> _;
/// charmeuse::field::Field::<u8, _>::new as fn(_, usize) -> _;
/// charmeuse::rma::Segment::<u8>::zeroed as fn(_) -> _;
/// ```
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C, align(8192))]
/// struct Pages([u64; 1024]);
/// charmeuse::Buffer::<Pages>::zeroed(1);
/// ```
/// ```compile_fail,E0080
/// charmeuse::SendBuffer::<[u8; 0]>::from(&[[0; 0]]);
/// ```
/// ```compile_fail,E0080
/// charmeuse::Region::from(vec![()]);
/// ```
/// ```compile_fail,E0080
/// charmeuse::device::Queue::zeroed::<()> as fn(_, _) -> _;
/// ```
/// ```compile_fail,E0080
/// charmeuse::field::Field::<(), _>::new as fn(_, usize) -> _;
/// ```
/// ```compile_fail,E0080
/// charmeuse::rma::Segment::<()>::zeroed as fn(_) -> _;
/// ```
#[cfg(all(doctest, feature = "fields"))]
struct RefusedElements;

/// The settings of a property test that does the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Config::default() }
}
