//! Makes a border of zeros part of the padding of the convolution that reads it. Models that were
//! converted from other frameworks have such an operator before most convolutions.

use crate::compiler::ir::{Instruction, Kind, Program, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::ops::Primitive;
use crate::tensor::Operand;

/// A quantized model has such a step between the border and the convolution.
fn rounds_zero_to_zero(instruction: &Instruction) -> bool {
    let Kind::Map(formula) = &instruction.kind else { return false };
    matches!(
        formula.as_rounding(),
        Some((Operand::Number(factor), [min, max]))
            if (factor as f32).is_finite() && (min..=max).contains(&0.0)
    )
}

pub fn run(program: &mut Program) -> usize {
    rewrite(program, |rewriter, convolution| {
        let Kind::Conv(spec) = &convolution.kind else { return None };
        let (bordered, weights) = (convolution.inputs[0], convolution.inputs[1]);
        let feeder = rewriter.sole_feeder(bordered, convolution)?;
        let (pad, rounding) = match rounds_zero_to_zero(feeder) {
            true => (rewriter.sole_feeder(feeder.inputs[0], feeder)?, Some(feeder)),
            false => (feeder, None),
        };
        let &[image] = &pad.inputs[..] else { return None };
        let Primitive::Bordered(before) = rewriter.program.primitive(pad)? else { return None };
        let is_only_read = convolution.reads().filter(|&read| read == bordered).count() == 1;
        if spec.is_transposed
            || spec.channels_last
            || !is_only_read
            || rewriter.shape(image).contains(&0)
        {
            return None;
        }
        let mut spec = spec.clone();
        for (axis, (padding, dilation)) in
            (2..).zip(spec.window.padding.iter_mut().zip(&spec.window.dilation))
        {
            let after = rewriter.shape(bordered)[axis] - rewriter.shape(image)[axis] - before[axis];
            // Every window still holds a part of the image.
            if *padding + before[axis].max(after) > (rewriter.shape(weights)[axis] - 1) * dilation {
                return None;
            }
            *padding += before[axis];
        }
        let mut fused = convolution.clone().labelled(joined_label([pad, convolution]));
        (fused.kind, fused.inputs[0]) = (Kind::Conv(spec), image);
        let Some(mut rounding) = rounding.cloned() else {
            return Some(Patch::fusing(vec![bordered], fused));
        };
        let codes = rewriter.add_value(rewriter.shape(image), rewriter.value(bordered).dtype);
        (rounding.inputs[0], rounding.outputs[0], fused.inputs[0]) = (image, codes, codes);
        let absorbs = vec![bordered, pad.outputs[0]];
        Some(Patch { absorbs, with: vec![rounding, fused], ..Patch::default() })
    })
}
