//! Turns a graph into a program with one opaque instruction for each operator.

use super::ir::{Instruction, Kind, Origin, Program, Value, Values};
use crate::base::{PartialShape, Result, Signature, ensure};
use crate::graph::Graph;

/// The values keep the numbers that they have in the graph.
pub fn program_of(graph: &Graph, inputs: &[Signature], training: bool) -> Result<Program> {
    let (count, expected) = (inputs.len(), graph.inputs.len());
    ensure!(count == expected, "the graph has {expected} inputs, but got {count}");
    let shapes = inputs.iter().map(|input| PartialShape::of(&input.shape)).collect();
    let dtypes = inputs.iter().map(|input| Some(input.dtype)).collect();
    let signatures = graph.infer_signatures(shapes, dtypes)?;
    let instructions = graph.nodes.iter().enumerate().filter_map(|(position, indexed)| {
        let (op, node) = (indexed.node.op.clone()?, indexed.node.clone());
        let origin = Origin { node: Some(node), position, name: op.name, is_backward: false };
        let outputs: Values = indexed.outputs.clone().collect();
        Some(Instruction::new(Kind::Opaque(op), &indexed.inputs, &outputs, &origin))
    });
    // With room for the values that the passes add.
    let mut values = Vec::with_capacity(signatures.len() + graph.nodes.len() / 4);
    values.extend(signatures.iter().map(|value| Value::new(&value.shape, value.dtype)));
    let mut all = Vec::with_capacity(graph.nodes.len() - graph.inputs.len());
    all.extend(instructions);
    Ok(Program {
        values,
        inputs: graph.inputs.iter().map(|input| input.value).collect(),
        instructions: all,
        outputs: graph.outputs.clone(),
        training,
        ..Program::default()
    })
}

/// The instructions that move the running statistics after a pass that learns. They belong after all
/// others, so that no pass can move a read of the statistics past its update.
pub fn statistics_updates(program: &Program) -> Vec<Instruction> {
    let update = |Instruction { kind, inputs, outputs, origin, .. }: &Instruction| {
        let Kind::Opaque(op) = kind else { return None };
        let data_shape = program.shape(*inputs.first()?);
        let (op, operands) =
            op.statistics_update(data_shape, inputs.iter().copied(), outputs.iter().copied())?;
        let origin = Origin { name: op.name, ..origin.clone() };
        Some(Instruction::new(Kind::Opaque(op), &operands, &[], &origin))
    };
    program.instructions.iter().filter_map(update).collect()
}
