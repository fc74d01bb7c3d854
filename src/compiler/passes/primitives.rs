//! Replaces each operator that says what it amounts to by instructions that the other passes
//! understand. Gradients are operators too, so the same passes serve training.

use crate::base::DType;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId, Values};
use crate::compiler::rewrite::{Patch, Rewriter, rewrite};
use crate::ops::gradient::Kernel;
use crate::ops::{BatchNorm, Primitive};
use crate::tensor::{Binary, Formula, Operand, Part, PostOp, Tensor, Unary};
use smallvec::SmallVec;
use std::sync::Arc;

pub fn run(program: &mut Program) -> usize {
    for instruction in &program.instructions {
        let dependence = program.dependence_of(instruction);
        instruction.outputs.iter().for_each(|&value| program.values[value].depends_on = dependence);
    }
    program.instructions.reserve(program.instructions.len() / 2);
    rewrite(program, |rewriter, instruction| {
        Some(Patch { with: lower(rewriter, instruction)?, ..Patch::default() })
    })
}

fn lower(rewriter: &Rewriter, opaque: &Instruction) -> Option<Vec<Instruction>> {
    let Instruction { kind: Kind::Opaque(op), inputs, outputs, origin, .. } = opaque else {
        return None;
    };
    let values = || inputs.iter().chain(outputs).map(|&value| rewriter.value(value));
    if outputs.is_empty() || values().any(|value| value.shape().contains(&0)) {
        return None;
    }
    let like = |kind, inputs: &[ValueId]| Instruction::new(kind, inputs, outputs, origin);
    if op.is_view() {
        return Some(vec![like(Kind::View(op.clone()), &inputs[..1])]);
    }
    // These have float32 as their compute type.
    let are_narrow = values().all(|value| value.dtype.compute_type() == DType::F32);
    let map = |formula: Formula| {
        Kind::Map(Arc::new(formula.with_numbers_of(rewriter.value(outputs[0]).dtype)))
    };
    let primitive = rewriter.program.primitive(opaque)?;
    let with_bias = |kind| Instruction {
        post: PostOp::of_vectors(&inputs[2..]).into_iter().collect(),
        ..like(kind, &inputs[..2])
    };
    let reshape = |shape: &[usize]| Kind::View(Kernel::reshape(origin.name, shape).instance(1, 1));
    let lowered = match primitive {
        Primitive::BatchNorm(norm) if are_narrow => {
            return Some(batch_norm(rewriter, opaque, norm));
        }
        Primitive::Masked(draw, shape) if are_narrow => {
            let dtype = rewriter.value(inputs[0]).dtype;
            let mask = outputs.get(1).copied().unwrap_or_else(|| rewriter.add_value(&shape, dtype));
            let product = map(Formula::binary(Binary::Mul));
            return Some(vec![
                Instruction::new(Kind::Opaque(draw.clone()), &[], &[mask], origin)
                    .labelled(draw.name),
                Instruction::new(product, &[inputs[0], mask], &outputs[..1], origin),
            ]);
        }
        _ if outputs.len() > 1 => return None,
        Primitive::Identity => like(reshape(rewriter.shape(inputs[0])), &inputs[..1]),
        Primitive::Map(formula) if are_narrow => {
            let inputs = if formula.as_constant().is_some() { &[] } else { &inputs[..] };
            like(map(formula), inputs)
        }
        Primitive::Mixed(formula) => like(Kind::Map(Arc::new(formula)), inputs),
        Primitive::MapWithLastAs(formula, shape) if are_narrow => {
            let (last, others) = inputs.split_last()?;
            let reshaped = rewriter.add_value(&shape, rewriter.value(*last).dtype);
            let view = Instruction::new(reshape(&shape), &[*last], &[reshaped], origin);
            return Some(vec![view, like(map(formula), &[others, &[reshaped]].concat())]);
        }
        Primitive::Conv(spec) => with_bias(Kind::Conv(Box::new(spec))),
        Primitive::Linear => with_bias(Kind::Linear),
        Primitive::MatMul(spec, positions) => {
            like(Kind::MatMul(Box::new(spec)), &positions.map(|at| inputs[at]))
        }
        Primitive::Softmax(form, axis)
            if rewriter.value(inputs[0]).dtype == rewriter.value(outputs[0]).dtype =>
        {
            like(Kind::Softmax(form, axis), inputs)
        }
        Primitive::Concat(axis) => like(Kind::Concat(axis), inputs),
        Primitive::Pool => like(Kind::Pool(op.clone()), inputs),
        _ => return None,
    };
    Some(vec![lowered])
}

