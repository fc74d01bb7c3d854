//! The primitives of recurrent layers. Every tensor is of one compute type.

use super::matmul::Form;
use super::{Tensor, Weights, gpu};
use crate::base::{DType, Result};
use crate::cpu;
use crate::cpu::gemm::{self, Epilogue, Operand, Packed};
use std::sync::Arc;

pub use crate::cpu::recurrent::{Cell, Clip};

/// With fewer rows than this over all products, packing would cost more than it saves.
const ROWS_WORTH_PACKING: usize = 3;

/// Weights `[N, K]`, made ready once for any number of products.
pub struct Factor {
    weights: Tensor,
    packed: Option<Arc<Packed>>,
}

impl Factor {
    /// `rows` counts those of all the products to come.
    pub fn new(weights: &Tensor, life: Weights, rows: usize) -> Result<Self> {
        let weights = weights.insert_axis(0);
        let packs = weights.dtype == DType::F32
            && weights.len() > 0
            && rows >= ROWS_WORTH_PACKING
            && !weights.is_on_gpu();
        let packed = packs.then(|| life.packed(&weights, Form::Panels, Packed::new)).transpose()?;
        Ok(Self { weights, packed })
    }
}

impl Tensor {
    /// Writes `[M, K]` times the transpose of the weights to this plain matrix.
    pub fn times(&self, x: &Self, factor: &Factor) -> Result<()> {
        let (out, x) = (self.insert_axis(0), x.insert_axis(0));
        let Some(packed) = &factor.packed else {
            return out.matmul(&x, &factor.weights.permute(&[0, 2, 1]));
        };
        gemm::multiply(
            out.view(),
            x.with_f32_rows()?.view(),
            Operand::Packed(packed),
            Epilogue::default(),
        )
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
