//! The fused recurrent network.

mod backward;
mod forward;
mod network;

use super::prelude::*;
use crate::tensor::recurrent::{Cell, Clip};
use network::Network;

choices! {
    pub enum Mode { Gru = "gru", Lstm = "lstm", Relu = "rnn_relu", Tanh = "rnn_tanh" }
}

params! {
    pub struct RnnParams {
        /// The number of units in each layer and direction.
        state_size: u32,
        /// The number of stacked layers.
        num_layers: u32,
        /// Whether each layer also runs from the last step to the first.
        bidirectional: bool = "0",
        /// The kind of cell.
        mode: Mode,
        /// In training, the probability of dropping an element between two layers.
        p: f32 = "0",
        /// Also return the final states.
        state_outputs: bool = "0",
        /// The size to which an LSTM projects its state after each step.
        projection_size: Option<i32> = "None",
        /// The least value of an LSTM's cell state. It needs lstm_state_clip_max.
        lstm_state_clip_min: Option<f64> = "None",
        /// The greatest value of an LSTM's cell state. It needs lstm_state_clip_min.
        lstm_state_clip_max: Option<f64> = "None",
        /// Whether clipping turns NaN into the least value.
        lstm_state_clip_nan: bool = "0",
        /// Whether the input sequence_length is given. Outputs beyond a length are zero.
        use_sequence_length: bool = "0",
    }
}

/// The hidden output that holds what the backward pass needs.
const RESERVE: usize = 3;

impl RnnParams {
    /// An LSTM has its cell state beside the state.
    fn state_count(&self) -> usize {
        1 + usize::from(self.mode == Mode::Lstm)
    }

    fn input_names(&self) -> Vec<String> {
        let names = &["data", "parameters", "state", "state_cell"][..2 + self.state_count()];
        let lengths = self.use_sequence_length.then_some("sequence_length");
        names.iter().copied().chain(lengths).map(String::from).collect()
    }

    fn returned_states(&self) -> usize {
        if self.state_outputs { self.state_count() } else { 0 }
    }

    fn cell(&self) -> Result<Cell> {
        let clip = match (self.lstm_state_clip_min, self.lstm_state_clip_max) {
            (None, None) => None,
            (Some(min), Some(max)) if min <= max => {
                Some(Clip { min, max, removes_nan: self.lstm_state_clip_nan })
            }
            _ => bail!("lstm_state_clip_min and lstm_state_clip_max must come together, in order"),
        };
        let is_plain = clip.is_none() && self.projection_size.is_none();
        ensure!(is_plain || self.mode == Mode::Lstm, "only an LSTM can project or clip its state");
        Ok(match self.mode {
            Mode::Gru => Cell::Gru,
            Mode::Lstm => Cell::Lstm(clip),
            Mode::Relu => Cell::Relu,
            Mode::Tanh => Cell::Tanh,
        })
    }

    /// For data of shape `steps x batch x features`.
    fn network(&self, data: &[usize]) -> Result<Network> {
        ensure!(
            self.state_size > 0 && self.num_layers > 0,
            "state_size and num_layers must be positive"
        );
        ensure!(
            self.projection_size.is_none_or(|size| size > 0),
            "projection_size must be positive"
        );
        ensure!((0.0..=1.0).contains(&self.p), "p must be from 0 to 1, but is {}", self.p);
        Ok(Network {
            cell: self.cell()?,
            steps: data[0],
            batch: data[1],
            features: data[2],
            layers: self.num_layers as usize,
            directions: 1 + usize::from(self.bidirectional),
            units: self.state_size as usize,
            projection: self.projection_size.map(|size| size as usize),
            dropout: self.p,
        })
    }
}

fn shapes(p: &RnnParams, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let mut data = infer::with_rank(&inputs[0], 3, "data")?;
    // An unknown extent counts as zero, and nothing is inferred that depends on it.
    let network =
        p.network(&data.iter().map(|&extent| extent.max(0) as usize).collect::<Shape>())?;
    if inputs[0].rank().is_none() {
        return Ok(());
    }
    if data[2] != UNKNOWN {
        inputs[1]
            .merge(&[network.parameter_count()?])
            .map_err(|error| error.within("parameters"))?;
    }
    let (stacked, width) =
        ((network.layers * network.directions) as i64, network.state_width() as i64);
    inputs[2].merge(&[stacked, data[1], width]).map_err(|error| error.within("state"))?;
    data[1] = infer::with_rank(&inputs[2], 3, "state")?[1];
    inputs[0].merge(&data)?;
    outputs[0].merge(&[data[0], data[1], network.directions as i64 * width])?;
    outputs[1].merge(&[stacked, data[1], width])?;
    if p.mode == Mode::Lstm {
        let cells = [stacked, data[1], network.units as i64];
        inputs[3].merge(&cells).map_err(|error| error.within("state_cell"))?;
        outputs[2].merge(&cells)?;
    } else {
        outputs[2].merge(&[1])?;
    }
    if let Some(lengths) = inputs.get_mut(2 + p.state_count()) {
        lengths.merge(&data[1..2]).map_err(|error| error.within("sequence_length"))?;
    }
    match inputs[0].to_shape() {
        Some(shape) => outputs[RESERVE].merge(&[p.network(&shape)?.reserve_len()?]),
        None => Ok(()),
    }
}

fn types(p: &RnnParams, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    let (floats, lengths) = inputs.split_at_mut(2 + p.state_count());
    infer::same_float_type(p, floats, &mut outputs[..RESERVE])?;
    let Some(dtype) = floats[0] else { return Ok(()) };
    // The lengths may have any dtype.
    lengths.iter_mut().for_each(|slot| *slot = slot.or(Some(dtype)));
    infer::set_type(&mut outputs[RESERVE], dtype.compute_type())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<RnnParams>::new(
            "RNN",
            "Runs stacked recurrent layers over data of shape (steps, batch, features). parameters \
             holds the input, recurrent and projection weights of each layer and direction in \
             turn, and then their input and recurrent biases.",
        )
        .aliases(&["_npx_rnn"])
        .inputs(&["data", "parameters", "state", "state_cell", "sequence_length"])
        .listed_inputs(RnnParams::input_names)
        .outputs(&["output", "state_output", "statecell_output", "reserve"], |p| {
            1 + p.returned_states()
        })
        .random_if(|p, training| training && p.p > 0.0 && p.num_layers > 1)
        .shapes(shapes)
        .types(types)
        .cost(|inputs, _| {
            inputs[1].len().saturating_mul(inputs[0].shape()[..2].iter().product()) / 8
        })
        .gradient(backward::gradient)
        .compute(forward::compute),
    ]
}
