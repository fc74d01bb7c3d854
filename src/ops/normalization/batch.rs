//! BatchNorm and its variants, whose statistics span the batch.

use super::gradient::Standardizing;
use super::{data_dims, merge_all, store_statistics, visible_outputs};
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::{BatchNorm, OpInstance, SharedBatch};
use crate::tensor::normalize::Rescaling;

params! {
    pub struct BatchNormParams {
        /// Added to the variance.
        eps: f64 = "0.0010000000474974513",
        /// The share of the moving statistics that a training step keeps.
        momentum: f32 = "0.899999976",
        /// Take gamma to be 1.
        fix_gamma: bool = "1",
        /// Use the moving statistics in training too.
        use_global_stats: bool = "0",
        /// Also return the mean, and 1 / sqrt(variance + eps).
        output_mean_var: bool = "0",
        /// The axis of the channels.
        axis: i32 = "1",
        /// Has no effect.
        cudnn_off: bool = "0",
        /// The smallest result seen in calibration. Only quantization uses it.
        min_calib_range: Option<f32> = "None",
        /// The largest result seen in calibration. Only quantization uses it.
        max_calib_range: Option<f32> = "None",
    }
}

params! {
    struct OldParams {
        /// Added to the variance.
        eps: f32 = "0.00100000005",
        /// The share of the moving statistics that a training step keeps.
        momentum: f32 = "0.899999976",
        /// Take gamma to be 1.
        fix_gamma: bool = "1",
        /// Use the moving statistics in training too.
        use_global_stats: bool = "0",
        /// Also return the mean and the variance.
        output_mean_var: bool = "0",
    }
}

params! {
    struct SyncParams {
        /// Added to the variance.
        eps: f32 = "0.00100000005",
        /// The share of the moving statistics that a training step keeps.
        momentum: f32 = "0.899999976",
        /// Take gamma to be 1.
        fix_gamma: bool = "1",
        /// Use the moving statistics in training too.
        use_global_stats: bool = "0",
        /// Also return the mean and the variance.
        output_mean_var: bool = "0",
        /// The number of devices that share a batch.
        ndev: i32 = "1",
        /// Names the layer across devices.
        key: String,
    }
}

/// What the variants have in common.
struct Settings {
    epsilon: f64,
    momentum: f64,
    fix_gamma: bool,
    use_global_stats: bool,
    output_mean_var: bool,
    axis: i32,
    /// Whether the output `var` is the variance, or else `1 / sqrt(variance + epsilon)`.
    returns_variance: bool,
    rectify: bool,
}

macro_rules! settings {
    ($p:ident) => {
        Settings {
            epsilon: $p.eps.into(),
            momentum: $p.momentum.into(),
            fix_gamma: $p.fix_gamma,
            use_global_stats: $p.use_global_stats,
            output_mean_var: $p.output_mean_var,
            axis: 1,
            returns_variance: true,
            rectify: false,
        }
    };
}

impl BatchNormParams {
    fn settings(&self) -> Settings {
        Settings { axis: self.axis, returns_variance: false, ..settings!(self) }
    }
}

impl OpInstance {
    /// For a layer that trains with the statistics of several devices: its name among them, and the
    /// steps that then run in place of `compute`.
    pub fn shared_batch(&self) -> Option<(&str, SharedBatch)> {
        let p = self.params::<SyncParams>().filter(|p| p.ndev > 1 && !p.use_global_stats)?;
        let (devices, epsilon) = (p.ndev as usize, p.eps.into());
        Some((&p.key, SharedBatch { devices, epsilon, fix_gamma: p.fix_gamma }))
    }
}

fn shapes(axis: i32, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let Some(dims) = data_dims(inputs, outputs, 1)? else { return Ok(()) };
    let channels = [dims[resolve_axis(axis, dims.len())?]];
    // Converted models give these as `(1, C, 1, 1)`, and slimmable ones give longer vectors.
    let is_enough = |shape: &PartialShape| {
        channels[0] > 0 && shape.known_dims().is_some_and(|dims| product(&dims) >= channels[0])
    };
    inputs[1..].iter_mut().filter(|x| !is_enough(x)).try_for_each(|x| x.merge(&channels))?;
    merge_all(&mut outputs[1..], &channels)
}

/// The vectors of 16-bit data are float32.
fn types<P>(p: &P, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    infer::same_float_type(p, &mut inputs[..1], &mut outputs[..1])?;
    let Some(dtype) = inputs[0] else { return Ok(()) };
    let mut vectors = inputs[1..].iter_mut().chain(&mut outputs[1..]);
    vectors.try_for_each(|slot| infer::set_type(slot, dtype.compute_type()))
}

