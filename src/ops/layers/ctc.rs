//! The loss of connectionist temporal classification (Graves et al., 2006).

use super::sequence::checked_lengths;
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::softmax::Softmax;

choices! {
    enum Blank { First = "first", Last = "last" }
}

params! {
    struct CtcParams {
        /// Whether the input data_lengths is given. If not, every sequence has all steps.
        use_data_lengths: bool = "0",
        /// Whether the input label_lengths is given. If not, labels end at their first padding.
        use_label_lengths: bool = "0",
        /// Which class is the blank. Labels are padded with 0 if it is the first, and else with -1.
        blank_label: Blank = "first",
    }
}

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

fn input_names(p: &CtcParams) -> Vec<String> {
    let lengths = [
        p.use_data_lengths.then_some("data_lengths"),
        p.use_label_lengths.then_some("label_lengths"),
    ];
    ["data", "label"].into_iter().chain(lengths.into_iter().flatten()).map(String::from).collect()
}

fn shapes(_: &CtcParams, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let data = infer::with_rank(&inputs[0], 3, "data")?;
    let label = infer::with_rank(&inputs[1], 2, "label")?;
    ensure!(data[2] != 0, "there must be at least one class, the blank");
    outputs[0].merge(&data[1..2])?;
    outputs[0].merge(&label[..1]).map_err(|error| error.within("the batch sizes differ"))?;
    infer::unify(&mut inputs[2..], &mut outputs[..1])?;
    infer::unify(&mut inputs[..1], &mut outputs[1..])
}

fn types(p: &CtcParams, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    infer::same_float_type(p, &mut inputs[..1], outputs)?;
    // Labels and lengths may have any dtype.
    inputs[1..].iter_mut().for_each(|slot| *slot = slot.or(outputs[0]));
    Ok(())
}

/// `ln(exp(a) + exp(b))`.
fn log_add(a: f64, b: f64) -> f64 {
    let (high, low) = if a > b { (a, b) } else { (b, a) };
    if low == IMPOSSIBLE { high } else { high + (low - high).exp().ln_1p() }
}

/// One sample. An alignment is at one position of `path` at each step. From there it stays, moves
/// to the next, or skips a blank that lies between different labels.
struct Sample {
    /// The labels, with a blank before, between and after them.
    path: Vec<usize>,
    steps: usize,
}

impl Sample {
    fn may_skip_to(&self, position: usize) -> bool {
        let path = &self.path;
        (2..path.len()).contains(&position)
            && ![path[0], path[position - 2]].contains(&path[position])
    }

    /// Whether the steps are enough for the labels and the blanks that must part equal ones.
    fn fits(&self) -> bool {
        let repeats =
            (3..self.path.len()).step_by(2).filter(|&at| self.path[at] == self.path[at - 2]);
        self.path.len() / 2 + repeats.count() <= self.steps
    }

    /// For each step and position, the log of the probability of having come there.
    fn arrivals<T: Element>(&self, logs: &[T], classes: usize) -> Result<Vec<f64>> {
        let positions = self.path.len();
        let mut table: Vec<f64> = room::with_capacity(self.steps.saturating_mul(positions));
        for (step, logs) in logs.chunks(classes).enumerate() {
            for (position, &class) in self.path.iter().enumerate() {
                let earlier = |back: usize| table[table.len() - positions - back];
                let before = match (step, position) {
                    (0, 0 | 1) => 0.0,
                    (0, _) => IMPOSSIBLE,
                    (_, 0) => earlier(0),
                    _ if self.may_skip_to(position) => {
                        log_add(log_add(earlier(0), earlier(1)), earlier(2))
                    }
                    _ => log_add(earlier(0), earlier(1)),
                };
                table.push(before + logs[class].to_f64());
            }
        }
        Ok(table)
    }

    /// Turns the log probabilities into the gradient of the activations: each class's probability,
    /// less the share of the alignments that have it at that step.
    fn write_gradient<T: Element>(
        &self,
        logs: &mut [T],
        classes: usize,
        arrivals: &[f64],
        total: f64,
    ) {
        let positions = self.path.len();
        // The log of the probability of finishing from each position, in the steps to come.
        let mut onward = room::filled(IMPOSSIBLE, positions);
        onward[positions.saturating_sub(2)..].fill(0.0);
        let mut shares = room::filled(0.0, classes);
        for (logs, arrivals) in logs.chunks_mut(classes).zip(arrivals.chunks(positions)).rev() {
            for ((&class, onward), arrival) in self.path.iter().zip(&mut onward).zip(arrivals) {
                shares[class] += (arrival + *onward - total).exp();
                *onward += logs[class].to_f64();
            }
            for position in 0..positions - 1 {
                let skipping =
                    if self.may_skip_to(position + 2) { onward[position + 2] } else { IMPOSSIBLE };
                onward[position] =
                    log_add(log_add(onward[position], onward[position + 1]), skipping);
            }
            for (log, share) in logs.iter_mut().zip(&mut shares) {
                *log = T::from_f64(log.to_f64().exp() - std::mem::take(share));
            }
        }
    }

