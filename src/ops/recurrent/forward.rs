//! The forward pass. A sweep multiplies the inputs of all its steps at once, and then takes the
//! steps with one product and one fused pass each.

use super::network::{Network, Padding, Parameters, Trace, as_matrix};
use super::{RESERVE, RnnParams};
use crate::ops::layers::dropout::draw_mask;
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{self, Factor};

/// Fills a trace whose initial slots are set.
fn sweep(
    network: &Network,
    trace: &Trace,
    input: &Tensor,
    parameters: &Parameters,
    life: Weights,
    padding: &Padding,
) -> Result<()> {
    let factor = |weights| Factor::new(weights, life, network.steps * network.batch);
    as_matrix(&trace.gates)?.times(&as_matrix(input)?, &factor(&parameters.input)?)?;
    let (recurrent, projection) = (factor(&parameters.recurrent)?, factor(&parameters.projection)?);
    let product = input.scratch(&[network.batch, network.gate_width()], input.dtype())?;
    for [time, before, after] in trace.schedule() {
        let [previous_state, state] = [before, after].map(|slot| trace.states.select(0, slot));
        let [previous_memory, memory] = [before, after].map(|slot| trace.memories.select(0, slot));
        let unprojected = network.projection.map(|_| trace.unprojected.select(0, time));
        product.times(&previous_state, &recurrent)?;
        recurrent::step(
            network.cell,
            [&trace.gates.select(0, time), unprojected.as_ref().unwrap_or(&state), &memory],
            [
                &product,
                &parameters.input_bias,
                &parameters.recurrent_bias,
                &previous_state,
                &previous_memory,
            ],
        )?;
        unprojected.map_or(Ok(()), |unprojected| state.times(&unprojected, &projection))?;
        padding.restore(time, &state, &previous_state)?;
        padding.restore(time, &memory, &previous_memory)?;
    }
    Ok(())
}

/// The dropout factors, if anything is dropped.
fn draw_masks(network: &Network, call: &Call) -> Result<Option<Tensor>> {
    if !call.training || network.dropout == 0.0 {
        return Ok(None);
    }
    let masks = match (call.outputs.get(RESERVE), &call.inputs[0]) {
        (Some(reserve), _) => network.masks_in(reserve)?,
        (None, data) => data.scratch(&network.masks_shape(), data.dtype().compute_type())?,
    };
    if network.dropout < 1.0 {
        draw_mask(&masks, network.dropout, call.random)?
    } else {
        masks.fill(0.0)?
    }
    Ok(Some(masks))
}

pub fn compute(p: &RnnParams, call: &Call) -> Result<()> {
    let network = p.network(call.inputs[0].shape())?;
    let (initial, lengths) = call.inputs[2..].split_at(p.state_count());
    let (padding, masks) = (Padding::new(&network, lengths.first())?, draw_masks(&network, call)?);
    let mut input = padding.cleared_data(&call.inputs[0])?;
    let parameters = network.parameters(&call.inputs[1].to_plain(input.dtype())?)?;
    for layer in 0..network.layers {
        let traces = match call.outputs.get(RESERVE) {
            Some(reserve) => network.traces_in(reserve, layer)?,
            None => {
                network.traces_in(&input.scratch(&[network.traces_len()], input.dtype())?, 0)?
            }
        };
        for (index, trace) in (layer * network.directions..).zip(&traces) {
            let (histories, [first, last]) = ([&trace.states, &trace.memories], trace.ends());
            for (history, initial) in histories.iter().zip(initial) {
                history.select(0, first).assign(&initial.select(0, index))?;
            }
            sweep(
                &network,
                trace,
                &input,
                &parameters[index],
                Weights::when(call.training),
                &padding,
            )?;
            for (history, out) in histories.iter().zip(&call.outputs[1..][..p.returned_states()]) {
                out.select(0, index).assign(&history.select(0, last))?;
            }
        }
        if layer + 1 == network.layers {
            network.write_output(&call.outputs[0], &traces, &padding)?;
        } else {
            let mask = masks.as_ref().map(|masks| masks.select(0, layer));
            input = network.next_input(&traces, &padding, mask)?;
        }
    }
    Ok(())
}
