//! The backward pass. A sweep goes back through its steps to find the gradients of their gates, and
//! from those gets the gradients of its weights and inputs in one product each.

use super::network::{Network, Padding, Parameters, Trace, as_matrix};
use super::{RESERVE, RnnParams};
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{self, Cell, Factor};
use crate::tensor::reduce::Fold;
use std::sync::OnceLock;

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
        let multiply = |out: &Tensor, of_product: &Tensor, operand: &Tensor| {
            let by_unit = of_product.permute(&[1, 0]).insert_axis(0);
            out.insert_axis(0).matmul(&by_unit, &as_matrix(operand)?.insert_axis(0))
        };
        multiply(&out.input, &of.input, input)?;
        out.input_bias.insert_axis(0).reduce(Fold::Sum, &of.input)?;
        if self.network.cell == Cell::Gru {
            out.recurrent_bias.insert_axis(0).reduce(Fold::Sum, &of.recurrent)?;
        } else {
            out.recurrent_bias.assign(&out.input_bias)?;
        }
        multiply(&out.recurrent, &of.recurrent, &self.trace.states_before())?;
        if self.network.projection.is_some() {
            multiply(&out.projection, &of.projection, &self.trace.unprojected)?;
        }
        Ok(())
    }

    /// The gradient of the layer's input, added to `earlier`, that of the other direction.
    fn of_input(&self, of: &OfProducts, earlier: Option<Tensor>) -> Result<Tensor> {
        let weights = &self.parameters.input;
        let sum = self.scratch(&[self.network.steps, self.network.batch, weights.shape()[1]])?;
        as_matrix(&sum)?
            .insert_axis(0)
            .matmul(&of.input.insert_axis(0), &weights.insert_axis(0))?;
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
            let sweep_of = |direction: usize| Sweep {
                network,
                trace: &traces[direction],
                parameters: &parameters[first_sweep + direction],
                padding,
            };
            let of_products = [const { OnceLock::new() }; 2];
            recurrent::each_sweep(traces.len(), (&traces[0].gates, network.units), &|direction| {
                let (sweep, trace, index) =
                    (sweep_of(direction), &traces[direction], first_sweep + direction);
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
                let own =
                    sweep.go_back(&of_output.narrow(2, direction * width, width), &mut carried)?;
                of_products[direction].get_or_init(|| own);
                let mut pairs = of_initial.iter().zip(&carried);
                pairs.try_for_each(|(out, carried)| out.select(0, index).assign(carried))
            })?;
            let mut of_input = None;
            for (direction, of_products) in of_products.iter().filter_map(OnceLock::get).enumerate()
            {
                let sweep = sweep_of(direction);
                if let Some(of_parameters) = &of_parameters {
                    sweep.write_parameter_gradients(
                        &of_parameters[first_sweep + direction],
                        of_products,
                        &input,
                    )?;
                }
                if layer > 0 || !of_data.is_empty() {
                    of_input = Some(sweep.of_input(of_products, of_input)?);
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
