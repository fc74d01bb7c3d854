//! The backward pass of one imperative call as one kernel. Its elementwise steps then pass over
//! memory once, and its views are never copied.

use super::ir::{Instruction, Kind, Origin, Program, Value, ValueId};
use super::passes::{Pipeline, views};
use super::run::RunOptions;
use super::{OPTIMIZE, segments};
use crate::base::checks::Checks;
use crate::base::{Context, Result};
use crate::ops::gradient::{self, Fragment, Kernel, Slot};
use crate::ops::{Call, OpInstance};
use crate::tensor::backend::Target;

/// With fewer elements than this in its steps' results, compiling costs more than it saves.
const MIN_ELEMENTS: usize = 1 << 16;

/// Some of the work here grows with the square of the operator's inputs.
const MAX_INPUTS: usize = 64;

pub struct CompiledFragment {
    pub kernel: OpInstance,
    pub inputs: Vec<Slot>,
    /// The wanted gradients that some step makes.
    pub outputs: Vec<Slot>,
}

impl CompiledFragment {
    /// Gives nothing for a fragment that is small, or has a step that no program can hold.
    pub fn of(fragment: &Fragment, wanted: &[bool], context: Context) -> Option<Self> {
        if wanted.len() > MAX_INPUTS {
            return None;
        }
        let needed = fragment.needed(wanted);
        let steps = || fragment.instructions_for(&needed);
        let results = steps().flat_map(|step| step.outputs.clone());
        let elements = results.map(|slot| fragment.values[slot].shape.iter().product::<usize>());
        let is_pure = |op: &OpInstance| {
            segments::fits_a_plan(op) && !op.is_random(true) && op.written_inputs().next().is_none()
        };
        if elements.fold(0, usize::saturating_add) < MIN_ELEMENTS
            || !steps().all(|step| is_pure(&step.op))
            || !*OPTIMIZE
            || Checks::are_on()
        {
            return None;
        }
        let instruction = |step: &gradient::Instruction| {
            let origin = Origin { node: None, position: 0, name: step.op.name, is_backward: true };
            Instruction::new(
                Kind::Opaque(step.op.clone()),
                &step.inputs,
                &Vec::from_iter(step.outputs.clone()),
                &origin,
            )
        };
        let mut outputs: Vec<_> =
            fragment.wanted_gradients(wanted).filter(|&slot| slot >= fragment.heads.end).collect();
        outputs.sort_unstable();
        outputs.dedup();
        let whole = Program {
            values: fragment
                .values
                .iter()
                .map(|value| Value::new(&value.shape, value.dtype))
                .collect(),
            instructions: steps().map(instruction).collect(),
            ..Program::default()
        };
        let sources: Vec<_> =
            outputs.iter().map(|&output| before_reshapes(&whole, output)).collect();
        // Such a gradient is a view of its head, and needs no kernel.
        if sources.iter().all(|&source| source < fragment.heads.end) {
            return None;
        }
        let (mut program, inputs) = whole.excerpt(whole.instructions.clone(), &sources, &[]);
        let observe = &mut |_, _, _: &Program| {};
        Pipeline { target: Target::of(context), optimizes: true, observe }
            .compile_backward(&mut program, true);
        debug_assert_eq!(program.validate().err().map(|error| error.to_string()), None);
        // The profiler and errors call it after its main step.
        let main = steps()
            .filter(|step| !step.op.is_view())
            .min_by_key(|step| (step.inputs.is_empty(), step.op.is_elementwise_kernel()));
        let kernel = Kernel::new(main.or(steps().last())?.op.name, move |call| run(&program, call));
        Some(Self { kernel: kernel.instance(inputs.len(), outputs.len()), inputs, outputs })
    }
}

/// The value that this one is a reshape of, so that its maker can write the gradient itself.
fn before_reshapes(program: &Program, mut value: ValueId) -> ValueId {
    for instruction in program.instructions.iter().rev() {
        if let Kind::Opaque(op) = &instruction.kind
            && op.is_view()
            && instruction.outputs[..] == [value]
            && views::is_reshape(
                program,
                &Instruction {
                    kind: Kind::View(op.clone()),
                    inputs: instruction.inputs[..1].into(),
                    ..instruction.clone()
                },
            )
        {
            value = instruction.inputs[0];
        }
    }
    value
}

fn run(program: &Program, call: &Call) -> Result<()> {
    let outputs = call.outputs.iter().zip(&program.outputs);
    let outputs = outputs
        .map(|(output, &value)| output.reshape(program.shape(value)))
        .collect::<Result<Vec<_>>>()?;
    let options =
        RunOptions { context: call.outputs[0].context(), random: call.random, profiled: false };
    program.run(call.inputs, &outputs, options).map(drop)
}
