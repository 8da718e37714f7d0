//! A strip of rows that stays on its PE's device.

use charmeuse::device::Queue;
use charmeuse::field::ndarray::{Array2, Ix2, s};
use charmeuse::field::{Field, FieldOptions, ReadOnly, ReadWrite, WriteOnly};
use charmeuse::prelude::*;
use charmeuse_examples::{Kernel, show_progress};
use serde::{Deserialize, Serialize};

use crate::jacobi_device::{self, MAIN_PROXY, ToolboxProxy};
use crate::problem::{Problem, RELAX, initial, relax};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Toolbox(Kernel);

impl jacobi_device::ToolboxEntries for Toolbox {
    #[entry]
    fn new(cx: &Cx<Self>) -> Result<Self> {
        Kernel::build(&cx.device()?.new_queue()?, RELAX).map(Self)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Top,
    Bottom,
}

pub struct Strip {
    problem: Problem,
    toolbox: ToolboxProxy,
    /// Its own, so that its kernels run beside other strips' transfers.
    queue: Queue,
    /// Each has a ghost row at both ends.
    old: Field<f64, Ix2>,
    new: Field<f64, Ix2>,
}

impl jacobi_device::StripEntries for Strip {
    #[entry]
    fn new(cx: &Cx<Self>, problem: Problem, toolbox: ToolboxProxy) -> Result<Self> {
        let (queue, rows) = (cx.device()?.new_queue()?, problem.rows(cx.index()));
        let cell =
            |(row, column): (usize, _)| initial((rows.start + row).saturating_sub(1), column);
        let shape = (rows.len() + 2, problem.size);
        let mut old = Field::from_array(&queue, Array2::from_shape_fn(shape, cell))?;
        old.sync_device(ReadWrite)?;
        let new = Field::with_options(&queue, shape, FieldOptions::new().delayed())?;
        cx.proxy().run(problem.steps);
        Ok(Self { problem, toolbox, queue, old, new })
    }

    #[entry(post)]
    fn halo(&mut self, _cx: &Cx<Self>, post: &mut Post, step: usize, side: Side) {
        post.match_buffer(0, (step, side as u8));
    }
}

impl Strip {
    /// The runtime has these transfers wait for the last step's kernel. The PE does not.
    pub fn exchange(&mut self, cx: &Cx<Self>, step: usize) -> Result {
        if cx.index() == 0 {
            show_progress("step", step + 1, self.problem.steps);
        }
        let (last, strips) = (self.old.shape()[0] - 1, self.problem.strips);
        let sides = [
            (Side::Top, 0, 1, strips - 1, Side::Bottom),
            (Side::Bottom, last, last - 1, 1, Side::Top),
        ];
        for (side, ghost, edge, shift, opposite) in sides {
            cx.post_buffer(self.old.lend(ghost..=ghost)?, (step, side as u8));
            let row = self.old.share(edge..=edge)?.when_sent(cx.proxy().callbacks().row_sent());
            cx.collection().at((cx.index() + shift) % strips).halo(step, opposite, row);
        }
        Ok(())
    }

    #[allow(unsafe_code, reason = "a program launches its own kernels")]
    pub fn relax(&mut self, cx: &Cx<Self>) -> Result {
        let (old, mut new) =
            (self.old.get_device_data(ReadOnly)?, self.new.get_device_data(WriteOnly)?);
        let (width, count) = (self.problem.size, old.len() - 2 * self.problem.size);
        if let Some((old, new)) = old.as_slice().zip(new.as_mut_slice()) {
            relax(old, &mut new[width..][..count], width);
        } else {
            let (toolbox, arrays) = (cx.local(self.toolbox)?, [old.native(), new.native()]);
            // SAFETY: the kernel has these arguments, stays within the fields, and writes only `new`.
            unsafe { toolbox.0.launch(&self.queue, count, &arrays, &[count, width]) }?;
        }
        std::mem::swap(&mut self.old, &mut self.new);
        Ok(())
    }

    pub fn finish(&self, cx: &Cx<Self>) {
        self.queue.when_done(cx.proxy().callbacks().relaxed());
    }

    pub fn report(&mut self, cx: &Cx<Self>) -> Result {
        let rows = self.problem.rows(cx.index()).len();
        let cells = self.old.get_host_data(ReadOnly)?.slice_move(s![1..=rows, ..]);
        MAIN_PROXY.get().verify(cx.index(), cells.as_slice().expect("whole rows are contiguous"));
        Ok(())
    }
}
