//! Replays the launches of work that is done again and again on arrays of the same shapes.

use crate::base::sync::Mutex;
use crate::base::{Context, Result};
use crate::cuda::{Graph, within_operator};
use crate::tensor::Tensor;

/// Work whose arrays go on changing places is not recorded more often than this.
const MAX_RECORDINGS: usize = 4;

/// The recordings of one piece of work, one for each GPU.
#[derive(Default)]
pub struct Replays(Mutex<Vec<(Context, History)>>);

#[derive(Default)]
struct History {
    /// Of each input that has always been in one place, as weights are. A graph reads those there.
    addresses: Vec<Option<u64>>,
    recordings: usize,
    latest: Option<Recording>,
}

struct Recording {
    graph: Graph,
    /// The graph's own copies of the other inputs, with their positions.
    copies: Vec<(usize, Tensor)>,
    outputs: Vec<Tensor>,
}

impl Replays {
    /// Does `work(inputs, outputs)`, which writes only the outputs, keeps nothing, draws no random
    /// numbers, and is always given the same shapes.
    pub fn run(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        work: impl Fn(&[Tensor], &[Tensor]) -> Result<()>,
    ) -> Result<()> {
        let Some(context) = outputs.first().filter(|out| out.is_on_gpu()).map(Tensor::context)
        else {
            return work(inputs, outputs);
        };
        let suits =
            |array: &Tensor| array.is_on_gpu() && array.context() == context && array.is_plain();
        if inputs.iter().chain(outputs).all(suits) {
            // Held until the results are on their way out, since the copies serve every caller.
            let mut all = self.0.lock();
            match all.iter_mut().find(|(known, _)| *known == context) {
                Some((_, history)) => {
                    if let Some(recording) = history.recording_for(inputs, outputs, &work)? {
                        return within_operator("a replayed graph", || {
                            recording.replay(inputs, outputs)
                        });
                    }
                }
                // The first run compiles the kernels and starts the libraries.
                None => {
                    work(inputs, outputs)?;
                    let addresses = inputs.iter().map(|input| Some(input.gpu_address())).collect();
                    all.push((context, History { addresses, ..History::default() }));
                    return Ok(());
                }
            }
        }
        work(inputs, outputs)
    }
}

impl History {
    fn recording_for(
        &mut self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        work: impl Fn(&[Tensor], &[Tensor]) -> Result<()>,
    ) -> Result<Option<&mut Recording>> {
        for (address, input) in self.addresses.iter_mut().zip(inputs) {
            if address.take_if(|address| *address != input.gpu_address()).is_some() {
                self.latest = None;
            }
        }
        if self.latest.is_none() && self.recordings < MAX_RECORDINGS {
            let like = |array: &Tensor| array.scratch(array.shape(), array.dtype);
            let (mut given, mut copies) = (inputs.to_vec(), Vec::new());
            for at in (0..inputs.len()).filter(|&at| self.addresses[at].is_none()) {
                given[at] = like(&inputs[at])?;
                copies.push((at, given[at].clone()));
            }
            let outputs = outputs.iter().map(like).collect::<Result<Vec<_>>>()?;
            let graph = outputs[0].device()?.record(|| work(&given, &outputs))?;
            self.recordings = if graph.is_some() { self.recordings + 1 } else { MAX_RECORDINGS };
            self.latest = graph.map(|graph| Recording { graph, copies, outputs });
        }
        Ok(self.latest.as_mut())
    }
}

impl Recording {
    fn replay(&mut self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        self.copies.iter().try_for_each(|(at, copy)| copy.assign(&inputs[*at]))?;
        self.graph.replay()?;
        outputs.iter().zip(&self.outputs).try_for_each(|(out, own)| out.assign(own))
    }
}
