//! Random operations, against a model that has one number for each block of each side.

use std::ops::Range;

use charmeuse::device::{DeviceBuffer, DeviceSendBuffer, Queue};
use charmeuse::field::ndarray::{Array2, ArrayView2, Ix2, s};
use charmeuse::field::{
    CopyOptions, Field, FieldError, FieldOptions, HostData, ReadOnly, ReadWrite, Status, WriteOnly,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{another, kernel, queues, transfers};

const BLOCKS: usize = 6;
const WIDTH: usize = 500;
const HOST: usize = 0;
const DEVICE: usize = 1;

#[derive(Clone, Debug)]
enum Step {
    Read(usize),
    /// Sets the side, with an access that reads or one that does not.
    Write(usize, bool, u32),
    /// On the device's side, a kernel may then set what was copied.
    Force {
        to: usize,
        blocks: Range<usize>,
        offset: usize,
        queue: Option<usize>,
        kernel: Option<u32>,
    },
    Finish(usize),
    Wait,
    SetFresh(usize),
    Share(Range<usize>),
    /// Lends the blocks, and sets them.
    Lend(Range<usize>, u32),
    ReturnLoans,
}

fn step() -> impl Strategy<Value = Step> {
    let blocks = || (0..BLOCKS, 1..=3_usize).prop_map(|(at, len)| at..BLOCKS.min(at + len));
    let (queue, kernel) = (proptest::option::weighted(0.8, 0..3_usize), any::<Option<u32>>());
    let force = (0..2_usize, blocks(), 0..BLOCKS, queue, kernel).prop_map(
        |(to, blocks, offset, queue, kernel)| Step::Force { to, blocks, offset, queue, kernel },
    );
    prop_oneof![
        4 => (0..2_usize).prop_map(Step::Read),
        3 => (0..2_usize, any::<bool>(), any::<u32>()).prop_map(|(a, b, c)| Step::Write(a, b, c)),
        4 => force,
        1 => (0..3_usize).prop_map(Step::Finish),
        3 => Just(Step::Wait),
        5 => (0..2_usize).prop_map(Step::SetFresh),
        1 => blocks().prop_map(Step::Share),
        1 => (blocks(), any::<u32>()).prop_map(|(blocks, value)| Step::Lend(blocks, value)),
        3 => Just(Step::ReturnLoans),
    ]
}

/// Blocks of one side that a loan, or a copy on a queue, is using.
struct Use {
    queue: Option<usize>,
    side: usize,
    blocks: Range<usize>,
    writes: bool,
}

impl Use {
    fn meets(&self, blocks: &Range<usize>, writes: bool) -> bool {
        self.blocks.start < blocks.end && blocks.start < self.blocks.end && (writes || self.writes)
    }
}

struct Model {
    sides: [[u32; BLOCKS]; 2],
    /// `None` while the status is undefined.
    fresh: Option<[bool; 2]>,
    copies: [u64; 2],
    uses: Vec<Use>,
    is_wrapper: bool,
}

impl Model {
    fn status(&self) -> Status {
        match self.fresh {
            None => Status::Undefined,
            Some([true, true]) => Status::BothFresh,
            Some([true, _]) => Status::HostFresh,
            Some(_) => Status::DeviceFresh,
        }
    }

    fn check_loans(&self, blocks: &Range<usize>, writes: bool) -> Result<(), FieldError> {
        let is_lent = self.uses.iter().any(|it| it.queue.is_none() && it.meets(blocks, writes));
        if is_lent { Err(FieldError::Lent) } else { Ok(()) }
    }

    fn check(&self, it: &Use) -> Result<(), FieldError> {
        let met = || {
            self.uses
                .iter()
                .filter(|other| other.side == it.side && other.meets(&it.blocks, it.writes))
        };
        if met().any(|other| other.queue.is_none()) {
            return Err(FieldError::Lent);
        }
        if met().any(|other| other.queue != it.queue) {
            Err(FieldError::CopyPending)
        } else {
            Ok(())
        }
    }

    fn sync(&mut self, side: usize, reads: bool, writes: bool) -> Result<(), FieldError> {
        let mut fresh = self.fresh.ok_or(FieldError::Undefined)?;
        self.check_loans(&(0..BLOCKS), writes)?;
        if reads && !fresh[side] {
            self.check(&Use { queue: None, side, blocks: 0..BLOCKS, writes: true })?;
            self.sides[side] = self.sides[1 - side];
            self.copies[1 - side] += 1;
        }
        (fresh[side], fresh[1 - side]) = (true, fresh[1 - side] && !writes);
        self.fresh = Some(fresh);
        Ok(())
    }

    fn loan(&mut self, blocks: &Range<usize>, writes: bool) -> Result<usize, FieldError> {
        let side = usize::from(self.fresh.ok_or(FieldError::Undefined)?[DEVICE]);
        self.check_loans(blocks, writes)?;
        if side == DEVICE || !self.is_wrapper {
            self.uses.push(Use { queue: None, side, blocks: blocks.clone(), writes });
        }
        Ok(side)
    }

    /// Returns the blocks that the step shows.
    fn take(&mut self, step: &Step) -> Result<Vec<u32>, FieldError> {
        match *step {
            Step::Read(side) => {
                return self.sync(side, true, false).map(|()| self.sides[side].into());
            }
            Step::Write(side, reads, value) => {
                self.sync(side, reads, true)?;
                self.sides[side] = [value; BLOCKS];
            }
            Step::Force { to, ref blocks, offset, queue, kernel } => {
                let count = blocks.len();
                if offset + count > BLOCKS {
                    return Err(FieldError::BadOffset { offset, count, room: BLOCKS });
                }
                let ranges = [blocks.clone(), offset..offset + count];
                let uses = [HOST, DEVICE].map(|side| Use {
                    queue,
                    side,
                    blocks: ranges[side].clone(),
                    writes: side == to,
                });
                uses.iter().try_for_each(|it| self.check(it))?;
                self.uses.extend(uses.into_iter().filter(|_| queue.is_some()));
                let copied = self.sides[1 - to][ranges[1 - to].clone()].to_vec();
                self.sides[to][ranges[to].clone()].copy_from_slice(&copied);
                self.copies[1 - to] += 1;
                self.fresh = None;
                match (to, kernel) {
                    (DEVICE, Some(value)) => self.sides[to][ranges[to].clone()].fill(value),
                    (_, Some(_)) => {
                        self.uses.retain(|it| queue.is_none() || it.queue != queue);
                        return Ok(copied);
                    }
                    _ => {}
                }
            }
            Step::Finish(queue) => self.uses.retain(|it| it.queue != Some(queue)),
            Step::Wait => self.uses.retain(|it| it.queue.is_none()),
            Step::SetFresh(side) => {
                if self.uses.iter().any(|it| it.queue.is_some()) {
                    return Err(FieldError::CopyPending);
                }
                self.check_loans(&(0..BLOCKS), true)?;
                self.fresh = Some([side == HOST, side == DEVICE]);
            }
            Step::Share(ref blocks) => {
                return self
                    .loan(blocks, false)
                    .map(|side| self.sides[side][blocks.clone()].into());
            }
            Step::Lend(..) if self.is_wrapper => {}
            Step::Lend(ref blocks, value) => {
                let side = self.loan(blocks, true)?;
                self.sides[side][blocks.clone()].fill(value);
                self.fresh = Some([side == HOST, side == DEVICE]);
            }
            Step::ReturnLoans => self.uses.retain(|it| it.queue.is_some()),
        }
        Ok(Vec::new())
    }
}

/// The number in each block, which must be in all of it.
fn numbers(elements: &[u32]) -> Vec<u32> {
    assert!(elements.chunks(WIDTH).all(|block| *block == [block[0]; WIDTH]), "a block is torn");
    elements.iter().step_by(WIDTH).copied().collect()
}

fn shown(view: ArrayView2<'_, u32>) -> Vec<u32> {
    numbers(view.as_standard_layout().as_slice().unwrap())
}

type Lender<H> = fn(&mut Field<u32, Ix2, H>, Range<usize>) -> Result<DeviceBuffer<u32>, FieldError>;

struct Real<H: HostData<u32, Ix2>> {
    field: Field<u32, Ix2, H>,
    lend: Option<Lender<H>>,
    /// The first is the field's home.
    queues: [Queue; 3],
    loans: Vec<DeviceSendBuffer<u32>>,
}

impl<H: HostData<u32, Ix2>> Real<H> {
    fn take(&mut self, step: &Step) -> Result<Vec<u32>, FieldError> {
        let Self { field, lend, queues, loans } = self;
        match *step {
            Step::Read(HOST) => return field.get_host_data(ReadOnly).map(shown),
            Step::Read(_) => return Ok(shown(field.clone_on_device()?.get_host_data(ReadOnly)?)),
            Step::Write(HOST, true, value) => field.get_host_data(ReadWrite)?.fill(value),
            Step::Write(HOST, false, value) => field.get_host_data(WriteOnly)?.fill(value),
            Step::Write(_, true, value) => kernel::fill(field.get_device_data(ReadWrite)?, value),
            Step::Write(_, false, value) => kernel::fill(field.get_device_data(WriteOnly)?, value),
            Step::Force { to, ref blocks, offset, queue, kernel } => {
                let copy = CopyOptions::new().blocks(blocks.clone()).offset(offset);
                let copy = queue.map_or(copy, |queue| copy.queue(&queues[queue]));
                match (to, kernel) {
                    (HOST, None) => field.sync_host_force(copy)?,
                    (HOST, Some(_)) => return Ok(shown(field.get_host_data_force(copy)?.view())),
                    (_, None) => field.sync_device_force(copy)?,
                    (_, Some(value)) => kernel::fill(field.get_device_data_force(copy)?, value),
                }
            }
            Step::Finish(queue) => queues[queue].finish()?,
            Step::Wait => field.wait()?,
            Step::SetFresh(HOST) => field.set_host_fresh()?,
            Step::SetFresh(_) => field.set_device_fresh()?,
            Step::Share(ref blocks) => {
                loans.push(field.share(blocks.clone())?);
                return Ok(numbers(&loans[loans.len() - 1].download()?));
            }
            Step::Lend(ref blocks, value) => {
                let Some(lend) = lend else { return Ok(Vec::new()) };
                let mut buffer = lend(field, blocks.clone())?;
                buffer.as_host_mut().into_iter().for_each(|elements| elements.fill(value));
                buffer.as_device_mut().into_iter().for_each(|view| kernel::fill(view, value));
                loans.push(buffer.into());
            }
            Step::ReturnLoans => loans.clear(),
        }
        Ok(Vec::new())
    }
}

/// Takes the steps with a field that is fresh on the host and all zeros, and returns the model.
fn compare<H: HostData<u32, Ix2>>(
    mut field: Field<u32, Ix2, H>,
    lend: Option<Lender<H>>,
    steps: &[Step],
) -> Model {
    field.allocate_device(BLOCKS).unwrap();
    field.sync_host(ReadWrite).unwrap();
    let queues = [field.queue().clone(), another(field.queue()), another(field.queue())];
    let mut model = Model {
        sides: [[0; BLOCKS]; 2],
        fresh: Some([true, false]),
        copies: [0; 2],
        uses: Vec::new(),
        is_wrapper: lend.is_none(),
    };
    let mut real = Real { field, lend, queues, loans: Vec::new() };
    for step in steps {
        assert_eq!(real.take(step), model.take(step), "{step:?}");
        assert_eq!((real.field.status(), transfers(&real.field)), (model.status(), model.copies));
    }
    model
}

fn check(test: impl Fn(&Queue, &[Step])) {
    let rounds = std::env::var("CHARMEUSE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    for queue in queues() {
        let (cases, rng_seed) = (100 * rounds, RngSeed::Fixed(23));
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome =
            TestRunner::new(config).run(&proptest::collection::vec(step(), 0..60), |steps| {
                test(&queue, &steps);
                Ok(())
            });
        outcome.unwrap_or_else(|error| panic!("on {queue:?}: {error}"));
        assert_eq!(queue.device().memory_in_use(), 0);
    }
}

#[test]
fn an_owner_follows_the_model() {
    check(|queue, steps| {
        let options =
            [FieldOptions::new().delayed(), FieldOptions::new().pooled()][steps.len() % 2];
        let field = Field::with_options(queue, (BLOCKS, WIDTH), options).unwrap();
        compare(field, Some(|field, blocks| field.lend(blocks)), steps);
    });
}

#[test]
fn a_wrapper_follows_the_model_and_copies_back() {
    check(|queue, steps| {
        let mut data = Array2::zeros((BLOCKS, WIDTH * (1 + steps.len() % 2)));
        let part = s![.., ..;1 + steps.len() % 2];
        let model = compare(Field::wrap(queue, data.slice_mut(part)).unwrap(), None, steps);
        let side = if model.status() == Status::DeviceFresh { DEVICE } else { HOST };
        assert_eq!(shown(data.slice(part)), model.sides[side]);
    });
}
