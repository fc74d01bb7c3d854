//! RMSProp, AdaGrad, FTRL and FTML: steps scaled by the history of the squared gradient.

use super::blocks::{Float, Number, sum_of};
use super::form::Form;
use super::pass::Formula;
use crate::base::params::Params;
use crate::base::room::CollectLarge;
use crate::engine;
use crate::ops::prelude::*;

params! {
    struct RmsPropParams {
        /// The learning rate.
        lr: f32,
        /// The decay of the moving averages of the gradient.
        gamma1: f32 = "0.949999988",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999994e-09",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The largest magnitude of a new weight, or negative for no limit.
        clip_weights: f32 = "-1",
    }
}

params! {
    struct CenteredRmsPropParams {
        /// The learning rate.
        lr: f32,
        /// The decay of the moving averages of the gradient.
        gamma1: f32 = "0.949999988",
        /// The share of the last step that is repeated.
        gamma2: f32 = "0.899999976",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999994e-09",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The largest magnitude of a new weight, or negative for no limit.
        clip_weights: f32 = "-1",
    }
}

params! {
    struct AdaGradParams {
        /// The learning rate.
        lr: f32,
        /// Keeps the divisor away from zero.
        epsilon: f32 = "1.00000001e-07",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct GroupAdaGradParams {
        /// The learning rate.
        lr: f32,
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999975e-06",
    }
}

params! {
    struct FtrlParams {
        /// The learning rate.
        lr: f32,
        /// The strength of the L1 penalty.
        lamda1: f32 = "0.00999999978",
        /// Damps the first steps of each element.
        beta: f32 = "1",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct FtmlParams {
        /// The learning rate.
        lr: f32,
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.600000024",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f64 = "9.9999999392252903e-09",
        /// The number of this step, from 1.
        t: i32,
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_grad: f32 = "-1",
    }
}

impl Formula<1> for RmsPropParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [square]: &mut [T; 1]) -> T {
        let grad =
            (grad * self.rescale_grad.into() + weight * self.wd.into()).clip(self.clip_gradient);
        *square = square.blend(grad * grad, self.gamma1);
        (weight - grad / (*square + self.epsilon.into()).sqrt() * self.lr.into())
            .clip(self.clip_weights)
    }
}

impl Formula<3> for CenteredRmsPropParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [square, mean, delta]: &mut [T; 3]) -> T {
        let grad =
            (grad * self.rescale_grad.into() + weight * self.wd.into()).clip(self.clip_gradient);
        *square = square.blend(grad * grad, self.gamma1);
        *mean = mean.blend(grad, self.gamma1);
        let deviation = (*square - *mean * *mean + self.epsilon.into()).sqrt();
        *delta = *delta * self.gamma2.into() - grad * self.lr.into() / deviation;
        (weight + *delta).clip(self.clip_weights)
    }
}

impl Formula<1> for AdaGradParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [history]: &mut [T; 1]) -> T {
        let grad = (grad * self.rescale_grad.into()).clip(self.clip_gradient);
        *history = *history + grad * grad;
        let descent = grad / (*history + self.epsilon.into()).sqrt();
        weight - (descent + weight * self.wd.into()) * self.lr.into()
    }
}

impl Formula<2> for FtrlParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [z, history]: &mut [T; 2]) -> T {
        let (lr, penalty) = (T::from(self.lr), T::from(self.lamda1));
        let grad = (grad * self.rescale_grad.into()).clip(self.clip_gradient);
        let old_root = history.sqrt();
        *history = *history + grad * grad;
        let root = history.sqrt();
        *z = *z + (grad - (root - old_root) * weight / lr);
        let new = (z.sign() * penalty - *z) / ((root + self.beta.into()) / lr + self.wd.into());
        new.unless_at_most(z.sign() * *z, penalty)
    }
}

struct Ftml {
    p: FtmlParams,
    corrections: [f64; 2],
}

/// What a moving average that started at zero has reached of a constant after `steps`.
pub fn bias_corrections(betas: [f32; 2], steps: i64) -> [f64; 2] {
    betas.map(|beta| 1.0 - f64::from(beta).powf(steps as f64))
}

