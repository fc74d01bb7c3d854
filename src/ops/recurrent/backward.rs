//! The backward pass. A sweep goes back through its steps to find the gradients of their gates, and
//! from those gets the gradients of its weights and inputs in one product each.

use super::network::{Network, Padding, Parameters, Trace, as_matrix};
use super::{RESERVE, RnnParams};
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{self, Cell, Factor};
use crate::tensor::reduce::Fold;

struct Sweep<'a> {
    network: &'a Network,
    trace: &'a Trace,
    parameters: &'a Parameters,
    padding: &'a Padding,
}

/// The gradients of a sweep's products at every step. Only a GRU's first two differ.
struct OfProducts {
    input: Tensor,
    recurrent: Tensor,
    projection: Tensor,
}

impl Sweep<'_> {
    fn scratch(&self, shape: &[usize]) -> Result<Tensor> {
        self.trace.gates.scratch(shape, self.trace.gates.dtype())
    }

    /// For products with the weights themselves, not their transpose.
    fn factor(&self, weights: &Tensor) -> Result<Factor> {
        Factor::new(
            &weights.permute(&[1, 0]),
            Weights::Changing,
            self.network.steps * self.network.batch,
        )
    }

    /// `of_state` and `of_memory` come in as the gradients of the final ones, and leave as those of
    /// the initial ones.
    fn go_back(
        &self,
        of_output: &Tensor,
        [of_state, of_memory]: &mut [Tensor; 2],
    ) -> Result<OfProducts> {
        let Self {
            network: &Network { cell, steps, batch, units, projection, .. },
            trace,
            padding,
            ..
        } = *self;
        let (recurrent, projector) =
            (self.factor(&self.parameters.recurrent)?, self.factor(&self.parameters.projection)?);
        let (of_gates, of_states) =
            (self.scratch(trace.gates.shape())?, self.scratch(of_output.shape())?);
        let is_gru = cell == Cell::Gru;
        let of_recurrent = self.scratch(&[steps, batch, if is_gru { 3 * units } else { 0 }])?;
        let of_unprojected = self.scratch(&[batch, units])?;
        let (mut of_previous, zero) = (self.scratch(of_memory.shape())?, of_state.constant(0.0)?);
        for [time, before, after] in trace.schedule().rev() {
            let [head, of_gates, of_recurrent] =
                [&of_states, &of_gates, &of_recurrent].map(|all| all.select(0, time));
            head.zip(Binary::Add, &of_output.select(0, time), of_state)?;
            padding.restore(time, &head, of_state)?;
            if projection.is_some() {
                of_unprojected.times(&head, &projector)?;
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
            of_state.times(if is_gru { &of_recurrent } else { &of_gates }, &recurrent)?;
            if is_gru {
                of_state.zip(Binary::Add, of_state, &of_previous)?;
            } else {
                padding.restore(time, &of_previous, of_memory)?;
                std::mem::swap(of_memory, &mut of_previous);
            }
            padding.restore(time, of_state, &head)?;
        }
        padding.clear(&of_states)?;
        Ok(OfProducts {
            recurrent: as_matrix(if is_gru { &of_recurrent } else { &of_gates })?,
            input: as_matrix(&of_gates)?,
            projection: as_matrix(&of_states)?,
        })
    }

    fn write_parameter_gradients(
        &self,
        out: &Parameters,
        of: &OfProducts,
        input: &Tensor,
    ) -> Result<()> {
        let transposed = |matrix: &Tensor| matrix.permute(&[1, 0]).to_plain(matrix.dtype());
        let multiply = |out: &Tensor, by_unit: &Tensor, operand: &Tensor| {
            out.insert_axis(0).matmul(&by_unit.insert_axis(0), &as_matrix(operand)?.insert_axis(0))
        };
        let mut by_unit = transposed(&of.input)?;
        multiply(&out.input, &by_unit, input)?;
        out.input_bias.insert_axis(1).reduce(Fold::Sum, &by_unit)?;
        if self.network.cell == Cell::Gru {
            by_unit = transposed(&of.recurrent)?;
            out.recurrent_bias.insert_axis(1).reduce(Fold::Sum, &by_unit)?;
        } else {
            out.recurrent_bias.assign(&out.input_bias)?;
        }
        multiply(&out.recurrent, &by_unit, &self.trace.states_before())?;
        if self.network.projection.is_some() {
            multiply(&out.projection, &transposed(&of.projection)?, &self.trace.unprojected)?;
        }
        Ok(())
    }

    /// The gradient of the layer's input, added to `earlier`, that of the other direction.
    fn of_input(&self, of: &OfProducts, earlier: Option<Tensor>) -> Result<Tensor> {
        let weights = &self.parameters.input;
        let sum = self.scratch(&[self.network.steps, self.network.batch, weights.shape()[1]])?;
        as_matrix(&sum)?.times(&of.input, &self.factor(weights)?)?;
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
            let mut of_input = None;
            for (direction, trace) in network.traces_in(reserve, layer)?.iter().enumerate() {
                let index = layer * network.directions + direction;
                let sweep = Sweep { network, trace, parameters: &parameters[index], padding };
                let mut carried = [
                    sweep.scratch(&trace.states.shape()[1..])?,
                    sweep.scratch(&trace.memories.shape()[1..])?,
                ];
                for (which, carried) in carried.iter().enumerate() {
                    let head = state_heads.get(which);
                    head.map_or_else(
                        || carried.fill(0.0),
                        |head| carried.assign(&head.select(0, index)),
                    )?;
                }
                let of_products =
                    sweep.go_back(&of_output.narrow(2, direction * width, width), &mut carried)?;
                for (out, carried) in of_initial.iter().zip(&carried) {
                    out.select(0, index).assign(carried)?;
                }
                if let Some(of_parameters) = &of_parameters {
                    sweep.write_parameter_gradients(&of_parameters[index], &of_products, &input)?;
                }
                if layer > 0 || !of_data.is_empty() {
                    of_input = Some(sweep.of_input(&of_products, of_input)?);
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