fn batch_norm(settings: &Settings, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let axis = resolve_axis(settings.axis, x.rank())?;
    let input = |index: usize| {
        call.inputs[index]
            .first_elements(&[x.shape()[axis]])
            .map(|all| all.along_axis(axis, x.rank()))
    };
    let (gamma, beta, mut mean, mut variance) = (input(1)?, input(2)?, input(3)?, input(4)?);
    let vector = || x.scratch(gamma.shape(), gamma.dtype());
    if call.training && !settings.use_global_stats && x.len() > 0 {
        let (batch_mean, batch_variance) = (vector()?, vector()?);
        batch_mean.moments(&batch_variance, x)?;
        (mean, variance) = (batch_mean, batch_variance);
    }
    let scale = vector()?;
    scale.zip(Binary::Add, &variance, &scale.constant(settings.epsilon)?)?;
    scale.map(Unary::Rsqrt, &scale)?;
    store_statistics(call, &[&mean, if settings.returns_variance { &variance } else { &scale }])?;
    if !settings.fix_gamma {
        scale.zip(Binary::Mul, &scale, &gamma)?;
    }
    let rectify = settings.rectify;
    call.outputs[0].rescale(x, Rescaling { centre: &mean, scale: &scale, shift: &beta, rectify })
}

fn lower(settings: &Settings, site: &Site) -> Option<Primitive> {
    let Settings { epsilon, fix_gamma, returns_variance, rectify, .. } = *settings;
    let axis = resolve_axis(settings.axis, site.shape().len()).ok()?;
    let measures = site.training && !settings.use_global_stats;
    let are_vectors = site.inputs[1..].iter().all(|input| input.shape[..] == [site.shape()[axis]]);
    let norm = BatchNorm { axis, epsilon, fix_gamma, measures, returns_variance, rectify };
    are_vectors.then_some(Primitive::BatchNorm(norm))
}

fn move_statistics(settings: &Settings) -> Option<Kernel> {
    let Settings { momentum, epsilon, returns_variance, use_global_stats, .. } = *settings;
    let kernel = Kernel::new("BatchNorm_statistics", move |call| {
        let [moving_mean, moving_variance, mean, spread] = call.inputs else { unreachable!() };
        let (means, variances) = (
            moving_mean.first_elements(&[mean.len()])?,
            moving_variance.first_elements(&[mean.len()])?,
        );
        let inputs = [&means, &variances, mean, spread];
        Tensor::compose(
            [&means, &variances],
            inputs,
            mean.dtype(),
            |[means, variances, mean, spread]| {
                let variance = match returns_variance {
                    true => spread,
                    false => (spread.map(Unary::Square).map(Unary::Reciprocal) - epsilon)
                        .map(Unary::Relu),
                };
                [(means, mean), (variances, variance)]
                    .map(|(old, new)| old * momentum + new * (1.0 - momentum))
            },
        )
    });
    (!use_global_stats).then_some(kernel)
}

fn gradient(settings: &Settings, b: &Backward) -> Result<()> {
    let shape = b.input(0).shape();
    let axis = resolve_axis(settings.axis, shape.len())?;
    let mut kept = Shape::from_elem(1, shape.len());
    kept[axis] = shape[axis];
    let head = if settings.rectify { b.head(0).where_positive(b.output(0)) } else { b.head(0) };
    let inverse_deviation = match settings.returns_variance {
        true => (b.output(2) + settings.epsilon).map(Unary::Rsqrt),
        false => b.output(2),
    };
    let layer = Standardizing {
        has_own_statistics: b.training && !settings.use_global_stats,
        fix_gamma: settings.fix_gamma,
        ..Standardizing::new("_backward_BatchNorm", shape, axis, kept, settings.epsilon)
    };
    layer.set_gradients(b, head, b.output(1), inverse_deviation)
}

fn variant<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about).inputs(&["data", "gamma", "beta", "moving_mean", "moving_var"])
}

fn declare<P: Params>(op: Op<P>, settings: fn(&P) -> Settings) -> OpDef {
    op.outputs(&["output", "mean", "var"], move |p| visible_outputs(settings(p).output_mean_var))
        .keeps_statistics(&[3, 4], move |p| move_statistics(&settings(p)))
        .in_place(&[0])
        .output_order(OutputOrder::LikeInputs)
        .input_init(|_, input| match input {
            3 => Some(r#"["zero", {}]"#),
            4 => Some(r#"["one", {}]"#),
            _ => None,
        })
        .lower(move |p, site| lower(&settings(p), site))
        .shapes(move |p, inputs, outputs| shapes(settings(p).axis, inputs, outputs))
        .types(types)
        .gradient(move |p, b| gradient(&settings(p), b))
        .compute(move |p, call| batch_norm(&settings(p), call))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        declare(
            variant(
                "BatchNorm",
                "Standardises each channel, by the batch's statistics in training and by moving \
                 averages of them otherwise, then multiplies by gamma and adds beta.",
            )
            .aliases(&["_npx_batch_norm"]),
            BatchNormParams::settings,
        ),
        declare(
            variant("_contrib_BatchNormWithReLU", "BatchNorm, then relu."),
            |p: &BatchNormParams| Settings { rectify: true, ..p.settings() },
        ),
        declare(
            variant("BatchNorm_v1", "An older BatchNorm, with the channels on axis 1.")
                .advertise("moving_mean", None)
                .advertise("moving_var", None),
            |p: &OldParams| settings!(p),
        ),
        declare(
            variant("_contrib_SyncBatchNorm", "BatchNorm for a batch that devices share."),
            |p: &SyncParams| settings!(p),
        ),
    ]
}
