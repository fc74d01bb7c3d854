//! The backward pass. A sweep goes back through its steps to find the gradients of their gates, and
//! from those gets the gradients of its weights and inputs in one product each.

use super::network::{Network, Padding, Parameters, Trace, as_matrix, of_sequences};
use super::{RESERVE, RnnParams};
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{self, Cell, Factor};
use crate::tensor::reduce::Fold;
use std::ops::Range;

struct Sweep<'a> {
    network: &'a Network,
    trace: &'a Trace,
    parameters: &'a Parameters,
    padding: &'a Padding,
    /// For products with the weights themselves, not their transpose.
    factors: [Factor; 2],
    /// The gradient of the input's product at every step. This and the next two are kept for the weights.
    of_gates: Tensor,
    /// That of a GRU's recurrent product. In other cells it equals `of_gates`, and this is empty.
    of_recurrent: Tensor,
    /// That of the state, which is the projection's product.
    of_states: Tensor,
}

impl<'a> Sweep<'a> {
    fn new(
        network: &'a Network,
        trace: &'a Trace,
        parameters: &'a Parameters,
        padding: &'a Padding,
    ) -> Result<Self> {
        let Network { cell, steps, batch, .. } = *network;
        let room = |width| trace.gates.scratch(&[steps, batch, width], trace.gates.dtype());
        let gates = network.gate_width();
        Ok(Self {
            network,
            trace,
            parameters,
            padding,
            of_gates: room(gates)?,
            of_recurrent: room(if cell == Cell::Gru { gates } else { 0 })?,
            of_states: room(network.state_width())?,
            factors: parameters.factors(network, Weights::Changing, [1, 0])?,
        })
    }

    fn scratch(&self, shape: &[usize]) -> Result<Tensor> {
        self.trace.gates.scratch(shape, self.trace.gates.dtype())
    }

    /// `of_state` and `of_memory` come in as the gradients of the final ones, and leave as those of
    /// the initial ones.
    fn go_back(
        &self,
        sequences: &Range<usize>,
        of_output: &Tensor,
        [of_state, of_memory]: &mut [Tensor; 2],
    ) -> Result<()> {
        let &Network { cell, units, projection, .. } = self.network;
        let (trace, padding) =
            (self.trace.of_sequences(sequences), self.padding.of_sequences(sequences));
        let [of_gates, of_recurrent, of_states] =
            [&self.of_gates, &self.of_recurrent, &self.of_states]
                .map(|all| of_sequences(all, sequences));
        let ([recurrent, projector], of_output) =
            (&self.factors, of_sequences(of_output, sequences));
        let (is_gru, batch) = (cell == Cell::Gru, sequences.len());
        let of_unprojected = self.scratch(&[batch, units])?;
        let (mut of_previous, zero) = (self.scratch(of_memory.shape())?, of_state.constant(0.0)?);
        for [time, before, after] in trace.schedule().rev() {
            let [head, of_gates, of_recurrent] =
                [&of_states, &of_gates, &of_recurrent].map(|all| all.select(0, time));
            head.zip(Binary::Add, &of_output.select(0, time), of_state)?;
            padding.restore(time, &head, of_state)?;
            if projection.is_some() {
                of_unprojected.times(&head, projector)?;
            }
            let previous = if is_gru { &trace.states } else { &trace.memories }.select(0, before);
            let (gates, memory) = (trace.gates.select(0, time), trace.memories.select(0, after));
            recurrent::step_back(
                cell,
                [&of_gates, &of_recurrent, &of_previous],
                [
                    projection.map_or(&head, |_| &of_unprojected),
                    of_memory,
                    &gates,
                    &memory,
                    &previous,
                ],
            )?;
            padding.restore(time, &of_gates, &zero)?;
            padding.restore(time, &of_recurrent, &zero)?;
            of_state.times(if is_gru { &of_recurrent } else { &of_gates }, recurrent)?;
            if is_gru {
                of_state.zip(Binary::Add, of_state, &of_previous)?;
            } else {
                padding.restore(time, &of_previous, of_memory)?;
                std::mem::swap(of_memory, &mut of_previous);
            }
            padding.restore(time, of_state, &head)?;
        }
        Ok(())
    }

    fn write_parameter_gradients(&self, out: &Parameters, input: &Tensor) -> Result<()> {
        let is_gru = self.network.cell == Cell::Gru;
        let of_input = &as_matrix(&self.of_gates)?;
        let of_recurrent = if is_gru { &as_matrix(&self.of_recurrent)? } else { of_input };
        let multiply = |out: &Tensor, of_product: &Tensor, operand: &Tensor| {
            let by_unit = of_product.permute(&[1, 0]).insert_axis(0);
            out.insert_axis(0).matmul(&by_unit, &as_matrix(operand)?.insert_axis(0))
        };
        multiply(&out.input, of_input, input)?;
        out.input_bias.insert_axis(0).reduce(Fold::Sum, of_input)?;
        if is_gru {
            out.recurrent_bias.insert_axis(0).reduce(Fold::Sum, of_recurrent)?;
        } else {
            out.recurrent_bias.assign(&out.input_bias)?;
        }
        multiply(&out.recurrent, of_recurrent, &self.trace.states_before())?;
        if self.network.projection.is_some() {
            multiply(&out.projection, &as_matrix(&self.of_states)?, &self.trace.unprojected)?;
        }
        Ok(())
    }

