//! The forward pass. A sweep multiplies the inputs of all its steps at once, and then takes the
//! steps with one product and one fused pass each.

use super::network::{Network, Padding, Parameters, Trace, as_matrix};
use super::{RESERVE, RnnParams};
use crate::ops::layers::dropout::draw_mask;
use crate::ops::prelude::*;
use crate::tensor::Weights;
use crate::tensor::recurrent::{self, Factor};

/// Fills a trace whose initial slots are set, and whose gates hold the products of the inputs.
fn sweep(
    network: &Network,
    trace: &Trace,
    parameters: &Parameters,
    [recurrent, projection]: &[Factor; 2],
    padding: &Padding,
) -> Result<()> {
    let product = trace.gates.scratch(&trace.gates.shape()[1..], trace.gates.dtype())?;
    for [time, before, after] in trace.schedule() {
        let [previous_state, state] = [before, after].map(|slot| trace.states.select(0, slot));
        let [previous_memory, memory] = [before, after].map(|slot| trace.memories.select(0, slot));
        let unprojected = network.projection.map(|_| trace.unprojected.select(0, time));
        product.times(&previous_state, recurrent)?;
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
        unprojected.map_or(Ok(()), |unprojected| state.times(&unprojected, projection))?;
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
        let (first_sweep, life) = (layer * network.directions, Weights::when(call.training));
        for (index, trace) in (first_sweep..).zip(&traces) {
            for (history, initial) in [&trace.states, &trace.memories].iter().zip(initial) {
                history.select(0, trace.ends()[0]).assign(&initial.select(0, index))?;
            }
            as_matrix(&trace.gates)?.linear(
                &as_matrix(&input)?,
                &parameters[index].input,
                life,
                &[],
            )?;
        }
        let parameters = &parameters[first_sweep..][..traces.len()];
        let factors = parameters.iter().map(|own| own.factors(&network, life, [0, 1]));
        let factors = factors.collect::<Result<Vec<_>>>()?;
        recurrent::each_sweep(
            traces.len(),
            (&traces[0].gates, network.units),
            &|direction, sequences| {
                let (trace, padding) =
                    (traces[direction].of_sequences(&sequences), padding.of_sequences(&sequences));
                sweep(&network, &trace, &parameters[direction], &factors[direction], &padding)
            },
        )?;
        for (index, trace) in (first_sweep..).zip(&traces) {
            let returned = &call.outputs[1..][..p.returned_states()];
            for (history, out) in [&trace.states, &trace.memories].iter().zip(returned) {
                out.select(0, index).assign(&history.select(0, trace.ends()[1]))?;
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
