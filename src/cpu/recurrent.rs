//! What a step of a recurrent layer does between its matrix products, fused into one pass. Views
//! are plain and of one compute type. Matrices have a row for each sequence, and those that a kind
//! of cell does not use may have no columns.

use super::View;
use super::simd::lanes::{Lanes, Real, in_lanes, with_real};
use crate::engine::parallel_ranges;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Relu,
    Tanh,
    /// The gates are input, forget, candidate and output. Its memory is the cell state.
    Lstm(Option<Clip>),
    /// The gates are reset, update and candidate. Its memory is the candidate's recurrent part.
    Gru,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Clip {
    pub min: f64,
    pub max: f64,
    /// Whether NaN becomes `min`.
    pub removes_nan: bool,
}

impl Cell {
    pub fn gate_count(self) -> usize {
        match self {
            Self::Relu | Self::Tanh => 1,
            Self::Gru => 3,
            Self::Lstm(_) => 4,
        }
    }
}

type RowKernel<T> = fn(Cell, [&mut [T]; 3], [&[T]; 5]);

/// Calls `kernel` with each row of the matrices. A vector among the inputs serves every row.
fn each_row<T: Real>(kernel: RowKernel<T>, cell: Cell, outputs: [View; 3], inputs: [View; 5]) {
    let &[rows, gate_width] = outputs[0].shape() else { unreachable!("the gates are a matrix") };
    let outputs = outputs.map(|view| {
        assert!(view.layout().is_plain() && view.dtype() == T::DTYPE && view.shape()[0] == rows);
        (view.ptr_mut::<T>(), view.len() / rows.max(1))
    });
    let inputs = inputs.map(|view| (view.as_slice::<T>(), view.shape().get(1).copied()));
    parallel_ranges(rows, 4 * gate_width, &|rows| {
        for row in rows {
            // SAFETY: each output has `rows` rows of this width, and this row is one job's alone.
            let outputs =
                outputs.map(|(all, width)| unsafe { all.at(row * width).slice_mut(width) });
            let inputs =
                inputs.map(|(all, width)| width.map_or(all, |width| &all[row * width..][..width]));
            kernel(cell, outputs, inputs);
        }
    })
}

/// The outputs are the gates, the state and the memory. The gates come in as the input's product,
/// and leave activated. The inputs are the previous state's product, the biases of the two products,
/// the previous state and the previous memory.
pub fn step(cell: Cell, outputs: [View; 3], inputs: [View; 5]) {
    with_real!(outputs[0].dtype(), T => each_row::<T>(step_row, cell, outputs, inputs))
}

/// The outputs are the gradients of the input's product, of a GRU's recurrent product, and of what
/// reaches this step by no product: an LSTM's previous memory or a GRU's previous state. The inputs
/// are the gradients of the state and the memory, then the gates, the memory, and that same previous.
pub fn step_back(cell: Cell, outputs: [View; 3], inputs: [View; 5]) {
    with_real!(outputs[0].dtype(), T => each_row::<T>(step_row_back, cell, outputs, inputs))
}

/// One vector of units, in rows that hold `width` units for each gate.
#[derive(Clone, Copy)]
struct Units {
    start: usize,
    width: usize,
}

impl Units {
    #[inline(always)]
    fn read<T, L: Lanes<T>>(self, row: &[T], gate: usize) -> L {
        L::read(&row[gate * self.width + self.start..(gate + 1) * self.width])
    }

    #[inline(always)]
    fn write<T, L: Lanes<T>>(self, row: &mut [T], gate: usize, value: L) {
        value.write(&mut row[gate * self.width + self.start..(gate + 1) * self.width])
    }

    #[inline(always)]
    fn write_gates<T, L: Lanes<T>, const GATES: usize>(self, row: &mut [T], values: [L; GATES]) {
        for (gate, value) in values.into_iter().enumerate() {
            self.write(row, gate, value);
        }
    }
}

