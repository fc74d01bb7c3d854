//! The steps of a `SyncBatchNorm` whose batch lies on several devices. In each direction one step
//! makes sums that the devices add up, and another uses the totals.
//!
//! The sums are a float64 matrix with a column for each channel. Its first row counts the elements.

use super::store_statistics;
use crate::ops::prelude::*;
use crate::tensor::normalize::Rescaling;
use crate::tensor::normalize_gradient::Standardization;

#[derive(Clone, Copy)]
pub struct SharedBatch {
    pub devices: usize,
    pub(super) epsilon: f64,
    pub(super) fix_gamma: bool,
}

/// The first elements of a vector, along the channels of `x`.
fn per_channel(vector: &Tensor, x: &Tensor) -> Result<Tensor> {
    Ok(vector.first_elements(&[x.shape()[1]])?.along_axis(1, x.rank()))
}

fn rows(sums: &Tensor, x: &Tensor) -> [Tensor; 3] {
    [0, 1, 2].map(|row| sums.select(0, row).along_axis(1, x.rank()))
}

fn count(x: &Tensor) -> f64 {
    (x.len() / x.shape()[1].max(1)) as f64
}

impl SharedBatch {
    pub fn sums_of(data: &[usize]) -> Signature {
        Signature::new(&[3, data[1]], DType::F64)
    }

    /// `1 / sqrt(variance + epsilon)`, and that times gamma.
    fn factors(self, variance: &Tensor, gamma: &Tensor) -> Result<[Tensor; 2]> {
        let vector = || variance.scratch(variance.shape(), variance.dtype());
        let (inverse, scale) = (vector()?, vector()?);
        Tensor::compose(
            [&inverse, &scale],
            [variance, gamma],
            variance.dtype(),
            |[variance, gamma]| {
                let inverse = (variance + self.epsilon).map(Unary::Rsqrt);
                [inverse, inverse * if self.fix_gamma { gamma.number(1.0) } else { gamma }]
            },
        )?;
        Ok([inverse, scale])
    }

    /// From the data, the sums of its elements and of their squares.
    pub fn sum_data(self) -> Kernel {
        Kernel::new("SyncBatchNorm_sums", |call| {
            let (x, [counts, sums, squares]) =
                (&call.inputs[0], rows(&call.outputs[0], &call.inputs[0]));
            if x.len() == 0 {
                return call.outputs[0].fill(0.0);
            }
            counts.fill(count(x))?;
            sums.moments(&squares, x)?;
            Tensor::compose([&sums, &squares], [&sums, &squares], DType::F64, |[mean, variance]| {
                [mean * count(x), (variance + mean * mean) * count(x)]
            })
        })
    }

    /// From the data, gamma, beta and the totals, the layer's three outputs.
    pub fn normalize(self) -> Kernel {
        Kernel::new("SyncBatchNorm", move |call| {
            let [x, gamma, beta, totals] = call.inputs else { unreachable!() };
            let (gamma, beta) = (per_channel(gamma, x)?, per_channel(beta, x)?);
            let vector = || x.scratch(gamma.shape(), gamma.dtype());
            let (mean, variance) = (vector()?, vector()?);
            Tensor::compose(
                [&mean, &variance],
                rows(totals, x).each_ref(),
                DType::F64,
                |[count, sum, squares]| {
                    let mean = sum / count;
                    [mean, (squares / count - mean * mean).map(Unary::Relu)]
                },
            )?;
            store_statistics(call, &[&mean, &variance])?;
            let [_, scale] = self.factors(&variance, &gamma)?;
            call.outputs[0].rescale(
                x,
                Rescaling { centre: &mean, scale: &scale, shift: &beta, rectify: false },
            )
        })
    }

    /// From the head, the data, gamma, the mean and the variance: the sums of the head and of its
    /// products with the standardised data, and this device's gradients of gamma and beta.
    pub fn sum_head(self) -> Kernel {
        Kernel::new("_backward_SyncBatchNorm_sums", move |call| {
            let [head, x, gamma, mean, variance] = call.inputs else { unreachable!() };
            let (mean, variance) = (per_channel(mean, x)?, per_channel(variance, x)?);
            let [inverse, _] = self.factors(&variance, &per_channel(gamma, x)?)?;
            let vector = || x.scratch(mean.shape(), mean.dtype());
            let (of_gamma, of_beta, resolution) = (vector()?, vector()?, mean.shape());
            Standardization {
                x,
                mean: &mean,
                inverse_deviation: &inverse,
                gamma: None,
                are_own: false,
                resolution,
                gate: None,
            }
            .gradients(head, [&of_gamma, &of_beta], None)?;
            let [counts, sums, products] = rows(&call.outputs[0], x);
            counts.fill(count(x))?;
            sums.assign(&of_beta)?;
            products.assign(&of_gamma)?;
            call.outputs[1..].iter().try_for_each(|gradient| gradient.fill(0.0))?;
            if !self.fix_gamma {
                per_channel(&call.outputs[1], x)?.assign(&of_gamma)?;
            }
            per_channel(&call.outputs[2], x)?.assign(&of_beta)
        })
    }

    /// From the same five and the totals, the gradient of the data.
    pub fn data_gradient(self) -> Kernel {
        Kernel::new("_backward_SyncBatchNorm", move |call| {
            let [head, x, gamma, mean, variance, totals] = call.inputs else { unreachable!() };
            let (mean, variance) = (per_channel(mean, x)?, per_channel(variance, x)?);
            let [inverse, scale] = self.factors(&variance, &per_channel(gamma, x)?)?;
            let vector = || x.scratch(mean.shape(), mean.dtype());
            let (offset, slope, [counts, sums, products]) = (vector()?, vector()?, rows(totals, x));
            Tensor::compose(
                [&offset, &slope],
                [&counts, &sums, &products, &inverse],
                DType::F64,
                |[count, sum, products, inverse]| [sum / count, products / count * inverse],
            )?;
            let inputs = [head, x, &mean, &offset, &slope, &scale];
            Tensor::compose(
                [&call.outputs[0]],
                inputs,
                mean.dtype(),
                |[head, x, mean, offset, slope, scale]| {
                    [(head - offset - (x - mean) * slope) * scale]
                },
            )
        })
    }
}
