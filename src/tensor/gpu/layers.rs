//! Reductions, softmax, normalisation, pooling and recurrent cells on a GPU.

use super::Argument::{self, Number, Position};
use super::launch::whole;
use crate::base::{DType, Result, Scalar};
use crate::cpu::pool::Axis;
use crate::cuda::Join;
use crate::tensor::normalize::LocalResponse;
use crate::tensor::normalize_gradient::Standardization;
use crate::tensor::pool::{Pool, Windows};
use crate::tensor::recurrent::Cell;
use crate::tensor::reduce::Fold;
use crate::tensor::softmax::Softmax;
use crate::tensor::{Binary, Tensor, Unary};

const ONE: Argument = Number(Scalar::Int(1));

/// In each of these, `x` is not empty.
impl Tensor {
    /// The types of the terms and the totals of a reduction of this tensor.
    fn widest(&self) -> (&Self, [DType; 2]) {
        (self, [if self.dtype.is_float() { DType::F64 } else { DType::I64 }; 2])
    }

    /// The same for sums that a gradient takes, whose terms need no more than the compute type.
    fn for_sums(&self) -> (&Self, [DType; 2]) {
        (self, [self.dtype.compute_type(), DType::F64])
    }

    pub(in crate::tensor) fn fold_on_gpu(
        &self,
        fold: Fold,
        x: &Self,
        centres: Option<&Self>,
    ) -> Result<()> {
        let term = match fold {
            Fold::Sum => ("value", Join::Total),
            Fold::SumOfMagnitudes => ("magnitude", Join::Total),
            Fold::SumOfSquares => ("square", Join::Total),
            Fold::Max => ("value", Join::Largest),
            Fold::Min => ("value", Join::Smallest),
            Fold::MaxOfNumbers => ("value", Join::LargestNumber),
            Fold::SumOfNumbers => ("number", Join::Total),
            Fold::Product => ("value", Join::Product),
            Fold::ProductOfNumbers => ("number", Join::Product),
        };
        let centres = centres.map_or(Number(Scalar::Int(0)), Argument::from);
        self.fold(term, x.widest(), &[centres], &[fold.start::<f64>().into()])
    }

    pub(in crate::tensor) fn mean_on_gpu(&self, x: &Self) -> Result<()> {
        self.fold(("mean", Join::Total), x.widest(), &[], &[whole(x.len() / self.len())])
    }

    /// `x` is of floats.
    pub(in crate::tensor) fn moments_on_gpu(&self, variance: &Self, x: &Self) -> Result<()> {
        let first = (0..x.rank()).fold(x.clone(), |all, at| all.narrow(at, 0, self.shape()[at]));
        let (arguments, count) = ([(&first).into(), variance.into()], whole(x.len() / self.len()));
        self.fold(("moments", Join::Total), x.widest(), &arguments, &[count])
    }

    pub(in crate::tensor) fn euclidean_norm_on_gpu(&self, x: &Self) -> Result<()> {
        let (terms, norm) = ((x, [DType::F64; 2]), ("norm", Join::Total));
        // Only float64 squares can leave the range of the sum.
        if x.dtype != DType::F64 {
            return self.fold(norm, terms, &[ONE], &[]);
        }
        let largest = self.scratch(self.shape(), DType::F64)?;
        largest.fold(("magnitude", Join::Largest), terms, &[], &[])?;
        self.fold(norm, terms, &[(&largest).into()], &[])
    }

    pub(in crate::tensor) fn position_on_gpu(
        &self,
        extreme: Fold,
        x: &Self,
        axis: usize,
    ) -> Result<()> {
        let best = x.scratch(self.shape(), x.dtype.compute_type())?;
        best.fold_on_gpu(extreme, x, None)?;
        let (term, arguments) =
            (("position_of_extreme", Join::Smallest), [(&best).into(), Position(axis)]);
        self.fold(term, (x, [best.dtype, DType::I64]), &arguments, &[])
    }

