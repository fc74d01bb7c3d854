//! Calls one operator on arrays. Arguments, shapes and dtypes are checked in the call; the work
//! goes to the engine.

use super::Array;
use super::autograd::{Source, Tracked, record_operator};
use super::call_cache::Key;
use super::operator_task;
use crate::base::params::Pairs;
use crate::base::{
    Context, DType, PartialShape, Result, Signature, Storage, ensure, error, thread_state,
};
use crate::engine::{self, Access};
use crate::ops::gradient::Kernel;
use crate::ops::{OpDef, OpInstance, registry};
use crate::profiler::{self, Category};
use crate::tensor::Footprints;
use crate::tensor::random::RandomStream;
use smallvec::SmallVec;
use std::any::Any;
use std::sync::Arc;

type Few<T> = SmallVec<[T; 3]>;

/// What a run takes from the moment of its call.
#[derive(Clone, Copy)]
pub struct Env {
    pub training: bool,
    pub recording: bool,
    pub in_executor: bool,
    pub profiled: bool,
    /// Where the outputs of an operator with no inputs go.
    pub context: Context,
    /// The numbers to draw, in a pass that repeats an earlier one.
    pub repeats: Option<RandomStream>,
}

impl Env {
    /// The calling thread's modes.
    pub fn current(category: Category) -> Self {
        let (training, recording) = (thread_state::is_training(), thread_state::is_recording());
        Self {
            training,
            recording,
            in_executor: false,
            profiled: profiler::is_recording(category),
            context: Context::CPU,
            repeats: None,
        }
    }

    /// Whether the pass moves running statistics. One that only switches to training mode does not,
    /// because GluonCV runs its networks so to find their anchors.
    pub fn moves_statistics(&self) -> bool {
        self.training && (self.recording || self.in_executor)
    }
}

/// What an operator keeps between the passes of one executor, or of a CachedOp with static shapes.
pub type NodeState = crate::base::sync::Mutex<Option<Arc<dyn Any + Send + Sync>>>;

/// Runs an operator that calls back or holds a subgraph, on the caller's thread.
pub type Driver = fn(&Application) -> Result<Vec<Tracked>>;

/// One call of an operator.
pub struct Application<'a> {
    pub op: &'a OpInstance,
    pub inputs: &'a [Tracked],
    /// The caller's outputs, with `None` for one to be made. If there are none, all are made.
    pub targets: &'a [Option<&'a Array>],
    /// What a graph has inferred about the outputs, if anything.
    pub hints: &'a [(PartialShape, Option<DType>)],
    /// Make the hidden outputs too.
    pub all_outputs: bool,
    pub source: &'a dyn Fn() -> Source,
    pub state: Option<&'a NodeState>,
    pub env: Env,
}

