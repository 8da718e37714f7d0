//! Charm++'s programming model for Rust.
//!
//! A program is many small objects, called *chares*, which call each other's *entries* with
//! messages. The runtime spreads them over *PEs*, which are threads in one process or on many hosts.
//! It can move them to balance the load, and save them so that the job outlives its machines.
//!
//! ```
//! use charmeuse::{Job, prelude::*};
//!
//! struct Square;
//!
//! #[chare(array)]
//! impl Square {
//!     #[entry]
//!     fn new(cx: &Cx<Self>, done: Callback<usize>) -> Self {
//!         cx.contribute(cx.index().pow(2), reduce::Sum, done);
//!         Square
//!     }
//! }
//!
//! let sum = Job::new().pes(2).call::<Square, _>(async |_| {
//!     Callback::ask(|done| SquareProxy::create(4, done)).await
//! });
//! assert_eq!(sum, Ok(14));
//! ```
//!
//! The book, in the repository's `docs` folder, teaches the model. These pages have all its rules:
//!
//! | for | start from |
//! |---|---|
//! | declaring chares | [`chare`](macro@chare) and [`entry`], or [`include_ci!`] for a `.ci` file |
//! | running a job | [`run`], [`Job`], [`Runtime`], [`test`](macro@test), [`JobError`] |
//! | calling chares | [`Cx`], [`Proxy`], [`Callback`], [`ArrayOptions`], [`Readonly`], [`Local`] |
//! | waiting | [`AsyncCx`], [`Timer`], [`Cx::on_quiescence`] |
//! | collectives | [`reduce`], [`Section`] |
//! | large arrays | [`Post`], [`Buffer`], [`SendBuffer`], [`Region`] |
//! | moving and saving | [`Migratable`], [`balance`], [`Cx::checkpoint`], [`Job::resilient`] |
//! | data without entries | [`rma`], [`Channel`], [`ranks`], [`Cache`], [`files`] |
//! | hardware | [`device`], [`parallel`], [`topology`], [`provider`] |
//!
//! # Cargo features
//!
//! None is on by default. UCX, libfabric and GPU drivers are loaded at run time, so building needs none of them.
//!
//! | feature | adds |
//! |---|---|
//! | `fields` | the module `field`, with arrays on both host and device |
//! | `cuda`, `opencl` | those back ends of [`device`] |
//! | `hdf5` | that format of [`files`]; building needs HDF5 |
//! | `mpi` | the communicators of the crate `mpi` for [`Job::join`]; building needs MPI and libclang |
//! | `c` | the module `c`, for a library that C or Fortran calls |
//! | `conformance` | the tests for a [`provider`] of your own |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod chare;
mod encoding;
mod integer;
mod job;
mod matching;
mod message;
mod protocol;
pub mod provider;
mod scheduler;

mod services;
mod trim;
mod world;

pub use chare::address::index::{IntoIndex, Shape, UserIndex};
pub use chare::address::target::{All, One};
pub use chare::call::local::{Local, LocalError};
pub use chare::call::multicast::Section;
pub use chare::call::proxy::Proxy;
pub use chare::call::send::{Destination, WithOptions};
pub use chare::ck;
pub use chare::entry::any_value::{AnyValue, WrongType};
pub use chare::entry::marshal::Arg;
pub use chare::entry::parking::Posted;
pub use chare::lifecycle::array_options::{ArrayMap, ArrayOptions};
pub use chare::lifecycle::destroy::Destroy;
pub use chare::lifecycle::singletons::ChareOptions;
pub use chare::migration::migratable::{Migratable, MigrateError, Restart, RestartCause};
pub use chare::object::cx::Cx;
pub use chare::object::external::{External, JobEnded};
pub use chare::object::outcome::{Constructed, Outcome, Returned};
pub use chare::object::section_handle::SectionHandle;
pub use chare::object::traits::{Args, Chare, Member};
pub use chare::program::init::Init;
pub use chare::program::registry::{MainChare, Program};
pub use chare::readonly::{Readonly, Shared, SharedReadonly};
pub use chare::reduction::reduce;
pub use chare::sdag::when::When;
pub use chare::waiting::callback::{Callback, WhenSent};
pub use chare::waiting::caller::Caller;
pub use chare::waiting::executor::AsyncCx;
pub use chare::waiting::reply::Reply;
pub use chare::waiting::timers::Timer;
#[doc = include_str!("chare/chare_macro.md")]
pub use charmeuse_macros::chare;
#[doc = include_str!("chare/entry_macro.md")]
pub use charmeuse_macros::entry;
pub use charmeuse_macros::include_ci;
#[doc = include_str!("job/test_macro.md")]
pub use charmeuse_macros::test;
#[doc(inline)]
pub use charmeuse_memory::{Buffer, Plain, Region, RegionError, Selection, SendBuffer};
#[doc(inline)]
pub use charmeuse_net::launch::{Bootstrap, Launched};
pub use encoding::Param;
pub use integer::Integer;
#[cfg(feature = "c")]
pub use job::c;
pub use job::{Job, JobError, Runtime, UsageError, run};
pub use matching::{Post, Tag, TagValue};
pub use services::cache::Cache;
pub use services::channel::Channel;
pub use services::checkpoint::{Checkpointed, ResizeError};
pub use services::error::{TransferError, TransferErrorKind};
#[cfg(feature = "fields")]
pub use services::field;
pub use services::rpc::rpc;
pub use services::trace::span;
pub use services::wall_time::WallTime;
pub use services::{balance, completion, device, files, parallel, ranks, rma, topology};

