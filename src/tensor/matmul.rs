//! Matrix products. Float64 is computed as such, and the other floats in float32.

use super::{Epilogue, Tensor};
use crate::base::{DType, Result};
use crate::cpu::View;
use crate::cpu::gemm::{self, Finish, Packed};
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

impl Tensor {
    /// A private copy in another form, which is made again only after a write to the array.
    pub(super) fn kept_as<T: Send + Sync + 'static>(
        &self,
        form: Form,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.buffer.derived((self.layout.clone(), form as usize), make)
    }

    pub(super) fn kept_packed(
        &self,
        form: Form,
        pack: fn(View) -> Result<Packed>,
    ) -> Result<Arc<Packed>> {
        self.kept_as(form, || {
            pack(self.view())
                .map(|packed| (packed.byte_len(), packed))
                .map(|(bytes, packed)| (packed, bytes))
        })
    }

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
        self.write_through_plain(DType::F32, |out| {
            let a = a.with_f32_rows()?;
            if columns <= THIN || rows <= THIN && b_transposed.has_contiguous_rows() {
                gemm::multiply_rows(out.view(), a.view(), b_transposed.with_f32_rows()?.view());
            } else {
                gemm::multiply(
                    out.view(),
                    a.view(),
                    &Packed::new(b_transposed.view())?,
                    Finish::default(),
                );
            }
            Ok(())
        })
    }

    /// `[M, K]` times the transpose of the weights `[N, K]`, which stay packed between calls.
    pub fn linear(&self, x: &Self, weights: &Self, epilogue: Epilogue) -> Result<()> {
        let (x, weights) = (x.insert_axis(0), weights.insert_axis(0));
        if self.dtype == DType::F64 || self.shape().iter().any(|&extent| extent <= THIN) {
            self.insert_axis(0).matmul(&x, &weights.permute(&[0, 2, 1]))?;
            return epilogue.apply(self, 1);
        }
        let (x, packed) = (x.with_f32_rows()?, weights.kept_packed(Form::Panels, Packed::new)?);
        let residual = epilogue.residual.map(|residual| residual.insert_axis(0));
        Epilogue { residual: residual.as_ref(), ..epilogue }.fused(
            &self.insert_axis(0),
            |out, finish| {
                gemm::multiply(out.view(), x.view(), &packed, finish);
                Ok(())
            },
        )
    }
}
