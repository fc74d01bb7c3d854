//! Matrix products. Float64 is computed as such, and the other floats in float32.

use super::{Binary, PostOp, Tensor};
use crate::base::math::LONG_SUM;
use crate::base::{DType, Result};
use crate::cpu::gemm::unpacked::{self, Ending};
use crate::cpu::gemm::{self, Operand, Packed, Streamed};
use std::sync::Arc;

/// The forms in which weights are kept beside the array that they come from.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Panels,
    /// Panels in which each line of a kernel is whole words.
    PaddedLines,
    Winograd,
    /// For the tiles that Winograd's method leaves out.
    WinogradPanels,
    Depthwise,
    DepthwiseWords,
    Planar,
    BytePairs,
    SignedPairs,
}

/// With no more rows or columns than this, packing would cost more than the product.
pub(super) const THIN: usize = 2;

/// How long weights keep their values, which decides what is worth doing to them first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    /// Their packed form is kept beside the array, and made again only after a write to it.
    Lasting,
    /// They are being trained, so nothing is kept.
    Changing,
}

impl Weights {
    pub fn when(training: bool) -> Self {
        if training { Self::Changing } else { Self::Lasting }
    }

    /// `make` also returns the size in bytes.
    pub(super) fn in_form<T: Send + Sync + 'static>(
        self,
        weights: &Tensor,
        form: Form,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        match self {
            Self::Lasting => weights.buffer.derived((weights.layout.clone(), form as usize), make),
            Self::Changing => {
                weights.buffer.forget_derived();
                Ok(Arc::new(make()?.0))
            }
        }
    }

    /// Gives `product` the weights `[groups, N, C, kernel...]` in the form that suits so many rows.
    pub(super) fn as_operand(
        self,
        weights: &Tensor,
        rows: usize,
        product: impl FnOnce(Operand) -> Result<()>,
    ) -> Result<()> {
        let matrix = weights.select(0, 0);
        match Streamed::of(matrix.view(), rows, self == Self::Lasting) {
            Some(streamed) if weights.shape()[0] == 1 => product(Operand::Streamed(streamed)),
            _ => {
                let taps_then_channels = weights.move_axis(2, weights.rank() - 1);
                product(Operand::Packed(&*self.panels(&taps_then_channels)?))
            }
        }
    }

    /// `weights` is `[batch, N, K...]`.
    pub(super) fn panels(self, weights: &Tensor) -> Result<Arc<Packed>> {
        self.packed(weights, Form::Panels, || Packed::new(weights.view()))
    }

    pub(super) fn packed(
        self,
        weights: &Tensor,
        form: Form,
        pack: impl FnOnce() -> Result<Packed>,
    ) -> Result<Arc<Packed>> {
        self.in_form(weights, form, || {
            let packed = if self == Self::Lasting { pack()?.without_subnormals() } else { pack()? };
            let bytes = packed.byte_len();
            Ok((packed, bytes))
        })
    }
}

/// How an array holds a batch of matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matrices {
    /// In its last two axes.
    Stacked { transposed: bool },
    /// As `[steps, batch, features]`, where each of the `heads` has `count` parts side by side. The
    /// matrices are part `index` of each head, with a row for each step.
    Interleaved { heads: usize, index: usize, count: usize, transposed: bool },
}

impl Matrices {
    pub const PLAIN: Self = Self::Stacked { transposed: false };

    /// The array as `[batch, rows, columns]`. It is a view of any plain array.
    pub fn of(self, array: &Tensor) -> Result<Tensor> {
        let shape = array.shape();
        let (matrices, transposed) = match self {
            Self::Stacked { transposed } => {
                let (batch, matrix) = shape.split_at(shape.len() - 2);
                (array.reshape(&[batch.iter().product(), matrix[0], matrix[1]])?, transposed)
            }
            Self::Interleaved { heads, index, count, transposed } => {
                let split = [shape[0], shape[1] * heads, count, shape[2] / heads / count];
                (array.reshape(&split)?.select(2, index).move_axis(1, 0), transposed)
            }
        };
        Ok(if transposed { matrices.permute(&[0, 2, 1]) } else { matrices })
    }
}

