//! The backward pass of one recorded operator: its gradient rule's instructions, run one by one.

use super::{Origin, Pull, Pullback, Saved, Source, Tracked, record};
use crate::base::Result;
use crate::ops::OpInstance;
use crate::ops::gradient::{Fragment, Slot};
use crate::runtime::Array;
use crate::runtime::imperative::{self, Env};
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
        let mut run = |op: &OpInstance, inputs: &[Slot], outputs: &[Slot]| -> Result<()> {
            let operand =
                |&slot: &Slot| values[slot].clone().expect("what a gradient needs was saved");
            let inputs: SmallVec<[_; 4]> = inputs.iter().map(operand).collect();
            let signatures: SmallVec<[_; 2]> =
                outputs.iter().map(|&slot| fragment.values[slot].clone()).collect();
            let results = imperative::run_as(op, &inputs, &signatures, request.env)?;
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
        let gradient =
            |(slot, &wanted): (&Option<usize>, &bool)| values[slot.filter(|_| wanted)?].clone();
        Ok(fragment.gradients.iter().zip(request.wanted).map(gradient).collect())
    }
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
