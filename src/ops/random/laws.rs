//! Distributions of one or two parameters, and filling an array with draws from them.

use super::unit;
use crate::base::{Error, ErrorKind};
use crate::ops::prelude::*;
use crate::tensor::random::{Standard, narrow_uniform};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp1, Gamma, Open01, Poisson, StandardNormal};

/// Each is followed by its parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Law {
    /// The least value and the excluded bound.
    Uniform,
    /// Location and scale, as for the next two.
    Normal,
    Gumbel,
    Logistic,
    /// Shape and scale.
    Gamma,
    /// The rate.
    ExponentialByRate,
    /// The scale, as for the next.
    Exponential,
    Rayleigh,
    /// The shape, as for the next two.
    Weibull,
    Pareto,
    Power,
    /// The mean.
    Poisson,
    /// The number of successes and the probability of each.
    NegativeBinomial,
    /// The mean and the dispersion.
    GeneralizedNegativeBinomial,
    /// The probability of a one.
    Bernoulli,
    /// The log-odds of a one.
    BernoulliByLogit,
}

/// The values that a parameter may take.
#[derive(Clone, Copy)]
pub enum Domain {
    Any,
    Positive,
    NotNegative,
    Probability,
    PositiveProbability,
}

pub enum Parameter {
    Number(f64),
    /// It broadcasts to the output.
    Array(Tensor),
}

impl Domain {
    fn admits_all(self, array: &Tensor) -> Result<bool> {
        let excludes_zero = matches!(self, Self::Positive | Self::PositiveProbability);
        let is_bounded = matches!(self, Self::Probability | Self::PositiveProbability);
        array.all(|x| {
            let is_low =
                x.zip(if excludes_zero { Binary::LesserEqual } else { Binary::Lesser }, 0.0);
            (is_low + x.zip(Binary::Greater, if is_bounded { 1.0 } else { f64::INFINITY }))
                .map(Unary::LogicalNot)
        })
    }

    /// NaN passes in an array, and gives NaN there as it does in other operators.
    pub fn check(self, name: &str, parameter: &Parameter, kind: ErrorKind) -> Result<()> {
        let (admits, what): (fn(f64) -> bool, _) = match self {
            Self::Any => return Ok(()),
            Self::Positive => (|x| x > 0.0, "be positive"),
            Self::NotNegative => (|x| x >= 0.0, "not be negative"),
            Self::Probability => (|x| (0.0..=1.0).contains(&x), "lie in [0, 1]"),
            Self::PositiveProbability => (|x| x > 0.0 && x <= 1.0, "lie in (0, 1]"),
        };
        let stray = match parameter {
            Parameter::Number(x) => Some(*x).filter(|&x| !admits(x)),
            Parameter::Array(array)
                if loop_or_compose(array, || Ok(false), || self.admits_all(array))? =>
            {
                None
            }
            Parameter::Array(array) => {
                array.read::<f64>()?.iter().copied().find(|&x| !admits(x) && !x.is_nan())
            }
        };
        stray.map_or(Ok(()), |x| Err(Error::new(kind, format_args!("{name} must {what}, not {x}"))))
    }
}

impl Parameter {
    /// Values that each serve so many consecutive elements of `out`.
    fn runs(&self, out: &Tensor) -> Result<(Tensor, usize)> {
        let array = match self {
            Self::Number(x) => return Ok((out.constant_as((*x).into(), DType::F64)?, out.len())),
            Self::Array(array) => array,
        };
        let repeated = array.shape().iter().rev().take_while(|&&extent| extent == 1).count();
        let own = &array.shape()[..array.rank() - repeated];
        let varying = if own.is_empty() { 0 } else { out.rank() - repeated };
        let (shape, run) = out.shape().split_at(varying);
        Ok((array.reshape(own)?.broadcast_to(shape)?, run.iter().product()))
    }
}

fn gamma(generator: &mut ChaCha8Rng, shape: f64, scale: f64) -> f64 {
    Gamma::new(shape, 1.0).map_or(shape, |law| law.sample(generator)) * scale
}

/// A mean that is zero, NaN, or too large for the spread to matter is its own draw. A negative
/// one, as rounding leaves them, counts as zero.
fn poisson(generator: &mut ChaCha8Rng, mean: f64) -> f64 {
    let mean = if mean < 0.0 { 0.0 } else { mean };
    Poisson::new(mean).map_or(mean, |law| law.sample(generator))
}

