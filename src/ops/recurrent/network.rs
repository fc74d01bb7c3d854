//! Where the parts of a recurrent network lie: its weights in the parameter vector, and what the
//! forward pass leaves in the reserve. A sweep is one direction of one layer.

use crate::ops::layers::sequence::{checked_lengths, steps_within};
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{Cell, Factor};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Network {
    pub cell: Cell,
    pub steps: usize,
    pub batch: usize,
    pub features: usize,
    pub layers: usize,
    pub directions: usize,
    pub units: usize,
    pub projection: Option<usize>,
    pub dropout: f32,
}

/// The parameters of a sweep, or their gradients.
pub struct Parameters {
    pub input: Tensor,
    pub recurrent: Tensor,
    /// Empty where there is no projection.
    pub projection: Tensor,
    pub input_bias: Tensor,
    pub recurrent_bias: Tensor,
}

/// What a sweep computes, each part as `time x batch x width`. States and memories have one more
/// slot than there are steps: a step goes from the slot on one side of it to that on the other.
pub struct Trace {
    pub gates: Tensor,
    pub states: Tensor,
    pub memories: Tensor,
    /// The states before their projection, if there is one.
    pub unprojected: Tensor,
    pub is_reversed: bool,
}

/// The number of elements in all these shapes. Floats cannot overflow, and are exact in the range
/// that is accepted.
fn total_len<const RANK: usize>(shapes: &[[usize; RANK]]) -> f64 {
    shapes.iter().map(|shape| shape.iter().map(|&extent| extent as f64).product::<f64>()).sum()
}

fn checked(len: f64) -> Result<i64> {
    ensure!(len < 2f64.powi(53), "the network is too large");
    Ok(len as i64)
}

/// The next part of a plain vector.
fn take(rest: &mut Tensor, shape: &[usize]) -> Result<Tensor> {
    let len = shape.iter().product();
    let part = rest.narrow(0, 0, len).reshape(shape);
    *rest = rest.narrow(0, len, rest.len() - len);
    part
}

/// `time x batch x width` as one matrix.
pub fn as_matrix(sequence: &Tensor) -> Result<Tensor> {
    let shape = sequence.shape();
    sequence.reshape(&[shape[0] * shape[1], shape[2]])
}

/// Part of the batch, which lies on axis 1.
pub fn of_sequences(all: &Tensor, sequences: &Range<usize>) -> Tensor {
    all.narrow(1, sequences.start, sequences.len())
}

impl Parameters {
    /// The recurrent and the projecting weights, ready for the steps of a forward or a backward sweep.
    pub fn factors(
        &self,
        network: &Network,
        life: Weights,
        axes: [usize; 2],
    ) -> Result<[Factor; 2]> {
        let factor =
            |all: &Tensor| Factor::new(&all.permute(&axes), life, network.steps * network.batch);
        Ok([factor(&self.recurrent)?, factor(&self.projection)?])
    }
}

impl Network {
    pub fn state_width(&self) -> usize {
        self.projection.unwrap_or(self.units)
    }

    pub fn gate_width(&self) -> usize {
        self.cell.gate_count() * self.units
    }

    pub fn output_shape(&self) -> [usize; 3] {
        [self.steps, self.batch, self.directions * self.state_width()]
    }

    fn weight_shapes(&self, layer: usize) -> [[usize; 2]; 3] {
        let features = if layer == 0 { self.features } else { self.output_shape()[2] };
        let gates = self.gate_width();
        [[gates, features], [gates, self.state_width()], [self.projection.unwrap_or(0), self.units]]
    }

    pub fn parameter_count(&self) -> Result<i64> {
        let of_layer =
            |layer| total_len(&self.weight_shapes(layer)) + 2.0 * self.gate_width() as f64;
        checked(self.directions as f64 * (of_layer(0) + (self.layers - 1) as f64 * of_layer(1)))
    }

    /// The views of a plain parameter vector, for each sweep.
    pub fn parameters(&self, vector: &Tensor) -> Result<Vec<Parameters>> {
        let (sweeps, gates) = (self.layers * self.directions, self.gate_width());
        let bias_len = sweeps * 2 * gates;
        let (mut weights, mut biases) =
            (vector.clone(), vector.narrow(0, vector.len() - bias_len, bias_len));
        let of_sweep = |sweep| {
            let [input, recurrent, projection] = self.weight_shapes(sweep / self.directions);
            Ok(Parameters {
                input: take(&mut weights, &input)?,
                recurrent: take(&mut weights, &recurrent)?,
                projection: take(&mut weights, &projection)?,
                input_bias: take(&mut biases, &[gates])?,
                recurrent_bias: take(&mut biases, &[gates])?,
            })
        };
        (0..sweeps).map(of_sweep).collect()
    }

    fn trace_shapes(&self) -> [[usize; 3]; 4] {
        let (steps, batch) = (self.steps, self.batch);
        let memory_width =
            if matches!(self.cell, Cell::Relu | Cell::Tanh) { 0 } else { self.units };
        [
            [steps, batch, self.gate_width()],
            [steps + 1, batch, self.state_width()],
            [steps + 1, batch, memory_width],
            [steps, batch, self.projection.map_or(0, |_| self.units)],
        ]
    }

    /// The length of one layer's traces.
    pub fn traces_len(&self) -> usize {
        self.directions * total_len(&self.trace_shapes()) as usize
    }