/// The work on vectors gets instructions of its own, so that it can be hoisted.
fn batch_norm(rewriter: &Rewriter, opaque: &Instruction, norm: BatchNorm) -> Vec<Instruction> {
    let Instruction { inputs, outputs, origin, .. } = opaque;
    let &[data, gamma, beta, mut mean, mut variance] = &inputs[..] else {
        unreachable!("it has five inputs")
    };
    let channels = [rewriter.shape(data)[norm.axis]];
    let vector =
        |given: Option<ValueId>| given.unwrap_or_else(|| rewriter.add_value(&channels, DType::F32));
    let map = |formula, inputs: &[ValueId], output| {
        Instruction::new(Kind::Map(Arc::new(formula)), inputs, &[output], origin)
            .labelled("BatchNorm_vectors")
    };
    let (mean_output, spread_output) = (outputs.get(1).copied(), outputs.get(2).copied());
    let variance_output = spread_output.filter(|_| norm.returns_variance);
    let mut lowered = Vec::with_capacity(2);
    if norm.measures {
        (mean, variance) = (vector(mean_output), vector(variance_output));
        let moments =
            Instruction::new(Kind::Moments(norm.axis), &[data], &[mean, variance], origin);
        lowered.push(moments.labelled("BatchNorm_moments"));
    } else {
        for (stored, output) in [(mean, mean_output), (variance, variance_output)] {
            lowered.extend(output.map(|to| map(Formula::copy(), &[stored], to)));
        }
    }
    let widened = Part::Zip(Binary::Add, Operand::Input(0), Operand::Number(norm.epsilon));
    let mut parts = vec![widened, Part::Map(Unary::Rsqrt, Operand::Part(0))];
    let inverse_deviation = spread_output.filter(|_| !norm.returns_variance);
    let scale = inverse_deviation.filter(|_| norm.fix_gamma).unwrap_or_else(|| vector(None));
    if norm.fix_gamma {
        lowered.push(map(Formula(parts), &[variance], scale));
    } else if let Some(inverse) = inverse_deviation {
        let kind = Kind::Opaque(inverse_and_scale(norm.epsilon).instance(2, 2));
        let both = Instruction::new(kind, &[variance, gamma], &[inverse, scale], origin);
        lowered.push(both.labelled("BatchNorm_vectors"));
    } else {
        parts.push(Part::Zip(Binary::Mul, Operand::Part(1), Operand::Input(1)));
        lowered.push(map(Formula(parts), &[variance, gamma], scale));
    }
    let operands: Values = [data, mean, scale, beta].into();
    let mut last = Instruction::new(Kind::Norm(norm.axis), &operands, &outputs[..1], origin);
    let relu = || PostOp::Map(Arc::new(Formula::unary(Unary::Relu)), SmallVec::new());
    last.post.extend(norm.rectify.then(relu));
    lowered.push(last);
    lowered
}

/// From the variance and gamma, in one launch.
fn inverse_and_scale(epsilon: f64) -> Kernel {
    Kernel::new("BatchNorm_vectors", move |call| {
        let [outputs, inputs] = [call.outputs, call.inputs].map(|pair| [&pair[0], &pair[1]]);
        Tensor::compose(outputs, inputs, DType::F32, |[variance, gamma]| {
            let inverse = (variance + epsilon).map(Unary::Rsqrt);
            [inverse, inverse * gamma]
        })
    })
}
