//! LAMB: Adam's direction, with a step whose length follows the norm of the weight.

use super::adam::{MOMENTS, update_moments};
use super::adaptive::bias_corrections;
use super::blocks::{Given, Number};
use super::form::{Form, PerWeight, infer_one_number};
use super::pass::{Formula, Pass};
use crate::ops::prelude::*;

params! {
    struct DirectionParams {
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.899999976",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999997e-07",
        /// The number of this step, from 1.
        t: i32,
        /// Correct the moments for having started at zero.
        bias_correction: bool = "1",
        /// The weight decay: this multiple of the weight is added to the direction.
        wd: f32,
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct StepParams {
        /// The learning rate.
        lr: f32,
        /// The least norm that the weight counts as having, or negative for no limit.
        lower_bound: f32 = "-1",
        /// The greatest norm that the weight counts as having, or negative for no limit.
        upper_bound: f32 = "-1",
    }
}

params! {
    struct MultiParams {
        /// The learning rate of each weight.
        learning_rates: Vec<f32>,
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.899999976",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999997e-07",
        /// The weight decay of each weight.
        wds: Vec<f32>,
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The least norm that the weight counts as having, or negative for no limit.
        lower_bound: f32 = "-1",
        /// The greatest norm that the weight counts as having, or negative for no limit.
        upper_bound: f32 = "-1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// Correct the moments for having started at zero.
        bias_correction: bool = "1",
        /// The number of this step for each weight, from 1.
        step_count: Tuple,
        /// The number of weights.
        num_tensors: i32 = "1",
    }
}

impl PerWeight for MultiParams {
    fn count(&self) -> i32 {
        self.num_tensors
    }

    fn list_lengths(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("learning_rates", self.learning_rates.len()),
            ("wds", self.wds.len()),
            ("step_count", self.step_count.len()),
        ]
    }
}

/// Updates the moments, and gives the direction in place of a new weight.
struct Direction<const MEASURES: bool> {
    betas: [f32; 2],
    epsilon: f32,
    wd: f32,
    rescale: f32,
    clip: f32,
    /// Factors on the two moments.
    unbias: [f64; 2],
}

macro_rules! direction {
    ($p:ident, $wd:expr, $step:expr) => {{
        let betas = [$p.beta1, $p.beta2];
        let corrections =
            if $p.bias_correction { bias_corrections(betas, $step) } else { [1.0; 2] };
        let (rescale, clip) = ($p.rescale_grad, $p.clip_gradient);
        let unbias = corrections.map(f64::recip);
        Direction { betas, epsilon: $p.epsilon, wd: $wd, rescale, clip, unbias }
    }};
}

impl<const MEASURES: bool> Direction<MEASURES> {
    #[inline(always)]
    fn at<T: Number>(&self, weight: T, [mean, var]: [T; 2]) -> T {
        let (mean, var) = (mean * T::precisely(self.unbias[0]), var * T::precisely(self.unbias[1]));
        mean / (var.sqrt() + self.epsilon.into()) + weight * self.wd.into()
    }
}

impl<const MEASURES: bool> Formula<2> for Direction<MEASURES> {
    const MEASURES: bool = MEASURES;

    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, moments: &mut [T; 2]) -> T {
        let grad = (grad * self.rescale.into()).clip(self.clip);
        self.at(weight, update_moments(moments, grad, self.betas))
    }
}

/// A step at this rate against a direction that is passed as the gradient.
struct Step(Given);

/// The rate of a step, from the norms of the weight and of the direction.
fn rate(lr: f32, norms: [&Tensor; 2], [lower, upper]: [f32; 2]) -> Result<[Tensor; 1]> {
    let rate = norms[0].scratch(&[], DType::F64)?;
    let (weight, direction) = (norms[0].reshape(&[])?, norms[1].reshape(&[])?);
    Tensor::compose([&rate], [&weight, &direction], DType::F64, |[mut norm, direction]| {
        for (bound, limit) in [(lower, Binary::Maximum), (upper, Binary::Minimum)] {
            norm = if bound >= 0.0 { norm.zip(limit, f64::from(bound)) } else { norm };
        }
        [norm.zip(Binary::LogicalAnd, direction).choose(norm / direction, 1.0) * f64::from(lr)]
    })?;
    Ok([rate])
}

