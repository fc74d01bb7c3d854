//! Finds a product, a softmax along its rows and a second product, with any masks, scales and
//! reshapes between them, and makes them one instruction.

use super::post_ops::as_post_op;
use super::views::is_reshape;
use crate::base::DType;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId};
use crate::compiler::rewrite::{Patch, Rewriter, rewrite};
use crate::tensor::{Attention, Matrices, PostOp, Stage};

/// The most instructions that are looked at on each side of the softmax. It bounds the search.
const MAX_BETWEEN: usize = 8;

/// An instruction, and the elementwise steps and reshapes that follow it.
struct Path<'a> {
    start: &'a Instruction,
    stages: Vec<Stage<ValueId>>,
    /// What they all make.
    values: Vec<ValueId>,
}

pub fn run(program: &mut Program) -> usize {
    if !program.has(|kind| matches!(kind, Kind::MatMul(_))) {
        return 0;
    }
    rewrite(program, |rewriter, last| {
        let (Kind::MatMul(sums), &[weights, values]) = (&last.kind, &last.inputs[..]) else {
            return None;
        };
        if sums.left != Matrices::PLAIN || sums.is_scaled {
            return None;
        }
        let after =
            trace(rewriter, weights, last, MAX_BETWEEN, &|kind| matches!(kind, Kind::Softmax(..)))?;
        let (&Kind::Softmax(softmax, axis), scores) = (&after.start.kind, after.start.inputs[0])
        else {
            return None;
        };
        let is_product =
            |kind: &Kind| matches!(kind, Kind::MatMul(spec) if spec.result == Matrices::PLAIN);
        let before = trace(rewriter, scores, after.start, MAX_BETWEEN, &is_product)?;
        let (Kind::MatMul(product), &[queries, keys]) =
            (&before.start.kind, &before.start.inputs[..])
        else {
            return None;
        };
        let matrix = |value: ValueId| rewriter.shape(value).last_chunk::<2>();
        let fits = axis + 1 == rewriter.shape(scores).len()
            && matrix(before.start.outputs[0]) == matrix(weights)
            && rewriter.shape(scores).last() == rewriter.shape(weights).last()
            && [&before, &after]
                .iter()
                .all(|path| PostOp::fit_together(path.stages.iter().map(|stage| &stage.op)));
        let attention = Attention {
            scores: **product,
            before_softmax: before.stages,
            softmax,
            lengths: after.start.inputs.get(1).copied(),
            after_softmax: after.stages,
            sums: **sums,
        };
        let kind = Kind::Attention(Box::new(attention));
        let fused = Instruction::new(kind, &[queries, keys, values], &last.outputs, &last.origin);
        let absorbs = [before.values, after.values].concat();
        // One of the values that go may also be a mask, or the values themselves.
        let is_whole = fits && !fused.reads().any(|value| absorbs.contains(&value));
        is_whole.then(|| Patch::fusing(absorbs, fused.labelled("Attention")))
    })
}

/// Goes back from `value`, which `reader` alone uses, to an instruction that `is_start`.
fn trace<'a>(
    rewriter: &'a Rewriter,
    value: ValueId,
    reader: &Instruction,
    steps_left: usize,
    is_start: &dyn Fn(&Kind) -> bool,
) -> Option<Path<'a>> {
    // The stages work in float32, so they would not round a narrower float, or keep a wider one.
    let dtype = rewriter.value(value).dtype;
    let producer =
        rewriter.sole_feeder(value, reader).filter(|_| dtype == DType::F32 || dtype.is_byte())?;
    if is_start(&producer.kind) {
        return Some(Path { start: producer, stages: Vec::new(), values: vec![value] });
    }
    let further = |input| trace(rewriter, input, producer, steps_left.checked_sub(1)?, is_start);
    let shape = rewriter.shape(value);
    let mut path = match producer.kind {
        Kind::View(_) if is_reshape(rewriter.program, producer) => further(producer.inputs[0])?,
        Kind::Map(_) => {
            let whole = producer.inputs.iter().filter(|&&input| rewriter.shape(input) == shape);
            let (input, mut path) =
                whole.copied().find_map(|input| Some((input, further(input)?)))?;
            path.stages.push(Stage { shape: shape.into(), op: as_post_op(producer, input)? });
            path
        }
        _ => return None,
    };
    path.values.push(value);
    Some(path)
}
