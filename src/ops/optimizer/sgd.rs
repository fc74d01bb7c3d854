//! Gradient descent: plain, with momentum, and by sign.

use super::blocks::{Given, Number};
use super::form::{Form, PerWeight, Shared};
use super::pass::{Formula, Pass};
use crate::ops::prelude::*;

params! {
    pub struct SgdParams {
        /// The learning rate.
        lr: f32,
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
    pub struct MomentumParams {
        /// The learning rate.
        lr: f32,
        /// The share of the momentum that is kept at each step.
        momentum: f32 = "0",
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
    struct NesterovParams {
        /// The learning rate.
        lr: f32,
        /// The share of the momentum that is kept at each step.
        momentum: f32 = "0",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct SignParams {
        /// The learning rate.
        lr: f32,
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
    }
}

params! {
    struct SignumParams {
        /// The learning rate.
        lr: f32,
        /// The share of the momentum that is kept at each step.
        momentum: f32 = "0",
        /// The weight decay: this multiple of the weight is added to the gradient.
        wd: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// A weight decay that bypasses the momentum.
        wd_lh: f32 = "0",
    }
}

params! {
    struct MultiParams {
        /// The learning rate of each weight.
        lrs: Vec<f32>,
        /// The weight decay of each weight.
        wds: Vec<f32>,
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The number of weights.
        num_weights: i32 = "1",
    }
}

params! {
    struct MultiMomentumParams {
        /// The learning rate of each weight.
        lrs: Vec<f32>,
        /// The weight decay of each weight.
        wds: Vec<f32>,
        /// The share of the momentum that is kept at each step.
        momentum: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The number of weights.
        num_weights: i32 = "1",
    }
}

params! {
    struct PreloadedParams {
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The number of weights.
        num_weights: i32 = "1",
    }
}

params! {
    struct PreloadedMomentumParams {
        /// The share of the momentum that is kept at each step.
        momentum: f32 = "0",
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
        /// The largest magnitude of a scaled gradient, or negative for no limit.
        clip_gradient: f32 = "-1",
        /// The number of weights.
        num_weights: i32 = "1",
    }
}

macro_rules! per_weight {
    ($($type:ty: $($list:ident)*;)*) => {$(
        impl PerWeight for $type {
            fn count(&self) -> i32 {
                self.num_weights
            }

            fn list_lengths(&self) -> Vec<(&'static str, usize)> {
                vec![$((stringify!($list), self.$list.len())),*]
            }
        }
    )*};
}

per_weight! {
    MultiParams: lrs wds;
    MultiMomentumParams: lrs wds;
    PreloadedParams: ;
    PreloadedMomentumParams: ;
}

struct Sgd {
    lr: Given,
    wd: Given,
    rescale: f32,
    clip: f32,
}

impl Sgd {
    /// The change that plain descent makes to the weight.
    #[inline(always)]
    fn change<T: Number>(&self, weight: T, grad: T) -> T {
        let grad = (grad * self.rescale.into()).clip(self.clip);
        -T::given(self.lr) * (grad + weight * T::given(self.wd))
    }
}

impl Formula<0> for Sgd {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, _: &mut [T; 0]) -> T {
        weight + self.change(weight, grad)
    }
}

struct Momentum(Sgd, f32);

impl Formula<1> for Momentum {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [velocity]: &mut [T; 1]) -> T {
        let Self(sgd, momentum) = self;
        *velocity = *velocity * (*momentum).into() + sgd.change(weight, grad);
        weight + *velocity
    }
}

struct Nesterov {
    sgd: Sgd,
    momentum: f32,
    /// Whether the weight decay in the velocity is that of the new weight. In the original it is
    /// whenever the weight is overwritten, and training runs should follow the same path.
    decays_new_weight: bool,
}

impl Formula<1> for Nesterov {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [velocity]: &mut [T; 1]) -> T {
        let momentum = T::from(self.momentum);
        let (kept, change) = (momentum * *velocity, self.sgd.change(weight, grad));
        let new = weight + momentum * (kept + change) + change;
        *velocity = kept + self.sgd.change(if self.decays_new_weight { new } else { weight }, grad);
        new
    }
}

impl Formula<0> for SignParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, _: &mut [T; 0]) -> T {
        weight - T::from(self.lr) * (grad.sign() + weight * self.wd.into())
    }
}

impl Formula<1> for SignumParams {
    #[inline(always)]
    fn step<T: Number>(&self, weight: T, grad: T, [velocity]: &mut [T; 1]) -> T {
        let grad = (grad * self.rescale_grad.into()).clip(self.clip_gradient);
        *velocity = velocity.blend(-(grad + weight * self.wd.into()), self.momentum);
        weight + T::from(self.lr) * (velocity.sign() - weight * self.wd_lh.into())
    }
}