    /// The dropout factors of every layer but the last.
    pub fn masks_shape(&self) -> [usize; 4] {
        let [steps, batch, width] = self.output_shape();
        [if self.dropout > 0.0 { self.layers - 1 } else { 0 }, steps, batch, width]
    }

    pub fn reserve_len(&self) -> Result<i64> {
        let sweeps = (self.layers * self.directions) as f64;
        checked(sweeps * total_len(&self.trace_shapes()) + total_len(&[self.masks_shape()]))
    }

    /// The dropout factors, which follow the traces in the reserve.
    pub fn masks_in(&self, reserve: &Tensor) -> Result<Tensor> {
        let start = self.layers * self.traces_len();
        reserve.narrow(0, start, reserve.len() - start).reshape(&self.masks_shape())
    }

    /// The trace of each direction of a layer.
    pub fn traces_in(&self, reserve: &Tensor, layer: usize) -> Result<Vec<Trace>> {
        let mut rest = reserve.narrow(0, layer * self.traces_len(), self.traces_len());
        let of_direction = |direction| {
            let [gates, states, memories, unprojected] =
                self.trace_shapes().map(|shape| take(&mut rest, &shape));
            Ok(Trace {
                gates: gates?,
                states: states?,
                memories: memories?,
                unprojected: unprojected?,
                is_reversed: direction == 1,
            })
        };
        (0..self.directions).map(of_direction).collect()
    }

    /// Writes the states of all directions side by side.
    pub fn write_output(&self, out: &Tensor, traces: &[Trace], padding: &Padding) -> Result<()> {
        let width = self.state_width();
        for (direction, trace) in traces.iter().enumerate() {
            out.narrow(2, direction * width, width).assign(&trace.states_after())?;
        }
        padding.clear(out)
    }

    /// The input of the layer after the one with these traces and dropout factors.
    pub fn next_input(
        &self,
        traces: &[Trace],
        padding: &Padding,
        mask: Option<Tensor>,
    ) -> Result<Tensor> {
        if let ([trace], None, None) = (traces, &padding.0, &mask) {
            return Ok(trace.states_after());
        }
        let input = traces[0].states.scratch(&self.output_shape(), traces[0].states.dtype())?;
        self.write_output(&input, traces, padding)?;
        mask.map_or(Ok(()), |mask| input.zip(Binary::Mul, &input, &mask))?;
        Ok(input)
    }
}

impl Trace {
    fn steps(&self) -> usize {
        self.gates.shape()[0]
    }

    pub fn of_sequences(&self, sequences: &Range<usize>) -> Self {
        let [gates, states, memories, unprojected] =
            [&self.gates, &self.states, &self.memories, &self.unprojected]
                .map(|all| of_sequences(all, sequences));
        Self { gates, states, memories, unprojected, ..*self }
    }

    /// The slots of the initial and of the final state.
    pub fn ends(&self) -> [usize; 2] {
        if self.is_reversed { [self.steps(), 0] } else { [0, self.steps()] }
    }

    /// In the order of the forward pass: each time, with the slots before and after its step.
    pub fn schedule(&self) -> impl DoubleEndedIterator<Item = [usize; 3]> {
        (0..self.steps()).map(|step| match (self.is_reversed, self.steps() - 1 - step) {
            (true, time) => [time, time + 1, time],
            (false, _) => [step, step, step + 1],
        })
    }

    pub fn states_before(&self) -> Tensor {
        self.states.narrow(0, usize::from(self.is_reversed), self.steps())
    }

    pub fn states_after(&self) -> Tensor {
        self.states.narrow(0, usize::from(!self.is_reversed), self.steps())
    }
}

/// For sequences with lengths, the bools `time x batch x 1` that tell steps from padding. A state
/// passes through padding unchanged.
pub struct Padding(Option<Tensor>);

impl Padding {
    pub fn new(network: &Network, lengths: Option<&Tensor>) -> Result<Self> {
        let Some(given) = lengths else { return Ok(Self(None)) };
        let mask = || steps_within(given, network.steps);
        let checked_mask = || checked_lengths(given, network.steps).and_then(|_| mask());
        Ok(Self(Some(loop_or_compose(given, checked_mask, mask)?.insert_axis(2))))
    }

    pub fn of_sequences(&self, sequences: &Range<usize>) -> Self {
        Self(self.0.as_ref().map(|is_step| of_sequences(is_step, sequences)))
    }

    /// Zeroes the padding of `time x batch x width`.
    pub fn clear(&self, sequence: &Tensor) -> Result<()> {
        let Some(is_step) = &self.0 else { return Ok(()) };
        sequence.choose(is_step, sequence, &sequence.constant(0.0)?)
    }

    /// The data as plain numbers of its compute type, with nothing in its padding that could
    /// spoil a sum.
    pub fn cleared_data(&self, data: &Tensor) -> Result<Tensor> {
        let dtype = data.dtype().compute_type();
        let plain = if self.0.is_some() { data.copy_as(dtype)? } else { data.to_plain(dtype)? };
        self.clear(&plain)?;
        Ok(plain)
    }

    /// Gives the rows of `matrix` that are padding at `time` the values of `otherwise`.
    pub fn restore(&self, time: usize, matrix: &Tensor, otherwise: &Tensor) -> Result<()> {
        let Some(is_step) = &self.0 else { return Ok(()) };
        matrix.choose(&is_step.select(0, time), matrix, otherwise)
    }
}
