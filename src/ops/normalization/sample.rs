//! Layers that normalise each sample by its own statistics.

use super::gradient::{Standardizing, standardized_and_gradient};
use super::{data_dims, merge_all, store_statistics, visible_outputs};
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::tensor::normalize::{LocalResponse, Rescaling};
use crate::tensor::reduce::Fold;

params! {
    struct LayerNormParams {
        /// The axis to standardise along.
        axis: i32 = "-1",
        /// Added to the variance.
        eps: f32 = "9.99999975e-06",
        /// Also return the mean, and sqrt(variance + eps).
        output_mean_var: bool = "0",
    }
}

params! {
    struct InstanceNormParams {
        /// Added to the variance.
        eps: f32 = "0.00100000005",
    }
}

params! {
    struct GroupNormParams {
        /// The number of groups of neighbouring channels. Each has one gamma and one beta.
        num_groups: i32 = "1",
        /// Added to the variance.
        eps: f32 = "9.99999975e-06",
        /// Also return the mean, and sqrt(variance + eps).
        output_mean_var: bool = "0",
    }
}

choices! {
    enum L2Mode { Channel = "channel", Instance = "instance", Spatial = "spatial" }
}

params! {
    struct L2Params {
        /// Added to the sum of squares.
        eps: f32 = "1.00000001e-10",
        /// Take the norm over axis 1 (channel), all later axes (spatial), or both (instance).
        mode: L2Mode = "instance",
    }
}

params! {
    struct LrnParams {
        /// Multiplies the mean of the squares.
        alpha: f32 = "9.99999975e-05",
        /// The exponent.
        beta: f32 = "0.75",
        /// Added before the power is taken.
        knorm: f32 = "2",
        /// The number of channels in a window. It must be odd.
        nsize: u32,
    }
}

/// `shape` with extent 1 from axis `kept` on.
fn first_axes(shape: &[usize], kept: usize) -> Shape {
    shape.iter().enumerate().map(|(axis, &extent)| if axis < kept { extent } else { 1 }).collect()
}

fn layer_norm_shapes(
    p: &LayerNormParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(mut dims) = data_dims(inputs, outputs, 1)? else { return Ok(()) };
    let axis = resolve_axis(p.axis, dims.len())?;
    merge_all(&mut inputs[1..], &[dims[axis]])?;
    dims[axis] = 1;
    merge_all(&mut outputs[1..], &dims)
}

fn layer_norm(p: &LayerNormParams, call: &Call) -> Result<()> {
    let (x, affine) = (&call.inputs[0], [&call.inputs[1], &call.inputs[2]]);
    let axis = resolve_axis(p.axis, x.rank())?;
    let [mean, deviation] = call.outputs[0].layer_norm(x, axis, affine, p.eps)?;
    store_statistics(call, &[&mean, &deviation])
}

fn layer_norm_gradient(p: &LayerNormParams, b: &Backward) -> Result<()> {
    let axis = resolve_axis(p.axis, b.input(0).shape().len())?;
    let kernel = Kernel::new("_backward_LayerNorm", move |call| {
        let (of_affine, inputs) =
            ([1, 2].map(|i| &call.outputs[i]), std::array::from_fn(|i| &call.inputs[i]));
        call.outputs[0].layer_norm_gradient(of_affine, axis, inputs)
    });
    let epsilon = f64::from(p.eps);
    let kernel = kernel.composed_as(move |inputs| {
        let [head, x, gamma] = [0, 1, 2].map(|input| inputs[input].widened());
        let (mut kept, mut along_axis) = (x.shape(), Shape::from_elem(1, x.shape().len()));
        std::mem::swap(&mut kept[axis], &mut along_axis[axis]);
        let (standard, of_x) =
            standardized_and_gradient(x, head * gamma.reshape(&along_axis), &kept, epsilon);
        vec![of_x, (head * standard).sum_to(&along_axis), head.sum_to(&along_axis)]
    });
    let inputs = [b.head(0), b.input(0), b.input(1), b.output(1), b.output(2)];
    let outputs = (0..3).map(|input| b.input(input).signature()).collect();
    let gradients = b.run_many(kernel.output_order(OutputOrder::LikeInputs), &inputs, outputs);
    gradients.into_iter().enumerate().for_each(|(input, gradient)| b.set(input, gradient));
    Ok(())
}

fn instance_norm_shapes(
    _: &InstanceNormParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = data_dims(inputs, outputs, 3)? else { return Ok(()) };
    merge_all(&mut inputs[1..], &dims[1..2])?;
    merge_all(&mut outputs[1..], &dims[..2])
}

