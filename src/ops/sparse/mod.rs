//! Operators on sparse arrays.
//!
//! `route` picks a routine from an operator's name and the storage types of its inputs. Most
//! routines only line up the stored items and hand them to the operator's dense kernel. An operator
//! with no routine works on dense copies.

mod declarations;
mod elementwise;
mod gradient;
mod graphs;
mod item_gradient;
mod product;
mod route;
mod selection;

pub use route::Routine;

use super::{Call, OpDef, OpInstance};
use crate::base::Result;
use crate::tensor::random::RandomStream;
use crate::tensor::{Stored, Tensor};

pub fn ops() -> Vec<OpDef> {
    declarations::ops().into_iter().chain(graphs::ops()).collect()
}

/// One run of an operator that has a sparse input or output. The outputs may be of any storage type.
pub struct SparseCall<'a> {
    pub op: &'a OpInstance,
    /// A dense one overlaps no output, except as `Op::in_place` allows.
    pub inputs: &'a [Stored],
    pub outputs: &'a [Stored],
    pub training: bool,
    pub random: RandomStream,
}

impl SparseCall<'_> {
    fn params<P: 'static>(&self) -> &P {
        self.op.params().expect("a routine is only given its own operator")
    }

    fn dense_kernel(&self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let Self { training, random, .. } = *self;
        self.op.compute(&Call { inputs, outputs, training, random })
    }

    /// The dense kernel's result on items, which has the shape of the first of them.
    fn on_items(&self, items: &[Tensor]) -> Result<Tensor> {
        let result = self.outputs[0].scratch(items[0].shape())?;
        self.dense_kernel(items, std::slice::from_ref(&result))?;
        Ok(result)
    }
}

fn on_dense_copies(call: &SparseCall) -> Result<()> {
    let inputs = call.inputs.iter().map(Stored::dense).collect::<Result<Vec<_>>>()?;
    let dense = |output: &Stored| match output {
        Stored::Dense(tensor) => Ok(tensor.clone()),
        Stored::Sparse(_) => output.scratch(output.shape()),
    };
    let outputs = call.outputs.iter().map(dense).collect::<Result<Vec<_>>>()?;
    call.dense_kernel(&inputs, &outputs)?;
    let states = call.op.written_inputs().map(|i| (&call.inputs[i], &inputs[i]));
    let mut written = call.outputs.iter().zip(&outputs).chain(states);
    written.try_for_each(|(stored, dense)| stored.assign(&Stored::Dense(dense.clone())))
}
