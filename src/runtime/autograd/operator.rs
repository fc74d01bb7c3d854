//! The backward pass of one recorded operator: its gradient rule's instructions. Large ones are
//! compiled, unless they are to be differentiated again.

use super::{Origin, Pull, Pullback, Saved, Source, Tracked, record};
use crate::base::{Result, Signature};
use crate::compiler::CompiledFragment;
use crate::ops::OpInstance;
use crate::ops::gradient::{Fragment, Slot};
use crate::runtime::imperative::{self, Env};
use crate::runtime::{Array, operator_task};
use smallvec::SmallVec;

struct OperatorPullback {
    op: OpInstance,
    /// An operator with no gradient may be recorded. It fails only if a gradient reaches it.
    fragment: Result<Fragment>,
    /// The inputs, then the outputs. Only those that the fragment uses are kept.
    saved: Vec<Option<Saved>>,
}

/// `outputs` include the hidden ones.
pub fn record_operator(
    op: &OpInstance,
    inputs: &[Tracked],
    outputs: impl IntoIterator<Item = Array>,
    source: Source,
    env: Env,
) -> Vec<Tracked> {
    record(inputs, outputs, source, |wanted, outputs| {
        let signatures = inputs.iter().map(|input| input.array.signature()).collect();
        let storage: Vec<_> = inputs.iter().map(|input| input.array.storage()).collect();
        let fragment = op.differentiate(
            (signatures, &storage),
            &outputs.iter().map(Array::signature).collect::<Vec<_>>(),
            wanted,
            env.training,
        );
        let needed = fragment.as_ref().map(|fragment| fragment.needed(wanted)).unwrap_or_default();
        let save = |slot: usize| match inputs.get(slot) {
            Some(input) => Saved::input(input, op.mutates(slot), env),
            None => Saved::output(&outputs[slot - inputs.len()], env),
        };
        let slots = needed.into_iter().enumerate().take(inputs.len() + outputs.len());
        let saved = slots.map(|(slot, needed)| needed.then(|| save(slot))).collect();
        Box::new(OperatorPullback { op: op.clone(), fragment, saved })
    })
}

impl OperatorPullback {
    fn run(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let fragment = self.fragment.as_ref().map_err(Clone::clone)?;
        let needed = fragment.needed(request.wanted);
        let own = (0..).map(|index| Some(Origin::Output(request.record.clone(), index)));
        let saved = self.saved.iter().zip(request.inputs.iter().cloned().chain(own));
        let tracked = |(saved, origin): (&Option<Saved>, _)| {
            Some(Tracked { array: saved.as_ref()?.value(), origin })
        };
        let mut values: Vec<_> = saved.map(tracked).collect();
        for (output, slot) in fragment.heads.clone().enumerate() {
            values.push(needed[slot].then(|| request.head_or_zeros(output)).transpose()?);
        }
        values.resize(fragment.values.len(), None);
        let is_sparse = |value: &Tracked| value.array.is_sparse();
        let all_are_sparse = values.iter().flatten().all(is_sparse);
        let is_here = |value: &Tracked| {
            !is_sparse(value) && value.array.context().shares_memory_with(request.env.context)
        };
        // A view costs nothing where it is plain, unless it must end up in an attached array anyway.
        let has_work = request.destinations.iter().any(Option::is_some)
            || fragment.instructions_for(&needed).any(|step| !step.op.is_view());
        if !request.env.recording
            && has_work
            && values.iter().flatten().all(is_here)
            && let Some(compiled) =
                CompiledFragment::of(fragment, request.wanted, request.env.context)
        {
            run_compiled(fragment, &compiled, &mut values, request)?;
            return Ok(gradients(fragment, &values, request));
        }
        let mut run = |op: &OpInstance, inputs: &[Slot], outputs: &[Slot]| -> Result<()> {
            let operand =
                |&slot: &Slot| values[slot].clone().expect("what a gradient needs was saved");
            let inputs: SmallVec<[_; 4]> = inputs.iter().map(operand).collect();
            let signatures: SmallVec<[_; 2]> =
                outputs.iter().map(|&slot| fragment.values[slot].clone()).collect();
            let results = run_step(op, &inputs, &signatures, request.env)?;
            outputs.iter().zip(results).for_each(|(&slot, result)| values[slot] = Some(result));
            Ok(())
        };
        // The pass on items is one kernel, which cannot be differentiated in turn.
        if all_are_sparse
            && request.heads.iter().flatten().any(is_sparse)
            && !request.env.recording
            && let Some((op, operands)) = fragment.on_items(request.wanted)
        {
            run(&op, &operands, &Vec::from_iter(fragment.wanted_gradients(request.wanted)))?;
        } else {
            for step in fragment.instructions_for(&needed) {
                run(&step.op, &step.inputs, &SmallVec::<[_; 2]>::from_iter(step.outputs.clone()))?;
            }
        }
        Ok(gradients(fragment, &values, request))
    }
}