    pub(in crate::tensor) fn softmax_on_gpu(
        &self,
        form: Softmax,
        x: &Self,
        axis: usize,
        lengths: Option<&Self>,
    ) -> Result<()> {
        let numbers = [form.scale.into(), whole(form.log.into())];
        let [position, length] = match lengths {
            Some(lengths) => [Position(axis), lengths.into()],
            None => [Number(Scalar::Int(0)), ONE],
        };
        self.launch_on_lines(
            ("softmax", axis),
            x.dtype.compute_type(),
            &[x.into(), position, length],
            &numbers,
        )
    }

    pub(in crate::tensor) fn softmax_gradient_on_gpu(
        &self,
        form: Softmax,
        head: &Self,
        y: &Self,
        axis: usize,
    ) -> Result<()> {
        let (dtype, numbers) =
            (y.dtype.compute_type(), [form.scale.into(), whole(form.log.into())]);
        self.launch_on_lines(("softmax_gradient", axis), dtype, &[head.into(), y.into()], &numbers)
    }

    /// Returns the mean and the deviation, in the shape `kept`.
    pub(in crate::tensor) fn layer_norm_on_gpu(
        &self,
        x: &Self,
        (axis, kept): (usize, &[usize]),
        affine: [&Self; 2],
        epsilon: f32,
    ) -> Result<[Self; 2]> {
        let dtype = x.dtype.compute_type();
        let (mean, deviation) = (self.scratch(kept, dtype)?, self.scratch(kept, dtype)?);
        let [gamma, beta] = affine.map(|vector| vector.along_axis(axis, x.rank()));
        let arguments = [x, &gamma, &beta, &mean, &deviation].map(Argument::from);
        self.launch_on_lines(("layer_norm", axis), dtype, &arguments, &[epsilon.into()])?;
        Ok([mean, deviation])
    }

    pub(in crate::tensor) fn layer_norm_gradient_on_gpu(
        &self,
        [of_gamma, of_beta]: [&Self; 2],
        axis: usize,
        [head, x, gamma, mean, deviation]: [&Self; 5],
    ) -> Result<()> {
        let [gamma, of_gamma, of_beta] =
            [gamma, of_gamma, of_beta].map(|all| all.along_axis(axis, x.rank()));
        let arguments = [head, mean, deviation, &of_gamma].map(Argument::from);
        of_beta.fold(("layer_norm_affine_gradient", Join::Total), x.for_sums(), &arguments, &[])?;
        let arguments = [x, head, mean, deviation, &gamma].map(Argument::from);
        self.launch_on_lines(("layer_norm_gradient", axis), x.dtype.compute_type(), &arguments, &[])
    }

    pub(in crate::tensor) fn local_response_on_gpu(
        &self,
        LocalResponse { reach, weight, bias, exponent }: LocalResponse,
        x: &Self,
    ) -> Result<()> {
        let dtype = x.dtype.compute_type();
        let (squares, sums) = (x.scratch(x.shape(), dtype)?, x.scratch(x.shape(), dtype)?);
        squares.map(Unary::Square, x)?;
        sums.sum_nearby_channels(reach, &squares)?;
        Self::compose([self], [x, &sums], dtype, |[x, sum]| {
            let energy = sum * weight + bias;
            [exponent.map_or(energy, |exponent| x / energy.zip(Binary::Power, exponent))]
        })
    }

    /// With three spatial axes.
    fn in_three_dimensions(&self) -> Self {
        (self.rank()..5).fold(self.clone(), |all, _| all.insert_axis(2))
    }