/// A product of two batches of matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatMulSpec {
    pub left: Matrices,
    pub right: Matrices,
    pub result: Matrices,
    /// The product is divided by the square root of its depth.
    pub is_scaled: bool,
}

impl MatMulSpec {
    pub const PLAIN: Self = Self {
        left: Matrices::PLAIN,
        right: Matrices::PLAIN,
        result: Matrices::PLAIN,
        is_scaled: false,
    };
}

impl Tensor {
    /// The factor of a scaled product, from the number of columns of these matrices.
    pub fn inverse_root_of_width(&self) -> f64 {
        (self.shape()[2] as f64).sqrt().recip()
    }

    fn scaled_by(&self, factor: f64) -> Result<Self> {
        let result = self.scratch(self.shape(), self.dtype.compute_type())?;
        result.zip(Binary::Mul, self, &result.constant(factor)?).map(|()| result)
    }

    /// `matmul`, with `b` multiplied by a factor.
    pub fn matmul_scaled(&self, a: &Self, b: &Self, factor: f64) -> Result<()> {
        if self.is_on_gpu() && a.shape()[2] > 0 {
            return self.contract("product", [a, &b.permute(&[0, 2, 1])], factor);
        }
        self.matmul(a, &b.scaled_by(factor)?)
    }

    /// This tensor is plain.
    pub fn multiply(&self, spec: &MatMulSpec, [a, b]: [&Self; 2], post: &[PostOp]) -> Result<()> {
        let post = PostOp::rearrange(post, self.shape(), |all| spec.result.of(&all))?;
        spec.result.of(self)?.matmul_as(spec, [&spec.left.of(a)?, &spec.right.of(b)?], &post)
    }

    /// `matmul_then`, with the scale of `spec`. On the host that costs least on the left matrices.
    pub(super) fn matmul_as(
        &self,
        spec: &MatMulSpec,
        [a, b]: [&Self; 2],
        post: &[PostOp],
    ) -> Result<()> {
        if !spec.is_scaled {
            self.matmul_then(a, b, post)
        } else if self.is_on_gpu() {
            self.matmul_scaled(a, b, a.inverse_root_of_width()).and_then(|()| self.apply(post, 2))
        } else {
            self.matmul_then(&a.scaled_by(a.inverse_root_of_width())?, b, post)
        }
    }

    pub(super) fn has_contiguous_rows(&self) -> bool {
        self.shape().last().is_none_or(|&extent| extent <= 1)
            || self.layout.strides.last() == Some(&1)
    }

    /// This tensor if it is float32 and contiguous along its last axis, else such a copy.
    pub(super) fn with_f32_rows(&self) -> Result<Self> {
        if self.dtype == DType::F32 && self.has_contiguous_rows() {
            Ok(self.clone())
        } else {
            self.copy_as(DType::F32)
        }
    }

    /// Like `with_f32_rows`, but matrices whose columns are contiguous will do too.
    fn with_f32_lines(&self) -> Result<Self> {
        let has_columns = self.dtype == DType::F32 && self.layout.strides[1] == 1;
        if has_columns { Ok(self.clone()) } else { self.with_f32_rows() }
    }

