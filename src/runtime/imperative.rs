//! Calls one operator on arrays. Arguments, shapes and dtypes are checked in the call; the work
//! goes to the engine.

use super::Array;
use crate::base::params::Pairs;
use crate::base::{Context, DType, PartialShape, Result, ensure, error, thread_state};
use crate::engine::{self, Access, Demand, Work};
use crate::ops::random_stream::RandomStream;
use crate::ops::{Call, OpDef, OpInstance, registry};
use crate::profiler::{self, Category, Span};
use crate::tensor::Tensor;
use smallvec::SmallVec;

pub type Arrays = SmallVec<[Array; 1]>;

/// `targets` are the caller's outputs, with `None` for one to be made; or there are none, and the
/// visible outputs are made. Returns all the outputs.
pub fn invoke(
    def: &'static OpDef,
    pairs: &Pairs,
    inputs: &[&Array],
    targets: &[Option<&Array>],
) -> Result<Arrays> {
    let op = match def.count_parameter {
        "" => def.instantiate(pairs)?,
        key => def.instantiate(&[&[(key, inputs.len().to_string().as_str())], pairs].concat())?,
    };
    let outputs = prepare_outputs(&op, pairs, inputs, targets).map_err(|error| def.blame(error))?;
    let mode = Mode {
        training: thread_state::is_training(),
        random: if op.is_random() {
            RandomStream::next(outputs[0].context())
        } else {
            RandomStream::default()
        },
        profiled: profiler::is_recording(Category::Imperative),
    };
    push(op, inputs, &outputs, |i| targets.get(i).is_none_or(Option::is_none), mode)?;
    Ok(outputs)
}

/// What a run takes from the moment of its call.
pub struct Mode {
    pub training: bool,
    pub random: RandomStream,
    pub profiled: bool,
}

/// Queues a run whose arrays have passed inference. `is_new` tells which outputs were made for it.
pub fn push(
    op: OpInstance,
    inputs: &[&Array],
    outputs: &[Array],
    is_new: impl Fn(usize) -> bool,
    mode: Mode,
) -> Result<()> {
    let written = outputs.iter().chain(op.written_inputs(mode.training).map(|i| inputs[i]));
    let access = Access::new(inputs.iter().map(|input| input.var()), written.map(Array::var));
    let task = OperatorTask {
        op,
        inputs: inputs.iter().map(|input| input.tensor().clone()).collect(),
        outputs: outputs.iter().map(|output| output.tensor().clone()).collect(),
        is_new: (0..outputs.len()).map(is_new).collect(),
        mode,
    };
    let bytes = task.inputs.iter().chain(&task.outputs).map(Tensor::byte_len).sum();
    engine::push(access, Demand { cost: task.op.cost(&task.inputs, &task.outputs), bytes }, task)
}

/// Queues a copy between arrays of one shape and of any dtypes and contexts.
pub fn copy(from: &Array, to: &Array) -> Result<()> {
    invoke(registry::find("_copyto")?, &[], &[from], &[Some(to)]).map(drop)
}

fn prepare_outputs(
    op: &OpInstance,
    pairs: &Pairs,
    inputs: &[&Array],
    targets: &[Option<&Array>],
) -> Result<Arrays> {
    ensure!(
        inputs.len() == op.input_count,
        "expects {} inputs, but got {}",
        op.input_count,
        inputs.len()
    );
    let count = if targets.is_empty() { op.visible_output_count } else { targets.len() };
    let expected = [op.visible_output_count, op.output_count];
    ensure!(expected.contains(&count), "expects {} outputs, but got {count}", expected[0]);
    let target = |i: usize| targets.get(i).copied().flatten();

    let known = || inputs.iter().map(|input| Some(*input)).chain((0..op.output_count).map(target));
    let shape_of = |array: Option<&Array>| {
        array.map(|array| PartialShape::of(array.shape())).unwrap_or_default()
    };
    let mut shapes: SmallVec<[_; 4]> = known().map(shape_of).collect();
    let mut dtypes: SmallVec<[_; 4]> = known().map(|array| array.map(Array::dtype)).collect();
    let (input_shapes, shapes) = shapes.split_at_mut(inputs.len());
    let (input_dtypes, dtypes) = dtypes.split_at_mut(inputs.len());
    op.infer_shapes(input_shapes, shapes)?;
    op.infer_types(input_dtypes, dtypes)?;

    let context = match (inputs.first(), pairs.iter().rev().find(|(key, _)| *key == "ctx")) {
        (Some(first), _) => first.context(),
        (None, Some((_, text))) if !text.is_empty() => text.parse()?,
        (None, _) => Context::CPU,
    };
    let output = |i: usize| match target(i) {
        Some(array) => {
            let mut earlier = (0..i).filter_map(target);
            ensure!(
                !earlier.any(|other| other.tensor().overlaps(array.tensor())),
                "output {i} overlaps another"
            );
            Ok(array.clone())
        }
        None => {
            let shape = shapes[i].to_shape();
            let shape = shape
                .ok_or_else(|| error!("cannot infer the shape of output {i}: {}", shapes[i]))?;
            Array::empty(&shape, dtypes[i].unwrap_or(DType::F32), context)
        }
    };
    (0..count).map(output).collect()
}

struct OperatorTask {
    op: OpInstance,
    inputs: SmallVec<[Tensor; 2]>,
    outputs: SmallVec<[Tensor; 1]>,
    /// Which outputs the call made, and so hold nothing of the caller's.
    is_new: SmallVec<[bool; 8]>,
    mode: Mode,
}

impl OperatorTask {
    /// The one place where overlap is dealt with: the result is that of copying the input first.
    fn separate_inputs_from_outputs(&mut self) -> Result<()> {
        for (i, input) in self.inputs.iter_mut().enumerate().filter(|(i, _)| !self.op.mutates(*i)) {
            let in_place = (self.op.def.works_in_place)(i);
            let collides = |output: &Tensor| {
                output.overlaps(input) && !(in_place && output.is_same_view(input))
            };
            if self.outputs.iter().any(collides) {
                *input = input.copy_as(input.dtype())?;
            }
        }
        Ok(())
    }

    fn compute(&mut self) -> Result<()> {
        if self.is_new.contains(&false) {
            self.separate_inputs_from_outputs()?;
        }
        let (inputs, outputs) = (&self.inputs[..], &self.outputs[..]);
        self.op.compute(&Call {
            inputs,
            outputs,
            training: self.mode.training,
            random: self.mode.random,
            epilogue: Default::default(),
        })
    }
}

impl Work for OperatorTask {
    fn run(&mut self) -> Result<()> {
        let def = self.op.def;
        let _span = self.mode.profiled.then(|| Span::operator(def.name));
        crate::base::error::catch_panic(|| self.compute()).map_err(|error| def.blame(error))
    }

    fn abandon(&mut self) {
        for (output, _) in self.outputs.iter().zip(&self.is_new).filter(|(_, is_new)| **is_new) {
            output.with_bytes_mut(|bytes| bytes.fill(0));
        }
    }
}
