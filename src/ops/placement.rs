//! Runs an operator whose arrays are not all on the host.

use super::{Call, OpInstance};
use crate::base::Result;
use crate::engine;
use crate::profiler::Span;
use crate::tensor::{Tensor, gpu};

impl OpInstance {
    /// It runs where its first output is. A graph that spans devices has operands elsewhere, which
    /// are brought there, so that no kernel sees another device's memory.
    pub(super) fn compute_with_gpu(&self, call: &Call) -> Result<()> {
        let first = call.outputs.first().unwrap_or_else(|| &call.inputs[0]);
        let context = first.context().for_results();
        let span = first.is_on_gpu().then(|| Span::on_gpu(self.name, context)).flatten();
        gpu::within_operator(self.name, || {
            let is_here = |tensor: &Tensor| tensor.context().shares_memory_with(context);
            if self.def.crosses_devices || call.inputs.iter().chain(call.outputs).all(is_here) {
                return self.run_kernel(call);
            }
            let bring = |tensors: &[Tensor]| {
                tensors.iter().map(|tensor| tensor.to_device(context)).collect::<Result<Vec<_>>>()
            };
            let (inputs, outputs) = (bring(call.inputs)?, bring(call.outputs)?);
            self.run_kernel(&Call { inputs: &inputs, outputs: &outputs, ..*call })?;
            let states = self.written_inputs().map(|i| (&call.inputs[i], &inputs[i]));
            states
                .chain(call.outputs.iter().zip(&outputs))
                .try_for_each(|(home, moved)| home.assign(moved))
        })?;
        if span.is_some() || engine::is_naive() { first.synchronize() } else { Ok(()) }
    }
}
