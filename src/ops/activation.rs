//! Activation functions that take parameters.

use super::prelude::*;
use crate::base::params::Params;

choices! {
    pub enum Activation {
        Relu = "relu", Sigmoid = "sigmoid", Softrelu = "softrelu", Softsign = "softsign", Tanh = "tanh",
    }
}

params! {
    pub struct ActivationParams {
        /// The function.
        act_type: Activation,
    }
}

choices! {
    enum Leak { Elu = "elu", Gelu = "gelu", Leaky = "leaky", Prelu = "prelu", Rrelu = "rrelu", Selu = "selu" }
}

params! {
    struct LeakyParams {
        /// The function.
        act_type: Leak = "leaky",
        /// The factor of the negative side, for leaky and elu.
        slope: f32 = "0.25",
        /// The smallest random slope, for rrelu.
        lower_bound: f32 = "0.125",
        /// The largest random slope, for rrelu.
        upper_bound: f32 = "0.333999991",
    }
}

params! {
    struct ClipParams {
        /// The smallest result.
        a_min: f32,
        /// The largest result.
        a_max: f32,
    }
}

params! {
    struct HardSigmoidParams {
        /// The slope.
        alpha: f32 = "0.200000003",
        /// The value at zero.
        beta: f32 = "0.5",
    }
}

params! {
    struct SmoothL1Params {
        /// Sigma. The loss is quadratic where abs(x) < 1 / sigma^2.
        scalar: f32 = "1",
    }
}

/// An operator that applies one function to each element.
pub fn of_one_array<P: Params>(
    op: Op<P>,
    function: impl Fn(&P) -> Unary + Copy + Send + Sync + 'static,
) -> OpDef {
    op.elementwise()
        .lower(move |p, _| Some(Primitive::Map(Formula::unary(function(p)))))
        .gradient(move |p, b| b.set_for_unary(function(p)))
        .compute(move |p, call| call.outputs[0].map(function(p), &call.inputs[0]))
}

impl LeakyParams {
    /// `None` where the slope is an array.
    fn function(&self) -> Option<Unary> {
        match self.act_type {
            Leak::Elu => Some(Unary::Elu(self.slope)),
            Leak::Gelu => Some(Unary::Gelu),
            Leak::Leaky => Some(Unary::LeakyRelu(self.slope)),
            Leak::Selu => Some(Unary::Selu),
            Leak::Prelu | Leak::Rrelu => None,
        }
    }
}

fn leaky_shapes(
    _: &LeakyParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (data, gamma) = inputs.split_at_mut(1);
    infer::unify(data, outputs)?;
    let (Some(dims), [gamma]) = (data[0].dims(), gamma) else { return Ok(()) };
    if gamma.rank().is_none() || gamma.rank() == Some(1) && !gamma.is_known() && dims.len() > 1 {
        gamma.merge(&[dims.get(1).copied().unwrap_or(1)])?;
    }
    if let (Some(data), Some(gamma)) = (data[0].to_shape(), gamma.to_shape()) {
        let slopes = crate::base::Layout::plain(&slope_shape(&gamma, &data));
        slopes.broadcast_to(&data).map_err(|error| error.within("gamma does not fit the data"))?;
    }
    Ok(())
}

/// A vector of slopes lies along the channels, or along the batch if it fits only that. Any other
/// shape starts at axis 0.
fn slope_shape(gamma: &[usize], data: &[usize]) -> Shape {
    let mut shape = Shape::from(gamma);
    if matches!((gamma, data), ([slopes], [_, channels, ..]) if slopes == channels) {
        shape.insert(0, 1);
    }
    shape.resize(data.len().max(shape.len()), 1);
    shape
}

