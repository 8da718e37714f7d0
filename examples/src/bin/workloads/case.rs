//! The cases, with their names and sizes.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub enum Case {
    Exchange(Exchange),
    /// A broadcast to an array, and the sum of its contributions.
    Reduce,
    /// A Fibonacci number, with a chare for each call.
    Spawn,
    /// A stencil on many small tiles, in SDAG.
    Halo,
}

/// A case between two elements.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Exchange {
    /// Two elements on one PE bounce a small message.
    Local,
    /// The same across two PEs.
    Ping,
    /// Windows of small messages, with one reply per window.
    Rate,
    /// Two elements bounce this many bytes by `nocopypost`.
    Post(Posting, usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Posting {
    /// Before the message is sent.
    Early,
    /// From a message that the post entry sends.
    Late,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Memory {
    Pool,
    Vec,
}

impl Case {
    pub fn all() -> impl Iterator<Item = Self> {
        let sizes = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20];
        let posts = |when| sizes.map(|bytes| Exchange::Post(when, bytes));
        [Exchange::Local, Exchange::Ping, Exchange::Rate]
            .into_iter()
            .chain(posts(Posting::Early))
            .chain(posts(Posting::Late))
            .map(Self::Exchange)
            .chain([Self::Reduce, Self::Spawn, Self::Halo])
    }

    /// The rounds or steps; for `Spawn`, which Fibonacci number.
    pub fn size(self, is_quick: bool) -> i64 {
        match self {
            Self::Spawn if is_quick => 12,
            _ if is_quick => 3,
            Self::Exchange(Exchange::Local) => 200_000,
            Self::Exchange(Exchange::Ping) => 50_000,
            Self::Exchange(Exchange::Rate) => 3000,
            Self::Exchange(Exchange::Post(_, bytes)) if bytes <= 4 << 10 => 20_000,
            Self::Exchange(Exchange::Post(_, bytes)) if bytes <= 64 << 10 => 5000,
            Self::Exchange(Exchange::Post(_, bytes)) if bytes <= 1 << 20 => 500,
            Self::Exchange(Exchange::Post(..)) => 30,
            Self::Reduce => 300,
            Self::Spawn => 24,
            Self::Halo => 200,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(Exchange::Local) => f.write_str("self"),
            Self::Exchange(Exchange::Ping) => f.write_str("ping"),
            Self::Exchange(Exchange::Rate) => f.write_str("rate"),
            Self::Exchange(Exchange::Post(Posting::Early, bytes)) => {
                write!(f, "post-early-{bytes}")
            }
            Self::Exchange(Exchange::Post(Posting::Late, bytes)) => write!(f, "post-late-{bytes}"),
            Self::Reduce => f.write_str("reduce"),
            Self::Spawn => f.write_str("spawn"),
            Self::Halo => f.write_str("halo"),
        }
    }
}
