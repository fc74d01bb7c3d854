//! The gradients of normalisation layers.

use super::reduce::{Fold, place_of};
use super::{Binary, Tensor};
use crate::base::{DType, Result, Shape};
use crate::cpu::{normalize_gradient as kernels, slabs};

pub use kernels::Gate;

/// `(x - mean) * inverse_deviation * gamma + beta`, where gamma and beta do not vary among the
/// elements that share a mean. The statistics have the rank of `x`, and gamma broadcasts to them.
pub struct Standardization<'a> {
    pub x: &'a Tensor,
    pub mean: &'a Tensor,
    pub inverse_deviation: &'a Tensor,
    /// `None` stands for ones.
    pub gamma: Option<&'a Tensor>,
    /// Whether the statistics are those of `x`, and so move with it.
    pub are_own: bool,
    /// The shape in which coefficients are laid out: that of the statistics, or one that they
    /// broadcast to, where that gives the kernels longer rows.
    pub resolution: &'a [usize],
    /// Its scale is a gamma. It needs statistics of its own.
    pub gate: Option<Gate<Tensor>>,
}

impl Standardization<'_> {
    /// Writes the gradients of gamma and beta, in the shape of the statistics, and that of `x`.
    pub fn gradients(
        &self,
        head: &Tensor,
        [of_gamma, of_beta]: [&Tensor; 2],
        of_x: Option<&Tensor>,
    ) -> Result<()> {
        if self.x.len() == 0 {
            return of_gamma.fill(0.0).and_then(|()| of_beta.fill(0.0));
        }
        assert!(self.gate.is_none() || self.are_own);
        if of_beta.is_on_gpu() {
            return self.gradients_on_gpu(head, [of_gamma, of_beta], of_x);
        }
        let (order, dtype) = (of_x.unwrap_or(self.x).memory_order(), self.x.dtype.compute_type());
        let (head, x) =
            (head.permute(&order).to_plain(dtype)?, self.x.permute(&order).to_plain(dtype)?);
        let given: Shape = order.iter().map(|&axis| self.resolution[axis]).collect();
        let resolution = slabs::resolution(x.shape(), &given);
        let arrange = |all: &Tensor| {
            all.broadcast_to(self.resolution)?
                .permute(&order)
                .broadcast_to(&resolution)?
                .to_plain(dtype)
        };
        let centre = arrange(self.mean)?;
        let totals = x.scratch(&[&[3], centre.shape()].concat(), DType::F64)?;
        let with_whole_scale = |gate: &Gate<Tensor>| -> Result<_> {
            let scale = x.scratch(self.mean.shape(), dtype)?;
            scale.zip(Binary::Mul, self.inverse_deviation, &gate.scale)?;
            Ok(Gate { scale: arrange(&scale)?, shift: arrange(&gate.shift)?, ..*gate })
        };
        let gate = self.gate.as_ref().map(with_whole_scale).transpose()?;
        let gate = || gate.as_ref().map(|gate| gate.map(Tensor::view));
        kernels::three_sums(totals.view(), head.view(), x.view(), centre.view(), gate());

        let statistic = || x.scratch(self.mean.shape(), DType::F64);
        let (offset, slope, scale) = (statistic()?, statistic()?, statistic()?);
        offset.reduce(Fold::Sum, &totals.select(0, 0).unpermute(&order))?;
        slope.reduce(Fold::Sum, &totals.select(0, 1).unpermute(&order))?;
        let count = scale.constant((x.len() / scale.len()) as f64)?;
        if self.are_own {
            // The mean was rounded, so the distances from it do not quite add up to zero. Without
            // this, a head with a large mean would leak into the gradient.
            let leak = statistic()?;
            leak.reduce(Fold::Sum, &totals.select(0, 2).unpermute(&order))?;
            leak.zip(Binary::Mul, &leak, &offset)?;
            leak.zip(Binary::Div, &leak, &count)?;
            slope.zip(Binary::Sub, &slope, &leak)?;
        }
        slope.zip(Binary::Mul, &slope, self.inverse_deviation)?;
        of_beta.assign(&offset)?;
        of_gamma.assign(&slope)?;
        let Some(of_x) = of_x else { return Ok(()) };

        scale.assign(self.inverse_deviation)?;
        self.gamma.map_or(Ok(()), |gamma| scale.zip(Binary::Mul, &scale, gamma))?;
        if !self.are_own {
            return of_x.permute(&order).zip(Binary::Mul, &head, &arrange(&scale)?);
        }
        offset.zip(Binary::Div, &offset, &count)?;
        slope.zip(Binary::Div, &slope, &count)?;
        slope.zip(Binary::Mul, &slope, self.inverse_deviation)?;
        let coefficients = [centre, arrange(&slope)?, arrange(&offset)?, arrange(&scale)?];
        of_x.permute(&order).write_through_plain(dtype, |out| {
            kernels::project(
                out.view(),
                head.view(),
                x.view(),
                coefficients.each_ref().map(Tensor::view),
                gate(),
            );
            Ok(())
        })
    }
}

impl Tensor {
    /// The gradient of the input of `layer_norm`, given the statistics that it returned. Those of
    /// gamma and beta go to `of_affine`.
    pub fn layer_norm_gradient(
        &self,
        of_affine: [&Self; 2],
        axis: usize,
        [head, x, gamma, mean, deviation]: [&Self; 5],
    ) -> Result<()> {
        if x.len() == 0 {
            return of_affine.iter().try_for_each(|out| out.fill(0.0));
        }
        if self.is_on_gpu() {
            return self.layer_norm_gradient_on_gpu(
                of_affine,
                axis,
                [head, x, gamma, mean, deviation],
            );
        }
        let mut order = self.memory_order();
        order.remove(place_of(axis, &order));
        order.push(axis);
        let dtype = x.dtype.compute_type();
        let [head, x, mean, deviation] =
            [head, x, mean, deviation].map(|all| all.permute(&order).to_plain(dtype));
        let inputs = [head?, x?, gamma.to_plain(dtype)?, mean?, deviation?];
        let partials =
            self.scratch(&[kernels::row_pieces(inputs[3].len()), 2, gamma.len()], dtype)?;
        self.permute(&order).write_through_plain(dtype, |out| {
            kernels::standardized_rows(
                out.view(),
                partials.view(),
                inputs.each_ref().map(Self::view),
            );
            Ok(())
        })?;
        (0..2)
            .try_for_each(|i| of_affine[i].insert_axis(0).reduce(Fold::Sum, &partials.select(1, i)))
    }
}
