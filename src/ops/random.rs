//! Operators that draw random numbers.

use super::creation::merge_shape_parameter;
use super::index::gather_runs;
use super::prelude::*;
use crate::base::params::Params;
use crate::engine::parallel_chunks;
use rand_chacha::ChaCha8Rng;
use rand_core::Rng;
use rand_distr::{Distribution, StandardNormal, Uniform};

choices! {
    enum FloatType { Unset = "None", F16 = "float16", F32 = "float32", F64 = "float64" }
}

choices! {
    enum IntegerType { Unset = "None", I32 = "int32", I64 = "int64" }
}

params! {
    struct UniformParams {
        /// The smallest possible value.
        low: f32 = "0",
        /// The bound that all values lie below.
        high: f32 = "1",
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result. With None it is inferred, or else float32.
        dtype: FloatType = "None",
    }
}

params! {
    struct NormalParams {
        /// The mean.
        loc: f32 = "0",
        /// The standard deviation.
        scale: f32 = "1",
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result. With None it is inferred, or else float32.
        dtype: FloatType = "None",
    }
}

params! {
    struct UniformLikeParams {
        /// The smallest possible value.
        low: f32 = "0",
        /// The bound that all values lie below.
        high: f32 = "1",
    }
}

params! {
    struct NormalLikeParams {
        /// The mean.
        loc: f32 = "0",
        /// The standard deviation.
        scale: f32 = "1",
    }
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

/// So many consecutive elements share a generator. Changing it changes what every seed gives.
const BLOCK_LEN: usize = 4096;
const DRAW_COST: usize = 8;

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

/// Sets each element of the output to `draw(generator, its number)`.
fn fill<T: Element>(call: &Call, draw: impl Fn(&mut ChaCha8Rng, usize) -> T + Sync) -> Result<()> {
    let stream = call.random;
    call.outputs[0].write(|out| {
        parallel_chunks(out, BLOCK_LEN, BLOCK_LEN * DRAW_COST, |block, out| {
            let mut generator = stream.block(block);
            for (i, value) in out.iter_mut().enumerate() {
                *value = draw(&mut generator, block * BLOCK_LEN + i);
            }
        });
        Ok(())
    })
}

/// Draws from `[low, high)`, where `bounds` gives both for each element.
fn fill_uniform(call: &Call, bounds: impl Fn(usize) -> (f64, f64) + Sync) -> Result<()> {
    let dtype = call.outputs[0].dtype();
    if dtype == DType::F64 {
        return fill(call, |generator, i| {
            let (low, high) = bounds(i);
            let unit = (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
            let value = low + unit * (high - low);
            if value == high { low } else { value }
        });
    }
    // Rounding to the output's precision can reach the bound that is excluded.
    let rounded = |value: f64| match dtype {
        DType::F16 => half::f16::from_f64(value).to_f32(),
        DType::BF16 => half::bf16::from_f64(value).to_f32(),
        _ => value as f32,
    };
    fill(call, |generator, i| {
        let (low, high) = bounds(i);
        let unit = f64::from(generator.next_u32()) / (1u64 << 32) as f64;
        let value = rounded(low + unit * (high - low));
        if value == rounded(high) { low as f32 } else { value }
    })
}

/// `moments` gives the mean and the standard deviation of each element.
fn fill_normal(call: &Call, moments: impl Fn(usize) -> (f64, f64) + Sync) -> Result<()> {
    let draw = |generator: &mut ChaCha8Rng, i| {
        let ((mean, deviation), unit): (_, f64) = (moments(i), StandardNormal.sample(generator));
        mean + unit * deviation
    };
    match call.outputs[0].dtype() {
        DType::F64 => fill(call, draw),
        _ => fill(call, |generator, i| draw(generator, i) as f32),
    }
}

fn uniform(call: &Call, low: f32, high: f32) -> Result<()> {
    ensure!(low <= high, "low must not exceed high, but they are {low} and {high}");
    fill_uniform(call, |_| (low.into(), high.into()))
}

fn normal(call: &Call, loc: f32, scale: f32) -> Result<()> {
    ensure!(scale > 0.0, "scale must be positive, not {scale}");
    fill_normal(call, |_| (loc.into(), scale.into()))
}

/// For each element of the output, its pair of parameters out of the two inputs.
fn parameter_pairs(call: &Call) -> Result<impl Fn(usize) -> (f64, f64) + Sync> {
    let [first, second] = [0, 1].map(|i| call.inputs[i].read::<f64>().map(|read| read.to_vec()));
    let (first, second) = (first?, second?);
    let draws = call.outputs[0].len() / first.len();
    Ok(move |i: usize| (first[i / draws], second[i / draws]))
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

fn randint(p: &RandintParams, call: &Call) -> Result<()> {
    let (low, high) = (p.low, p.high);
    let range = Uniform::new(low, high)
        .map_err(|_| error!("low must be below high, but they are {low} and {high}"))?;
    if call.outputs[0].dtype() == DType::I64 {
        return fill(call, |generator, _| range.sample(generator));
    }
    let fits = i32::try_from(low).is_ok() && i32::try_from(high - 1).is_ok();
    ensure!(fits, "the range from {low} to {high} does not fit int32");
    fill(call, |generator, _| range.sample(generator) as i32)
}

fn shuffle(_: &(), call: &Call) -> Result<()> {
    let (input, mut generator) = (&call.inputs[0], call.random.block(0));
    let mut rows: Vec<usize> = (0..input.shape().first().copied().unwrap_or(1)).collect();
    for last in 1..rows.len() {
        let earlier = Uniform::new_inclusive(0, last).expect("the range holds 0");
        rows.swap(last, earlier.sample(&mut generator));
    }
    gather_runs(&call.outputs[0], input, input.len() / rows.len(), &rows)
}

fn drawing<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about).random().cost(|_, outputs| outputs[0].len().saturating_mul(DRAW_COST))
}

/// Each element of the two inputs describes one distribution.
fn sampling(op: Op<SampleParams>) -> Op<SampleParams> {
    op.shapes(sample_shapes).types(|p, inputs, outputs| {
        infer::unify_types(inputs, &mut [])?;
        p.dtype.infer(&mut outputs[0])
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        drawing::<UniformParams>("_random_uniform", "Draws from a uniform distribution.")
            .aliases(&["uniform", "random_uniform"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| p.dtype.infer(&mut outputs[0]))
            .compute(|p, call| uniform(call, p.low, p.high)),
        drawing::<NormalParams>("_random_normal", "Draws from a normal distribution.")
            .aliases(&["normal", "random_normal"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| p.dtype.infer(&mut outputs[0]))
            .compute(|p, call| normal(call, p.loc, p.scale)),
        drawing::<RandintParams>("_random_randint", "Draws integers, each as likely as another.")
            .aliases(&["random_randint", "_npi_random_randint"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| p.dtype.infer(&mut outputs[0]))
            .compute(randint),
        drawing::<UniformLikeParams>("_random_uniform_like", "Uniform draws, shaped as the input.")
            .types(infer::same_float_type)
            .compute(|p, call| uniform(call, p.low, p.high)),
        drawing::<NormalLikeParams>("_random_normal_like", "Normal draws, shaped as the input.")
            .types(infer::same_float_type)
            .compute(|p, call| normal(call, p.loc, p.scale)),
        sampling(drawing("_sample_uniform", "Draws from one uniform distribution per element."))
            .aliases(&["sample_uniform"])
            .inputs(&["low", "high"])
            .compute(|_, call| fill_uniform(call, parameter_pairs(call)?)),
        sampling(drawing("_sample_normal", "Draws from one normal distribution per element."))
            .aliases(&["sample_normal"])
            .inputs(&["mu", "sigma"])
            .compute(|_, call| fill_normal(call, parameter_pairs(call)?)),
        drawing("_shuffle", "The array with its first axis in a random order.")
            .aliases(&["shuffle", "_npi_shuffle"])
            .compute(shuffle),
    ]
}
