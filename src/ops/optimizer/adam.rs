//! Adam, and AdamW, whose weight decay bypasses the moments.

use super::blocks::{Given, Number};
use super::form::{Form, PerWeight, Shared};
use super::pass::{Formula, Pass};
use crate::ops::prelude::*;

params! {
    pub struct AdamParams {
        /// The learning rate.
        lr: f32,
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.899999976",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999994e-09",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// Skip the rows that a sparse gradient lacks. Dense gradients lack none.
        lazy_update: bool = "1",
    }
}

params! {
    struct AdamWParams {
        /// The learning rate.
        lr: f32,
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.899999976",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999994e-09",
        /// The share of the weight that is taken off, before `eta`.
        wd: f32 = "0",
        /// A factor on the whole step.
        eta: f32,
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct MultiAdamWParams {
        /// The learning rate of each weight.
        lrs: Vec<f32>,
        /// The decay of the mean of the gradient.
        beta1: f32 = "0.899999976",
        /// The decay of the mean of the squared gradient.
        beta2: f32 = "0.999000013",
        /// Keeps the divisor away from zero.
        epsilon: f32 = "9.99999994e-09",
        /// The weight decay of each weight.
        wds: Vec<f32>,
        /// A factor on the whole step of each weight.
        etas: Vec<f32>,
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The number of weights.
        num_weights: i32 = "1",
    }
}

impl PerWeight for MultiAdamWParams {
    fn count(&self) -> i32 {
        self.num_weights
    }

    fn list_lengths(&self) -> Vec<(&'static str, usize)> {
        vec![("lrs", self.lrs.len()), ("wds", self.wds.len()), ("etas", self.etas.len())]
    }
}

pub const MOMENTS: &[&str] = &["mean", "var"];

/// Takes a gradient into the moving averages of it and of its square.
#[inline(always)]
pub fn update_moments<T: Number>([mean, var]: &mut [T; 2], grad: T, betas: [f32; 2]) -> [T; 2] {
    *mean = mean.blend(grad, betas[0]);
    *var = var.blend(grad * grad, betas[1]);
    [*mean, *var]
}

impl Formula<2> for AdamParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, moments: &mut [T; 2]) -> T {
        let grad =
            (grad * self.rescale_grad.into() + weight * self.wd.into()).clip(self.clip_gradient);
        let [mean, var] = update_moments(moments, grad, [self.beta1, self.beta2]);
        weight - mean * self.lr.into() / (var.sqrt() + self.epsilon.into())
    }
}

struct AdamW {
    p: AdamWParams,
    rescale: Given,
}

impl Formula<2> for AdamW {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, moments: &mut [T; 2]) -> T {
        let p = &self.p;
        let grad = (grad * T::given(self.rescale)).clip(p.clip_gradient);
        let [mean, var] = update_moments(moments, grad, [p.beta1, p.beta2]);
        let descent = mean * p.lr.into() / (var.sqrt() + p.epsilon.into());
        weight - (descent + weight * p.wd.into()) * p.eta.into()
    }
}

/// A scale that is zero or not finite is how a loss scaler asks for the step to be skipped.
fn run_adamw(form: Form, call: &Call, params_of: impl Fn(usize) -> AdamWParams) -> Result<()> {
    form.for_each(call, |i, pass| {
        let pass = Pass { numbers: &call.inputs[call.inputs.len() - 1..], ..pass };
        // In mixed precision the weight that stays is the caller's, not its master copy.
        let weight = if form.mixed { &call.inputs[i * form.stride()] } else { pass.weight };
        pass.apply_if_scaled(&AdamW { p: params_of(i), rescale: pass.given(0)? }, weight)
    })
}

fn adamw(single: &'static str, multi: &'static str, form: Form) -> [OpDef; 2] {
    let form = form.with(Shared::Scale);
    [
        form.single::<AdamWParams>(
            single,
            "A step of AdamW, unless rescale_grad is 0 or not finite.",
        )
        .compute(move |p, call| run_adamw(form, call, |_| p.clone())),
        form.multi::<MultiAdamWParams>(multi, "A step of AdamW on several weights.").compute(
            move |p, call| {
                let &MultiAdamWParams { beta1, beta2, epsilon, clip_gradient, .. } = p;
                run_adamw(form, call, |i| {
                    let (lr, wd, eta) = (p.lrs[i], p.wds[i], p.etas[i]);
                    AdamWParams { lr, beta1, beta2, epsilon, wd, eta, clip_gradient }
                })
            },
        ),
    ]
}

pub fn ops() -> Vec<OpDef> {
    const PLAIN: Form = Form::plain(MOMENTS);
    let mut ops = vec![
        PLAIN
            .single::<AdamParams>("adam_update", "A step of Adam. The caller corrects lr for bias.")
            .aliases(&["_sparse_adam_update"])
            .compute(|p, call| PLAIN.for_each(call, |_, pass| pass.apply(p))),
    ];
    ops.extend(adamw("_adamw_update", "_multi_adamw_update", PLAIN));
    ops.extend(adamw("_mp_adamw_update", "_multi_mp_adamw_update", Form::mixed(MOMENTS)));
    ops
}
