//! What MXNet's variables allow the kernels and NVIDIA's libraries to do.

use crate::base::settings;
use once_cell::sync::Lazy;

fn flag(name: &str) -> Option<bool> {
    settings::get::<u8>(name).map(|value| value != 0)
}

pub fn may_use_tensor_cores() -> bool {
    static MAY: Lazy<bool> = Lazy::new(|| flag("MXNET_CUDA_ALLOW_TENSOR_CORE") != Some(false));
    *MAY
}

/// Whether float32 factors may be rounded to TF32, for the tensor cores.
pub fn rounds_float32() -> bool {
    static MAY: Lazy<bool> =
        Lazy::new(|| flag("MXNET_CUDA_TENSOR_OP_MATH_ALLOW_CONVERSION") == Some(true));
    *MAY && may_use_tensor_cores()
}

/// Whether every sum must have a fixed order.
pub fn is_deterministic() -> bool {
    static IS: Lazy<bool> = Lazy::new(|| flag("MXNET_ENFORCE_DETERMINISM") == Some(true));
    *IS
}
