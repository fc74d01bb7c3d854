//! Convolutions and dense layers of codes, as steps of a recipe.

use super::prelude::*;
use crate::tensor::{PostOp, Weights};

impl Recipe {
    /// What a float operator amounts to on data of this shape, and on these other inputs.
    fn lowered(&self, float: &OpInstance, data: &[usize], others: &[Slot]) -> Option<Primitive> {
        let shapes = [data.into()].into_iter().chain(others.iter().map(|&slot| self.shape(slot)));
        let inputs: Vec<_> = shapes.map(|shape| Signature::new(&shape, DType::F32)).collect();
        float.lower(&Site { inputs: &inputs, training: false })
    }

    /// The exact sums of `float`, a convolution or a dense layer, in the shape of the first output.
    /// The inputs are the codes of the data and of the weights, and what `PostOp::of_vectors` takes.
    pub(super) fn product(
        &mut self,
        float: &OpInstance,
        inputs: &[Slot],
        dtype: DType,
    ) -> Result<Slot> {
        let (result, life) =
            (Signature::new(&self.wanted()[0].shape, dtype), Weights::when(self.training));
        let (primitive, spec) = match self.lowered(float, &self.shape(inputs[0]), &inputs[1..2]) {
            Some(Primitive::Linear) => (Primitive::Linear, None),
            Some(Primitive::Conv(mut spec)) if !spec.is_transposed => {
                spec.window.weights = life;
                (Primitive::Conv(spec.clone()), Some(spec))
            }
            _ => bail!("{} cannot be computed on quantized data", float.name),
        };
        Ok(self.primitive(primitive, inputs, result, move |out, inputs| {
            let post = PostOp::of_vectors(&inputs[2..]);
            match &spec {
                Some(spec) => out.conv(spec, [&inputs[0], &inputs[1]], post.as_slice()),
                None => out.linear(&inputs[0], &inputs[1], life, post.as_slice()),
            }
        }))
    }

    /// One float32 number for each channel of the weights at input 1, from as many or from one.
    pub(super) fn per_channel(&mut self, x: Slot) -> Slot {
        let (channels, len) = (self.shape(1)[0], self.shape(x).iter().product());
        let line = self.reshape(x, &[len]);
        if len == channels {
            line
        } else {
            self.copy(line, Signature::new(&[channels], DType::F32))
        }
    }

    /// The int8 codes of float32 weights, and a step for each channel.
    pub(super) fn encode_channels(&mut self, weights: Slot) -> (Slot, Slot) {
        let (range, levels) = (self.extremes(weights, 1), codes::whole_levels(DType::I8));
        let (reach, step) = (self.reach(range), self.step_in(range, levels));
        (self.encode_in(weights, reach, levels, DType::I8), step)
    }

    /// The scale and the shift that a BatchNorm of the first output amounts to, and the axis that they
    /// lie along. Its other three vectors follow `gamma`.
    pub(super) fn fold_norm(
        &mut self,
        norm: &OpInstance,
        gamma: Slot,
    ) -> Result<([Slot; 2], usize)> {
        let vectors @ [_, beta, mean, variance] = [0, 1, 2, 3].map(|i| gamma + i);
        let Some(Primitive::BatchNorm(norm)) =
            self.lowered(norm, &self.wanted()[0].shape, &vectors)
        else {
            bail!("its BatchNorm does not have one number for each channel")
        };
        let widened = self.with_number(Binary::Add, variance, norm.epsilon as f32);
        let inverse = self.map(Unary::Rsqrt, widened);
        let scale = if norm.fix_gamma { inverse } else { self.zip(Binary::Mul, inverse, gamma) };
        let centre = self.zip(Binary::Mul, mean, scale);
        Ok(([scale, self.zip(Binary::Sub, beta, centre)], norm.axis))
    }
}

/// The int32 sums of a product whose data, weights and bias are all codes, and their range.
pub fn exact(float: &OpInstance, r: &mut Recipe) -> Result<Vec<Slot>> {
    let count = float.input_count;
    let steps: Vec<_> = (0..count)
        .map(|i| r.step_in(Quantized::at(i, count + 2 * i).range, codes::whole_levels(r.dtype(i))))
        .collect();
    let (mut step, mut inputs) = (r.zip(Binary::Mul, steps[0], steps[1]), vec![0, 1]);
    if let Some(&bias_step) = steps.get(2) {
        // Products that are zero, or nothing beside the bias, must not push that out of 32 bits.
        let least = r.with_number(Binary::Div, bias_step, (1 << 23) as f32);
        step = r.zip(Binary::Maximum, step, least);
        let bias = r.reshape(2, &r.shape(1)[..1]);
        inputs.push(r.recode(bias, [bias_step, step], DType::I32));
    }
    let reach = r.with_number(Binary::Mul, step, codes::whole_levels(DType::I32));
    Ok(Quantized { codes: r.product(float, &inputs, DType::I32)?, range: r.around_zero(reach) }
        .into())
}

pub fn cost(inputs: &[Tensor], outputs: &[Tensor]) -> usize {
    outputs[0].len().saturating_mul(inputs[1].len() / inputs[1].shape()[0].max(1)) / 16
}