impl Formula<3> for Ftml {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [d, square, z]: &mut [T; 3]) -> T {
        let p = &self.p;
        let grad = (grad * p.rescale_grad.into() + weight * p.wd.into()).clip(p.clip_grad);
        *square = square.blend(grad * grad, p.beta2);
        let root = (*square / T::precisely(self.corrections[1])).sqrt() + T::precisely(p.epsilon);
        let new_d = T::precisely(self.corrections[0]) / p.lr.into() * root;
        *z = z.blend(grad, p.beta1) - (new_d - *d * p.beta1.into()) * weight;
        *d = new_d;
        -*z / new_d
    }
}

fn group_adagrad_shapes(
    _: &GroupAdaGradParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (like_weight, history) = inputs.split_at_mut(2);
    infer::unify(like_weight, outputs)?;
    let Some(dims) = outputs[0].dims() else { return Ok(()) };
    ensure!(!dims.is_empty(), "the weight must have rows");
    let mut one_per_row = vec![1; history[0].dims().map_or(2, |dims| dims.len().max(1))];
    one_per_row[0] = dims[0];
    history[0].merge(&one_per_row).map_err(|error| error.within("history needs one number per row"))
}

fn group_adagrad<T: Float>(p: &GroupAdaGradParams, call: &Call) -> Result<()> {
    let (weight, grad, history, out) =
        (&call.inputs[0], &call.inputs[1], &call.inputs[2], &call.outputs[0]);
    ensure!(
        !history.overlaps(out) && !history.overlaps(grad),
        "history must have memory of its own"
    );
    let (grad, row_len) = (grad.read::<T>()?, out.len() / history.len());
    let scaled = |grad: T| (grad * p.rescale_grad.into()).clip(p.clip_gradient);
    let grad = &*grad;
    out.assign(weight)?;
    history.update::<T>(|history| {
        out.update::<T>(|weights| {
            let mut rows = weights.chunks_mut(row_len).zip(history).collect_large();
            engine::parallel_chunks(&mut rows, 1, 4 * row_len, |index, row| {
                let (weights, history) = &mut row[0];
                let grads = &grad[index * row_len..][..row_len];
                let squares = sum_of(grads, |grad| scaled(grad) * scaled(grad));
                **history = **history + T::from_f64(squares / row_len as f64);
                let rate = T::from(p.lr) / (**history + p.epsilon.into()).sqrt();
                weights.iter_mut().zip(grads).for_each(|(w, &grad)| *w = *w - rate * scaled(grad));
            });
            Ok(())
        })
    })
}

/// An operator whose parameters are its formula.
fn direct<const N: usize, P: Params + Formula<N>>(
    name: &'static str,
    aliases: &[&'static str],
    about: &'static str,
    states: &'static [&'static str; N],
) -> OpDef {
    let form = Form::plain(states);
    form.single::<P>(name, about)
        .aliases(aliases)
        .compute(move |p, call| form.for_each(call, |_, pass| pass.apply(p)))
}

pub fn ops() -> Vec<OpDef> {
    const FTML: Form = Form::plain(&["d", "v", "z"]);
    vec![
        direct::<1, RmsPropParams>("rmsprop_update", &[], "A step of RMSProp.", &["n"]),
        direct::<3, CenteredRmsPropParams>(
            "rmspropalex_update",
            &[],
            "A step of centred RMSProp with momentum.",
            &["n", "g", "delta"],
        ),
        direct::<1, AdaGradParams>(
            "_sparse_adagrad_update",
            &[],
            "A step of AdaGrad.",
            &["history"],
        ),
        direct::<2, FtrlParams>(
            "ftrl_update",
            &["_sparse_ftrl_update"],
            "A step of proximal follow-the-regularised-leader.",
            &["z", "n"],
        ),
        FTML.single::<FtmlParams>("ftml_update", "A step of follow-the-moving-leader.").compute(
            |p, call| {
                let corrections = bias_corrections([p.beta1, p.beta2], p.t.into());
                FTML.for_each(call, |_, pass| pass.apply(&Ftml { p: p.clone(), corrections }))
            },
        ),
        Form::plain(&["history"])
            .single("_contrib_group_adagrad_update", "A step of AdaGrad with one rate per row.")
            .shapes(group_adagrad_shapes)
            .compute(|p, call| match call.outputs[0].dtype() {
                DType::F64 => group_adagrad::<f64>(p, call),
                _ => group_adagrad::<f32>(p, call),
            }),
    ]
}
