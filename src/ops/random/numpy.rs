//! The samplers of the NumPy interface. Each parameter of a distribution is a number, or else the
//! next input.

use super::laws::Domain::{self, Any, NotNegative, Positive, Probability};
use super::laws::{Law, Parameter};
use super::{drawing, requested};
use crate::base::param_types::dtype_set;
use crate::base::params::Params;
use crate::base::{ErrorKind, shape};
use crate::ops::prelude::*;

/// What the parameters of any of these operators come to.
struct Request<'a> {
    /// The name, the domain, and the value unless it is an input.
    parameters: smallvec::SmallVec<[(&'static str, Domain, Option<f32>); 2]>,
    size: Option<&'a Tuple>,
    dtype: DType,
}

trait Sampler: Params {
    /// Of the distribution.
    const PARAMETER_COUNT: usize;

    fn request(&self) -> Request<'_>;
}

/// Declares a parameter set: those of the distribution, `size`, and then any others.
macro_rules! sampler {
    ($name:ident, |$p:ident| $dtype:expr,
     { $(#[doc = $help:literal] $field:ident $(= $default:literal)? in $domain:ident,)+ }
     $($rest:tt)*) => {
        params! {
            struct $name {
                $(#[doc = $help] $field: Option<f32> $(= $default)?,)+
                /// The shape of the result. By default it is that of the parameters.
                size: Option<Tuple> = "None",
                $($rest)*
            }
        }

        impl Sampler for $name {
            const PARAMETER_COUNT: usize = [$($help),+].len();

            fn request(&self) -> Request<'_> {
                let $p = self;
                let parameters = smallvec::smallvec![$((stringify!($field), $domain, self.$field)),+];
                Request { parameters, size: self.size.as_ref(), dtype: $dtype }
            }
        }
    };
}

/// A `sampler!` with a context and a choice of float dtypes.
macro_rules! typed_sampler {
    ($name:ident $parameters:tt) => {
        sampler! {
            $name, |p| p.dtype.0, $parameters
            /// The context of the result. Only imperative calls use it.
            ctx: String = "cpu",
            /// The dtype of the result.
            dtype: DTypeIn<FLOAT_DTYPES> = "float32",
        }
    };
}

/// A `sampler!` with a context, which always gives float32.
macro_rules! float32_sampler {
    ($name:ident $parameters:tt) => {
        sampler! {
            $name, |_p| DType::F32, $parameters
            /// The context of the result. Only imperative calls use it.
            ctx: String = "cpu",
        }
    };
}

typed_sampler!(UniformParams {
    /// The smallest possible value.
    low in Any,
    /// The bound that all values lie below.
    high in Any,
});

typed_sampler!(NormalParams {
    /// The mean.
    loc in Any,
    /// The standard deviation.
    scale in NotNegative,
});

typed_sampler!(GammaParams {
    /// The shape of the distribution.
    shape in Positive,
    /// The scale.
    scale in Positive,
});

float32_sampler!(LocationParams {
    /// The mode.
    loc in Any,
    /// The scale.
    scale in NotNegative,
});

float32_sampler!(ScaleParams {
    /// The scale.
    scale = "1" in NotNegative,
});

float32_sampler!(ShapeParams {
    /// The shape of the distribution.
    a = "None" in Positive,
});

sampler!(PowerParams, |_p| DType::F32, {
    /// The shape of the distribution.
    a = "None" in Positive,
});

const BERNOULLI_DTYPES: u16 = FLOAT_DTYPES | dtype_set(&[DType::Bool, DType::I32, DType::U8]);

params! {
    struct BernoulliParams {
        /// The probability of a one.
        prob: Option<f32>,
        /// The log-odds of a one.
        logit: Option<f32>,
        /// The shape of the result. By default it is that of the parameters.
        size: Option<Tuple> = "None",
        /// The context of the result. Only imperative calls use it.
        ctx: String = "cpu",
        /// The dtype of the result.
        dtype: DTypeIn<BERNOULLI_DTYPES> = "float32",
        /// Whether the parameter is logit, not prob.
        is_logit: bool,
    }
}

impl Sampler for BernoulliParams {
    const PARAMETER_COUNT: usize = 1;

    fn request(&self) -> Request<'_> {
        let parameter = match self.is_logit {
            true => ("logit", Any, self.logit),
            false => ("prob", Probability, self.prob),
        };
        let parameters = smallvec::smallvec![parameter];
        Request { parameters, size: self.size.as_ref(), dtype: self.dtype.0 }
    }
}

/// What `size` is the shape of.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Whole,
    /// The axes in front of the parameters' own.
    Batch,
}

impl Request<'_> {
    fn input_count(&self) -> usize {
        self.parameters.iter().filter(|(.., value)| value.is_none()).count()
    }

    fn shapes(
        &self,
        meaning: Size,
        inputs: &[PartialShape],
        outputs: &mut [PartialShape],
    ) -> Result<()> {
        let (size, is_whole) =
            (requested(self.size)?, self.size.is_some() && meaning == Size::Whole);
        if is_whole {
            outputs[0].merge(size)?;
        }
        if let Some(known) = inputs.iter().map(PartialShape::known_dims).collect::<Option<Vec<_>>>()
        {
            let common = known.iter().try_fold(Dims::new(), |a, b| shape::broadcast(&a, b))?;
            if is_whole {
                let fits = shape::broadcast(&common, size)?[..] == *size;
                ensure!(
                    fits,
                    "cannot broadcast parameters {} to size {}",
                    show(&common),
                    show(size)
                );
            } else {
                outputs[0].merge(&[size, &common].concat())?;
            }
        }
        infer::unify(&mut [], outputs)
    }

    /// A second, hidden output gets the same draws at location 0 and scale 1.
    fn draw(&self, law: Law, call: &Call) -> Result<()> {
        let (mut arrays, mut parameters) = (call.inputs.iter(), Vec::new());
        for &(name, domain, value) in &self.parameters {
            let parameter = match value {
                Some(number) => Parameter::Number(number.into()),
                None => Parameter::Array(arrays.next().expect("the inputs were counted").clone()),
            };
            domain.check(name, &parameter, ErrorKind::Value)?;
            parameters.push(parameter);
        }
        law.fill(call, &call.outputs[0], &parameters)?;
        let standard = [0.0, 1.0].map(Parameter::Number);
        let standard = &standard[2 - parameters.len()..];
        call.outputs.get(1).map_or(Ok(()), |noise| law.fill(call, noise, standard))
    }

    /// The draws are differentiated as functions of the parameters, with the noise held fixed.
    fn gradient(&self, law: Law, b: &Backward) {
        let (head, y) = (b.head(0), b.output(0));
        let arrays = self.parameters.iter().filter(|(.., value)| value.is_none());
        for (input, (name, ..)) in arrays.enumerate() {
            let over_shape = || -head / b.input(input).cast(y.dtype());
            let gradient = match law {
                Law::Weibull => (over_shape() * y * y.map(Unary::Log)).where_positive(y),
                Law::Pareto => over_shape() * (y + 1.0) * y.map(Unary::Log1p),
                _ if *name == "loc" => head,
                _ => head * b.output(1),
            };
            b.set(input, gradient);
        }
    }
}

