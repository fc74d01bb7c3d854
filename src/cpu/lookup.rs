//! Evaluates a formula of one byte by a table of its 256 results.

use super::formula::evaluate_run;
use super::simd::table;
use super::{View, elementwise};
use crate::base::formula::Formula;
use crate::base::{DType, Element};

/// Whether a table is faster, for a formula of so many simple operations.
pub fn pays_off(out: View, inputs: &[View], cost: usize) -> bool {
    matches!(inputs, [x] if x.dtype().is_byte() && x.len() >= 2048)
        && (cost >= 7 || out.dtype().is_byte() && table::is_in_registers())
}

/// Both views have one shape, and may be the very same.
pub fn evaluate(formula: &Formula, out: View, x: View) {
    let is_signed = x.dtype() == DType::I8;
    let bytes: [f32; 256] =
        std::array::from_fn(|bits| if is_signed { (bits as i8).into() } else { bits as f32 });
    let mut results = [0.0; 256];
    evaluate_run(formula, &[&bytes], 0, &mut results);
    let x = View::new(x.buffer(), DType::U8, x.layout());
    if out.dtype().is_byte() {
        let (out, results) =
            (View::new(out.buffer(), DType::U8, out.layout()), results.map(f32::cast));
        return elementwise::run::<u8>(out, &[x], 1, &|x, out| table::look_up(&results, x[0], out));
    }
    elementwise::run::<f32>(out, &[x], 3, &|x, out| {
        // Beside 2^23, a small whole number is the low bits of a float.
        let bits = |x: f32| (x + 8_388_608.0).to_bits() as u8;
        out.iter_mut().zip(x[0]).for_each(|(out, &x)| *out = results[usize::from(bits(x))])
    })
}
