//! Probability densities. The leading axes of the samples are those of the parameters.

use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use Unary::{Digamma, Log};
use libm::lgamma;

params! {
    struct DensityParams {
        /// Give the logarithm of the density.
        is_log: bool = "0",
    }
}

/// A family of distributions of numbers. With one parameter, `a` and `b` are the same.
struct Density {
    name: &'static str,
    inputs: &'static [&'static str],
    /// Of `x`, `a` and `b`.
    log: fn(f64, f64, f64) -> f64,
    /// The derivatives of `log` with respect to each input. That of a discrete sample is zero.
    slopes: for<'a> fn(Term<'a>, Term<'a>, Term<'a>) -> Vec<Term<'a>>,
}

const BLOCK_LEN: usize = 1024;
const ELEMENT_COST: usize = 32;

/// `x ln(y)`, which is zero if `x` is.
fn times_log(x: f64, y: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x * y.ln() }
}

fn negative_binomial(x: f64, k: f64, p: f64) -> f64 {
    lgamma(x + k) - lgamma(x + 1.0) - lgamma(k) + k * p.ln() + times_log(x, 1.0 - p)
}

fn negative_binomial_slopes<'a>(x: Term<'a>, k: Term<'a>, p: Term<'a>) -> Vec<Term<'a>> {
    vec![x.constant(0.0), (x + k).map(Digamma) - k.map(Digamma) + p.map(Log), k / p - x / (1.0 - p)]
}

const DENSITIES: &[Density] = &[
    // As in the original, a sample is taken to lie between the bounds.
    Density {
        name: "_random_pdf_uniform",
        inputs: &["sample", "low", "high"],
        log: |_, low, high| -(high - low).ln(),
        slopes: |x, low, high| vec![x.constant(0.0), 1.0 / (high - low), 1.0 / (low - high)],
    },
    Density {
        name: "_random_pdf_normal",
        inputs: &["sample", "mu", "sigma"],
        log: |x, mu, sigma| {
            -0.5 * ((x - mu) / sigma).powi(2) - (sigma * std::f64::consts::TAU.sqrt()).ln()
        },
        slopes: |x, mu, sigma| {
            let z = (x - mu) / sigma;
            vec![-z / sigma, z / sigma, (z * z - 1.0) / sigma]
        },
    },
    // Here beta is the rate, though the samplers take it as the scale.
    Density {
        name: "_random_pdf_gamma",
        inputs: &["sample", "alpha", "beta"],
        log: |x, alpha, beta| {
            alpha * beta.ln() + times_log(alpha - 1.0, x) - beta * x - lgamma(alpha)
        },
        slopes: |x, alpha, beta| {
            let of_alpha = beta.map(Log) + x.map(Log) - alpha.map(Digamma);
            vec![(alpha - 1.0) / x - beta, of_alpha, alpha / beta - x]
        },
    },
    Density {
        name: "_random_pdf_exponential",
        inputs: &["sample", "lam"],
        log: |x, rate, _| rate.ln() - rate * x,
        slopes: |x, rate, _| vec![-rate, 1.0 / rate - x],
    },
    Density {
        name: "_random_pdf_poisson",
        inputs: &["sample", "lam"],
        log: |x, mean, _| times_log(x, mean) - mean - lgamma(x + 1.0),
        slopes: |x, mean, _| vec![x.constant(0.0), x / mean - 1.0],
    },
    Density {
        name: "_random_pdf_negative_binomial",
        inputs: &["sample", "k", "p"],
        log: negative_binomial,
        slopes: negative_binomial_slopes,
    },
    Density {
        name: "_random_pdf_generalized_negative_binomial",
        inputs: &["sample", "mu", "alpha"],
        log: |x, mu, alpha| negative_binomial(x, alpha.recip(), (mu * alpha + 1.0).recip()),
        slopes: |x, mu, alpha| {
            let (k, p) = (1.0 / alpha, 1.0 / (mu * alpha + 1.0));
            let (by, excess) = (negative_binomial_slopes(x, k, p), (x - mu) * p);
            vec![by[0], excess / mu, (excess - by[1] * k) * k]
        },
    },
];

/// With `is_vector`, the last axis of the samples and of the parameters runs over one vector.
fn shapes(
    is_vector: bool,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[1..], &mut [])?;
    let Some(mut dims) = inputs[0].dims() else { return Ok(()) };
    if let Some(rank) = inputs[1].rank() {
        let fits = (usize::from(is_vector)..=dims.len()).contains(&rank);
        ensure!(fits, "parameters of shape {} do not fit samples of {}", inputs[1], inputs[0]);
        let mut leading = Dims::from(&dims[..rank]);
        if is_vector {
            leading[rank - 1] = dims[dims.len() - 1];
        }
        inputs[1..].iter_mut().try_for_each(|parameter| parameter.merge(&leading))?;
    }
    if is_vector && dims.pop().is_some() && dims.is_empty() {
        dims.push(1);
    }
    outputs[0].merge(&dims)
}

