//! [`Status`]: which of a field's copies are fresh.

/// Which of a field's two copies hold its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Neither has been used. The first to be gets the initial value, with no transfer.
    #[doc(alias = "UNINITIALIZED")]
    Blank,
    /// Only the host's.
    HostFresh,
    /// Only the device's.
    DeviceFresh,
    /// Both, and they are equal.
    BothFresh,
    /// A forced copy has been made, so only the program knows.
    Undefined,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Host,
    Device,
}

impl Status {
    #[inline]
    pub(super) fn only(side: Side) -> Self {
        match side {
            Side::Host => Self::HostFresh,
            Side::Device => Self::DeviceFresh,
        }
    }

    #[inline]
    pub(super) fn is_fresh(self, side: Side) -> bool {
        self == Self::BothFresh || self == Self::only(side)
    }

    /// Once `side` has been brought up to date.
    #[inline]
    pub(super) fn with(self, side: Side) -> Self {
        if self == Self::Blank || self == Self::only(side) {
            Self::only(side)
        } else {
            Self::BothFresh
        }
    }
}
