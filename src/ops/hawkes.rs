//! The log likelihood of events under independent Hawkes processes with exponential decay.
//!
//! Each mark has a state, which decays at the rate beta and grows by 1 at each of its events. The
//! intensity of the mark is `lda + alpha * beta * state`.

use super::prelude::*;
use super::spatial::{extents, shape_of};
use crate::base::room::{self, CollectLarge};
use std::array::from_fn;

const INPUTS: [&str; 8] =
    ["lda", "alpha", "beta", "state", "lags", "marks", "valid_length", "max_time"];
const MARKS: usize = 5;
/// The inputs that have a gradient.
const CONTINUOUS: [usize; 6] = [0, 1, 2, 3, 4, 7];

fn shapes(_: &(), inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let ([samples, events], [_, marks]) =
        (extents(&inputs[4], "lags")?, extents(&inputs[0], "lda")?);
    let (by_mark, by_event) = (&[samples, marks][..], &[samples, events][..]);
    let expected =
        [by_mark, &[marks], &[marks], by_mark, by_event, by_event, &[samples], &[samples]];
    for ((input, dims), name) in inputs.iter_mut().zip(expected).zip(INPUTS) {
        input.merge(dims).map_err(|error| error.within(name))?;
    }
    outputs[0].merge(&[samples])?;
    outputs[1].merge(by_mark)
}

fn types(_: &(), inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    infer::set_type(&mut inputs[MARKS], DType::I32)?;
    // The second round carries back what the first has found after the marks.
    for _ in 0..2 {
        infer::unify_types(&mut inputs[..MARKS], outputs)?;
        infer::unify_types(&mut inputs[MARKS + 1..], outputs)?;
    }
    infer::require_float(outputs[0])
}

/// The time that one mark spends without an event.
struct Wait {
    mark: usize,
    /// The events at its start and at its end. It may also start at 0, and end at max_time.
    events: [Option<usize>; 2],
    length: f64,
    /// The mark's lda, alpha and beta.
    rates: [f64; 3],
    /// The state at the start, and the share of it that is left at the end.
    state: f64,
    decay: f64,
}

impl Wait {
    fn final_intensity(&self) -> f64 {
        let [lda, alpha, beta] = self.rates;
        lda + alpha * beta * self.state * self.decay
    }

    fn log_likelihood(&self) -> f64 {
        let [lda, alpha, _] = self.rates;
        let expected_events = lda * self.length + alpha * self.state * (1.0 - self.decay);
        self.events[1].map_or(0.0, |_| self.final_intensity().ln()) - expected_events
    }

    /// Those of the rates, the state and the length, from the heads of the log likelihood and of
    /// the state at the end.
    fn gradients(&self, head: f64, state_head: f64) -> ([f64; 3], f64, f64) {
        let Self { rates: [lda, alpha, beta], state, decay, length, .. } = *self;
        let of_intensity = self.events[1].map_or(0.0, |_| head / self.final_intensity());
        let of_remainder = of_intensity * alpha * beta + head * alpha + state_head;
        let of_exponent = -of_remainder * state * decay;
        let of_rates = [
            of_intensity - head * length,
            state * (of_intensity * beta * decay - head * (1.0 - decay)),
            of_intensity * alpha * state * decay + of_exponent * length,
        ];
        (of_rates, of_remainder * decay - head * alpha, of_exponent * beta - head * lda)
    }
}

