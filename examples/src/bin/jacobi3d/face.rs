//! The six faces of a block.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A box as a `Region` takes it.
type Layer = (Range<usize>, Range<usize>, Range<usize>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Face {
    axis: usize,
    is_high: bool,
}

impl Face {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..3).flat_map(|axis| [false, true].map(|is_high| Self { axis, is_high }))
    }

    /// From 0 to 5.
    pub fn number(self) -> usize {
        2 * self.axis + usize::from(self.is_high)
    }

    pub fn opposite(self) -> Self {
        Self { is_high: !self.is_high, ..self }
    }

    /// The block beyond this face of `block`, if there is one among `blocks` along each axis.
    pub fn beyond(self, mut block: [usize; 3], blocks: usize) -> Option<[usize; 3]> {
        let position = block[self.axis].checked_add_signed(if self.is_high { 1 } else { -1 })?;
        block[self.axis] = position;
        (position < blocks).then_some(block)
    }

    /// The ghost cells on this face of a block with `size` cells of its own.
    pub fn ghosts(self, size: [usize; 3]) -> Layer {
        self.layer(size, 0)
    }

    /// The block's own cells next to those.
    pub fn surface(self, size: [usize; 3]) -> Layer {
        self.layer(size, 1)
    }

    fn layer(self, size: [usize; 3], depth: usize) -> Layer {
        let at = if self.is_high { size[self.axis] + 1 - depth } else { depth };
        let mut layer = size.map(|cells| 1..cells + 1);
        layer[self.axis] = at..at + 1;
        layer.into()
    }
}
