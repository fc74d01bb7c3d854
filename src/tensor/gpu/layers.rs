//! Reductions, softmax, normalisation, pooling and recurrent cells on a GPU.

use super::Argument::{self, Number, Position};
use crate::base::{DType, Result, Scalar, Shape};
use crate::cpu::pool::Axis;
use crate::cuda::Join;
use crate::tensor::Tensor;
use crate::tensor::pool::{Pool, Windows};
use crate::tensor::recurrent::Cell;
use crate::tensor::reduce::Fold;
use crate::tensor::softmax::Softmax;

const ONE: Argument = Number(Scalar::Int(1));

fn whole(value: usize) -> Scalar {
    Scalar::Int(value as i64)
}

impl Tensor {
    /// This tensor is float64 or int64, and `x` is not empty.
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
        self.fold(term, (x, self.dtype), &[centres], &[fold.start::<f64>().into()])
    }

    pub(in crate::tensor) fn position_on_gpu(
        &self,
        extreme: Fold,
        x: &Self,
        axis: usize,
    ) -> Result<()> {
        let best = x.scratch(self.shape(), x.dtype.compute_type())?;
        best.fold_on_gpu(extreme, x, None)?;
        self.write_through_plain(DType::I64, |out| {
            out.fold(
                ("position_of_extreme", Join::Smallest),
                (x, best.dtype),
                &[(&best).into(), Position(axis)],
                &[],
            )
        })
    }

    /// One number of the compute type for each line along `axis`.
    fn per_line(&self, axis: usize) -> Result<Self> {
        let mut shape = Shape::from(self.shape());
        shape[axis] = 1;
        self.scratch(&shape, self.dtype.compute_type())
    }

    pub(in crate::tensor) fn softmax_on_gpu(
        &self,
        form: Softmax,
        x: &Self,
        axis: usize,
        lengths: Option<&Self>,
    ) -> Result<()> {
        let (largest, total) = (x.per_line(axis)?, x.per_line(axis)?);
        let (dtype, numbers) = (total.dtype, [form.scale.into(), whole(form.log.into())]);
        let length = lengths.map_or(Number(Scalar::Int(i64::MAX)), Argument::from);
        let all = [x.into(), Position(axis), length, (&largest).into(), (&total).into()];
        largest.fold(("softmax_largest", Join::Largest), (x, dtype), &all[1..3], &numbers)?;
        total.fold(("softmax_total", Join::Total), (x, dtype), &all[1..4], &numbers)?;
        self.launch("softmax", dtype, &all, &numbers)
    }

    pub(in crate::tensor) fn softmax_gradient_on_gpu(
        &self,
        form: Softmax,
        head: &Self,
        y: &Self,
        axis: usize,
    ) -> Result<()> {
        let (total, numbers) = (y.per_line(axis)?, [form.scale.into(), whole(form.log.into())]);
        total.fold(("softmax_share", Join::Total), (head, total.dtype), &[y.into()], &numbers)?;
        self.launch(
            "softmax_gradient",
            total.dtype,
            &[head, y, &total].map(Argument::from),
            &numbers,
        )
    }

    pub(in crate::tensor) fn layer_norm_gradient_on_gpu(
        &self,
        [of_gamma, of_beta]: [&Self; 2],
        axis: usize,
        [head, x, gamma, mean, deviation]: [&Self; 5],
    ) -> Result<()> {
        let (sum, product, dtype) = (x.per_line(axis)?, x.per_line(axis)?, x.dtype.compute_type());
        let [gamma, of_gamma, of_beta] =
            [gamma, of_gamma, of_beta].map(|all| all.along_axis(axis, x.rank()));
        let [head_values, gamma, mean, deviation] =
            [head, &gamma, mean, deviation].map(Argument::from);
        let (term, zero) = (("weighted_distance", Join::Total), Number(Scalar::Int(0)));
        of_beta.fold(("value", Join::Total), (head, dtype), &[], &[])?;
        of_gamma.fold(term, (x, dtype), &[mean, head_values, ONE, deviation], &[])?;
        sum.fold(term, (head, dtype), &[zero, gamma, ONE, ONE], &[])?;
        product.fold(term, (x, dtype), &[mean, head_values, gamma, deviation], &[])?;
        let all = [head_values, x.into(), gamma, mean, deviation, (&sum).into(), (&product).into()];
        self.launch("layer_norm_gradient", dtype, &all, &[whole(x.shape()[axis])])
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

/// As in `cpu::normalize_gradient`.
pub fn three_sums(totals: &Tensor, head: &Tensor, x: &Tensor, centre: &Tensor) -> Result<()> {
    let term = ("weighted_distance", Join::Total);
    totals.select(0, 0).fold(("value", Join::Total), (head, x.dtype), &[], &[])?;
    totals.select(0, 1).fold(term, (x, x.dtype), &[centre.into(), head.into(), ONE, ONE], &[])?;
    totals.select(0, 2).fold(term, (x, x.dtype), &[centre.into(), ONE, ONE, ONE], &[])
}

/// As in `cpu::normalize_gradient`.
pub fn project(out: &Tensor, head: &Tensor, x: &Tensor, coefficients: &[Tensor; 4]) -> Result<()> {
    let arguments: Vec<_> = [head, x].into_iter().chain(coefficients).map(Argument::from).collect();
    out.launch("project", x.dtype, &arguments, &[])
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