in_lanes! {
    fn step_row<T, L>(cell: Cell, outputs: [&mut [T]; 3], inputs: [&[T]; 5]) {
        let [gates, state, memory] = outputs;
        let [recurrent, input_bias, recurrent_bias, previous_state, previous_memory] = inputs;
        let width = state.len();
        for start in L::starts(width) {
            let at = Units { start, width };
            macro_rules! biased {
                ($product:ident + $bias:ident, $gate:expr) => {
                    at.read::<T, L>($product, $gate) + at.read($bias, $gate)
                };
                ($gate:expr) => {
                    biased!(gates + input_bias, $gate) + biased!(recurrent + recurrent_bias, $gate)
                };
            }
            let result = match cell {
                Cell::Relu | Cell::Tanh => {
                    let sum = biased!(0);
                    let result = if cell == Cell::Relu { L::of(0.0).max(sum) } else { sum.tanh() };
                    at.write(gates, 0, result);
                    result
                }
                Cell::Lstm(clip) => {
                    let [input, forget, output] = L::sigmoids([biased!(0), biased!(1), biased!(3)]);
                    let candidate = biased!(2).tanh();
                    let mut kept = forget.mul_add(at.read(previous_memory, 0), input * candidate);
                    if let Some(Clip { min, max, removes_nan }) = clip {
                        let (min, max) = (L::of(min), L::of(max));
                        kept = max.min(if removes_nan { kept.max(min) } else { min.max(kept) });
                    }
                    at.write_gates(gates, [input, forget, candidate, output]);
                    at.write(memory, 0, kept);
                    output * kept.tanh()
                }
                Cell::Gru => {
                    let (reset, update) = (biased!(0).sigmoid(), biased!(1).sigmoid());
                    let recalled = biased!(recurrent + recurrent_bias, 2);
                    let candidate = reset.mul_add(recalled, biased!(gates + input_bias, 2)).tanh();
                    at.write_gates(gates, [reset, update, candidate]);
                    at.write(memory, 0, recalled);
                    update.mul_add(at.read::<T, L>(previous_state, 0) - candidate, candidate)
                }
            };
            at.write(state, 0, result);
        }
    }
}

#[inline(always)]
fn sigmoid_slope<T, L: Lanes<T>>(result: L) -> L {
    result * (L::of(1.0) - result)
}

#[inline(always)]
fn tanh_slope<T, L: Lanes<T>>(result: L) -> L {
    L::of(1.0) - result * result
}

in_lanes! {
    fn step_row_back<T, L>(cell: Cell, outputs: [&mut [T]; 3], inputs: [&[T]; 5]) {
        let [of_gates, of_recurrent, of_previous] = outputs;
        let [of_state, of_memory, gates, memory, previous] = inputs;
        let (width, zero) = (of_state.len(), L::of(0.0));
        for start in L::starts(width) {
            let at = Units { start, width };
            let (head, first): (L, L) = (at.read(of_state, 0), at.read(gates, 0));
            match cell {
                Cell::Relu => at.write(of_gates, 0, zero.if_less(first, head, zero)),
                Cell::Tanh => at.write(of_gates, 0, head * tanh_slope(first)),
                Cell::Lstm(clip) => {
                    let (input, forget): (L, L) = (first, at.read(gates, 1));
                    let (candidate, output): (L, L) = (at.read(gates, 2), at.read(gates, 3));
                    let kept: L = at.read(memory, 0);
                    let shown = kept.tanh();
                    let mut of_kept = (head * output).mul_add(tanh_slope(shown), at.read(of_memory, 0));
                    if let Some(Clip { min, max, .. }) = clip {
                        let below_max = kept.if_less(L::of(max), of_kept, zero);
                        of_kept = L::of(min).if_less(kept, below_max, zero);
                    }
                    at.write_gates(of_gates, [
                        of_kept * candidate * sigmoid_slope(input),
                        of_kept * at.read(previous, 0) * sigmoid_slope(forget),
                        of_kept * input * tanh_slope(candidate),
                        head * shown * sigmoid_slope(output),
                    ]);
                    at.write(of_previous, 0, of_kept * forget);
                }
                Cell::Gru => {
                    let (reset, update, candidate): (L, L, L) = (first, at.read(gates, 1), at.read(gates, 2));
                    let of_candidate = head * (L::of(1.0) - update) * tanh_slope(candidate);
                    let of_reset = of_candidate * at.read(memory, 0) * sigmoid_slope(reset);
                    let change = at.read::<T, L>(previous, 0) - candidate;
                    let of_update = head * change * sigmoid_slope(update);
                    at.write_gates(of_gates, [of_reset, of_update, of_candidate]);
                    at.write_gates(of_recurrent, [of_reset, of_update, of_candidate * reset]);
                    at.write(of_previous, 0, head * update);
                }
            }
        }
    }
}
