//! Makes a formula or a normalisation part of the product or normalisation that feeds it. The fused
//! instruction takes the place of its last part, where all its operands exist.

use super::chains::as_input;
use crate::base::DType;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId, Values, joined_label};
use crate::compiler::rewrite::{Patch, Rewriter, rewrite};
use crate::tensor::{Binary, Formula, Operand, Part, PostOp};
use std::sync::Arc;

pub fn run(program: &mut Program) -> usize {
    rewrite(program, |rewriter, next| {
        let candidates = match next.kind {
            Kind::Map(_) => &next.inputs[..],
            Kind::Norm(_) => &next.inputs[..1],
            _ => return None,
        };
        candidates.iter().rev().find_map(|&value| absorb(rewriter, value, next))
    })
}

/// The elementwise instruction `map` as a step on `value`, which is one of its inputs.
pub fn as_post_op(map: &Instruction, value: ValueId) -> Option<PostOp<ValueId>> {
    let Kind::Map(own) = &map.kind else { return None };
    if map.inputs[0] == value && !map.inputs[1..].contains(&value) {
        return Some(PostOp::Map(own.clone(), map.inputs[1..].into()));
    }
    let (mut formula, mut inputs) = (Formula::default(), Values::from_slice(&[value]));
    formula.append(own, |i| as_input(&mut inputs, map.inputs[i]));
    Some(PostOp::Map(Arc::new(formula), inputs[1..].into()))
}

fn absorb(rewriter: &Rewriter, value: ValueId, next: &Instruction) -> Option<Patch> {
    let host = rewriter.sole_feeder(value, next).filter(|host| host.kind.takes_post_ops())?;
    let shape = rewriter.shape(value);
    // Only a product of bytes can go on from integer sums, or end in bytes.
    let fits = match [value, next.outputs[0]].map(|value| rewriter.value(value).dtype) {
        [DType::F32, DType::F32] | [DType::F16, DType::F16] | [DType::BF16, DType::BF16] => true,
        [DType::F32 | DType::I32, DType::F32 | DType::U8 | DType::I8] => {
            rewriter.program.multiplies_bytes(host)
        }
        _ => false,
    };
    if !fits || shape != rewriter.shape(next.outputs[0]) {
        return None;
    }
    let channel_axis = host.kind.channel_axis(shape.len());
    let mut fused = host.clone().labelled(joined_label([host, next]));
    fused.outputs[0] = next.outputs[0];
    let mut with = Vec::with_capacity(2);
    match (&next.kind, &next.inputs[..]) {
        (&Kind::Norm(axis), &[_, centre, scale, beta]) => {
            if channel_axis != Some(axis) || next.reads().filter(|&read| read == value).count() > 1
            {
                return None;
            }
            let channels = [rewriter.shape(value)[axis]];
            let bias = fused
                .post
                .pop_if(|op| matches!(op, PostOp::Bias(bias) if rewriter.shape(*bias) == channels));
            let shift = rewriter.add_value(&channels, DType::F32);
            with.push(folded_shift(bias, [centre, scale, beta], shift, next));
            fused.post.push(PostOp::Affine([scale, shift]));
            fused.post.extend(next.post.iter().cloned());
        }
        _ => fused.post.push(as_post_op(next, value)?),
    }
    let fits = PostOp::fit_together(fused.post.iter());
    with.push(fused);
    fits.then(|| Patch { absorbs: vec![value], with, ..Patch::default() })
}

/// `shift = (bias - centre) * scale + beta`.
fn folded_shift(
    bias: Option<PostOp<ValueId>>,
    vectors: [ValueId; 3],
    shift: ValueId,
    norm: &Instruction,
) -> Instruction {
    use Operand::{Input, Number};
    let inputs = [&vectors[..], bias.as_ref().map_or(&[][..], PostOp::operands)].concat();
    let formula = Formula(vec![
        Part::Zip(Binary::Sub, if bias.is_some() { Input(3) } else { Number(0.0) }, Input(0)),
        Part::Zip(Binary::Mul, Operand::Part(0), Input(1)),
        Part::Zip(Binary::Add, Operand::Part(1), Input(2)),
    ]);
    Instruction::new(Kind::Map(Arc::new(formula)), &inputs, &[shift], &norm.origin)
        .labelled("BatchNorm_vectors")
}
