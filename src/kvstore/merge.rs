//! Sums the arrays that the devices push for one key.

use crate::base::{Context, Result, Storage};
use crate::engine::{self, Access, Demand, Work};
use crate::runtime::{Array, imperative};
use crate::tensor::{Binary, Tensor};

/// Two-bit compression: each device sends `threshold`, its negative or zero for each element, and
/// carries what that leaves over to its next push.
pub struct Compression {
    pub threshold: f32,
    /// One for each source.
    pub residuals: Vec<Array>,
}

/// A sum whose memory is ready, but which has not been started.
pub struct Merge {
    sources: Vec<Array>,
    pub compression: Option<Compression>,
    pub sum: Array,
}

impl Merge {
    /// There is at least one source, and all have one shape, one dtype and one device.
    pub fn new(sources: Vec<Array>, compression: Option<Compression>) -> Result<Self> {
        let first = &sources[0];
        let is_shared = sources.iter().all(|source| source.storage() == first.storage());
        let storage = if is_shared { first.storage() } else { Storage::Dense };
        let place = Some(first.context()).filter(|place| place.is_gpu()).unwrap_or(Context::CPU);
        let sum = Array::of_storage(storage, first.shape(), first.dtype(), place)?;
        Ok(Self { sources, compression, sum })
    }

    pub fn start(&self) -> Result<()> {
        if self.sources.iter().any(|source| source.is_sparse()) {
            return imperative::write("add_n", &self.sources.iter().collect::<Vec<_>>(), &self.sum);
        }
        let residuals = || self.compression.iter().flat_map(|compression| &compression.residuals);
        let written = residuals().chain([&self.sum]).map(Array::var);
        let access = Access::new(self.sources.iter().map(|source| source.var()), written);
        let task = MergeTask {
            sources: self.sources.iter().map(|source| source.tensor().clone()).collect(),
            residuals: residuals().map(|residual| residual.tensor().clone()).collect(),
            threshold: self.compression.as_ref().map(|compression| compression.threshold),
            sum: self.sum.tensor().clone(),
        };
        let cost = task.sum.len().saturating_mul(task.sources.len() + 1);
        engine::push(access, Demand { cost, bytes: task.sum.byte_len() }, task)
    }
}

struct MergeTask {
    sources: Vec<Tensor>,
    residuals: Vec<Tensor>,
    threshold: Option<f32>,
    sum: Tensor,
}

impl Work for MergeTask {
    fn run(&mut self) -> Result<()> {
        let sum = &self.sum;
        match (self.threshold, &self.sources[..]) {
            (Some(threshold), sources) => {
                sum.fill(0.0)?;
                let mut pairs = sources.iter().zip(&self.residuals);
                pairs.try_for_each(|(source, residual)| {
                    add_compressed(sum, source, residual, threshold)
                })
            }
            (None, [first, second, rest @ ..]) => {
                sum.zip(Binary::Add, first, second)?;
                rest.iter().try_for_each(|source| sum.zip(Binary::Add, sum, source))
            }
            (None, sources) => sum.assign(&sources[0]),
        }
    }

    fn abandon(&mut self) {
        self.sum.clear_after_failure();
    }
}

fn add_compressed(sum: &Tensor, source: &Tensor, residual: &Tensor, threshold: f32) -> Result<()> {
    const CHUNK: usize = 1 << 14;
    let source = source.read::<f32>()?;
    let source = &*source;
    sum.update::<f32>(|sum| {
        residual.update::<f32>(|residual| {
            let mut parts: Vec<_> = sum.chunks_mut(CHUNK).zip(residual.chunks_mut(CHUNK)).collect();
            engine::parallel_chunks(&mut parts, 1, 3 * CHUNK, |index, part| {
                let (sums, residuals) = &mut part[0];
                for ((sum, residual), value) in
                    sums.iter_mut().zip(&mut **residuals).zip(&source[index * CHUNK..])
                {
                    let owed = *residual + value;
                    let sent = if owed.abs() >= threshold { threshold.copysign(owed) } else { 0.0 };
                    *residual = owed - sent;
                    *sum += sent;
                }
            });
            Ok(())
        })
    })
}
