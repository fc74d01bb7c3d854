//! Work that a convolution or matrix product does on each result while it is still in registers.

use super::{Binary, Tensor, Unary};
use crate::base::room;
use crate::base::{DType, Element, Result, Shape};
use crate::cpu::gemm::Finish;

/// Normalisation by stored statistics, one value per channel.
#[derive(Clone, Copy)]
pub struct ChannelNorm<'a> {
    /// `None` stands for ones.
    pub gamma: Option<&'a Tensor>,
    pub beta: &'a Tensor,
    pub mean: &'a Tensor,
    pub variance: &'a Tensor,
    pub epsilon: f64,
}

/// The steps apply in the order of the fields. Only a float32 result can have a norm.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a Tensor>,
    pub norm: Option<ChannelNorm<'a>>,
    /// Added to the result, whose shape it has.
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Unary>,
}

impl Epilogue<'_> {
    /// The bias and the norm as one scale and one shift per channel. This is cheap enough to redo on
    /// every run, so packed weights depend on nothing but the weights.
    fn affine(&self) -> Result<Option<(Vec<f32>, Vec<f32>)>> {
        let Some(channels) = self.bias.or(self.norm.map(|norm| norm.mean)).map(Tensor::len) else {
            return Ok(None);
        };
        let values = |tensor: Option<&Tensor>, absent: f32| -> Result<Vec<f32>> {
            tensor.map_or_else(
                || Ok(room::filled(absent, channels)),
                |tensor| Ok(room::copy_of(&tensor.read::<f32>()?)),
            )
        };
        let (mut scale, mut shift) =
            (values(self.norm.and_then(|norm| norm.gamma), 1.0)?, values(self.bias, 0.0)?);
        if let Some(ChannelNorm { beta, mean, variance, epsilon, .. }) = self.norm {
            let (beta, mean, variance) =
                (beta.read::<f32>()?, mean.read::<f32>()?, variance.read::<f32>()?);
            scale
                .iter_mut()
                .zip(variance.iter())
                .for_each(|(scale, variance)| *scale /= (variance + epsilon as f32).sqrt());
            for (((shift, scale), mean), beta) in
                shift.iter_mut().zip(&scale).zip(mean.iter()).zip(beta.iter())
            {
                *shift = (*shift - mean) * scale + beta;
            }
        }
        Ok(Some((scale, shift)))
    }

    /// Has `kernel` write a plain float32 result, with the channels last, that ends up in `out`.
    /// The residual must already have the axes of `out`.
    pub(super) fn fused(
        &self,
        out: &Tensor,
        kernel: impl FnOnce(&Tensor, Finish) -> Result<()>,
    ) -> Result<()> {
        let (affine, residual) = (
            self.affine()?,
            self.residual.map(|residual| residual.to_plain(f32::DTYPE)).transpose()?,
        );
        let affine = affine.as_ref().map(|(scale, shift)| (&scale[..], &shift[..]));
        let finish = Finish {
            affine,
            residual: residual.as_ref().map(Tensor::view),
            activation: self.activation,
        };
        out.write_through_plain(DType::F32, |out| kernel(out, finish))
    }

    /// Applies the steps one by one to a result that is already there.
    pub(super) fn apply(&self, out: &Tensor, channel_axis: usize) -> Result<()> {
        if out.is_on_gpu() {
            return self.apply_on_gpu(out, channel_axis);
        }
        let mut along_channels = Shape::from_elem(1, out.rank() - channel_axis);
        along_channels[0] = out.shape()[channel_axis];
        if self.norm.is_some()
            && let Some((scale, shift)) = self.affine()?
        {
            for (function, values) in [(Binary::Mul, scale), (Binary::Add, shift)] {
                let operand = out.scratch(&along_channels, DType::F32)?;
                operand
                    .with_bytes_mut(|bytes| bytes.copy_from_slice(bytemuck::cast_slice(&values)));
                out.zip(function, out, &operand)?;
            }
        } else if let Some(bias) = self.bias {
            out.zip(Binary::Add, out, &bias.reshape(&along_channels)?)?;
        }
        self.residual.map_or(Ok(()), |residual| out.zip(Binary::Add, out, residual))?;
        self.activation.map_or(Ok(()), |function| out.map(function, out))
    }
}