/// What nearly every program uses.
pub mod prelude {
    pub use crate::completion::AsFuture;
    pub use crate::{
        AnyValue, Args, ArrayMap, ArrayOptions, AsyncCx, Buffer, Callback, Caller, Channel,
        ChareOptions, Checkpointed, Cx, Destroy, Migratable, Post, Proxy, Region, RegionError,
        Restart, SectionHandle, SendBuffer, Tag, chare, entry, reduce,
    };
}

/// For generated code, and the project's own tests. It can change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "c")]
    pub use charmeuse_c::Descriptor;
    pub use serde;

    pub use crate::chare::address::target::Target;
    pub use crate::chare::call::local::{Near, call_local};
    pub use crate::chare::call::proxy::{Addressable, Sectional, Single, at, target};
    pub use crate::chare::call::proxy_type::deserialize_address;
    pub use crate::chare::call::send::send;
    pub use crate::chare::entry::attributes::EntryAttributes;
    pub use crate::chare::entry::marshal::{array, count};
    pub use crate::chare::entry::method::{CallbackEntry, Constructor, Entry, Message, Method};
    pub use crate::chare::entry::table::check_registered;
    pub use crate::chare::lifecycle::array_options::{MapGroup, place};
    pub use crate::chare::lifecycle::collections::{
        create_array, create_empty, create_group, create_node_group,
    };
    pub use crate::chare::lifecycle::destroy::Destroyable;
    pub use crate::chare::lifecycle::insertion::{insert, insert_on};
    pub use crate::chare::lifecycle::singletons::create_chare;
    pub use crate::chare::object::cell::This;
    pub use crate::chare::object::outcome::{Failure, Result};
    pub use crate::chare::object::section_handle::no_section;
    pub use crate::chare::object::traits::{
        Array, Branch, Destructible, Kind, Member, Unshared, show_index,
    };
    pub use crate::chare::program::assumptions::{Sends, SendsPlain, UnmetAssumption};
    pub use crate::chare::program::registry::{MainChare, Probe, ProbeFallback, Registry};
    pub use crate::chare::readonly::{readonly, shared_readonly};
    pub use crate::chare::reduction::reducer::{Combine, by_fields};
    pub use crate::chare::sdag::branch::Scopes;
    pub use crate::chare::sdag::counter::{Counter, CounterKind, Peek, PeekFallback};
    pub use crate::chare::sdag::driver::{signal, start, trigger};
    pub use crate::chare::sdag::local::call_local_sdag;
    pub use crate::chare::sdag::script::{Arm, HasSdag, Script, Step, Wanted, number};
    pub use crate::chare::sdag::steps::{Steps, Stop};
    pub use crate::chare::sdag::wait::{Construct, Wait};
    pub use crate::chare::sdag::when::when;
    pub use crate::chare::waiting::callback::{any_callback, callback, reply};
    pub use crate::chare::waiting::executor::spawn;
    pub use crate::chare::waiting::idle::when_idle;
    pub use crate::encoding::PackError;
    pub use crate::encoding::packer::{Packer, Unpacker};
    pub use crate::job::{TestArguments, run_tapped};
    pub use crate::matching::Filled;
    pub use crate::message::{
        FirstArgument, Length, NoInteger, Payload, device_payload, payload, refnum,
    };
    pub use crate::scheduler::{BufferInfo, MethodInfo, PackedIndex};
    pub use crate::{__probe as probe, __proxy as proxy};
    pub use charmeuse_memory::{Parcel, Recycle, RepackFallback, Repacker, ToThread};
}

/// No buffer holds elements of no size, or aligned beyond 4,096. The first of these shows that the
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