fn tabulate(p: &DensityParams, out: &Tensor, log: &(dyn Fn(usize) -> f64 + Sync)) -> Result<()> {
    out.write(|out: &mut [f64]| {
        parallel_chunks(out, BLOCK_LEN, BLOCK_LEN * ELEMENT_COST, |block, out| {
            for (value, i) in out.iter_mut().zip(block * BLOCK_LEN..) {
                *value = if p.is_log { log(i) } else { log(i).exp() };
            }
        });
        Ok(())
    })
}

/// The gradient of the density's logarithm.
fn head_of_log<'a>(p: &DensityParams, b: &'a Backward) -> Term<'a> {
    let head = if p.is_log { b.head(0) } else { b.head(0) * b.output(0) };
    head.cast(head.dtype().compute_type())
}

/// An input in the compute type, with axes inserted at `axis` until it has the samples' rank.
fn aligned(b: &Backward, input: usize, axis: usize) -> Term<'_> {
    let (term, mut shape) = (b.input(input), b.input(input).shape());
    let missing = b.input(0).shape().len() - shape.len();
    (0..missing).for_each(|_| shape.insert(axis, 1));
    term.reshape(&shape).cast(term.dtype().compute_type())
}

fn set_gradients(b: &Backward, inputs: &[Term], head: Term, slopes: &[Term]) {
    for (i, (input, &slope)) in inputs.iter().zip(slopes).enumerate() {
        b.set(i, (head * slope).sum_to(&input.shape()).reshape(&b.input(i).shape()));
    }
}

fn density_op(name: &'static str, inputs: &[&'static str], is_vector: bool) -> Op<DensityParams> {
    Op::new(name, "The density of each sample under the distribution of its leading axes.")
        .aliases(&[&name[1..]])
        .inputs(inputs)
        .shapes(move |_, inputs, outputs| shapes(is_vector, inputs, outputs))
        .types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(ELEMENT_COST))
}

fn of_numbers(density: &'static Density) -> OpDef {
    let last = density.inputs.len() - 1;
    density_op(density.name, density.inputs, false)
        .gradient(move |p, b| {
            let [x, first, second] = [0, 1, last].map(|i| aligned(b, i, b.input(1).shape().len()));
            let slopes = (density.slopes)(x, first, second);
            set_gradients(b, &[x, first, second], head_of_log(p, b), &slopes);
            Ok(())
        })
        .compute(move |p, call| {
            let [x, a, b] = [0, 1, last].map(|i| call.inputs[i].read::<f64>());
            let (x, a, b) = (&*x?, &*a?, &*b?);
            let run = x.len() / a.len();
            tabulate(p, &call.outputs[0], &|i| (density.log)(x[i], a[i / run], b[i / run]))
        })
}

fn dirichlet(p: &DensityParams, call: &Call) -> Result<()> {
    let classes = call.inputs[0].shape()[call.inputs[0].rank() - 1];
    ensure!(classes > 0, "a Dirichlet distribution needs at least one class");
    let (x, alpha) = (&*call.inputs[0].read::<f64>()?, &*call.inputs[1].read::<f64>()?);
    let run = x.len() / alpha.len();
    tabulate(p, &call.outputs[0], &|i| {
        let (x, alpha) = (&x[i * classes..][..classes], &alpha[i / run * classes..][..classes]);
        let parts =
            x.iter().zip(alpha).map(|(&x, &alpha)| times_log(alpha - 1.0, x) - lgamma(alpha));
        parts.sum::<f64>() + lgamma(alpha.iter().sum())
    })
}

fn dirichlet_gradient(p: &DensityParams, b: &Backward) -> Result<()> {
    let [x, alpha] = [0, 1].map(|i| aligned(b, i, b.input(1).shape().len() - 1));
    let per_vector = |term: Term| [&term.shape()[..term.shape().len() - 1], &[1]].concat();
    let of_alpha = x.map(Log) - alpha.map(Digamma) + alpha.sum_to(&per_vector(alpha)).map(Digamma);
    let head = head_of_log(p, b).reshape(&per_vector(x));
    set_gradients(b, &[x, alpha], head, &[(alpha - 1.0) / x, of_alpha]);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    let of_vectors = density_op("_random_pdf_dirichlet", &["sample", "alpha"], true);
    let of_vectors = of_vectors.gradient(dirichlet_gradient).compute(dirichlet);
    DENSITIES.iter().map(of_numbers).chain([of_vectors]).collect()
}
