//! Matrix products. Float64 is computed as such, and the other floats in float32.

use super::{Epilogue, Tensor};
use crate::base::{DType, Result};
use crate::cpu::View;
use crate::cpu::gemm::{self, Finish, Operand, Packed, Streamed};
use std::sync::Arc;

/// The forms in which weights are kept beside the array that they come from.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Panels,
    Winograd,
    Depthwise,
}

/// With no more rows or columns than this, packing would cost more than the product.
const THIN: usize = 2;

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
                product(Operand::Packed(&*self.packed(
                    &taps_then_channels,
                    Form::Panels,
                    Packed::new,
                )?))
            }
        }
    }

    pub(super) fn packed(
        self,
        weights: &Tensor,
        form: Form,
        pack: fn(View) -> Result<Packed>,
    ) -> Result<Arc<Packed>> {
        self.in_form(weights, form, || {
            let packed = pack(weights.view())?;
            let bytes = packed.byte_len();
            Ok((packed, bytes))
        })
    }
}

impl Tensor {
    fn has_contiguous_rows(&self) -> bool {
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

    /// `[batch, M, K]` times `[batch, K, N]`.
    pub fn matmul(&self, a: &Self, b: &Self) -> Result<()> {
        let (rows, columns, b_transposed) =
            (self.shape()[1], self.shape()[2], b.permute(&[0, 2, 1]));
        if a.shape()[2] == 0 {
            return self.fill(0.0);
        }
        if self.dtype == DType::F64 {
            gemm::multiply_f64(self.view(), a.view(), b.view());
            return Ok(());
        }
        let multiply = |out: &Self| {
            let a = a.with_f32_rows()?;
            if columns <= THIN || rows <= THIN && b_transposed.has_contiguous_rows() {
                gemm::multiply_rows(out.view(), a.view(), b_transposed.with_f32_rows()?.view());
                return Ok(());
            }
            let packed = Packed::new(b_transposed.view())?;
            gemm::multiply(out.view(), a.view(), Operand::Packed(&packed), Finish::default())
        };
        if self.dtype == DType::F32 && self.has_contiguous_rows() {
            multiply(self)
        } else {
            self.write_through_plain(DType::F32, multiply)
        }
    }

    /// `[M, K]` times the transpose of the weights `[N, K]`.
    pub fn linear(
        &self,
        x: &Self,
        weights: &Self,
        life: Weights,
        epilogue: Epilogue,
    ) -> Result<()> {
        let (x, weights) = (x.insert_axis(0), weights.insert_axis(0));
        if self.dtype == DType::F64 || self.shape().iter().any(|&extent| extent <= THIN) {
            self.insert_axis(0).matmul(&x, &weights.permute(&[0, 2, 1]))?;
            return epilogue.apply(self, 1);
        }
        let x = x.with_f32_rows()?;
        let residual = epilogue.residual.map(|residual| residual.insert_axis(0));
        Epilogue { residual: residual.as_ref(), ..epilogue }.fused(
            &self.insert_axis(0),
            |out, finish| {
                life.as_operand(&weights, x.shape()[1], |weights| {
                    gemm::multiply(out.view(), x.view(), weights, finish)
                })
            },
        )
    }
}
