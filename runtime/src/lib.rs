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

mod buffer;
mod job;
mod matching;
mod model;
mod provider;
mod scheduler;

pub use buffer::{Buffer, Plain, Region, RegionError, Selection, SendBuffer};
pub use charmeuse_macros::{entry, include_ci};
pub use job::{Job, JobError, run};
pub use matching::{Integer, Post, Tag, TagValue};
pub use model::address::{All, Destination, One};
pub use model::callback::{Callback, WhenSent};
pub use model::chare::{Args, Chare, Constructed, MainChare, Member, Outcome, Singleton};
pub use model::create::ArrayOptions;
pub use model::cx::{Cx, Posted};
pub use model::external::{External, JobEnded};
pub use model::marshal::Arg;
pub use model::method::Param;
pub use model::readonly::{Readonly, Shared, SharedReadonly};
pub use model::{ck, reduce};

/// What nearly every program uses.
pub mod prelude {
    pub use crate::{Args, Buffer, Callback, Cx, Post, Region, SendBuffer, Tag, entry, reduce};
}

/// For generated code only. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    pub use crate::__proxy as proxy;
    pub use crate::matching::{Filled, Payload};
    pub use crate::model::address::{Target, at, target};
    pub use crate::model::callback::callback;
    pub use crate::model::chare::{Kind, MainChare, Member, Result, Singleton};
    pub use crate::model::create::{
        create_array, create_chare, create_chare_on, create_group, create_node_group,
    };
    pub use crate::model::invoke::send;
    pub use crate::model::marshal::{Length, array, payload};
    pub use crate::model::method::{Constructor, Entry, Message, Method};
    pub use crate::model::readonly::{readonly, shared_readonly};
    pub use crate::model::registry::Registry;
    pub use crate::scheduler::{BufferInfo, MethodInfo};
}

/// The settings of a property test that does the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Config::default() }
}
