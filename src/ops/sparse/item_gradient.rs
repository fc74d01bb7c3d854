//! An elementwise backward pass on sparse arrays. The gradients are zero wherever the head is, so
//! the dense rule runs on the head's items alone.

use super::SparseCall;
use crate::base::{Context, Result, Signature};
use crate::ops::gradient::{Fragment, Instruction, Kernel, Slot};
use crate::ops::{Call, OpInstance};
use crate::tensor::Tensor;
use crate::tensor::sparse::Sparse;

pub const OF_ITEMS: &str = "_backward_on_items";

struct ElementwisePass {
    /// Each is a number, or has the head's shape.
    values: Vec<Signature>,
    operands: Vec<Slot>,
    instructions: Vec<Instruction>,
    gradients: Vec<Slot>,
}

impl Fragment {
    /// The whole pass as one operator, and the slots that it takes, of which the head is the first.
    /// Its outputs are the `wanted_gradients`. Gives nothing unless the pass is elementwise, and
    /// makes zero of zeros: that of `sqrt` makes NaN.
    pub fn on_items(&self, wanted: &[bool]) -> Option<(OpInstance, Vec<Slot>)> {
        if self.heads.len() != 1 || self.acts_alone(wanted) {
            return None;
        }
        let (head, needed) = (self.heads.start, self.needed(wanted));
        let pass = ElementwisePass {
            values: self.values.clone(),
            operands: (0..=head).rev().filter(|&slot| needed[slot]).collect(),
            instructions: self.instructions_for(&needed).cloned().collect(),
            gradients: self.wanted_gradients(wanted).collect(),
        };
        let is_elementwise =
            |step: &Instruction| step.op.is_elementwise_kernel() || step.op.name == "ones_like";
        let is_like_head = |&slot: &Slot| self.values[slot].shape == self.values[head].shape;
        let is_usable = !pass.instructions.is_empty()
            && pass.instructions.iter().all(is_elementwise)
            && pass.operands.iter().all(is_like_head)
            && (head..needed.len())
                .filter(|&slot| needed[slot] && !self.values[slot].shape.is_empty())
                .all(|slot| is_like_head(&slot))
            && pass.keeps_zero().unwrap_or(false);
        let (operands, output_count) = (pass.operands.clone(), pass.gradients.len());
        let kernel = Kernel::new(OF_ITEMS, move |call| pass.compute(call));
        is_usable.then(|| (kernel.instance(operands.len(), output_count), operands))
    }
}

impl ElementwisePass {
    fn keeps_zero(&self) -> Result<bool> {
        let zero = |&slot: &Slot| {
            let zero = Tensor::empty(&[1], self.values[slot].dtype, Context::CPU)?;
            zero.fill(0.0).map(|()| zero)
        };
        let inputs = &self.operands.iter().map(zero).collect::<Result<Vec<_>>>()?;
        let outputs = &self.gradients.iter().map(zero).collect::<Result<Vec<_>>>()?;
        let (training, random) = Default::default();
        self.compute(&Call { inputs, outputs, training, random })?;
        outputs.iter().try_fold(true, |all, output| Ok(all && output.read::<f64>()?[0] == 0.0))
    }

    fn compute(&self, call: &Call) -> Result<()> {
        let (mut made, head) = (vec![None; self.values.len()], &call.inputs[0]);
        self.operands.iter().zip(call.inputs).for_each(|(&slot, x)| made[slot] = Some(x.clone()));
        let value = |made: &[Option<Tensor>], slot: Slot| {
            made[slot].clone().expect("a value is made before it is used")
        };
        for Instruction { op, inputs, outputs } in &self.instructions {
            let Signature { shape, dtype } = &self.values[outputs.start];
            let result = [head.scratch(if shape.is_empty() { &[] } else { head.shape() }, *dtype)?];
            let inputs: Vec<_> = inputs.iter().map(|&slot| value(&made, slot)).collect();
            op.compute(&Call { inputs: &inputs, outputs: &result, ..*call })?;
            made[outputs.start] = result.into_iter().next();
        }
        let mut results = call.outputs.iter().zip(&self.gradients);
        results.try_for_each(|(output, &slot)| output.assign(&value(&made, slot)))
    }
}

/// Every output gets the pattern of the first input.
pub fn of_items(call: &SparseCall) -> Result<()> {
    let (storage, keys) = (call.inputs[0].storage(), call.inputs[0].sparse()?.items()?.0);
    let items = call.inputs.iter().map(|x| x.at(storage, &keys)).collect::<Result<Vec<_>>>()?;
    let results = call.outputs.iter().map(|output| output.scratch(items[0].shape()));
    let results = results.collect::<Result<Vec<_>>>()?;
    call.dense_kernel(&items, &results)?;
    call.outputs.iter().zip(results).try_for_each(|(output, values)| {
        output.set(Sparse::from_items(storage, output.shape(), &keys, values)?)
    })
}
