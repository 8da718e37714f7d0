//! Streams a field through a device that has room for a fifth of it: `offload [MIB [ROUNDS]]`, with
//! `+device NAME` to choose the back end.
//!
//! Each of three queues has a slot of the device's memory. A part of the field is copied there, stirred
//! by a kernel and copied back, while the other queues do the same. The copies and the kernels are also
//! timed alone, to show how much of the shorter is hidden.

use std::error::Error;
use std::time::{Duration, Instant};

use charmeuse::device::{DeviceViewMut, Queue};
use charmeuse::field::ndarray::Ix2;
use charmeuse::field::{CopyOptions, Field, FieldOptions, ReadOnly, WriteOnly};
use charmeuse::prelude::*;
use charmeuse_examples::{Kernel, numbers};

charmeuse::include_ci!("offload");

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PARTS: usize = 32;
const QUEUES: usize = 3;

const STIR: &str = "
KERNEL void run(GLOBAL unsigned *cells, long skip, long count, long rounds) {
  if (INDEX >= count) return;
  unsigned cell = cells[skip + INDEX];
  for (long round = 0; round < rounds; round++) cell = (cell ^ cell >> 15) * 747796405u + 1;
  cells[skip + INDEX] = cell;
}";

fn stir(cell: u32, rounds: usize) -> u32 {
    (0..rounds).fold(cell, |cell, _| (cell ^ cell >> 15).wrapping_mul(747_796_405).wrapping_add(1))
}

struct Stream {
    field: Field<u32, Ix2>,
    queues: Vec<Queue>,
    kernel: Kernel,
    rounds: usize,
}

#[allow(unsafe_code, reason = "a program launches its own kernels")]
fn launch(kernel: &Kernel, mut cells: DeviceViewMut<'_, u32>, rounds: usize) -> Result {
    if let Some(cells) = cells.as_mut_slice() {
        cells.iter_mut().for_each(|cell| *cell = stir(*cell, rounds));
        return Ok(());
    }
    // SAFETY: the kernel has these arguments, and stays below `count`.
    unsafe { kernel.launch(cells.queue(), cells.len(), &[cells.native()], &[cells.len(), rounds]) }
}

impl Stream {
    /// Takes each part to the device and back, with the kernel between or without.
    fn pass(&mut self, with_kernel: bool) -> Result<Duration> {
        let began = Instant::now();
        for part in 0..PARTS {
            let slot = part % QUEUES;
            let copy =
                CopyOptions::new().queue(&self.queues[slot]).blocks(part..=part).offset(slot);
            let cells = self.field.get_device_data_force(copy)?;
            if with_kernel {
                launch(&self.kernel, cells, self.rounds)?;
            }
            self.field.sync_host_force(copy)?;
        }
        self.field.wait()?;
        self.field.set_host_fresh()?;
        Ok(began.elapsed())
    }

    fn kernels_alone(&self) -> Result<Duration> {
        let len = self.field.shape()[1];
        let slots = self.queues.iter().map(|queue| queue.zeroed(len));
        let mut slots = slots.collect::<std::result::Result<Vec<_>, _>>()?;
        self.queues.iter().try_for_each(Queue::finish)?;
        let began = Instant::now();
        for part in 0..PARTS {
            let cells = slots[part % QUEUES].as_device_mut().expect("it was made there");
            launch(&self.kernel, cells, self.rounds)?;
        }
        self.queues.iter().try_for_each(Queue::finish)?;
        Ok(began.elapsed())
    }
}

struct Main;

impl offload::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self> {
        let Some([mib @ 1..=1_000_000, rounds]) = numbers(&args, [256, 20]) else {
            return Err("usage: offload [MIB [ROUNDS]], with MIB from 1 to 1000000".into());
        };
        let (device, bytes) = (cx.device()?, mib << 20);
        device.set_memory_limit(bytes / 5);
        let (home, pinned) = (device.new_queue()?, FieldOptions::new().pinned());
        let mut field = Field::with_options(&home, (PARTS, bytes / 4 / PARTS), pinned)?;
        field
            .get_host_data(WriteOnly)?
            .iter_mut()
            .zip(0_u64..)
            .for_each(|(cell, at)| *cell = at as u32);
        field.allocate_device(QUEUES)?;
        let queues =
            (0..QUEUES).map(|_| device.new_queue()).collect::<std::result::Result<_, _>>()?;
        let mut stream = Stream { field, queues, kernel: Kernel::build(&home, STIR)?, rounds };

        // The first of each warms up.
        let copies = stream.pass(false).and_then(|_| stream.pass(false))?;
        let kernels = stream.kernels_alone().and_then(|_| stream.kernels_alone())?;
        let both = stream.pass(true)?;
        let hidden = (copies + kernels).saturating_sub(both).div_duration_f64(copies.min(kernels));
        println!("{mib} MiB through {device}");
        println!(
            "copies {copies:.1?}, kernels {kernels:.1?}, both {both:.1?}: {:.0}% hidden",
            100.0 * hidden.min(1.0)
        );

        let cells = stream.field.get_host_data(ReadOnly)?;
        if !cells.iter().zip(0_u64..).all(|(&cell, at)| cell == stir(at as u32, rounds)) {
            return Err("the field differs from the serial run".into());
        }
        println!("matches the serial run");
        cx.exit(0);
        Ok(Main)
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
