//! Formulas from bytes to bytes that only scale and add, as a quantized BatchNorm or sum does. They
//! are done in registers, by the ending of a product.

use super::{Requantization, Requantizer};
use crate::base::formula::{Formula, Operand, Part};
use crate::base::math::{Binary, Unary};
use crate::base::{DType, Layout};
use crate::cpu::View;
use crate::cpu::elementwise::memory_order;
use crate::cpu::rounding::Rounding;
use crate::cpu::simd::vectorized;
use crate::cpu::view::Ptr;
use crate::engine::parallel_ranges;
use std::ops::Range;

/// `factor * (x * scale + shift + residual)`. Each index is that of an input.
#[derive(Clone, Copy)]
struct Linear {
    x: usize,
    factor: f32,
    scale: Option<usize>,
    shift: Option<usize>,
    /// With what one unit of it adds.
    residual: Option<(usize, f32)>,
}

impl Linear {
    fn of(value: Operand, formula: &Formula, inputs: &[View]) -> Option<Self> {
        use Operand::{Input, Number};
        let of = |value| Self::of(value, formula, inputs);
        let is_float = |index: usize| inputs[index].dtype() == DType::F32;
        let part = match value {
            Input(x) if inputs[x].dtype().is_byte() => {
                return Some(Self { x, factor: 1.0, scale: None, shift: None, residual: None });
            }
            Operand::Part(at) => formula.0[at],
            _ => return None,
        };
        match part {
            Part::Zip(Binary::Mul, a, Number(number)) => {
                of(a).map(|a| Self { factor: a.factor * number as f32, ..a })
            }
            Part::Zip(Binary::Mul, a, Input(scale)) if is_float(scale) => {
                of(a).filter(Self::is_multiple).map(|a| Self { scale: Some(scale), ..a })
            }
            Part::Zip(Binary::Add, a, Input(shift)) if is_float(shift) => of(a)
                .filter(|a| a.factor == 1.0 && a.shift.is_none())
                .map(|a| Self { shift: Some(shift), ..a }),
            Part::Zip(Binary::Add, a, b) => {
                let (a, b) =
                    (of(a).filter(|a| a.residual.is_none())?, of(b).filter(Self::is_multiple)?);
                let step = Some(b.factor / a.factor).filter(|step| step.is_normal())?;
                Some(Self { residual: Some((b.x, step)), ..a })
            }
            _ => None,
        }
    }

    fn is_multiple(&self) -> bool {
        self.scale.is_none() && self.shift.is_none() && self.residual.is_none()
    }
}

/// Writes `value`, rounded, if it is such a formula and the views suit, and else gives nothing.
/// All views have one shape, and an input may be the very same view as the output.
pub fn round_if_linear(
    out: View,
    (mut value, mut rounding): (Operand, Rounding),
    formula: &Formula,
    inputs: &[View],
) -> Option<()> {
    /// Shorter rows would leave lanes idle, and a few longer ones threads.
    const ROW_LENGTHS: Range<usize> = 8..1 << 13;
    if let Operand::Part(at) = value
        && let Part::Map(Unary::Relu, before) = formula.0[at]
        && rounding.factor > 0.0
    {
        (value, rounding.bounds) = (before, rounding.bounds.map(|bound| bound.max(0.0)));
    }
    let linear = Linear::of(value, formula, inputs)?;
    rounding.factor = Some(rounding.factor * linear.factor).filter(|factor| factor.is_normal())?;

    // An axis of one element has any stride, and would hide the channels.
    let mut order = memory_order(out.layout());
    order.sort_by_key(|&axis| out.shape()[axis] != 1);
    let channels = order
        .last()
        .map(|&axis| out.shape()[axis])
        .filter(|len| ROW_LENGTHS.contains(len) && out.len() > 0)?;
    let in_order = |view: View| view.layout().permute(&order);
    let vector = |index: usize| {
        let rows = in_order(inputs[index]).reshape(&[out.len() / channels, channels])?;
        (rows.strides[1] == 1 && (rows.shape[0] == 1 || rows.strides[0] == 0))
            .then(|| rows.select(0, 0))
    };
    let (to, from) = (in_order(out), in_order(inputs[linear.x]));
    let strides = [to.row_stride()?, from.row_stride()?];
    let vectors =
        [linear.scale, linear.shift].map(|index| index.map(|index| (index, vector(index))));
    let residual = linear.residual.map(|(index, step)| (index, in_order(inputs[index]), step));
    if vectors.iter().flatten().any(|(_, layout)| layout.is_none())
        || residual.as_ref().is_some_and(|(_, layout, _)| !layout.has_arrangement_of(&to))
    {
        return None;
    }

    let [scale, shift] = vectors.each_ref().map(|vector| {
        let (index, layout) = vector.as_ref()?;
        Some(laid_out(inputs[*index], layout.as_ref()?))
    });
    let residual =
        residual.as_ref().map(|(index, layout, step)| (laid_out(inputs[*index], layout), *step));
    let ending = Requantization { scale, shift, residual, slope: None, rounding }
        .for_output(laid_out(out, &to));
    let x = inputs[linear.x];
    let all = Rows {
        to: out.ptr_mut(),
        from: x.ptr(),
        strides,
        channels,
        is_signed: x.dtype() == DType::I8,
        ending,
    };
    // SAFETY: the rows are those of the views, and each is one thread's.
    parallel_ranges(out.len() / channels, channels / 2, &|rows| unsafe { round_rows(&all, rows) });
    Some(())
}

fn laid_out<'a>(view: View<'a>, layout: &'a Layout) -> View<'a> {
    View::new(view.buffer(), view.dtype(), layout)
}

struct Rows {
    to: Ptr<u8>,
    from: Ptr<u8>,
    /// Of those two.
    strides: [usize; 2],
    channels: usize,
    is_signed: bool,
    ending: Requantizer,
}

vectorized! {
    /// # Safety
    /// The rows must exist, and be this thread's alone.
    unsafe fn round_rows<V>(all: &Rows, rows: Range<usize>) {
        const N: usize = 4;
        let &Rows { to, from, strides, channels, is_signed, ending } = all;
        for first in rows.clone().step_by(N) {
            let used = N.min(rows.end - first);
            for channel in (0..channels.div_ceil(V::LANES)).map(|block| block * V::LANES) {
                let (mut values, mut places) = ([V::zero(); N], [std::ptr::null_mut(); N]);
                // SAFETY: by the contract above. Places past `used` repeat the last, and are only read.
                unsafe {
                    for i in 0..N {
                        let row = first + i.min(used - 1);
                        places[i] = to.at(row * strides[0] + channel).get();
                        values[i] = V::load_bytes_up_to(from.at(row * strides[1] + channel).get(), channels - channel, is_signed);
                    }
                    ending.store(values, places, used, channel, channels - channel);
                }
            }
        }
    }
}