    fn loss_without_steps(&self) -> f64 {
        if self.path.len() == 1 { 0.0 } else { f64::INFINITY }
    }

    /// With `differentiate`, the log probabilities become the gradient. Labels that no alignment
    /// gives have an infinite loss and no gradient, so that one such sample does not spoil a batch.
    fn loss<T: Element>(&self, logs: &mut [T], classes: usize, differentiate: bool) -> Result<f64> {
        let (logs, unused) = logs.split_at_mut(if self.fits() { self.steps * classes } else { 0 });
        unused.fill(T::default());
        if logs.is_empty() {
            return Ok(self.loss_without_steps());
        }
        let arrivals = self.arrivals(logs, classes)?;
        let ends = &arrivals[arrivals.len() - self.path.len().min(2)..];
        let total = ends.iter().copied().fold(IMPOSSIBLE, log_add);
        if total == IMPOSSIBLE {
            logs.fill(T::default());
        } else if differentiate {
            self.write_gradient(logs, classes, &arrivals, total);
        }
        Ok(-total)
    }
}

fn samples(p: &CtcParams, inputs: &[Tensor]) -> Result<Vec<Sample>> {
    let (&[steps, batch, classes], width) = (inputs[0].shape(), inputs[1].shape()[1]) else {
        unreachable!("inference has checked the rank")
    };
    let (blank, padding) =
        if p.blank_label == Blank::First { (0, 0.0) } else { (classes - 1, -1.0) };
    let step_counts = p.use_data_lengths.then(|| checked_lengths(&inputs[2], steps)).transpose()?;
    let label_counts = p
        .use_label_lengths
        .then(|| checked_lengths(&inputs[inputs.len() - 1], width))
        .transpose()?;
    let labels = inputs[1].read::<f64>()?;
    let sample = |index: usize| {
        let labels = &labels[index * width..][..width];
        let count = match &label_counts {
            Some(counts) => counts[index],
            None => labels.iter().position(|&label| label.trunc() == padding).unwrap_or(width),
        };
        let mut path = room::with_capacity(2 * count + 1);
        path.push(blank);
        for &label in &labels[..count] {
            let is_class = label > -1.0 && label < classes as f64;
            ensure!(is_class, "label {label} is out of range for {classes} classes");
            path.extend([label as usize, blank]);
        }
        Ok(Sample { path, steps: step_counts.as_ref().map_or(steps, |counts| counts[index]) })
    };
    (0..batch).map(sample).try_collect_large()
}

fn compute(p: &CtcParams, call: &Call) -> Result<()> {
    let (samples, by_sample) = (samples(p, call.inputs)?, call.inputs[0].move_axis(1, 0));
    if by_sample.len() == 0 {
        return call.outputs[0].write(|losses: &mut [f64]| {
            losses.iter_mut().zip(&samples).for_each(|(loss, x)| *loss = x.loss_without_steps());
            Ok(())
        });
    }
    let (classes, gradient) = (by_sample.shape()[2], call.outputs.get(1));
    let logs = by_sample.scratch(by_sample.shape(), by_sample.dtype().compute_type())?;
    logs.softmax(Softmax { scale: 1.0, log: true }, &by_sample, 2, None)?;
    let sample_len = logs.len() / samples.len();
    let cost =
        16 * samples.iter().map(|sample| sample.steps * sample.path.len()).max().unwrap_or(0);
    with_compute_type!(logs.dtype(), T => logs.update(|logs: &mut [T]| {
        let mut jobs = logs.chunks_mut(sample_len).map(|logs| (logs, Ok(0.0))).collect_large();
        parallel_chunks(&mut jobs, 1, cost + sample_len, |index, job| {
            let (logs, loss) = &mut job[0];
            *loss = samples[index].loss(logs, classes, gradient.is_some());
        });
        call.outputs[0].write(|losses: &mut [f64]| {
            losses.iter_mut().zip(jobs).try_for_each(|(out, (_, loss))| loss.map(|loss| *out = loss))
        })
    }))?;
    gradient.map_or(Ok(()), |gradient| gradient.assign(&logs.move_axis(0, 1)))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<CtcParams>::new(
            "CTCLoss",
            "For each sequence, -log of the probability of its labels over all their alignments \
             to the steps. data is (steps, batch, classes) before softmax, and label is (batch, \
             labels).",
        )
        .aliases(&["_contrib_CTCLoss", "_contrib_ctc_loss", "ctc_loss"])
        .inputs(&["data", "label", "data_lengths", "label_lengths"])
        .listed_inputs(input_names)
        .outputs(&["output0", "output1"], |_| 1)
        .shapes(shapes)
        .types(types)
        .cost(|inputs, _| inputs[1].len().saturating_mul(32 * inputs[0].shape()[0]))
        .gradient(|_, b| {
            let per_sequence = b.head(0).reshape(&[b.head(0).shape()[0], 1]);
            // This has no gradient, so a second derivative is refused. The hidden output's would be zero.
            let same = Kernel::view("_backward_CTCLoss", |layout| Some(layout.clone()));
            b.set(0, b.run(same, &[b.output(1)], b.output(1).signature()) * per_sequence);
            Ok(())
        })
        .compute(compute),
    ]
}
