//! Joins neighbouring elementwise steps into one, which passes over memory once.

use super::ValueId;
use super::plan::Step;
use crate::base::{DType, Signature};
use crate::ops::gradient::Kernel;
use crate::ops::{OutputOrder, Role};
use crate::tensor::{Formula, Operand, Part};

/// Below this many elements everything stays in the first-level cache anyway.
const MIN_LEN: usize = 2048;

/// `kept` are the values that something after these steps uses.
pub fn join(steps: Vec<Step>, values: &[Signature], kept: &[ValueId]) -> Vec<Step> {
    let mut last_reader = vec![0; values.len()];
    for (at, step) in steps.iter().enumerate() {
        step.reads().for_each(|value| last_reader[value] = at);
    }
    kept.iter().for_each(|&value| last_reader[value] = usize::MAX);
    let (mut result, mut rest, mut at) = (Vec::new(), steps.into_iter(), 0);
    while !rest.as_slice().is_empty() {
        let ahead = rest.as_slice();
        let fits = |step: &&Step| is_elementwise(step, &ahead[0], values);
        let most = ahead.iter().take(Formula::MAX_PARTS).take_while(fits).count();
        let chain = |len: usize| {
            let mut inner = ahead[..len - 1].iter();
            inner
                .all(|step| last_reader[step.outputs[0]] < at + len)
                .then(|| joined(&ahead[..len]))
                .flatten()
        };
        match (2..=most).rev().find_map(|len| Some((len, chain(len)?))) {
            Some((len, step)) => {
                result.push(step);
                rest.nth(len - 1);
                at += len;
            }
            None => {
                result.extend(rest.next());
                at += 1;
            }
        }
    }
    result
}

fn is_elementwise(step: &Step, first: &Step, values: &[Signature]) -> bool {
    let (&[output], Some(&like)) = (&step.outputs[..], first.outputs.first()) else { return false };
    matches!(step.op.role(), Role::Activation(_) | Role::Binary(_) | Role::WithScalar { .. })
        && values[output] == values[like]
        && values[output].shape.iter().product::<usize>() >= MIN_LEN
        && step.inputs.iter().chain([&output]).all(|&value| values[value].dtype == DType::F32)
}

/// Gives nothing if the steps have too many inputs between them.
fn joined(steps: &[Step]) -> Option<Step> {
    let mut inputs = Vec::new();
    let mut operand = |value: ValueId| match steps.iter().position(|s| s.outputs[0] == value) {
        Some(part) => Operand::Part(part),
        None => {
            Operand::Input(inputs.iter().position(|&known| known == value).unwrap_or_else(|| {
                inputs.push(value);
                inputs.len() - 1
            }))
        }
    };
    let part = |step: &Step| {
        let first = operand(step.inputs[0]);
        match step.op.role() {
            Role::Activation(function) => Part::Map(function, first),
            Role::Binary(function) => Part::Zip(function, first, operand(step.inputs[1])),
            Role::WithScalar { function, scalar, scalar_first } => {
                let number = Operand::Number(scalar as f32);
                let (a, b) = if scalar_first { (number, first) } else { (first, number) };
                Part::Zip(function, a, b)
            }
            _ => unreachable!("only elementwise steps are joined"),
        }
    };
    let formula = Formula(steps.iter().map(part).collect());
    (inputs.len() <= Formula::MAX_INPUTS).then(|| {
        let last = &steps[steps.len() - 1];
        let kernel = Kernel::new("_elementwise", move |call| {
            call.outputs[0].evaluate(&formula, call.inputs)
        });
        let op = kernel.output_order(OutputOrder::LikeInputs).instance(inputs.len(), 1);
        let label = steps.iter().map(|step| &step.label[..]).collect::<Vec<_>>().join("+");
        let step = Step::new(last.node.clone(), op, inputs, last.outputs.clone(), last.position);
        Step { label, is_chain: true, ..step }
    })
}
