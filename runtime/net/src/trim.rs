//! [`trim!`]: giving back the memory that a burst has left in a provider's queues and tables.

/// Shrinks each queue or table that is large and at least seven eighths empty.
macro_rules! trim {
    ($($container:expr),*) => {$(
        if $container.capacity() > usize::max(256, 8 * $container.len()) {
            $container.shrink_to_fit();
        }
    )*};
}

pub(crate) use trim;
