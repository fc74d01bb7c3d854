//! Runs an operator under `REMX_CHECK`.

use super::{Call, OpInstance};
use crate::base::checks::{Checks, broken_guard_count};
use crate::base::{Result, ensure};
use crate::tensor::Tensor;

fn is_finite(tensor: &Tensor) -> Result<bool> {
    Ok(!tensor.dtype().is_float() || tensor.read::<f64>()?.iter().all(|value| value.is_finite()))
}

impl OpInstance {
    pub(super) fn compute_with_checks(&self, call: &Call) -> Result<()> {
        let watches = Checks::level() == Checks::Numbers
            && call
                .inputs
                .iter()
                .try_fold(true, |all, input| is_finite(input).map(|is| all && is))?;
        let before = broken_guard_count();
        self.compute_on_its_device(call)?;
        let all_are_whole = call.inputs.iter().chain(call.outputs).all(Tensor::has_whole_guards);
        ensure!(
            all_are_whole && broken_guard_count() == before,
            "memory was written outside one of its arrays"
        );
        let watched = if watches { self.visible_output_count } else { 0 };
        for (index, output) in call.outputs.iter().take(watched).enumerate() {
            ensure!(
                is_finite(output)?,
                "output {index} has a NaN or an infinity, and no input has"
            );
        }
        Ok(())
    }
}
