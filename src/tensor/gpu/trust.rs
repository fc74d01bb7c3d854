//! Checks each use of one of NVIDIA's libraries, the first time, against our own float64 kernels.
//! One that does not start or gives other numbers is left unused, with a warning.

use crate::base::sync::Mutex;
use crate::base::{Context, DType, Result, ensure, settings};
use crate::cuda::{Direction, rounds_float32};
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Product,
    /// With whether the channels are last.
    Convolution(Direction, bool),
}

type Case = (Context, DType, Use);

static VERDICTS: Mutex<Vec<(Case, bool)>> = Mutex::new(Vec::new());
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// `check` returns false if the library is not there, or does not offer this.
pub fn is_trusted(case: Case, check: impl FnOnce() -> Result<bool>) -> bool {
    if let Some(&(_, verdict)) = VERDICTS.lock().iter().find(|(known, _)| *known == case) {
        return verdict;
    }
    let verdict = check().unwrap_or_else(|error| {
        let library = if case.2 == Use::Product { "cuBLAS" } else { "cuDNN" };
        let text =
            format!("{library} is left unused for {} on {}: {}", case.1, case.0, error.message());
        let mut given = WARNINGS.lock();
        if !given.contains(&text) {
            settings::warn(&text);
            given.push(text);
        }
        false
    });
    VERDICTS.lock().push((case, verdict));
    verdict
}

/// Float64 integers on the host, whose products add up exactly in `dtype`'s compute type. With
/// `has_many_digits` they have more than TF32 keeps, where a float32 product must keep them.
pub fn sample(shape: &[usize], dtype: DType, has_many_digits: bool) -> Result<Tensor> {
    let is_wide = dtype.size() > 2 && !rounds_float32();
    let least = if has_many_digits && is_wide { 4097.0 } else { -2.0 };
    let values = Tensor::empty(shape, DType::F64, Context::CPU)?;
    values.tabulate(|i| least + (i * i / 3 % 5) as f64).map(|()| values)
}

/// A copy on a GPU. The host converts it, so that no kernel need be compiled.
pub fn placed(values: &Tensor, dtype: DType, context: Context) -> Result<Tensor> {
    values.copy_as(dtype)?.to_device(context)
}

/// `theirs` is plain.
pub fn confirm(theirs: &Tensor, ours: &Tensor) -> Result<bool> {
    let (theirs, ours) = (theirs.to_device(Context::CPU)?, ours.copy_as(theirs.dtype)?);
    ensure!(*theirs.read::<f64>()? == *ours.read::<f64>()?, "it disagrees with remx's own kernel");
    Ok(true)
}
