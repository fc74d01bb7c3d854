//! What `_foreach`, `_while_loop` and `_cond` do with arrays.

use super::control_flow::{Cond, Foreach, WhileLoop, gather};
use super::{WithGraphs, run};
use crate::base::{DType, PartialShape, Result, ensure, error};
use crate::ops::registry;
use crate::runtime::Array;
use crate::runtime::autograd::Tracked;
use crate::runtime::graph_call::Callable;
use crate::runtime::imperative::{self, Application, Env};
use std::slice;

/// Waits for the one number that a condition gives.
fn holds(condition: &Callable, inputs: &[Tracked], call: &Application) -> Result<bool> {
    let unrecorded = Application { env: Env { recording: false, ..call.env }, ..*call };
    run(condition, inputs, &unrecorded)?[0].array.read(|value| {
        ensure!(value.len() == 1, "the condition must be one number, not {}", value.signature());
        Ok(value.read::<f64>()?[0] != 0.0)
    })
}

/// The rows of `data`. One split costs a single pass backward, where a slice per row costs one each.
fn rows(data: &Tracked, env: Env) -> Result<Vec<Tracked>> {
    let shape = data.array.shape();
    if shape[0] == 0 {
        return Ok(Vec::new());
    }
    let (count, squeeze) = (shape[0].to_string(), if shape.len() > 1 { "1" } else { "0" });
    let pairs = [("num_outputs", &*count), ("axis", "0"), ("squeeze_axis", squeeze)];
    imperative::invoke(registry::find("SliceChannel")?, &pairs, slice::from_ref(data), &[], env)
}

/// Output `index` of a loop: what each step gave, then zeros up to `length` rows.
fn stacked(steps: &[Tracked], length: usize, index: usize, call: &Application) -> Result<Tracked> {
    if steps.is_empty() {
        let (shapes, dtypes) = call.inferred_outputs()?;
        let shape = shapes[index].to_shape().unwrap_or_else(|| [length][..].into());
        return Ok(
            Array::zeros(&shape, dtypes[index].unwrap_or(DType::F32), call.context())?.into()
        );
    }
    let done = imperative::call("stack", steps, call.env)?;
    if steps.len() == length {
        return Ok(done);
    }
    let shape = [&[length - steps.len()], steps[0].array.shape()].concat();
    let padding = Array::zeros(&shape, done.array.dtype(), done.array.context())?;
    imperative::call_with("Concat", &[("dim", "0")], &[done, padding.into()], call.env)
}

/// The state of a loop between its steps.
struct Loop<'a> {
    call: &'a Application<'a>,
    body: &'a Callable,
    inputs: Vec<Tracked>,
    /// Which of the body's inputs each of its last outputs becomes.
    carried: &'a [i64],
    /// For each of the body's other outputs, its value at each step.
    collected: Vec<Vec<Tracked>>,
    has_run: bool,
}

impl<'a> Loop<'a> {
    fn new(
        call: &'a Application<'a>,
        body: &'a Callable,
        inputs: Vec<Tracked>,
        carried: &'a [i64],
    ) -> Self {
        let collected = vec![Vec::new(); body.graph().outputs.len() - carried.len()];
        Self { call, body, inputs, carried, collected, has_run: false }
    }

    fn step(&mut self) -> Result<()> {
        let mut outputs = run(self.body, &self.inputs, self.call)?.into_iter();
        self.collected.iter_mut().zip(&mut outputs).for_each(|(steps, value)| steps.push(value));
        self.carried.iter().zip(outputs).for_each(|(&at, value)| self.inputs[at as usize] = value);
        self.has_run = true;
        Ok(())
    }

    fn finish(self, length: usize) -> Result<Vec<Tracked>> {
        let collected = self.collected.iter().enumerate();
        let carried =
            gather(&self.inputs, self.carried).into_iter().map(|value| match self.has_run {
                true => Ok(value),
                false => imperative::call("_copy", &[value], self.call.env),
            });
        collected.map(|(i, steps)| stacked(steps, length, i, self.call)).chain(carried).collect()
    }
}

pub fn foreach(call: &Application) -> Result<Vec<Tracked>> {
    let with_graphs = WithGraphs::<Foreach>::of(call);
    let (p, [body]) = (&with_graphs.own, with_graphs.graphs()?);
    let data = &call.inputs[..p.in_data_locs.len()];
    let length = data[0].array.shape().first().ok_or_else(|| error!("the data is a scalar"))?;
    for other in data {
        let shape = PartialShape::of(other.array.shape());
        let fits = other.array.shape().first() == Some(length);
        ensure!(fits, "all data must have {length} rows, but one has shape {shape}");
    }
    let rows = data.iter().map(|data| rows(data, call.env)).collect::<Result<Vec<_>>>()?;
    let mut state = Loop::new(call, body, gather(call.inputs, &p.sources()), &p.in_state_locs);
    for step in 0..*length {
        for (rows, &at) in rows.iter().zip(&p.in_data_locs) {
            state.inputs[at as usize] = rows[step].clone();
        }
        state.step()?;
    }
    state.finish(*length)
}

pub fn while_loop(call: &Application) -> Result<Vec<Tracked>> {
    let with_graphs = WithGraphs::<WhileLoop>::of(call);
    let (p, [condition, body]) = (&with_graphs.own, with_graphs.graphs()?);
    let mut current = call.inputs.to_vec();
    let mut state = Loop::new(call, body, gather(&current, &p.func_input_locs), &p.func_var_locs);
    for _ in 0..p.max_iterations {
        if !holds(condition, &gather(&current, &p.cond_input_locs), call)? {
            break;
        }
        state.step()?;
        for &at in &p.func_var_locs {
            current[p.func_input_locs[at as usize] as usize] = state.inputs[at as usize].clone();
        }
    }
    state.finish(p.max_iterations as usize)
}

pub fn cond(call: &Application) -> Result<Vec<Tracked>> {
    let with_graphs = WithGraphs::<Cond>::of(call);
    let (p, [condition, then, otherwise]) = (&with_graphs.own, with_graphs.graphs()?);
    match holds(condition, &gather(call.inputs, &p.cond_input_locs), call)? {
        true => run(then, &gather(call.inputs, &p.then_input_locs), call),
        false => run(otherwise, &gather(call.inputs, &p.else_input_locs), call),
    }
}