fn leaky(p: &LeakyParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    if let Some(function) = p.function() {
        return out.map(function, x);
    }
    let slopes = match call.inputs.get(1) {
        Some(gamma) => gamma.reshape(&slope_shape(gamma.shape(), x.shape()))?,
        None if call.training => random_slopes(p, call)?,
        None => x.constant((p.lower_bound + p.upper_bound) / 2.0)?,
    };
    if let Some(mask) = call.outputs.get(1) {
        mask.assign(&slopes)?;
    }
    out.zip(Binary::Prelu, x, &slopes)
}

fn lower_leaky(p: &LeakyParams, site: &Site) -> Option<Primitive> {
    let Some(gamma) = site.inputs.get(1) else {
        return p.function().map(Formula::unary).map(Primitive::Map);
    };
    let slopes = slope_shape(&gamma.shape, site.shape());
    Some(Primitive::MapWithLastAs(Formula::binary(Binary::Prelu), slopes))
}

fn leaky_gradient(p: &LeakyParams, b: &Backward) -> Result<()> {
    if let Some(function) = p.function() {
        return b.set_for_unary(function);
    }
    let (head, x) = (b.head(0), b.input(0));
    let slopes = match p.act_type {
        Leak::Prelu => b.input(1).reshape(&slope_shape(&b.input(1).shape(), &x.shape())),
        _ => b.output(1),
    };
    let leaked = head.where_positive(x.zip(Binary::LesserEqual, x.constant(0.0)));
    b.set(0, head.where_positive(x) + leaked * slopes);
    if b.wants(1) {
        b.set(1, (leaked * x).sum_to(&slopes.shape()).reshape(&b.input(1).shape()));
    }
    Ok(())
}

fn random_slopes(p: &LeakyParams, call: &Call) -> Result<Tensor> {
    let slopes = call.inputs[0].scratch(call.inputs[0].shape(), call.inputs[0].dtype())?;
    slopes.draw_uniform(call.random, p.lower_bound.into(), p.upper_bound.into())?;
    Ok(slopes)
}

pub fn ops() -> Vec<OpDef> {
    let activation = Op::<ActivationParams>::new("Activation", "Applies an activation function.")
        .aliases(&["_npx_activation"])
        .types(infer::same_float_type);
    let clip = Op::<ClipParams>::new("clip", "Limits each element to a range.")
        .aliases(&["_npi_clip", "_sparse_clip"]);
    let hard_sigmoid =
        Op::<HardSigmoidParams>::new("hard_sigmoid", "clip(alpha * x + beta, 0, 1).");
    let smooth_l1 = Op::<SmoothL1Params>::new("smooth_l1", "The Huber loss of each element.")
        .aliases(&["_npx_smooth_l1"])
        .advertise("scalar", Some("float"));
    vec![
        of_one_array(activation, |p| match p.act_type {
            Activation::Relu => Unary::Relu,
            Activation::Sigmoid => Unary::Sigmoid,
            Activation::Softrelu => Unary::Softrelu,
            Activation::Softsign => Unary::Softsign,
            Activation::Tanh => Unary::Tanh,
        }),
        of_one_array(clip, |p| Unary::Clip(p.a_min, p.a_max)),
        of_one_array(hard_sigmoid, |p| Unary::HardSigmoid(p.alpha, p.beta)),
        of_one_array(smooth_l1, |p| Unary::SmoothL1(p.scalar)),
        Op::<LeakyParams>::new(
            "LeakyReLU",
            "Applies an activation that lets negative values through.",
        )
        .aliases(&["_npx_leaky_relu"])
        .inputs(&["data", "gamma"])
        .input_count(|p| 1 + usize::from(p.act_type == Leak::Prelu))
        .outputs(&["output", "mask"], |_| 1)
        .output_count(|p| 1 + usize::from(p.act_type == Leak::Rrelu))
        .input_init(|_, input| (input == 1).then_some(r#"["Constant", {"value": 0.25}]"#))
        .elementwise()
        .random_if(|p, training| training && p.act_type == Leak::Rrelu)
        .shapes(leaky_shapes)
        .types(infer::same_float_type)
        .lower(lower_leaky)
        .gradient(leaky_gradient)
        .compute(leaky),
    ]
}