impl Law {
    fn draw(self, generator: &mut ChaCha8Rng, a: f64, b: f64) -> f64 {
        let exponential = |generator: &mut ChaCha8Rng| -> f64 { Exp1.sample(generator) };
        let open_unit = |generator: &mut ChaCha8Rng| -> f64 { Open01.sample(generator) };
        match self {
            Self::Uniform => Some(a + unit(generator) * (b - a)).filter(|&x| x != b).unwrap_or(a),
            Self::Normal => a + Distribution::<f64>::sample(&StandardNormal, generator) * b,
            Self::Gumbel => a - (-open_unit(generator).ln()).ln() * b,
            Self::Logistic => {
                let p = open_unit(generator);
                a + (p / (1.0 - p)).ln() * b
            }
            Self::Gamma => gamma(generator, a, b),
            Self::ExponentialByRate => exponential(generator) / a,
            Self::Exponential => exponential(generator) * a,
            Self::Rayleigh => (2.0 * exponential(generator)).sqrt() * a,
            Self::Weibull => exponential(generator).powf(a.recip()),
            Self::Pareto => (exponential(generator) / a).exp_m1(),
            Self::Power => open_unit(generator).powf(a.recip()),
            Self::Poisson => poisson(generator, a),
            Self::NegativeBinomial => {
                let mean = gamma(generator, a, (1.0 - b) / b);
                poisson(generator, mean)
            }
            Self::GeneralizedNegativeBinomial => {
                let mean = if b == 0.0 { a } else { gamma(generator, b.recip(), a * b) };
                poisson(generator, mean)
            }
            Self::Bernoulli => (unit(generator) < a).into(),
            Self::BernoulliByLogit => (unit(generator) < (1.0 + (-a).exp()).recip()).into(),
        }
    }

    /// For the laws that move and stretch a standard one, on a device that draws from those.
    fn fill_from_standard(
        self,
        call: &Call,
        out: &Tensor,
        parameters: &[Parameter],
    ) -> Option<Result<()>> {
        let law = match self {
            Self::Uniform => Standard::Uniform,
            Self::Normal => Standard::Normal,
            _ => return None,
        };
        let both_as = |dtype| {
            [0, 1].map(|i| match &parameters[i] {
                Parameter::Number(x) => out.constant_as((*x).into(), dtype),
                Parameter::Array(array) => array.to_dtype(dtype),
            })
        };
        let fill = |draws: Tensor| {
            let [a, b] = both_as(draws.dtype());
            Tensor::compose([out], [&draws, &a?, &b?], draws.dtype(), |[draw, a, b]| {
                [a + draw * if self == Self::Normal { b } else { b - a }]
            })?;
            if self == Self::Normal {
                return Ok(());
            }
            // Rounding to the output's precision can reach the bound that is excluded.
            let [low, high] = both_as(out.dtype());
            Tensor::compose(
                [out],
                [out, &low?, &high?],
                out.dtype().compute_type(),
                |[x, low, high]| [x.zip(Binary::Equal, high).choose(low, x)],
            )
        };
        Some(out.draw_standard(call.random, law)?.and_then(fill))
    }

    /// Fills `out`. The parameters must have been checked.
    pub fn fill(self, call: &Call, out: &Tensor, parameters: &[Parameter]) -> Result<()> {
        if let (Self::Uniform, DType::F32, &[Parameter::Number(low), Parameter::Number(high)]) =
            (self, out.dtype(), parameters)
        {
            return out.draw_uniform(call.random, low, high);
        }
        if let Some(outcome) = self.fill_from_standard(call, out, parameters) {
            return outcome;
        }
        let (first, first_run) = parameters[0].runs(out)?;
        let (second, second_run) =
            parameters.get(1).unwrap_or(&Parameter::Number(0.0)).runs(out)?;
        let (first, second) = (first.read::<f64>()?, second.read::<f64>()?);
        let (first, second) = (&*first, &*second);
        let at = |i: usize| match (first, second) {
            (&[a], &[b]) => (a, b),
            _ => (first[i / first_run], second[i / second_run]),
        };
        let draw = |generator: &mut ChaCha8Rng, i| {
            let (a, b) = at(i);
            self.draw(generator, a, b)
        };
        match (self, out.dtype()) {
            (_, DType::F64) => out.draw(call.random, draw),
            (Self::Uniform, DType::F32) if (first.len(), second.len()) == (1, 1) => {
                let (low, high) = at(0);
                out.draw(call.random, |generator, _| {
                    narrow_uniform(generator, low, high, DType::F32)
                })
            }
            (Self::Uniform, dtype) => out.draw(call.random, |generator, i| {
                let (low, high) = at(i);
                narrow_uniform(generator, low, high, dtype)
            }),
            _ => out.draw(call.random, |generator, i| draw(generator, i) as f32),
        }
    }
}