/// The `Sgd` of a parameter set, with its own learning rate and weight decay or the given ones.
macro_rules! sgd {
    ($p:ident) => {
        sgd!($p, $p.lr, $p.wd)
    };
    ($p:ident, $lr:expr, $wd:expr) => {
        Sgd { lr: $lr.into(), wd: $wd.into(), rescale: $p.rescale_grad, clip: $p.clip_gradient }
    };
}

/// Like `Form::for_each`, giving each weight's learning rate and decay from the last two inputs.
fn for_each_preloaded(
    form: Form,
    call: &Call,
    update: impl Fn(Given, Given, Pass) -> Result<()>,
) -> Result<()> {
    form.for_each(call, |i, pass| {
        let numbers =
            &[2, 1].map(|from_end| call.inputs[call.inputs.len() - from_end].select(0, i));
        let pass = Pass { numbers, ..pass };
        update(pass.given(0)?, pass.given(1)?, pass)
    })
}

fn descent(
    [single, multi, preloaded]: [&'static str; 3],
    aliases: &[&'static str],
    form: Form,
) -> [OpDef; 3] {
    let with_rates = form.with(Shared::Rates);
    [
        form.single::<SgdParams>(single, "A step of gradient descent.")
            .aliases(aliases)
            .compute(move |p, call| form.for_each(call, |_, pass| pass.apply(&sgd!(p)))),
        form.multi::<MultiParams>(multi, "A step of gradient descent on several weights.").compute(
            move |p, call| form.for_each(call, |i, pass| pass.apply(&sgd!(p, p.lrs[i], p.wds[i]))),
        ),
        with_rates
            .multi::<PreloadedParams>(preloaded, "Gradient descent with the rates in arrays.")
            .compute(move |p, call| {
                for_each_preloaded(with_rates, call, |lr, wd, pass| pass.apply(&sgd!(p, lr, wd)))
            }),
    ]
}

fn momentum(
    [single, multi, preloaded]: [&'static str; 3],
    aliases: &[&'static str],
    form: Form,
) -> [OpDef; 3] {
    let with_rates = form.with(Shared::Rates);
    [
        form.single::<MomentumParams>(single, "A step of gradient descent with momentum.")
            .aliases(aliases)
            .compute(move |p, call| {
                form.for_each(call, |_, pass| pass.apply(&Momentum(sgd!(p), p.momentum)))
            }),
        form.multi::<MultiMomentumParams>(multi, "A step with momentum on several weights.")
            .compute(move |p, call| {
                form.for_each(call, |i, pass| {
                    pass.apply(&Momentum(sgd!(p, p.lrs[i], p.wds[i]), p.momentum))
                })
            }),
        with_rates
            .multi::<PreloadedMomentumParams>(preloaded, "Momentum with the rates in arrays.")
            .compute(move |p, call| {
                for_each_preloaded(with_rates, call, |lr, wd, pass| {
                    pass.apply(&Momentum(sgd!(p, lr, wd), p.momentum))
                })
            }),
    ]
}

fn nesterov(name: &'static str, form: Form) -> OpDef {
    form.single::<NesterovParams>(name, "A step with Nesterov momentum.").compute(move |p, call| {
        let decays_new_weight = form.mixed || call.outputs[0].is_same_view(&call.inputs[0]);
        let formula = Nesterov { sgd: sgd!(p), momentum: p.momentum, decays_new_weight };
        form.for_each(call, |_, pass| pass.apply(&formula))
    })
}

pub fn ops() -> Vec<OpDef> {
    const STATELESS: Form = Form::plain(&[]);
    const MOMENTUM: Form = Form::plain(&["mom"]);
    let mut ops = vec![
        nesterov("nag_mom_update", MOMENTUM),
        nesterov("mp_nag_mom_update", Form::mixed(&["mom"])),
        STATELESS
            .single::<SignParams>("signsgd_update", "A step against the sign of the gradient.")
            .compute(|p, call| STATELESS.for_each(call, |_, pass| pass.apply(p))),
        MOMENTUM
            .single::<SignumParams>("signum_update", "A step along the sign of the momentum.")
            .compute(|p, call| MOMENTUM.for_each(call, |_, pass| pass.apply(p))),
    ];
    ops.extend(descent(
        ["sgd_update", "multi_sgd_update", "preloaded_multi_sgd_update"],
        &["_sparse_sgd_update"],
        STATELESS,
    ));
    ops.extend(descent(
        ["mp_sgd_update", "multi_mp_sgd_update", "preloaded_multi_mp_sgd_update"],
        &[],
        Form::mixed(&[]),
    ));
    ops.extend(momentum(
        ["sgd_mom_update", "multi_sgd_mom_update", "preloaded_multi_sgd_mom_update"],
        &["_sparse_sgd_mom_update"],
        MOMENTUM,
    ));
    ops.extend(momentum(
        ["mp_sgd_mom_update", "multi_mp_sgd_mom_update", "preloaded_multi_mp_sgd_mom_update"],
        &[],
        Form::mixed(&["mom"]),
    ));
    ops
}