/// Returns the visible outputs, or as many as there are `targets`.
pub fn invoke(
    def: &'static OpDef,
    pairs: &Pairs,
    inputs: &[Tracked],
    targets: &[Option<&Array>],
    mut env: Env,
) -> Result<Vec<Tracked>> {
    let source = || {
        let count = Some((def.count_parameter.into(), inputs.len().to_string()))
            .filter(|_| !def.count_parameter.is_empty());
        Source::Operator(
            def,
            pairs.iter().map(|&(key, value)| (key.into(), value.into())).chain(count).collect(),
        )
    };
    let (mut key, arrays) = (Key::default(), || inputs.iter().map(|input| &input.array));
    if !def.crosses_devices {
        check_one_device(arrays().chain(targets.iter().copied().flatten()))
            .map_err(|error| def.blame(error))?;
    }
    let all_arrays = arrays().map(Some).chain(targets.iter().copied());
    let can_be_kept = key.describe((def, pairs), (inputs.len(), all_arrays), env.recording);
    if let Some(known) = can_be_kept.then(|| key.find()).flatten() {
        env.context = known.context.unwrap_or(env.context);
        let run = || {
            let (context, mut outputs) = (context_of(inputs, env), Few::new());
            check_apart(def, targets)?;
            for (i, signature) in known.outputs.iter().enumerate() {
                let given = targets.get(i).copied().flatten().cloned();
                outputs.push(given.map_or_else(|| Array::like(signature, context), Ok)?);
            }
            let is_new = |i| !matches!(targets.get(i), Some(Some(_)));
            operator_task::push(&known.op, arrays(), &outputs, is_new, env)?;
            finish(&known.op, inputs, &outputs, source, env)
        };
        let mut outputs = run().map_err(|error| def.blame(error))?;
        outputs.truncate(known.op.visible_output_count.max(targets.len()));
        return Ok(outputs);
    }

    let op = def.instantiate_for(pairs, inputs.len())?;
    // The frontend sends `None` where the inputs are to decide.
    let named =
        pairs.iter().rev().find(|(key, text)| *key == "ctx" && !matches!(*text, "" | "None"));
    let context =
        named.map(|(_, text)| text.parse()).transpose().map_err(|error| def.blame(error))?;
    env.context = context.unwrap_or(env.context);
    let application = Application {
        op: &op,
        inputs,
        targets,
        hints: &[],
        all_outputs: false,
        source: &source,
        state: None,
        env,
    };
    let mut outputs = application.run().map_err(|error| def.blame(error))?;
    let count = op.visible_output_count.max(targets.len());
    let is_one_task = op.is_static() && op.shared_batch().is_none();
    if can_be_kept && is_one_task && !outputs.iter().any(|output| output.array.is_sparse()) {
        key.keep(op, context, outputs.iter().map(|output| output.array.signature()).collect());
    }
    outputs.truncate(count);
    Ok(outputs)
}

fn check_one_device<'a>(arrays: impl Iterator<Item = &'a Array>) -> Result<()> {
    let mut contexts = arrays.map(Array::context);
    let Some(first) = contexts.next() else { return Ok(()) };
    contexts.try_for_each(|other| {
        ensure!(
            first.shares_memory_with(other),
            "all its arrays must live on the same context, but one is on {first} and another on {other}"
        );
        Ok(())
    })
}

/// The context of the outputs that a call makes.
fn context_of(inputs: &[Tracked], env: Env) -> Context {
    inputs.first().map_or(env.context, |first| first.array.context().for_results())
}

fn check_apart(def: &OpDef, targets: &[Option<&Array>]) -> Result<()> {
    if targets.len() < 2 {
        return Ok(());
    }
    let given = || targets.iter().flatten();
    let values: Vec<_> = given().map(|target| target.stored().values()).collect();
    let footprints = Footprints::of(&values);
    let footprints = if def.writes_in_turn { footprints.without_repeats() } else { footprints };
    // A sparse array that stores nothing yet overlaps only itself.
    let mut seen = std::collections::HashSet::new();
    let mut sparse = given().filter(|target| target.is_sparse());
    ensure!(
        footprints.are_apart() && sparse.all(|x| seen.insert(x.var().identity())),
        "an output overlaps another"
    );
    Ok(())
}

/// The first output of the named operator.
pub fn call_with(name: &str, pairs: &Pairs, inputs: &[Tracked], env: Env) -> Result<Tracked> {
    Ok(invoke(registry::find(name)?, pairs, inputs, &[], env)?.remove(0))
}

pub fn call(name: &str, inputs: &[Tracked], env: Env) -> Result<Tracked> {
    call_with(name, &[], inputs, env)
}

/// Runs an operator whose outputs are already known to have these signatures.
pub fn run_as(
    op: &OpInstance,
    inputs: &[Tracked],
    outputs: &[Signature],
    env: Env,
) -> Result<Vec<Tracked>> {
    let plain_view = |input: &Tracked| {
        let tensor = (!input.array.is_sparse()).then(|| input.array.tensor())?;
        let layout = op.rearranged(tensor.layout()).filter(|layout| layout.is_plain())?;
        Some(input.array.with_tensor(tensor.with_layout(layout)))
    };
    let outputs = match inputs.first().and_then(plain_view) {
        Some(view) => vec![view],
        None => {
            let storage = sparse_outputs(op, inputs)?;
            let output = |(i, Signature { shape, dtype }): (usize, &Signature)| {
                Array::of_storage(
                    *storage.get(i).unwrap_or(&Storage::Dense),
                    shape,
                    *dtype,
                    env.context,
                )
            };
            let outputs = outputs.iter().enumerate().map(output).collect::<Result<Vec<_>>>()?;
            operator_task::push(
                op,
                inputs.iter().map(|input| &input.array),
                &outputs,
                |_| true,
                env,
            )?;
            outputs
        }
    };
    finish(op, inputs, &outputs, || Source::Opaque, env)
}

