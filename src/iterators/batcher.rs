//! Groups examples into batches, and completes the last one of an epoch.

use crate::base::param_types::{DTypeIn, NUMERIC_DTYPES};
use crate::base::params::{Pairs, Params, choices, params};
use crate::base::room::{self, CollectLarge};
use crate::base::shape::{element_count, show};
use crate::base::sync::Mutex;
use crate::base::{DType, Error, Result, Shape, ensure};
use crate::engine;
use crate::runtime::Array;

params! {
    pub struct Batching {
        /// The number of examples in a batch.
        batch_size: u32,
        /// Completes the last batch with the first examples of the next epoch, which then omits them.
        round_batch: bool = "1",
    }
}

choices! {
    pub enum Target { Cpu = "cpu", Gpu = "gpu" }
}

params! {
    pub struct Prefetching {
        /// How many batches to make ahead, up to 16.
        prefetch_buffer: u64 = "4",
        /// Accepted and ignored: batches are made in the same way for any device.
        ctx: Target = "gpu",
        /// The dtype of the data.
        dtype: Option<DTypeIn<NUMERIC_DTYPES>> = "None",
    }
}

pub fn wanted_dtype(pairs: &Pairs) -> Result<DType> {
    Ok(Prefetching::read(pairs)?.dtype.map_or(DType::F32, |dtype| dtype.0))
}

/// The shape of one example, from the parameter `name`.
pub fn example_shape(dims: &[i64], name: &str) -> Result<Shape> {
    let is_valid = !dims.is_empty() && dims.iter().all(|&extent| extent > 0);
    ensure!(is_valid, "{name} must have positive extents, but is {}", show(dims));
    let shape: Shape = dims.iter().map(|&extent| extent as usize).collect();
    element_count(&shape).map(|_| shape)
}

/// Labels of one number each come as a vector.
pub fn label_shape(count: usize, example: &[usize]) -> Shape {
    let example = if example.iter().all(|&extent| extent == 1) { &[] } else { example };
    [&[count], example].concat().into()
}

#[derive(Clone)]
pub struct Batch {
    pub data: Array,
    pub label: Array,
    /// The number or id of each example.
    pub index: Vec<u64>,
    /// How many examples at the end are there only to complete the batch.
    pub pad: usize,
    /// How many examples at the start of the next epoch this batch has used.
    pub borrowed: usize,
}

impl Batch {
    pub fn new(data: Array, label: Array, index: Vec<u64>) -> Self {
        Self { data, label, index, pad: 0, borrowed: 0 }
    }
}

pub trait Source: Send + 'static {
    /// An example as it was read, before any costly work.
    type Example: Clone;

    /// The order and the augmentation of an epoch depend on nothing but its number and the seeds.
    fn start(&mut self, epoch: u64);

    /// An error takes the place of an example, and the next call goes on behind it.
    fn next(&mut self) -> Result<Option<Self::Example>>;

    fn assemble(&self, examples: &[Self::Example]) -> Result<Batch>;
}

/// Calls `fill(index, row)` for each `row_len` elements, in parallel. Of several errors the earliest
/// row's is returned. `row_cost` is in simple element operations.
pub fn fill_rows<T: Send>(
    rows: &mut [T],
    row_len: usize,
    row_cost: usize,
    fill: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let earliest: Mutex<Option<(usize, Error)>> = Mutex::new(None);
    engine::parallel_chunks(rows, row_len, row_cost, |index, row| {
        if let Err(error) = fill(index, row) {
            let mut earliest = earliest.lock();
            if earliest.as_ref().is_none_or(|(other, _)| index < *other) {
                *earliest = Some((index, error));
            }
        }
    });
    earliest.lock().take().map_or(Ok(()), |(_, error)| Err(error))
}

pub trait Batches: Send {
    /// Starts an epoch, less the examples that the one before has borrowed.
    fn start(&mut self, epoch: u64, borrowed: usize);
    fn next(&mut self) -> Result<Option<Batch>>;
}

/// What becomes of an incomplete batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Remainder {
    Dropped,
    /// It is completed with its own examples.
    Repeated,
    /// It is completed from the next epoch.
    Borrowed,
}

pub struct Batcher<S> {
    source: S,
    size: usize,
    remainder: Remainder,
    epoch: u64,
    has_ended: bool,
    /// An error from passing over the borrowed examples, for the first batch to report.
    start_error: Option<Error>,
}

impl<S: Source> Batcher<S> {
    pub fn open(source: S, pairs: &Pairs) -> Result<Box<dyn Batches>> {
        let Batching { batch_size, round_batch } = Batching::read(pairs)?;
        let remainder = if round_batch { Remainder::Borrowed } else { Remainder::Repeated };
        Self::with(source, batch_size.into(), remainder)
    }

    pub fn with(source: S, size: i64, remainder: Remainder) -> Result<Box<dyn Batches>> {
        ensure!(size > 0, "batch_size must be positive");
        Ok(Box::new(Self {
            source,
            size: size as usize,
            remainder,
            epoch: 0,
            has_ended: false,
            start_error: None,
        }))
    }

    /// Adds examples until the batch is full or the epoch ends. Returns how many.
    fn read_into(&mut self, examples: &mut Vec<Result<S::Example>>) -> usize {
        let before = examples.len();
        let rest = std::iter::from_fn(|| self.source.next().transpose());
        room::extend(examples, rest.take(self.size - before));
        examples.len() - before
    }
}

impl<S: Source> Batches for Batcher<S> {
    fn start(&mut self, epoch: u64, borrowed: usize) {
        (self.epoch, self.has_ended) = (epoch, false);
        self.source.start(epoch);
        self.start_error = (0..borrowed).find_map(|_| self.source.next().err());
    }

    fn next(&mut self) -> Result<Option<Batch>> {
        self.start_error.take().map_or(Ok(()), Err)?;
        let mut examples = Vec::new();
        let own = if self.has_ended { 0 } else { self.read_into(&mut examples) };
        self.has_ended = own < self.size;
        if own == 0 || (self.has_ended && self.remainder == Remainder::Dropped) {
            return Ok(None);
        }
        let mut borrowed = 0;
        if self.has_ended && self.remainder == Remainder::Borrowed {
            self.source.start(self.epoch + 1);
            borrowed = self.read_into(&mut examples);
            // An epoch is never left empty.
            if matches!(self.source.next(), Ok(None)) {
                borrowed = 0;
            }
        }
        let mut examples = examples.into_iter().try_collect_large()?;
        let missing = self.size - examples.len();
        room::reserve(&mut examples, missing);
        (0..missing).for_each(|index| examples.push(examples[index].clone()));
        Ok(Some(Batch { pad: self.size - own, borrowed, ..self.source.assemble(&examples)? }))
    }
}
