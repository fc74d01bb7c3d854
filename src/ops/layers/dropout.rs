//! Dropout.

use crate::ops::prelude::*;
use crate::tensor::random::RandomStream;

choices! {
    enum Mode { Always = "always", Training = "training" }
}

params! {
    struct DropoutParams {
        /// The probability that an element is zeroed.
        p: f32 = "0.5",
        /// Whether to drop only in training, or at inference too.
        mode: Mode = "training",
        /// The axes along which one decision is shared.
        axes: Tuple = "[]",
        /// Has no effect.
        cudnn_off: Option<bool> = "0",
    }
}

fn mask_dims<T: Copy + From<u8>>(p: &DropoutParams, data: &[T]) -> Result<Vec<T>> {
    let mut dims = data.to_vec();
    for &axis in p.axes.iter() {
        dims[resolve_axis(axis, data.len())?] = 1.into();
    }
    Ok(dims)
}

fn shapes(
    p: &DropoutParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p.p), "p must be from 0 to 1, but is {}", p.p);
    infer::unify(inputs, &mut outputs[..1])?;
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    outputs[1].merge(&mask_dims(p, &dims)?)
}

/// Fills `mask` with the factors that drop each element with the given probability.
pub fn draw_mask(mask: &Tensor, probability: f32, stream: RandomStream) -> Result<()> {
    let keep = 1.0 - probability;
    // With p = 1 a dropped element is 0 / 0, as in the original, whose tests expect that NaN.
    mask.draw_choices(stream, keep, [0.0, 1.0].map(|kept| kept / keep))
}

impl DropoutParams {
    fn drops(&self, training: bool) -> bool {
        self.p > 0.0 && (training || self.mode == Mode::Always)
    }
}

fn dropout(p: &DropoutParams, call: &Call) -> Result<()> {
    let (x, out, wanted_mask) = (&call.inputs[0], &call.outputs[0], call.outputs.get(1));
    if !p.drops(call.training) {
        wanted_mask.map_or(Ok(()), |mask| mask.fill(1.0))?;
        return out.assign(x);
    }
    let mask = match wanted_mask {
        Some(mask) => mask.clone(),
        None => x.scratch(&mask_dims(p, x.shape())?, x.dtype())?,
    };
    draw_mask(&mask, p.p, call.random)?;
    out.zip(Binary::Mul, x, &mask)
}

fn lower(p: &DropoutParams, site: &Site) -> Option<Primitive> {
    if !p.drops(site.training) {
        return Some(Primitive::Identity);
    }
    let probability = p.p;
    let draw = Kernel::new("Dropout_mask", move |call| {
        draw_mask(&call.outputs[0], probability, call.random)
    });
    Some(Primitive::Masked(draw.random().instance(0, 1), mask_dims(p, site.shape()).ok()?.into()))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<DropoutParams>::new("Dropout", "Zeroes elements at random and scales up the others.")
            .aliases(&["_npx_dropout"])
            .inputs(&["data"])
            .outputs(&["output", "mask"], |_| 1)
            .elementwise()
            .random_if(DropoutParams::drops)
            .shapes(shapes)
            .types(infer::same_float_type)
            .lower(lower)
            .gradient(|p, b| {
                b.set(0, if p.drops(b.training) { b.head(0) * b.output(1) } else { b.head(0) });
                Ok(())
            })
            .compute(dropout),
    ]
}