impl Formula<0> for Step {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, direction: T, _: &mut [T; 0]) -> T {
        weight - T::given(self.0) * direction
    }
}

/// Works the direction out again from the updated moments, which saves storing it.
struct StepFromMoments(Direction<true>, Step);

impl Formula<2> for StepFromMoments {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, _: T, moments: &mut [T; 2]) -> T {
        self.1.step(weight, self.0.at(weight, *moments), &mut [])
    }
}

fn phase1(name: &'static str, form: Form) -> OpDef {
    form.single::<DirectionParams>(name, "Updates LAMB's moments and gives its direction.")
        .mutates(&[2, 3])
        .types(move |_, inputs, outputs| {
            if !form.mixed {
                return form.infer_types(inputs, outputs);
            }
            infer::set_type(&mut outputs[0], DType::F32)?;
            form.infer_types(inputs, &mut [None])
        })
        .compute(move |p, call| {
            let direction: Direction<false> = direction!(p, p.wd, p.t.into());
            let results = [Some(&call.outputs[0]), None];
            form.for_each(call, |_, pass| Pass { results, ..pass }.apply(&direction))
        })
}

fn phase2(name: &'static str, inputs: &[&'static str]) -> OpDef {
    const MASTER: usize = 4;
    Op::<StepParams>::new(
        name,
        "A step of LAMB along g, given the norms r1 of the weight and r2 of g.",
    )
    .inputs(inputs)
    .mutates(&[MASTER])
    .in_place(&[0])
    .shapes(|_, inputs, outputs| {
        infer_one_number(&mut inputs[2], "r1")?;
        infer_one_number(&mut inputs[3], "r2")?;
        infer::unify(&mut inputs[MASTER..], outputs)?;
        infer::unify(&mut inputs[..2], outputs)?;
        infer::unify(&mut inputs[MASTER..], outputs)
    })
    .types(|_, inputs, outputs| {
        let like_weight = if inputs.len() > MASTER { 1 } else { inputs.len() };
        let (like_weight, float32) = inputs.split_at_mut(like_weight);
        float32.iter_mut().try_for_each(|dtype| infer::set_type(dtype, DType::F32))?;
        infer::same_float_type(&(), like_weight, outputs)
    })
    .compute(|p, call| {
        let (inputs, master) = (call.inputs, call.inputs.get(MASTER));
        let numbers = &rate(p.lr, [&inputs[2], &inputs[3]], [p.lower_bound, p.upper_bound])?;
        let (weight, results) = (master.unwrap_or(&inputs[0]), [master, call.outputs.first()]);
        let pass = Pass { weight, grad: &inputs[1], states: &[], results, numbers, batch: None };
        pass.apply(&Step(pass.given(0)?))
    })
}

fn multi(name: &'static str, form: Form) -> OpDef {
    form.multi::<MultiParams>(name, "Both phases of LAMB on several weights.").compute(
        move |p, call| {
            form.for_each(call, |i, pass| {
                let direction = direction!(p, p.wds[i], p.step_count[i]);
                let (norms, bounds) = (pass.measure(&direction)?, [p.lower_bound, p.upper_bound]);
                let pass =
                    Pass { numbers: &rate(p.learning_rates[i], norms.each_ref(), bounds)?, ..pass };
                pass.apply(&StepFromMoments(direction, Step(pass.given(0)?)))
            })
        },
    )
}

pub fn ops() -> Vec<OpDef> {
    vec![
        phase1("lamb_update_phase1", Form::plain(MOMENTS)),
        phase1("mp_lamb_update_phase1", Form::mixed(MOMENTS)),
        phase2("lamb_update_phase2", &["weight", "g", "r1", "r2"]),
        phase2("mp_lamb_update_phase2", &["weight", "g", "r1", "r2", "weight32"]),
        multi("_multi_lamb_update", Form::plain(MOMENTS)),
        multi("_multi_mp_lamb_update", Form::mixed(MOMENTS)),
    ]
}