fn declare<P: Sampler>(name: &'static str, about: &'static str, size: Size) -> Op<P> {
    drawing::<P>(name, about)
        .inputs(&["input1", "input2"][..P::PARAMETER_COUNT])
        .input_count(|p| p.request().input_count())
        .shapes(move |p, inputs, outputs| p.request().shapes(size, inputs, outputs))
        .types(|p, _, outputs| {
            outputs.iter_mut().try_for_each(|output| infer::set_type(output, p.request().dtype))
        })
        .zero_gradient()
}

fn plain<P: Sampler>(name: &'static str, about: &'static str, law: Law, size: Size) -> OpDef {
    declare::<P>(name, about, size).compute(move |p, call| p.request().draw(law, call))
}

fn differentiable<P: Sampler>(
    name: &'static str,
    about: &'static str,
    law: Law,
    size: Size,
) -> OpDef {
    declare::<P>(name, about, size)
        .outputs(&["output0", "output1"], |_| 1)
        .gradient(move |p, b| {
            p.request().gradient(law, b);
            Ok(())
        })
        .compute(move |p, call| p.request().draw(law, call))
}

pub fn ops() -> Vec<OpDef> {
    use {Law::*, Size::*};
    vec![
        plain::<UniformParams>("_npi_uniform", "Uniform draws.", Uniform, Whole),
        plain::<UniformParams>("_npi_uniform_n", "Batches of uniform draws.", Uniform, Batch),
        plain::<GammaParams>("_npi_gamma", "Gamma draws.", Gamma, Whole),
        plain::<PowerParams>("_npi_powerd", "Draws whose density is a x^(a-1).", Power, Whole),
        differentiable::<NormalParams>("_npi_normal", "Normal draws.", Normal, Whole),
        differentiable::<NormalParams>("_npi_normal_n", "Batches of normal draws.", Normal, Batch),
        differentiable::<LocationParams>("_npi_gumbel", "Gumbel draws.", Gumbel, Whole),
        differentiable::<LocationParams>("_npi_logistic", "Logistic draws.", Logistic, Whole),
        differentiable::<ScaleParams>("_npi_exponential", "Exponential draws.", Exponential, Whole),
        differentiable::<ScaleParams>("_npi_rayleigh", "Rayleigh draws.", Rayleigh, Whole),
        differentiable::<ShapeParams>("_npi_weibull", "Weibull draws.", Weibull, Whole),
        differentiable::<ShapeParams>("_npi_pareto", "Pareto II (Lomax) draws.", Pareto, Whole),
        declare::<BernoulliParams>("_npi_bernoulli", "Draws zeros and ones.", Whole).compute(
            |p, call| p.request().draw(if p.is_logit { BernoulliByLogit } else { Bernoulli }, call),
        ),
    ]
}
