//! The primitives of recurrent layers. Every tensor is of one compute type.

use super::{Tensor, Weights, gpu};
use crate::base::math::LONG_SUM;
use crate::base::{DType, Result};
use crate::cpu;
use crate::cpu::gemm::{self, Epilogue, Operand, Packed};
use crate::engine::{threads_at_hand, try_parallel_for};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use crate::cpu::recurrent::{Cell, Clip};

/// With fewer rows than this over all products, packing would cost more than it saves.
const ROWS_WORTH_PACKING: usize = 3;

/// Weights `[N, K]`, made ready once for any number of products.
pub struct Factor {
    weights: Tensor,
    packed: Option<Arc<Packed>>,
    /// The way in which the last product of one row went through them.
    went_backwards: AtomicBool,
}

impl Factor {
    /// `rows` counts those of all the products to come.
    pub fn new(weights: &Tensor, life: Weights, rows: usize) -> Result<Self> {
        let weights = weights.insert_axis(0);
        let packs = weights.dtype == DType::F32
            && weights.len() > 0
            && rows >= ROWS_WORTH_PACKING
            && !weights.is_on_gpu();
        let packed = packs.then(|| life.panels(&weights)).transpose()?;
        Ok(Self { weights, packed, went_backwards: false.into() })
    }
}

impl Tensor {
    /// Writes `[M, K]` times the transpose of the weights to this plain matrix.
    pub fn times(&self, x: &Self, factor: &Factor) -> Result<()> {
        let (out, x) = (self.insert_axis(0), x.insert_axis(0));
        let Some(packed) = &factor.packed else {
            return out.matmul(&x, &factor.weights.permute(&[0, 2, 1]));
        };
        if x.shape()[1] == 1 && x.dtype == DType::F32 && x.is_plain() && x.len() <= LONG_SUM {
            let backwards = !factor.went_backwards.load(Relaxed);
            factor.went_backwards.store(backwards, Relaxed);
            self.view()
                .with_slice_mut(|out| gemm::multiply_one_row(out, &x.lend(), packed, backwards));
            return Ok(());
        }
        gemm::multiply(
            out.view(),
            x.with_f32_rows()?.view(),
            Operand::Packed(packed),
            Epilogue::default(),
        )
    }
}

/// Calls `sweep(direction, sequences)` for one layer, each of whose steps makes `gates` from so many
/// units. The directions run side by side if that leaves no thread idle, or if a step is too small to
/// share. Each then keeps its weights in one core's cache. Further threads take sequences of their own
/// if there are enough, and so need not meet at each step.
pub fn each_sweep(
    count: usize,
    (gates, units): (&Tensor, usize),
    sweep: &(dyn Fn(usize, Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    const SMALL_STEP: usize = 1 << 21;
    const LEAST_SEQUENCES: usize = 8;
    /// Each thread reads all the weights at each step, so it needs a sequence for so many of them.
    const WEIGHTS_PER_SEQUENCE: usize = 1 << 16;
    let (batch, weights) = (gates.shape()[1], gates.shape()[2].saturating_mul(units));
    let threads = if gates.is_on_gpu() { 1 } else { threads_at_hand() };
    let parts = threads / count;
    if parts > 1 && batch / parts >= LEAST_SEQUENCES.max(weights / WEIGHTS_PER_SEQUENCE) {
        return try_parallel_for(count * parts, &|job| {
            let [start, end] = [job % parts, job % parts + 1].map(|part| part * batch / parts);
            sweep(job / parts, start..end)
        });
    }
    let whole = |direction| sweep(direction, 0..batch);
    match threads > 1 && (threads <= count || weights.saturating_mul(batch) <= SMALL_STEP) {
        true => try_parallel_for(count, &whole),
        false => (0..count).try_for_each(whole),
    }
}

/// The tensors are plain. See `cpu::recurrent::step`.
pub fn step(cell: Cell, outputs: [&Tensor; 3], inputs: [&Tensor; 5]) -> Result<()> {
    if outputs[0].is_on_gpu() {
        return gpu::recurrent_step(cell, false, outputs, inputs);
    }
    cpu::recurrent::step(cell, outputs.map(Tensor::view), inputs.map(Tensor::view));
    Ok(())
}

/// The tensors are plain. See `cpu::recurrent::step_back`.
pub fn step_back(cell: Cell, outputs: [&Tensor; 3], inputs: [&Tensor; 5]) -> Result<()> {
    if outputs[0].is_on_gpu() {
        return gpu::recurrent_step(cell, true, outputs, inputs);
    }
    cpu::recurrent::step_back(cell, outputs.map(Tensor::view), inputs.map(Tensor::view));
    Ok(())
}
