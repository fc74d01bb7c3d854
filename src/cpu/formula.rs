//! Evaluates a formula a short run at a time, so that its parts never leave the first-level cache.

use super::{View, binary, elementwise, unary};
use crate::base::math::{Formula, Operand, Part};

const RUN: usize = 256;

/// All views have one shape, and no input overlaps the output.
pub fn evaluate(formula: &Formula, out: View, inputs: &[View]) {
    let parts = &formula.0;
    elementwise::run::<f32>(out, inputs, 2 * parts.len(), &|inputs, out| {
        let mut results = [[0.0; RUN]; Formula::MAX_PARTS];
        let mut numbers = [0.0; RUN];
        for (start, out) in (0..).step_by(RUN).zip(out.chunks_mut(RUN)) {
            let len = out.len();
            for (index, &part) in parts.iter().enumerate() {
                if let Part::Zip(_, Operand::Number(n), _) | Part::Zip(_, _, Operand::Number(n)) =
                    part
                {
                    numbers.fill(n);
                }
                let (earlier, later) = results.split_at_mut(index);
                let to = if index + 1 == parts.len() { &mut *out } else { &mut later[0][..len] };
                let values = |operand| match operand {
                    Operand::Input(i) => &inputs[i][start..start + len],
                    Operand::Part(i) => &earlier[i][..len],
                    Operand::Number(_) => &numbers[..len],
                };
                match part {
                    Part::Map(function, x) => unary::map_run(function, values(x), to),
                    Part::Zip(function, a, b) => {
                        binary::zip_f32(function, values(a), values(b), to)
                    }
                }
            }
        }
    });
}