    /// Pools `x` into this tensor, or with `gradient`, the head and any result, spreads the head.
    pub(in crate::tensor) fn pool_on_gpu(
        &self,
        pool: Pool,
        axes: [Axis; 3],
        x: &Self,
        gradient: Option<[&Self; 2]>,
    ) -> Result<()> {
        let images: Vec<_> = [x]
            .into_iter()
            .chain(gradient.into_iter().flatten())
            .map(Self::in_three_dimensions)
            .collect();
        let steps =
            |image: &Self| [2, 3, 4].map(|axis| Scalar::Int(image.layout.strides[axis] as i64));
        let mut numbers = vec![whole(pool as usize)];
        for (axis, step) in axes.iter().zip(steps(&images[0])) {
            let sliding = match axis.windows {
                Windows::Sliding { size, stride, pad, counts_padding } => {
                    [size, stride, pad, counts_padding.into()]
                }
                Windows::Adaptive => [0; 4],
            };
            numbers.extend(
                sliding.into_iter().chain([axis.extent, axis.out_extent]).map(whole).chain([step]),
            );
        }
        numbers.extend(images[1..].iter().flat_map(steps));
        let corners: Vec<_> = images
            .iter()
            .map(|image| (2..5).fold(image.clone(), |all, axis| all.narrow(axis, 0, 1)))
            .collect();
        let arguments: Vec<_> =
            (2..5).map(Position).chain(corners.iter().map(Argument::from)).collect();
        let name = if gradient.is_some() { "pool_gradient" } else { "pool" };
        self.in_three_dimensions().launch(name, self.dtype.compute_type(), &arguments, &numbers)
    }
}

impl Standardization<'_> {
    /// `x` is not empty.
    pub(in crate::tensor) fn gradients_on_gpu(
        &self,
        head: &Tensor,
        [of_gamma, of_beta]: [&Tensor; 2],
        of_x: Option<&Tensor>,
    ) -> Result<()> {
        let Self { x, mean, inverse_deviation, gamma, are_own, .. } = *self;
        let dtype = x.dtype.compute_type();
        let all = x.scratch(&[&[3], mean.shape()].concat(), dtype)?;
        let [slope, offset, scale] = &[0, 1, 2].map(|which| all.select(0, which));
        let mut arguments =
            [head, mean, inverse_deviation, x, of_gamma, slope, offset, scale].map(Argument::from);
        arguments[3] = gamma.map_or(ONE, Argument::from);
        let gate = self.gate.as_ref().map(|gate| {
            let [above, at_most] = [gate.above, gate.at_most].map(|bound| Number(bound.into()));
            [inverse_deviation.into(), (&gate.scale).into(), (&gate.shift).into(), above, at_most]
        });
        let gated = |own: &[_]| [own, gate.as_ref().map_or(&[], |gate| gate)].concat();
        let (sums, numbers) = (
            ("standardizing_sums", Join::Total),
            [x.len() / mean.len(), are_own.into()].map(whole),
        );
        of_beta.fold(sums, x.for_sums(), &gated(&arguments), &numbers)?;
        match of_x {
            Some(out) if are_own => {
                let arguments = [x, head, mean, slope, offset, scale].map(Argument::from);
                out.launch("project", dtype, &gated(&arguments), &[])
            }
            Some(out) => out.zip(Binary::Mul, head, scale),
            None => Ok(()),
        }
    }
}

/// As `step` or `step_back` in `cpu::recurrent`.
pub fn recurrent_step(
    cell: Cell,
    goes_back: bool,
    outputs: [&Tensor; 3],
    inputs: [&Tensor; 5],
) -> Result<()> {
    let (kind, clip) = match cell {
        Cell::Relu => ("relu", None),
        Cell::Tanh => ("tanh", None),
        Cell::Lstm(clip) => ("lstm", clip),
        Cell::Gru => ("gru", None),
    };
    let width = outputs[0].shape()[1] / cell.gate_count();
    // Each is seen as its first gate. One that this kind of cell does not use may be narrower.
    let first_gate = |tensor: &&Tensor| {
        let last = tensor.rank() - 1;
        (tensor.shape()[last] >= width).then(|| tensor.narrow(last, 0, width))
    };
    let gates: Vec<_> = outputs.iter().chain(&inputs).map(first_gate).collect();
    let arguments: Vec<_> =
        gates[1..].iter().map(|gate| gate.as_ref().map_or(ONE, Argument::from)).collect();
    let (min, max, removes_nan) =
        clip.map_or((0.0, 0.0, false), |clip| (clip.min, clip.max, clip.removes_nan));
    let numbers = [
        whole(width),
        min.into(),
        max.into(),
        whole(clip.is_some().into()),
        whole(removes_nan.into()),
    ];
    let name = format!("{kind}_step{}", if goes_back { "_back" } else { "" });
    outputs[0].narrow(1, 0, width).launch(&name, outputs[0].dtype, &arguments, &numbers)
}