fn instance_norm(p: &InstanceNormParams, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let [gamma, beta] = [1, 2].map(|input| call.inputs[input].along_axis(1, x.rank()));
    let statistic = || x.scratch(&first_axes(x.shape(), 2), x.dtype().compute_type());
    let (mean, variance, scale) = (statistic()?, statistic()?, statistic()?);
    mean.moments(&variance, x)?;
    store_statistics(call, &[&mean, &variance])?;
    scale.zip(Binary::Add, &variance, &scale.constant(p.eps)?)?;
    scale.map(Unary::Sqrt, &scale)?;
    scale.zip(Binary::Div, &gamma, &scale)?;
    call.outputs[0]
        .rescale(x, Rescaling { centre: &mean, scale: &scale, shift: &beta, rectify: false })
}

fn instance_norm_gradient(p: &InstanceNormParams, b: &Backward) -> Result<()> {
    let shape = b.input(0).shape();
    let inverse_deviation = (b.output(2).widened() + f64::from(p.eps)).map(Unary::Rsqrt);
    Standardizing::new(
        "_backward_InstanceNorm",
        shape.clone(),
        1,
        first_axes(&shape, 2),
        p.eps.into(),
    )
    .set_gradients(b, b.head(0), b.output(1), inverse_deviation)
}

/// The shape with its channels split into groups.
fn in_groups(p: &GroupNormParams, shape: &[usize]) -> Shape {
    let (mut grouped, groups) = (Shape::from(shape), p.num_groups as usize);
    grouped[1] /= groups;
    grouped.insert(1, groups);
    grouped
}

fn group_norm_shapes(
    p: &GroupNormParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let groups = i64::from(p.num_groups);
    ensure!(groups > 0, "num_groups must be positive, not {groups}");
    let Some(dims) = data_dims(inputs, outputs, 3)? else { return Ok(()) };
    let divides = dims[1] == UNKNOWN || dims[1] % groups == 0;
    ensure!(divides, "{} channels cannot be divided into {groups} groups", dims[1]);
    merge_all(&mut inputs[1..], &[groups])?;
    merge_all(&mut outputs[1..], &[dims[0], groups])
}

fn group_norm(p: &GroupNormParams, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let grouped = in_groups(p, x.shape());
    // Splitting one axis is a view, whatever the strides.
    let (out, x) = (call.outputs[0].reshape(&grouped)?, x.reshape(&grouped)?);
    let [mean, deviation] = x.mean_and_deviation(&first_axes(&grouped, 2), p.eps.into())?;
    store_statistics(call, &[&mean, &deviation])?;
    let [gamma, beta] = [1, 2].map(|input| call.inputs[input].along_axis(1, x.rank()));
    // One scale for each channel gives channels-last data whole rows to work on.
    let scale = x.scratch(&first_axes(&grouped, 3), mean.dtype())?;
    scale.zip(Binary::Div, &gamma, &deviation)?;
    out.rescale(&x, Rescaling { centre: &mean, scale: &scale, shift: &beta, rectify: false })
}

fn group_norm_gradient(p: &GroupNormParams, b: &Backward) -> Result<()> {
    let grouped = in_groups(p, &b.input(0).shape());
    let (kept, resolution) = (first_axes(&grouped, 2), first_axes(&grouped, 3));
    Standardizing {
        resolution,
        ..Standardizing::new("_backward_GroupNorm", grouped, 1, kept, p.eps.into())
    }
    .set_gradients(b, b.head(0), b.output(1), b.output(2).widened().map(Unary::Reciprocal))
}

fn l2_shapes(
    p: &L2Params,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let least_rank = if p.mode == L2Mode::Instance { 1 } else { 3 };
    let Some(mut dims) = data_dims(inputs, outputs, least_rank)? else { return Ok(()) };
    match p.mode {
        L2Mode::Instance => dims.truncate(1),
        L2Mode::Spatial => dims.truncate(2),
        L2Mode::Channel => dims[1] = 1,
    }
    outputs[1].merge(&dims)
}

fn norm_shape(p: &L2Params, data: &[usize]) -> Shape {
    match p.mode {
        L2Mode::Instance => first_axes(data, 1),
        L2Mode::Spatial => first_axes(data, 2),
        L2Mode::Channel => [&[data[0], 1], &data[2..]].concat().into(),
    }
}

fn l2_normalization(p: &L2Params, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let scale = x.scratch(&norm_shape(p, x.shape()), x.dtype().compute_type())?;
    scale.reduce(Fold::SumOfSquares, x)?;
    scale.zip(Binary::Add, &scale, &scale.constant(p.eps)?)?;
    scale.map(Unary::Sqrt, &scale)?;
    store_statistics(call, &[&scale])?;
    scale.map(Unary::Reciprocal, &scale)?;
    let zero = &scale.constant(0.0)?;
    call.outputs[0]
        .rescale(x, Rescaling { centre: zero, scale: &scale, shift: zero, rectify: false })
}

