//! The gradient that the standardising layers share. None flows through the statistics that a layer
//! returns beside its result.

use crate::ops::prelude::*;
use crate::tensor::normalize_gradient::{Gate, Standardization};
use std::sync::Arc;

/// A layer whose first three inputs are the data, gamma and beta. Seen in the shape `grouped`, the
/// data has one gamma and one beta for each position of `axis`.
#[derive(Clone)]
pub struct Standardizing {
    pub name: &'static str,
    pub grouped: Shape,
    pub axis: usize,
    /// The shape of the statistics, in the rank of `grouped`.
    pub kept: Shape,
    /// See `Standardization`.
    pub resolution: Shape,
    pub has_own_statistics: bool,
    pub fix_gamma: bool,
    pub epsilon: f64,
}

impl Standardizing {
    /// The layer that takes its statistics over all axes on which `kept` is 1.
    pub fn new(name: &'static str, grouped: Shape, axis: usize, kept: Shape, epsilon: f64) -> Self {
        let resolution = kept.clone();
        Self {
            name,
            grouped,
            axis,
            kept,
            resolution,
            has_own_statistics: true,
            fix_gamma: false,
            epsilon,
        }
    }

    pub fn set_gradients(
        self,
        b: &Backward,
        head: Term,
        mean: Term,
        inverse_deviation: Term,
    ) -> Result<()> {
        let (x, axis, fix_gamma) = (b.input(0), self.axis, self.fix_gamma);
        let mut along_axis = Shape::from_elem(1, self.kept.len());
        along_axis[axis] = self.kept[axis];
        let mut outputs = vec![Signature::new(&self.kept, x.dtype().compute_type()); 2];
        outputs.extend(b.wants(0).then(|| x.signature()));
        let mut inputs = vec![head, x, mean, inverse_deviation];
        inputs.extend((!fix_gamma).then(|| b.input(1).first_elements(along_axis[axis])));
        let layer = Arc::new(self);
        let (own, primitive) = (layer.clone(), Primitive::NormGradient(layer.clone()));
        let kernel = Kernel::new(layer.name, move |call| own.compute(call, None));
        let kernel = kernel.lowering_to(primitive).composed_as(move |inputs| layer.compose(inputs));
        let results = b.run_many(kernel.output_order(OutputOrder::LikeInputs), &inputs, outputs);
        for input in 1 + usize::from(fix_gamma)..3 {
            let sums = results[input - 1].sum_to(&along_axis);
            b.set(input, sums.among_first_elements_of(&b.input(input).shape()));
        }
        if let Some(&of_x) = results.get(2) {
            b.set(0, of_x);
        }
        Ok(())
    }

    /// The results of `compute`.
    fn compose<'a>(&self, inputs: &[Term<'a>]) -> Vec<Term<'a>> {
        let [head, x] = [0, 1].map(|input| inputs[input].widened().reshape(&self.grouped));
        let mut along_axis = Shape::from_elem(1, self.kept.len());
        along_axis[self.axis] = self.kept[self.axis];
        let scaled =
            inputs.get(4).map_or(head, |gamma| head * gamma.widened().reshape(&along_axis));
        let (standard, of_x) = if self.has_own_statistics {
            standardized_and_gradient(x, scaled, &self.kept, self.epsilon)
        } else {
            let [mean, inverse] = [2, 3].map(|input| inputs[input].widened().reshape(&self.kept));
            ((x - mean) * inverse, scaled * inverse)
        };
        vec![(head * standard).sum_to(&self.kept), head.sum_to(&self.kept), of_x]
    }

    /// The gradient's kernel, for a head that counts only where the layer's result was in this range.
    /// It takes one more input, whose two rows are the gamma and the beta that gave that result.
    pub fn gated(self: Arc<Self>, [above, at_most]: [f32; 2]) -> Kernel {
        let kernel = Kernel::new(self.name, move |call| {
            let rows = &call.inputs[call.inputs.len() - 1];
            let [scale, shift] =
                [0, 1].map(|row| rows.select(0, row).along_axis(self.axis, self.kept.len()));
            self.compute(call, Some(Gate { scale, shift, above, at_most }))
        });
        kernel.output_order(OutputOrder::LikeInputs)
    }

    fn compute(&self, call: &Call, gate: Option<Gate<Tensor>>) -> Result<()> {
        let gamma =
            (!self.fix_gamma).then(|| call.inputs[4].along_axis(self.axis, self.kept.len()));
        let layer = Standardization {
            x: &call.inputs[1].reshape(&self.grouped)?,
            mean: &call.inputs[2].reshape(&self.kept)?,
            inverse_deviation: &call.inputs[3].reshape(&self.kept)?,
            gamma: gamma.as_ref(),
            are_own: self.has_own_statistics,
            resolution: &self.resolution,
            gate,
        };
        // Splitting one axis is a view, whatever the strides.
        let of_x = call.outputs.get(2).map(|out| out.reshape(&self.grouped)).transpose()?;
        let head = call.inputs[0].reshape(&self.grouped)?;
        layer.gradients(&head, [&call.outputs[0], &call.outputs[1]], of_x.as_ref())
    }
}

/// `x` with a mean of 0 and a variance of 1 over the axes on which `kept` is 1, and the gradient of `x`
/// for that. The statistics are computed anew, so that both can be differentiated.
pub fn standardized_and_gradient<'a>(
    x: Term<'a>,
    head: Term<'a>,
    kept: &[usize],
    epsilon: f64,
) -> (Term<'a>, Term<'a>) {
    let count = x.shape().iter().product::<usize>() as f64 / kept.iter().product::<usize>() as f64;
    let mean = |term: Term<'a>| term.sum_to(kept) / count;
    let centred = x - mean(x);
    let inverse = (mean(centred * centred) + epsilon).map(Unary::Rsqrt);
    let standard = centred * inverse;
    (standard, (head - mean(head) - standard * mean(head * standard)) * inverse)
}
