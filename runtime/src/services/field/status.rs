//! [`Status`]: which of a field's copies are fresh.

/// Which of a field's two copies hold its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Neither side has been used. The first to be used gets the initial value, with no transfer.
    #[doc(alias = "UNINITIALIZED")]
    Blank,
    /// Only the host's copy holds the values.
    HostFresh,
    /// Only the device's copy holds the values.
    DeviceFresh,
    /// Both copies hold the values.
    BothFresh,
    /// A forced copy has been made, so only the program knows which side is fresh.
    Undefined,
}

/// One of the two places where a field has a copy.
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

    /// The status once `side` has been brought up to date.
    #[inline]
    pub(super) fn with(self, side: Side) -> Self {
        if self == Self::Blank || self == Self::only(side) {
            Self::only(side)
        } else {
            Self::BothFresh
        }
    }
}