/// Calls `visit(sample, waits)` for each sample, with its waits in the order of their ends.
fn for_each_sample(inputs: &[Tensor], mut visit: impl FnMut(usize, &[Wait])) -> Result<()> {
    let ([samples, mark_count], [_, capacity]) = (shape_of(&inputs[0]), shape_of(&inputs[4]));
    let values = inputs.iter().map(Tensor::read::<f64>).collect::<Result<Vec<_>>>()?;
    let [lda, alpha, beta, states, lags, marks, lengths, max_times] = from_fn(|i| &*values[i]);
    for sample in 0..samples {
        let (length, first_mark) = (lengths[sample], sample * mark_count);
        ensure!(length <= capacity as f64, "valid_length {length} exceeds the {capacity} events");
        // The last event of each mark, its time, and the state just after it.
        let states = states[first_mark..][..mark_count].iter();
        let mut latest = states.map(|&state| (None, 0.0, state)).collect_large();
        let mut end_wait = |mark: usize, event, time: f64| {
            let (start, since, state) = latest[mark];
            let (length, rates) = (time - since, [lda[first_mark + mark], alpha[mark], beta[mark]]);
            let decay = (-beta[mark] * length).exp();
            latest[mark] = (event, time, state * decay + 1.0);
            Wait { mark, events: [start, event], length, rates, state, decay }
        };
        let (mut waits, mut time) = (room::with_capacity(length.ceil() as usize + mark_count), 0.0);
        for event in 0..length.ceil() as usize {
            let mark = marks[sample * capacity + event];
            ensure!(
                (0.0..mark_count as f64).contains(&mark),
                "mark {mark} is not one of {mark_count}"
            );
            time += lags[sample * capacity + event];
            waits.push(end_wait(mark as usize, Some(event), time));
        }
        waits.extend((0..mark_count).map(|mark| end_wait(mark, None, max_times[sample])));
        visit(sample, &waits);
    }
    Ok(())
}

fn store(outputs: &[Tensor], results: &[Vec<f64>]) -> Result<()> {
    outputs.iter().zip(results).try_for_each(|(out, result)| {
        out.write(|out| {
            out.copy_from_slice(result);
            Ok(())
        })
    })
}

fn log_likelihood(_: &(), call: &Call) -> Result<()> {
    let (mut totals, mut states) = (Vec::new(), Vec::new());
    for_each_sample(call.inputs, |_, waits| {
        room::push(&mut totals, waits.iter().map(Wait::log_likelihood).sum());
        let last = waits.iter().filter(|wait| wait.events[1].is_none());
        room::extend(&mut states, last.map(|wait| wait.state * wait.decay));
    })?;
    store(call.outputs, &[totals, states])
}

/// Those of the `CONTINUOUS` inputs, from both heads and all inputs.
fn gradients(call: &Call) -> Result<()> {
    let (heads, inputs) = (&*call.inputs[0].read::<f64>()?, &call.inputs[2..]);
    let ([_, mark_count], [_, capacity]) = (shape_of(&inputs[0]), shape_of(&inputs[4]));
    let mut results: [_; 6] = from_fn(|i| room::filled(0.0, call.outputs[i].len()));
    let [of_lda, of_alpha, of_beta, of_states, of_lags, of_max_times] = &mut results;
    of_states.copy_from_slice(&call.inputs[1].read()?);
    for_each_sample(inputs, |sample, waits| {
        let of_times = &mut of_lags[sample * capacity..][..capacity];
        for wait in waits.iter().rev() {
            let own = sample * mark_count + wait.mark;
            let (of_rates, of_state, of_length) = wait.gradients(heads[sample], of_states[own]);
            of_lda[own] += of_rates[0];
            of_alpha[wait.mark] += of_rates[1];
            of_beta[wait.mark] += of_rates[2];
            of_states[own] = of_state;
            *wait.events[1].map_or(&mut of_max_times[sample], |end| &mut of_times[end]) +=
                of_length;
            wait.events[0].into_iter().for_each(|start| of_times[start] -= of_length);
        }
        // A lag delays its own event and all later ones.
        (1..capacity).rev().for_each(|event| of_times[event - 1] += of_times[event]);
    })?;
    store(call.outputs, &results)
}

fn gradient(_: &(), b: &Backward) -> Result<()> {
    let mut operands = vec![b.head(0), b.head(1)];
    operands.extend((0..INPUTS.len()).map(|input| b.input(input)));
    let signatures = CONTINUOUS.map(|input| b.input(input).signature()).into();
    let results = b.run_many(Kernel::new("_backward_hawkesll", gradients), &operands, signatures);
    CONTINUOUS.into_iter().zip(results).for_each(|(input, result)| b.set(input, result));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new(
            "_contrib_hawkesll",
            "The log likelihood of marked events under Hawkes processes, and their final state.",
        )
        .inputs(&INPUTS)
        .outputs(&["output", "out_state"], |_| 2)
        .shapes(shapes)
        .types(types)
        .cost(|inputs, _| inputs[4].len().saturating_mul(50))
        .gradient(gradient)
        .compute(log_likelihood),
    ]
}