/// The storage type of each output, or nothing if all are sure to be dense.
fn sparse_outputs(op: &OpInstance, inputs: &[Tracked]) -> Result<Vec<Storage>> {
    if op.is_static() && !op.makes_sparse() && !inputs.iter().any(|input| input.array.is_sparse()) {
        return Ok(Vec::new());
    }
    op.output_storage(&inputs.iter().map(|input| input.array.storage()).collect::<Vec<_>>())
}

fn finish(
    op: &OpInstance,
    inputs: &[Tracked],
    outputs: &[Array],
    source: impl FnOnce() -> Source,
    env: Env,
) -> Result<Vec<Tracked>> {
    if env.moves_statistics() && op.keeps_statistics() {
        let arrays = inputs.iter().map(|input| &input.array);
        if let Some((update, operands)) =
            op.statistics_update(inputs[0].array.shape(), arrays, outputs)
        {
            operator_task::push(&update, operands.into_iter(), &[], |_| false, env)?;
        }
    }
    let outputs = outputs.iter().cloned();
    Ok(match env.recording {
        true => record_operator(op, inputs, outputs, source(), env),
        false => outputs.map(Tracked::from).collect(),
    })
}

/// Queues a call that is not recorded.
pub fn write(name: &str, inputs: &[&Array], target: &Array) -> Result<()> {
    let env = Env { recording: false, ..Env::current(Category::Imperative) };
    let inputs: Vec<_> = inputs.iter().map(|&input| input.clone().into()).collect();
    invoke(registry::find(name)?, &[], &inputs, &[Some(target)], env).map(drop)
}

/// Queues a copy between arrays of one shape and of any dtypes, contexts and storage types.
pub fn copy(from: &Array, to: &Array) -> Result<()> {
    write("_copyto", &[from], to)
}

pub fn duplicate(array: &Array) -> Result<Array> {
    let context = array.context().for_results();
    let duplicate = Array::of_storage(array.storage(), array.shape(), array.dtype(), context)?;
    copy(array, &duplicate).map(|()| duplicate)
}

/// The array itself, or a copy of that storage type.
pub fn stored_as(storage: Storage, array: Array) -> Result<Array> {
    if array.storage() == storage {
        return Ok(array);
    }
    let converted = Array::of_storage(storage, array.shape(), array.dtype(), array.context())?;
    copy(&array, &converted).map(|()| converted)
}

pub fn fill(target: &Array, value: f64) -> Result<()> {
    let kernel = Kernel::fill(value).instance(0, 1);
    let env = Env::current(Category::Imperative);
    operator_task::push(&kernel, [].into_iter(), std::slice::from_ref(target), |_| false, env)
}

pub fn clear(target: &Array) -> Result<()> {
    if target.is_sparse() { write("zeros_like", &[target], target) } else { fill(target, 0.0) }
}

/// The two may differ in dtype, in device and in storage type.
pub fn add_to(target: &Array, addend: &Array) -> Result<()> {
    if addend.dtype() == target.dtype() && addend.context().shares_memory_with(target.context()) {
        return write("_grad_add", &[target, addend], target);
    }
    let cast = Array::of_storage(
        addend.storage(),
        addend.shape(),
        target.dtype(),
        target.context().for_results(),
    )?;
    copy(addend, &cast).and_then(|()| add_to(target, &cast))
}

