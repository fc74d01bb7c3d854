//! The classic samplers. Each distribution has three: with numbers for parameters and a shape, with
//! numbers and an array to imitate, and with arrays of parameters.

use super::drawing;
use super::laws::Domain::{self, Any, NotNegative, Positive, PositiveProbability};
use super::laws::{Law, Parameter};
use crate::base::ErrorKind;
use crate::base::params::Params;
use crate::base::room::CollectLarge;
use crate::ops::creation::merge_shape_parameter;
use crate::ops::index::gather_runs;
use crate::ops::prelude::*;
use rand_distr::{Distribution, Uniform};

choices! {
    enum FloatType { Unset = "None", F16 = "float16", F32 = "float32", F64 = "float64" }
}

choices! {
    enum IntegerType { Unset = "None", I32 = "int32", I64 = "int64" }
}

params! {
    struct SampleParams {
        /// The shape to draw from each distribution.
        shape: Tuple = "[]",
        /// The dtype of the result. With None it is inferred, or else float32.
        dtype: FloatType = "None",
    }
}

params! {
    struct RandintParams {
        /// The smallest possible value.
        low: i64,
        /// The bound that all values lie below.
        high: i64,
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result. With None it is inferred, or else int32.
        dtype: IntegerType = "None",
    }
}

impl FloatType {
    fn infer(self, output: &mut Option<DType>) -> Result<()> {
        let dtype = match self {
            Self::Unset => output.unwrap_or(DType::F32),
            Self::F16 => DType::F16,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        };
        infer::require_float(Some(dtype))?;
        infer::set_type(output, dtype)
    }
}

impl IntegerType {
    fn infer(self, output: &mut Option<DType>) -> Result<()> {
        let dtype = match self {
            Self::Unset => output.filter(|&dtype| dtype == DType::I64).unwrap_or(DType::I32),
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
        };
        infer::set_type(output, dtype)
    }
}

/// A distribution, and the name and domain of each of its parameters.
#[derive(Clone, Copy)]
struct Checked(Law, &'static [(&'static str, Domain)]);

impl Checked {
    fn fill(self, call: &Call, parameters: &[Parameter]) -> Result<()> {
        let Self(law, domains) = self;
        for ((name, domain), parameter) in domains.iter().zip(parameters) {
            domain.check(name, parameter, ErrorKind::General)?;
        }
        if let (Law::Uniform, [Parameter::Number(low), Parameter::Number(high)]) = (law, parameters)
        {
            ensure!(low <= high, "low must not exceed high, but they are {low} and {high}");
        }
        law.fill(call, &call.outputs[0], parameters)
    }
}

