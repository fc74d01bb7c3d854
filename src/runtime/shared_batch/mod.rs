//! Trains a `SyncBatchNorm` with the statistics of a batch that lies on several devices.

mod meeting;

use super::Array;
use super::autograd::{Pull, Pullback, Saved, Tracked, record};
use super::imperative::{self, Application, Env};
use super::operator_task;
use crate::base::{Result, Signature, Storage, ensure};
use crate::ops::SharedBatch;
use crate::ops::gradient::Kernel;
use meeting::{Meeting, Seat};

fn run(kernel: Kernel, inputs: &[Array], outputs: &[Signature], env: Env) -> Result<Vec<Array>> {
    let inputs: Vec<_> = inputs.iter().cloned().map(Tracked::from).collect();
    let step = kernel.instance(inputs.len(), outputs.len());
    let outputs = imperative::run_as(&step, &inputs, outputs, Env { recording: false, ..env })?;
    Ok(outputs.into_iter().map(|output| output.array).collect())
}

fn dense(array: Array) -> Result<Array> {
    imperative::stored_as(Storage::Dense, array)
}

pub fn forward(call: &Application, (key, layer): (&str, SharedBatch)) -> Result<Vec<Tracked>> {
    let env = Env { context: call.context(), ..call.env };
    let (_, dtypes) = call.inferred_outputs()?;
    let arrays = call.inputs[..3].iter().map(|input| dense(input.array.clone()));
    let mut operands = arrays.collect::<Result<Vec<_>>>()?;
    let data = operands[0].signature();
    ensure!(data.shape.len() > 1, "data must have at least 2 dimensions");
    let sums = run(layer.sum_data(), &operands[..1], &[SharedBatch::sums_of(&data.shape)], env)?;
    let seat = Seat::of_caller(env.context);
    let meeting = Meeting::join((key, None), layer.devices, seat, &sums[0])?;
    operands.push(meeting.totals.clone());
    let statistic = Signature::new(&data.shape[1..2], dtypes[1].unwrap_or(data.dtype));
    let mut outputs =
        run(layer.normalize(), &operands, &[data, statistic.clone(), statistic], env)?;
    if env.moves_statistics() {
        // Unlike this device's part, the whole batch is not empty.
        let inputs = call.inputs.iter().map(|input| &input.array);
        if let Some((update, arrays)) = call.op.statistics_update(&[1], inputs, &outputs) {
            operator_task::push(&update, arrays.into_iter(), &[], |_| false, env)?;
        }
    }
    if !env.recording {
        outputs.truncate(if call.all_outputs {
            3
        } else {
            call.op.visible_output_count.max(call.targets.len())
        });
        return Ok(outputs.into_iter().map(Tracked::from).collect());
    }
    Ok(record(call.inputs, outputs, (call.source)(), |_, outputs| {
        let inputs = call.inputs[..2].iter().map(|input| Saved::input(input, false, env));
        let saved = inputs.chain(outputs[1..].iter().map(|x| Saved::output(x, env))).collect();
        let affine = [1, 2].map(|i| call.inputs[i].array.signature());
        Box::new(SharedPullback {
            layer,
            key: key.into(),
            forward: meeting.number,
            seat,
            saved,
            affine,
        })
    }))
}

struct SharedPullback {
    layer: SharedBatch,
    key: String,
    /// The number of the forward pass's meeting, and this device's place in it.
    forward: u64,
    seat: Seat,
    /// The data, gamma, the mean and the variance.
    saved: Vec<Saved>,
    /// Of gamma and beta.
    affine: [Signature; 2],
}

impl Pullback for SharedPullback {
    /// The other devices need its sums, and give its data a gradient.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        true
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let (Self { layer, affine: [gamma, beta], .. }, env) = (self, request.env);
        ensure!(!env.recording, "SyncBatchNorm on several devices has no higher-order gradient");
        let arrays = [request.head_or_zeros(0)?.array]
            .into_iter()
            .chain(self.saved.iter().map(Saved::value));
        let mut operands = arrays.map(dense).collect::<Result<Vec<_>>>()?;
        let data = operands[1].signature();
        let results = [SharedBatch::sums_of(&data.shape), gamma.clone(), beta.clone()];
        let mut gradients = run(layer.sum_head(), &operands, &results, env)?;
        let meeting = Meeting::join(
            (&self.key, Some(self.forward)),
            layer.devices,
            self.seat,
            &gradients[0],
        )?;
        if request.wanted[0] {
            operands.push(meeting.totals.clone());
            gradients[0] = run(layer.data_gradient(), &operands, &[data], env)?.remove(0);
        }
        Ok(request.keep_wanted(gradients))
    }
}
