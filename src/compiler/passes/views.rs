//! Removes the views that change nothing, such as Dropout at inference or a reshape and its inverse,
//! so that what lies on either side of them can be fused.

use crate::base::Layout;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::tensor::Tensor;
use std::collections::{HashMap, HashSet};

/// The layout of output `index` of a view, if it has one in an input of this layout without a copy.
pub fn layout_without_copy(
    program: &Program,
    view: &Instruction,
    index: usize,
    input: &Layout,
) -> Option<Layout> {
    let Kind::View(op) = &view.kind else { return None };
    let output = &program.values[view.outputs[index]];
    let outline = Tensor::outline(input.clone(), output.dtype);
    let result = op.view(&outline, output.shape(), index).ok()?;
    result.shares_buffer_with(&outline).then(|| result.layout().clone())
}

/// Whether it is a view that has all the elements of its input, in their order.
pub fn is_reshape(program: &Program, view: &Instruction) -> bool {
    let (Kind::View(_), &[input], [_]) = (&view.kind, &view.inputs[..], &view.outputs[..]) else {
        return false;
    };
    let plain = Layout::plain(program.shape(input));
    layout_without_copy(program, view, 0, &plain)
        .is_some_and(|layout| layout.is_plain() && layout.len() == plain.len())
}

pub fn run(program: &mut Program) -> usize {
    // An output is the caller's to change, so it stays apart from what a backward pass reads.
    let outputs: HashSet<_> = program.outputs.iter().copied().collect();
    // For each reshaped value, the one that the reshapes began with.
    let mut roots = HashMap::<ValueId, ValueId>::new();
    rewrite(program, |rewriter, view| {
        if !is_reshape(rewriter.program, view) {
            return None;
        }
        let (input, output) = (view.inputs[0], view.outputs[0]);
        let root = roots.get(&input).copied().unwrap_or(input);
        roots.insert(output, root);
        let same = [root, input]
            .into_iter()
            .find(|&value| rewriter.shape(value) == rewriter.shape(output))?;
        (!outputs.contains(&output))
            .then(|| Patch { replaces: vec![(output, same)], ..Patch::default() })
    })
}
