//! Makes a border of zeros part of the padding of the convolution that reads it. Models that were
//! converted from other frameworks have such an operator before most convolutions.

use crate::compiler::ir::{Kind, Program, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::ops::Primitive;

pub fn run(program: &mut Program) -> usize {
    rewrite(program, |rewriter, convolution| {
        let Kind::Conv(spec) = &convolution.kind else { return None };
        let (bordered, weights) = (convolution.inputs[0], convolution.inputs[1]);
        let pad = rewriter.sole_feeder(bordered, convolution)?;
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
        Some(Patch::fusing(vec![bordered], fused))
    })
}
