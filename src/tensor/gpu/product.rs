//! Matrix products and convolutions on a GPU.

use crate::base::{DType, Result};
use crate::cuda::Matrices;
use crate::tensor::Tensor;

/// cuBLAS wants the windows of an image as a matrix. This bounds that copy, unless one image's is more.
const MAX_COPIED_LEN: usize = 1 << 27;
/// Smaller products are not worth any copy.
const MIN_BLAS_WORK: usize = 1 << 16;

impl Tensor {
    /// `[batch, M..., N]` from `[batch, M..., K...]` and `[batch, N, K...]`. The depth is not empty.
    /// `name` is that of the kernel.
    pub(in crate::tensor) fn contract(&self, name: &str, a: &Self, b: &Self) -> Result<()> {
        if self.len() == 0 {
            return Ok(());
        }
        let (device, row_axes, columns) = (self.device()?, self.rank() - 2, b.shape()[1]);
        let (a, b) = (a.to_device(self.context())?, b.to_device(self.context())?);
        // With few columns, as in a depthwise convolution, the copy would be most of the work.
        let suits_blas = columns >= 8 && a.len().saturating_mul(columns) >= MIN_BLAS_WORK;
        if suits_blas && device.has_blas() {
            let extent = a.shape()[1];
            let part_len = (MAX_COPIED_LEN / (a.len() / extent)).max(1);
            return (0..extent).step_by(part_len).try_for_each(|first| {
                let [out, a] =
                    [self, &a].map(|all| all.narrow(1, first, part_len.min(extent - first)));
                out.contract_by_blas(&a, &b)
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

    fn contract_by_blas(&self, a: &Self, b: &Self) -> Result<()> {
        let (batch, columns, dtype) = (b.shape()[0], b.shape()[1], self.dtype.compute_type());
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
                    crate::base::error!("the product is too large for cuBLAS: set REMX_CUBLAS=0")
                })?,
            ))
        };
        let (out, a, b) = (
            prepare(self, [batch, rows, columns], false)?,
            prepare(a, [batch, rows, depth], true)?,
            prepare(b, [batch, columns, depth], true)?,
        );
        self.device()?.multiply_by_blas(dtype, [out.1, a.1, b.1])?;
        self.assign(&out.0)
    }
}