fn l2_gradient(p: &L2Params, b: &Backward) -> Result<()> {
    let (kept, epsilon) = (norm_shape(p, &b.input(0).shape()), f64::from(p.eps));
    let own = kept.clone();
    let norm = b.output(1).following_from(b.input(0), move |x| {
        (x.widened().map(Unary::Square).sum_to(&own) + epsilon).map(Unary::Sqrt)
    });
    let [head, y, norm] = [b.head(0), b.output(0), norm].map(Term::widened);
    b.set(0, (head - y * (head * y).sum_to(&kept)) / norm.reshape(&kept));
    Ok(())
}

fn lrn_shapes(
    p: &LrnParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.nsize % 2 == 1, "nsize must be odd, not {}", p.nsize);
    infer::unify(inputs, outputs)?;
    infer::with_rank(&inputs[0], 4, "data").map(drop)
}

fn lrn(p: &LrnParams, call: &Call) -> Result<()> {
    let reach = p.nsize as usize / 2;
    let (weight, bias) = (f64::from(p.alpha) / f64::from(p.nsize), p.knorm.into());
    call.outputs.iter().zip([Some(p.beta.into()), None]).try_for_each(|(out, exponent)| {
        out.local_response(LocalResponse { reach, weight, bias, exponent }, &call.inputs[0])
    })
}

/// The sum over each element's window of channels.
fn nearby(term: Term, nsize: u32) -> Term {
    // The windows are symmetric, so the map is its own transpose.
    let add_up =
        move |out: &Tensor, x: &[Tensor]| out.sum_nearby_channels(nsize as usize / 2, &x[0]);
    term.linear("_backward_LRN", &[], &term.shape(), add_up, add_up)
}

fn lrn_gradient(p: &LrnParams, b: &Backward) -> Result<()> {
    let (nsize, weight, bias) =
        (p.nsize, f64::from(p.alpha) / f64::from(p.nsize), f64::from(p.knorm));
    let energy = b.output(1).following_from(b.input(0), move |x| {
        nearby(x.widened().map(Unary::Square), nsize) * weight + bias
    });
    let [head, x, energy] = [b.head(0), b.input(0), energy].map(Term::widened);
    let (shape, beta) = (x.shape(), f64::from(p.beta));
    if shape.contains(&0) {
        return Ok(());
    }
    let root = energy.map(Unary::Rsqrt);
    // Nearly every network has this exponent, and square roots vectorise.
    let factor = if beta == 0.75 {
        root * root.map(Unary::Sqrt)
    } else {
        energy.zip(Binary::Power, x.constant(-beta))
    };
    let direct = head * factor;
    b.set(0, direct - x * nearby(direct * x / energy, nsize) * (2.0 * beta * weight));
    Ok(())
}

fn layer<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about)
        .output_order(OutputOrder::LikeInputs)
        .types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(2))
}

pub fn ops() -> Vec<OpDef> {
    const AFFINE: &[&str] = &["data", "gamma", "beta"];
    vec![
        layer::<LayerNormParams>(
            "LayerNorm",
            "Standardises along one axis, then multiplies by gamma and adds beta along it.",
        )
        .aliases(&["_npx_layer_norm"])
        .inputs(AFFINE)
        .outputs(&["output", "mean", "std"], |p| visible_outputs(p.output_mean_var))
        .shapes(layer_norm_shapes)
        .gradient(layer_norm_gradient).compute(layer_norm),
        layer(
            "InstanceNorm",
            "Standardises each channel of each sample, then multiplies by gamma and adds beta.",
        )
        .inputs(AFFINE)
        .outputs(&["output", "mean", "var"], |_| 1)
        .shapes(instance_norm_shapes)
        .gradient(instance_norm_gradient).compute(instance_norm),
        layer::<GroupNormParams>(
            "GroupNorm",
            "Standardises each sample's groups of channels, then multiplies by gamma and adds beta.",
        )
        .inputs(AFFINE)
        .outputs(&["output", "mean", "std"], |p| visible_outputs(p.output_mean_var))
        .shapes(group_norm_shapes)
        .gradient(group_norm_gradient).compute(group_norm),
        layer("L2Normalization", "Divides by sqrt(sum of squares + eps).")
            .outputs(&["output", "norm"], |_| 1)
            .shapes(l2_shapes)
            .gradient(l2_gradient).compute(l2_normalization),
        layer(
            "LRN",
            "Divides by (knorm + alpha * s / nsize) ^ beta, where s is the sum of squares over the \
             nsize nearest channels.",
        ).inputs(&["data"])
        .outputs(&["output", "tmp_norm"], |_| 1)
        .shapes(lrn_shapes)
        .gradient(lrn_gradient).compute(lrn),
    ]
}