    /// `[batch, M, K]` times `[batch, K, N]`.
    pub fn matmul(&self, a: &Self, b: &Self) -> Result<()> {
        let b_transposed = b.permute(&[0, 2, 1]);
        if a.shape()[2] == 0 {
            return self.fill(0.0);
        }
        if self.is_on_gpu() {
            return self.contract("product", [a, &b_transposed], 1.0);
        }
        if self.dtype == DType::F64 {
            gemm::multiply_f64(self.view(), a.view(), b.view());
            return Ok(());
        }
        if self.len() == 0 {
            return Ok(());
        }
        // Turned round, the product reads the large operand where it lies.
        if self.shape()[2] <= THIN && self.shape()[1] > THIN && !a.has_contiguous_rows() {
            return self.permute(&[0, 2, 1]).matmul(&b_transposed, &a.permute(&[0, 2, 1]));
        }
        let multiply = |out: &Self| {
            if self.shape()[1] <= THIN && self.shape()[2] >= 64 && b.has_contiguous_rows() {
                let (a, b) = (a.to_dtype(DType::F32)?, b.with_f32_rows()?);
                gemm::combine_rows(out.view(), a.view(), b.view());
                return Ok(());
            }
            if self.is_thin_product(&b_transposed) {
                let (a, b) = (a.with_f32_rows()?, b_transposed.with_f32_rows()?);
                gemm::multiply_rows(out.view(), a.view(), b.view());
                return Ok(());
            }
            let (a, b) = (a.with_f32_lines()?, b_transposed.with_f32_lines()?);
            unpacked::multiply(out.view(), a.view(), b.view(), Ending::Store)
        };
        if self.dtype == DType::F32 && self.has_contiguous_rows() {
            multiply(self)
        } else {
            self.write_through_plain(DType::F32, multiply)
        }
    }

    fn is_thin_product(&self, b_transposed: &Self) -> bool {
        self.shape()[2] <= THIN || self.shape()[1] <= THIN && b_transposed.has_contiguous_rows()
    }

    pub(super) fn has_packed_kernels(&self) -> bool {
        !self.is_on_gpu() && self.dtype != DType::F64
    }

    /// `matmul`, and then the steps. The columns are the channels.
    pub(super) fn matmul_then(&self, a: &Self, b: &Self, post: &[PostOp]) -> Result<()> {
        let b_transposed = b.permute(&[0, 2, 1]);
        let is_fused = !post.is_empty() && self.has_packed_kernels() && self.is_plain();
        if !is_fused
            || a.len() * b.len() == 0
            || a.shape()[2] > LONG_SUM
            || self.is_thin_product(&b_transposed)
        {
            return self.matmul(a, b).and_then(|()| self.apply(post, 2));
        }
        let (a, b) = (a.with_f32_lines()?, b_transposed.with_f32_lines()?);
        self.write_fused(post, |out, epilogue| {
            let out = out.reshape(out.shape())?;
            unpacked::multiply(out.view(), a.view(), b.view(), Ending::With(epilogue))
        })
    }

    /// The rows of `x`, each `K` long, times the transpose of the weights `[N, K]`. This tensor is
    /// plain, and its last axis is `N` long.
    pub fn linear(&self, x: &Self, weights: &Self, life: Weights, post: &[PostOp]) -> Result<()> {
        let (columns, depth) = (weights.shape()[0], weights.shape()[1]);
        let rows = self.len() / columns;
        let (x, weights) = (x.reshape(&[1, rows, depth])?, weights.insert_axis(0));
        if x.len() > 0 && (x.dtype.is_byte() || x.multiplies_halves(&weights, depth, life)) {
            return self.low_precision_linear(&x, &weights, life, post);
        }
        if !self.has_packed_kernels() || rows.min(columns) <= THIN || x.dtype.is_byte() {
            self.reshape(&[1, rows, columns])?.matmul(&x, &weights.permute(&[0, 2, 1]))?;
            return self.apply(post, self.rank() - 1);
        }
        if life == Weights::Changing {
            weights.buffer.forget_derived();
            let out = self.reshape(&[1, rows, columns])?;
            let post = PostOp::rearrange(post, self.shape(), |all| all.reshape(out.shape()))?;
            return out.matmul_then(&x, &weights.permute(&[0, 2, 1]), &post);
        }
        let x = x.with_f32_rows()?;
        self.write_fused(post, |out, epilogue| {
            let out = out.reshape(&[1, rows, columns])?;
            life.as_operand(&weights, rows, |weights| {
                gemm::multiply(out.view(), x.view(), weights, epilogue)
            })
        })
    }
}