/// While recording, a kernel that has a composed form runs as that.
fn run_step(
    op: &OpInstance,
    inputs: &[Tracked],
    outputs: &[Signature],
    env: Env,
) -> Result<Vec<Tracked>> {
    let signatures = || inputs.iter().map(|input| input.array.signature()).collect();
    let Some(form) =
        env.recording.then(|| op.composed(signatures(), outputs)).flatten().transpose()?
    else {
        return imperative::run_as(op, inputs, outputs, env);
    };
    let mut values = inputs.to_vec();
    for step in &form.instructions {
        let operands: Vec<_> = step.inputs.iter().map(|&slot| values[slot].clone()).collect();
        values.extend(run_step(&step.op, &operands, &form.values[step.outputs.clone()], env)?);
    }
    Ok(form.gradients.iter().flatten().map(|&slot| values[slot].clone()).collect())
}

fn gradients(
    fragment: &Fragment,
    values: &[Option<Tracked>],
    request: &Pull,
) -> Vec<Option<Tracked>> {
    let gradient =
        |(slot, &wanted): (&Option<usize>, &bool)| values[slot.filter(|_| wanted)?].clone();
    fragment.gradients.iter().zip(request.wanted).map(gradient).collect()
}

/// A gradient that is one input's alone goes straight into that input's destination.
fn run_compiled(
    fragment: &Fragment,
    compiled: &CompiledFragment,
    values: &mut [Option<Tracked>],
    request: &Pull,
) -> Result<()> {
    let (mut outputs, mut is_new) = (Vec::<Array>::new(), Vec::new());
    for &slot in &compiled.outputs {
        let mut takers = (0..request.wanted.len())
            .filter(|&input| request.wanted[input] && fragment.gradients[input] == Some(slot));
        let fits = |array: &&Array| {
            array.signature() == fragment.values[slot]
                && array.context().shares_memory_with(request.env.context)
                && !outputs
                    .iter()
                    .chain(values.iter().flatten().map(|value| &value.array))
                    .any(|other| other.overlaps(array))
        };
        let destination = takers
            .next()
            .filter(|_| takers.next().is_none())
            .and_then(|input| request.destinations[input])
            .filter(fits);
        is_new.push(destination.is_none());
        outputs.push(
            destination
                .cloned()
                .map_or_else(|| Array::like(&fragment.values[slot], request.env.context), Ok)?,
        );
    }
    let inputs = compiled
        .inputs
        .iter()
        .map(|&slot| &values[slot].as_ref().expect("what a gradient needs was saved").array);
    operator_task::push(&compiled.kernel, inputs, &outputs, |output| is_new[output], request.env)?;
    compiled
        .outputs
        .iter()
        .zip(outputs)
        .for_each(|(&slot, output)| values[slot] = Some(output.into()));
    Ok(())
}

impl Pullback for OperatorPullback {
    fn reads_head(&self, output: usize) -> bool {
        let Ok(fragment) = &self.fragment else { return true };
        fragment.needed(&vec![true; fragment.gradients.len()])[fragment.heads.start + output]
    }

    fn acts_alone(&self, wanted: &[bool]) -> bool {
        self.fragment.as_ref().is_ok_and(|fragment| fragment.acts_alone(wanted))
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        self.run(request).map_err(|error| {
            error.within(format_args!("Error in the backward pass of operator {}", self.op.name))
        })
    }
}