/// The two operators whose parameters are numbers: `$name`, and `$name` with `_like`.
macro_rules! from_numbers {
    ($name:literal, $aliases:expr, $law:ident, $about:literal,
     $($(#[doc = $help:literal])+ $field:ident: $type:ty = $default:literal in $domain:ident,)+) => {{
        params! {
            struct Shaped {
                $($(#[doc = $help])+ $field: $type = $default,)+
                /// The shape of the result.
                shape: Tuple = "None",
                /// The context of the result, such as cpu(0). Only imperative calls use it.
                ctx: String = "",
                /// The dtype of the result. With None it is inferred, or else float32.
                dtype: FloatType = "None",
            }
        }
        params! {
            struct Like {
                $($(#[doc = $help])+ $field: $type = $default,)+
            }
        }
        let checked = Checked(Law::$law, &[$((stringify!($field), $domain)),+]);
        [
            drawing::<Shaped>($name, concat!("Draws from ", $about, "."))
                .aliases($aliases)
                .inputs(&[])
                .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
                .types(|p, _, outputs| p.dtype.infer(&mut outputs[0]))
                .compute(move |p, call| checked.fill(call, &[$(Parameter::Number(p.$field.into())),+])),
            imitating::<Like>(concat!($name, "_like"), concat!("Draws from ", $about, ", shaped as the input."))
                .compute(move |p, call| checked.fill(call, &[$(Parameter::Number(p.$field.into())),+])),
        ]
    }};
}

fn imitating<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    drawing(name, about).types(infer::same_float_type).zero_gradient()
}

fn with_numbers() -> [[OpDef; 2]; 7] {
    [
        from_numbers! {
            "_random_uniform", &["uniform", "random_uniform"], Uniform, "a uniform distribution",
            /// The smallest possible value.
            low: f32 = "0" in Any,
            /// The bound that all values lie below.
            high: f32 = "1" in Any,
        },
        from_numbers! {
            "_random_normal", &["normal", "random_normal"], Normal, "a normal distribution",
            /// The mean.
            loc: f32 = "0" in Any,
            /// The standard deviation.
            scale: f32 = "1" in Positive,
        },
        from_numbers! {
            "_random_gamma", &["random_gamma"], Gamma, "a gamma distribution",
            /// The shape of the distribution.
            alpha: f32 = "1" in Positive,
            /// The scale.
            beta: f32 = "1" in Positive,
        },
        from_numbers! {
            "_random_exponential", &["random_exponential"], ExponentialByRate,
            "an exponential distribution",
            /// The rate.
            lam: f32 = "1" in Positive,
        },
        from_numbers! {
            "_random_poisson", &["random_poisson"], Poisson, "a Poisson distribution",
            /// The mean.
            lam: f32 = "1" in NotNegative,
        },
        from_numbers! {
            "_random_negative_binomial", &["random_negative_binomial"], NegativeBinomial,
            "the number of failures before k successes",
            /// The number of successes.
            k: i32 = "1" in NotNegative,
            /// The probability of a success.
            p: f32 = "1" in PositiveProbability,
        },
        from_numbers! {
            "_random_generalized_negative_binomial", &["random_generalized_negative_binomial"],
            GeneralizedNegativeBinomial, "a negative binomial distribution with a given mean",
            /// The mean.
            mu: f32 = "1" in NotNegative,
            /// The dispersion: the variance is mu + alpha mu².
            alpha: f32 = "1" in NotNegative,
        },
    ]
}

fn sample_shapes(
    p: &SampleParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.shape.iter().all(|&extent| extent > 0), "invalid shape {}", show(&p.shape));
    if let Some(dims) = outputs[0].dims() {
        inputs[0].merge(&dims[..dims.len().saturating_sub(p.shape.len())])?;
    }
    infer::unify(inputs, &mut [])?;
    inputs[0].dims().map_or(Ok(()), |dims| outputs[0].merge(&[&dims, &*p.shape].concat()))
}

/// Each element of the inputs describes one distribution.
fn with_arrays(name: &'static str, checked: Checked) -> OpDef {
    let inputs: Vec<_> = checked.1.iter().map(|(name, _)| *name).collect();
    drawing::<SampleParams>(name, "Draws from one distribution per element of the inputs.")
        .aliases(&[&name[1..]])
        .inputs(&inputs)
        .shapes(sample_shapes)
        .types(|p, inputs, outputs| {
            infer::unify_types(inputs, &mut [])?;
            p.dtype.infer(&mut outputs[0])
        })
        .zero_gradient()
        .compute(move |p, call| {
            let padded =
                |x: &Tensor| p.shape.iter().fold(x.clone(), |x, _| x.insert_axis(x.rank()));
            let parameters: Vec<_> = call.inputs.iter().map(padded).map(Parameter::Array).collect();
            checked.fill(call, &parameters)
        })
}

const WITH_ARRAYS: [(&str, Checked); 7] = [
    ("_sample_uniform", Checked(Law::Uniform, &[("low", Any), ("high", Any)])),
    ("_sample_normal", Checked(Law::Normal, &[("mu", Any), ("sigma", Any)])),
    ("_sample_gamma", Checked(Law::Gamma, &[("alpha", NotNegative), ("beta", Any)])),
    ("_sample_exponential", Checked(Law::ExponentialByRate, &[("lam", NotNegative)])),
    ("_sample_poisson", Checked(Law::Poisson, &[("lam", Any)])),
    (
        "_sample_negative_binomial",
        Checked(Law::NegativeBinomial, &[("k", NotNegative), ("p", PositiveProbability)]),
    ),
    (
        "_sample_generalized_negative_binomial",
        Checked(Law::GeneralizedNegativeBinomial, &[("mu", NotNegative), ("alpha", NotNegative)]),
    ),
];

fn randint(p: &RandintParams, call: &Call) -> Result<()> {
    let (low, high) = (p.low, p.high);
    let range = Uniform::new(low, high)
        .map_err(|_| error!("low must be below high, but they are {low} and {high}"))?;
    if call.outputs[0].dtype() == DType::I64 {
        return call.outputs[0].draw(call.random, |generator, _| range.sample(generator));
    }
    let fits = i32::try_from(low).is_ok() && i32::try_from(high - 1).is_ok();
    ensure!(fits, "the range from {low} to {high} does not fit int32");
    call.outputs[0].draw(call.random, |generator, _| range.sample(generator) as i32)
}

fn shuffle(_: &(), call: &Call) -> Result<()> {
    let (input, mut generator) = (&call.inputs[0], call.random.block(0));
    let mut rows: Vec<usize> = (0..input.shape().first().copied().unwrap_or(1)).collect_large();
    for last in 1..rows.len() {
        let earlier = Uniform::new_inclusive(0, last).expect("the range holds 0");
        rows.swap(last, earlier.sample(&mut generator));
    }
    gather_runs(&call.outputs[0], input, input.len() / rows.len(), &rows)
}

pub fn ops() -> Vec<OpDef> {
    let mut ops = vec![
        drawing::<RandintParams>("_random_randint", "Draws integers, each as likely as another.")
            .aliases(&["random_randint", "_npi_random_randint"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| p.dtype.infer(&mut outputs[0]))
            .compute(randint),
        drawing("_shuffle", "The array with its first axis in a random order.")
            .aliases(&["shuffle", "_npi_shuffle"])
            .compute(shuffle),
    ];
    ops.extend(with_numbers().into_iter().flatten());
    ops.extend(WITH_ARRAYS.map(|(name, checked)| with_arrays(name, checked)));
    ops
}
