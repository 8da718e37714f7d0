//! [`Merge`]: all that the reduction protocols know of the values that they carry.

/// A partial result of a reduction. The default has no contributions.
pub(crate) trait Merge: Default {
    fn merge(&mut self, other: Self);
}

/// Tests collect the names of the contributors.
#[cfg(test)]
impl Merge for Vec<char> {
    fn merge(&mut self, other: Self) {
        self.extend(other);
        self.sort_unstable();
    }
}