    /// The gradient of the layer's input, added to `earlier`, that of the other direction.
    fn of_input(&self, earlier: Option<Tensor>) -> Result<Tensor> {
        let weights = &self.parameters.input;
        let sum = self.scratch(&[self.network.steps, self.network.batch, weights.shape()[1]])?;
        as_matrix(&sum)?
            .insert_axis(0)
            .matmul(&as_matrix(&self.of_gates)?.insert_axis(0), &weights.insert_axis(0))?;
        earlier.map_or(Ok(()), |earlier| sum.zip(Binary::Add, &sum, &earlier))?;
        Ok(sum)
    }
}

/// The kernel's inputs are the data, the parameters, the reserve, the heads of the visible outputs,
/// and any lengths. Its outputs are the gradients of the states, then those of the parameters and of
/// the data, as far as they are wanted.
struct Pass {
    network: Network,
    state_count: usize,
    returned_states: usize,
    wants_parameters: bool,
    drops: bool,
}

impl Pass {
    fn compute(&self, call: &Call) -> Result<()> {
        let (network, reserve) = (&self.network, &call.inputs[2]);
        let (state_heads, lengths) = call.inputs[4..].split_at(self.returned_states);
        let (of_initial, rest) = call.outputs.split_at(self.state_count);
        let (of_vector, of_data) = rest.split_at(usize::from(self.wants_parameters));
        let (padding, dtype) = (&Padding::new(network, lengths.first())?, reserve.dtype());
        let parameters = network.parameters(&call.inputs[1].to_plain(dtype)?)?;
        let of_parameters =
            of_vector.first().map(|vector| network.parameters(vector)).transpose()?;
        let (masks, width) = (network.masks_in(reserve)?, network.state_width());
        let mut of_output = call.inputs[3].to_dtype(dtype)?;
        for layer in (0..network.layers).rev() {
            let mask = (self.drops && layer > 0).then(|| masks.select(0, layer - 1));
            let input = match layer {
                0 => padding.cleared_data(&call.inputs[0])?,
                _ => network.next_input(
                    &network.traces_in(reserve, layer - 1)?,
                    padding,
                    mask.clone(),
                )?,
            };
            let (traces, first_sweep) =
                (network.traces_in(reserve, layer)?, layer * network.directions);
            let sweeps = traces.iter().zip(&parameters[first_sweep..]);
            let sweeps = sweeps.map(|(trace, own)| Sweep::new(network, trace, own, padding));
            let sweeps = sweeps.collect::<Result<Vec<_>>>()?;
            recurrent::each_sweep(
                sweeps.len(),
                (&traces[0].gates, network.units),
                &|direction, sequences| {
                    let (sweep, trace) = (&sweeps[direction], &traces[direction]);
                    let own = |all: &Tensor| {
                        of_sequences(all, &sequences).select(0, first_sweep + direction)
                    };
                    let room =
                        |history: &Tensor| sweep.scratch(&[sequences.len(), history.shape()[2]]);
                    let mut carried = [room(&trace.states)?, room(&trace.memories)?];
                    for (which, carried) in carried.iter().enumerate() {
                        let head = state_heads.get(which);
                        head.map_or_else(|| carried.fill(0.0), |head| carried.assign(&own(head)))?;
                    }
                    sweep.go_back(
                        &sequences,
                        &of_output.narrow(2, direction * width, width),
                        &mut carried,
                    )?;
                    of_initial
                        .iter()
                        .zip(&carried)
                        .try_for_each(|(out, carried)| own(out).assign(carried))
                },
            )?;
            let mut of_input = None;
            for (index, sweep) in (first_sweep..).zip(&sweeps) {
                padding.clear(&sweep.of_states)?;
                if let Some(of_parameters) = &of_parameters {
                    sweep.write_parameter_gradients(&of_parameters[index], &input)?;
                }
                if layer > 0 || !of_data.is_empty() {
                    of_input = Some(sweep.of_input(of_input)?);
                }
            }
            of_output = of_input.unwrap_or(of_output);
            mask.map_or(Ok(()), |mask| of_output.zip(Binary::Mul, &of_output, &mask))?;
        }
        of_data.iter().try_for_each(|out| out.assign(&of_output))
    }
}

pub fn gradient(p: &RnnParams, b: &Backward) -> Result<()> {
    let states = 2..2 + p.state_count();
    let pass = Pass {
        network: p.network(&b.input(0).shape())?,
        state_count: states.len(),
        returned_states: p.returned_states(),
        wants_parameters: b.wants(1),
        drops: b.training && p.p > 0.0,
    };
    let mut inputs = vec![b.input(0), b.input(1), b.output(RESERVE)];
    inputs.extend((0..=p.returned_states()).map(|output| b.head(output)));
    inputs.extend(p.use_sequence_length.then(|| b.input(states.end)));
    let targets: Vec<_> =
        states.chain([1, 0].into_iter().filter(|&input| b.wants(input))).collect();
    let dtype = b.output(RESERVE).dtype();
    let outputs =
        targets.iter().map(|&input| Signature::new(&b.input(input).shape(), dtype)).collect();
    let gradients =
        b.run_many(Kernel::new("_backward_RNN", move |call| pass.compute(call)), &inputs, outputs);
    targets.into_iter().zip(gradients).for_each(|(input, gradient)| b.set(input, gradient));
    Ok(())
}
