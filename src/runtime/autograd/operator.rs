//! The backward pass of one recorded operator: its gradient rule's instructions, run one by one.

use super::{Origin, Pull, Pullback, Source, Tracked, record};
use crate::base::Result;
use crate::ops::OpInstance;
use crate::ops::gradient::Fragment;
use crate::runtime::{Array, imperative};

struct OperatorPullback {
    op: OpInstance,
    /// An operator with no gradient may be recorded. It fails only if a gradient reaches it.
    fragment: Result<Fragment>,
    /// The inputs, then the outputs. Only those that the fragment uses are kept.
    saved: Vec<Option<Array>>,
}

/// `outputs` include the hidden ones.
pub fn record_operator(
    op: &OpInstance,
    inputs: &[Tracked],
    outputs: impl IntoIterator<Item = Array>,
    source: Source,
    training: bool,
) -> Vec<Tracked> {
    record(inputs, outputs, source, |wanted, outputs| {
        let signatures = inputs.iter().map(|input| input.array.signature()).collect();
        let storage: Vec<_> = inputs.iter().map(|input| input.array.storage()).collect();
        let fragment = op.differentiate(
            (signatures, &storage),
            &outputs.iter().map(Array::signature).collect::<Vec<_>>(),
            wanted,
            training,
        );
        let needed = fragment.as_ref().map(|fragment| fragment.needed(wanted)).unwrap_or_default();
        let arrays = inputs.iter().map(|input| &input.array).chain(outputs);
        let saved =
            arrays.zip(needed).map(|(array, needed)| needed.then(|| array.clone())).collect();
        Box::new(OperatorPullback { op: op.clone(), fragment, saved })
    })
}

impl OperatorPullback {
    fn run(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let fragment = self.fragment.as_ref().map_err(Clone::clone)?;
        let needed = fragment.needed(request.wanted);
        let own = (0..).map(|index| Some(Origin::Output(request.record.clone(), index)));
        let saved = self.saved.iter().zip(request.inputs.iter().cloned().chain(own));
        let mut values: Vec<_> =
            saved.map(|(array, origin)| Some(Tracked { array: array.clone()?, origin })).collect();
        for (output, slot) in fragment.heads.clone().enumerate() {
            values.push(needed[slot].then(|| request.head_or_zeros(output)).transpose()?);
        }
        values.resize(fragment.values.len(), None);
        for instruction in fragment.instructions_for(&needed) {
            let operand =
                |&slot: &usize| values[slot].clone().expect("what a gradient needs was saved");
            let inputs: Vec<_> = instruction.inputs.iter().map(operand).collect();
            let outputs = imperative::run_as(
                &instruction.op,
                &inputs,
                &fragment.values[instruction.outputs.clone()],
                request.env,
            )?;
            instruction
                .outputs
                .clone()
                .zip(outputs)
                .for_each(|(slot, output)| values[slot] = Some(output));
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

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        self.run(request).map_err(|error| {
            error.within(format_args!("Error in the backward pass of operator {}", self.op.name))
        })
    }
}