impl Application<'_> {
    /// Returns the hidden outputs too if they were asked for, or are needed for recording.
    pub fn run(&self) -> Result<Vec<Tracked>> {
        let Self { op, inputs, targets, env, .. } = *self;
        ensure!(
            inputs.len() == op.input_count,
            "expects {} inputs, but got {}",
            op.input_count,
            inputs.len()
        );
        let counts = [0, op.visible_output_count, op.output_count];
        ensure!(
            counts.contains(&targets.len()),
            "expects {} outputs, but got {}",
            counts[1],
            targets.len()
        );
        if let Some(driver) =
            op.def.driver.as_ref().and_then(|driver| driver.downcast_ref::<Driver>())
        {
            return into_targets(driver(self)?, targets);
        }
        if let Some(layer) = op.shared_batch().filter(|_| env.training) {
            return into_targets(super::shared_batch::forward(self, layer)?, targets);
        }
        let outputs = self.outputs()?;
        let is_new = |i| self.target(i).is_none();
        operator_task::push(op, inputs.iter().map(|input| &input.array), &outputs, is_new, env)?;
        finish(op, inputs, &outputs, self.source, env)
    }

    fn target(&self, index: usize) -> Option<&Array> {
        self.targets.get(index).copied().flatten()
    }

    /// The context of the outputs that are made.
    pub fn context(&self) -> Context {
        context_of(self.inputs, self.env)
    }

    pub fn inferred_outputs(&self) -> Result<(Few<PartialShape>, Few<Option<DType>>)> {
        let Self { op, inputs, .. } = *self;
        let known = |array: &Array| (PartialShape::of(array.shape()), Some(array.dtype()));
        let outputs = (0..op.output_count).map(|i| {
            self.target(i).map_or_else(|| self.hints.get(i).cloned().unwrap_or_default(), known)
        });
        let (mut input_shapes, mut input_dtypes): (Few<_>, Few<_>) =
            inputs.iter().map(|input| known(&input.array)).unzip();
        let (mut shapes, mut dtypes): (Few<_>, Few<_>) = outputs.unzip();
        op.infer_shapes(&mut input_shapes, &mut shapes)?;
        op.infer_types(&mut input_dtypes, &mut dtypes)?;
        Ok((shapes, dtypes))
    }

    /// Infers the outputs, and makes those that the caller has not given.
    pub fn outputs(&self) -> Result<Vec<Array>> {
        let Self { op, inputs, .. } = *self;
        let (mut shapes, dtypes) = self.inferred_outputs()?;
        if !op.is_static() && op.def.driver.is_none() {
            let tensors = || inputs.iter().map(|input| input.array.stored().dense());
            let sizes = engine::run_here(
                Access::new(inputs.iter().map(|input| input.array.var()), []),
                || op.sizes(&tensors().collect::<Result<Vec<_>>>()?),
            )?;
            shapes
                .iter_mut()
                .zip(sizes)
                .try_for_each(|(shape, size)| shape.merge_from(&PartialShape::of(&size)))?;
        }
        let storage = sparse_outputs(op, inputs)?;
        check_apart(op.def, self.targets)?;
        let output = |i: usize| match self.target(i) {
            Some(array) => Ok(array.clone()),
            None => {
                let shape = shapes[i]
                    .to_shape()
                    .ok_or_else(|| error!("cannot infer the shape of output {i}: {}", shapes[i]))?;
                let storage = *storage.get(i).unwrap_or(&Storage::Dense);
                Array::of_storage(storage, &shape, dtypes[i].unwrap_or(DType::F32), self.context())
            }
        };
        let all = self.all_outputs
            || self.env.recording
            || self.env.moves_statistics() && op.keeps_statistics();
        (0..if all { op.output_count } else { op.visible_output_count.max(self.targets.len()) })
            .map(output)
            .collect()
    }
}

/// Copies results into the caller's arrays, which may be inputs too and must outlive a failure.
pub fn into_targets(mut results: Vec<Tracked>, targets: &[Option<&Array>]) -> Result<Vec<Tracked>> {
    for (i, (result, target)) in results.iter().zip(targets).enumerate() {
        let expected = result.array.signature();
        ensure!(
            target.is_none_or(|target| target.signature() == expected),
            "output {i} must be {expected}"
        );
    }
    for (result, target) in results.iter_mut().zip(targets) {
        if let Some(target) = target.filter(|target| !target.is_same(&result.array)) {
            copy(&result.array, target)?;
            result.array = target.clone();
        }
    }
    Ok(results)
}
