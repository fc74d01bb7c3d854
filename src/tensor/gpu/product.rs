//! Matrix products and convolutions on a GPU.

use super::trust::{self, Use};
use crate::base::{Context, DType, Result, error};
use crate::cuda::{Device, Matrices};
use crate::tensor::{Binary, Tensor};

/// cuBLAS wants the windows of an image as a matrix. This bounds that copy, unless one image's is more.
const MAX_COPIED_LEN: usize = 1 << 27;
/// Smaller products are not worth any copy.
const MIN_BLAS_WORK: usize = 1 << 16;

/// Whether cuBLAS multiplies matrices of this dtype on that GPU.
fn has_blas(context: Context, dtype: DType) -> bool {
    trust::is_trusted((context, dtype, Use::Product), || {
        if !Device::get(context.id)?.has_blas()? {
            return Ok(false);
        }
        let sample = |shape: [usize; 3], is_first| trust::sample(&shape, dtype, is_first);
        let own @ [out, a, b] =
            &[sample([2, 40, 24], false)?, sample([2, 40, 32], true)?, sample([2, 24, 32], false)?];
        let [theirs, their_a, their_b] =
            own.each_ref().map(|values| trust::placed(values, dtype, context));
        let theirs = theirs?;
        theirs.contract_by_blas([&their_a?, &their_b?], dtype, 1.0)?;
        out.matmul(a, &b.permute(&[0, 2, 1]))?;
        trust::confirm(&theirs, out)
    })
}

impl Tensor {
    /// `[batch, M..., N]` from `[batch, M..., K...]` and `[batch, N, K...]`, times `scale`. The depth
    /// is not empty. `name` is that of the kernel.
    pub(in crate::tensor) fn contract(
        &self,
        name: &str,
        [a, b]: [&Self; 2],
        scale: f64,
    ) -> Result<()> {
        if self.len() == 0 {
            return Ok(());
        }
        let (device, row_axes, columns) = (self.device()?, self.rank() - 2, b.shape()[1]);
        let (a, b) = (a.to_device(self.context())?, b.to_device(self.context())?);
        // With few columns, as in a depthwise convolution, the copy would be most of the work.
        let suits_blas = columns >= 8 && a.len().saturating_mul(columns) >= MIN_BLAS_WORK;
        let own_type = [self.dtype].into_iter().filter(|&own| a.dtype == own && b.dtype == own);
        let mut dtypes =
            own_type.chain([self.dtype.compute_type()]).filter(|dtype| dtype.is_float());
        if suits_blas && let Some(dtype) = dtypes.find(|&dtype| has_blas(self.context(), dtype)) {
            let extent = a.shape()[1];
            let part_len = (MAX_COPIED_LEN / (a.len() / extent)).max(1);
            return (0..extent).step_by(part_len).try_for_each(|first| {
                let [out, a] =
                    [self, &a].map(|all| all.narrow(1, first, part_len.min(extent - first)));
                out.contract_by_blas([&a, &b], dtype, scale)
            });
        }
        if scale != 1.0 {
            // The sums may be too large for a 16-bit result until they are scaled.
            return self.write_through_plain(self.dtype.compute_type(), |out| {
                out.contract(name, [&a, &b], 1.0)?;
                out.zip(Binary::Mul, out, &out.constant(scale)?)
            });
        }
        let a = a.insert_axis(1);
        let b = (0..row_axes).fold(b, |b, _| b.insert_axis(2));
        let out = (self.rank()..a.rank())
            .fold(self.move_axis(self.rank() - 1, 1), |out, axis| out.insert_axis(axis));
        let shape = [&[a.shape()[0], columns], &a.shape()[2..]].concat();
        device.multiply(
            name,
            &[out.operand(&shape)?, a.operand(&shape)?, b.operand(&shape)?],
            row_axes,
        )
    }

    fn as_matrices(&self, shape: [usize; 3], dtype: DType) -> Result<Option<Matrices>> {
        let Some(layout) = self.layout.reshape(&shape).filter(|_| self.dtype == dtype) else {
            return Ok(None);
        };
        Ok(Matrices::of(&self.with_layout(layout).operand(&shape)?))
    }

    fn contract_by_blas(&self, [a, b]: [&Self; 2], dtype: DType, scale: f64) -> Result<()> {
        let (batch, columns) = (b.shape()[0], b.shape()[1]);
        let (rows, depth) = (self.len() / (batch * columns), b.len() / (batch * columns));
        // A tensor that cuBLAS cannot take as it lies is replaced by a plain one.
        let prepare = |tensor: &Self, shape, is_read: bool| -> Result<_> {
            if let Some(matrices) = tensor.as_matrices(shape, dtype)? {
                return Ok((tensor.clone(), matrices));
            }
            let plain = if is_read {
                tensor.copy_as(dtype)
            } else {
                tensor.scratch(tensor.shape(), dtype)
            }?;
            let matrices = plain.as_matrices(shape, dtype)?;
            Ok((
                plain,
                matrices.ok_or_else(|| {
                    error!("the product is too large for cuBLAS: set REMX_CUBLAS=0")
                })?,
            ))
        };
        let (out, a, b) = (
            prepare(self, [batch, rows, columns], false)?,
            prepare(a, [batch, rows, depth], true)?,
            prepare(b, [batch, columns, depth], true)?,
        );
        self.device()?.multiply_by_blas(dtype, [out.1, a.1, b.1], scale)?;
        self.assign(&out.0)
    }
}
