//! The forward and backward passes of a library's operator, and the state that joins them.

use super::arrays::{NarrowShapes, device_of};
use super::compute::{Function, compute};
use super::declaration::Configured;
use super::library::{Library, Opaque, words};
use crate::base::{Context, Result, Signature, Storage, ensure};
use crate::ops::OpInstance;
use crate::profiler::Label;
use crate::runtime::Array;
use crate::runtime::autograd::{Pull, Pullback, Saved, Tracked, record};
use crate::runtime::callbacks::deleters;
use crate::runtime::imperative::{self, Application};
use std::sync::Arc;

/// An object of the library, made for inputs of these signatures on this device.
struct State {
    library: &'static Library,
    object: Opaque,
    made_for: (Context, Vec<Signature>),
}

impl State {
    fn new(p: &Configured, create: Opaque, made_for: (Context, Vec<Signature>)) -> Result<Self> {
        let ((kind, id), inputs) = (device_of(made_for.0), &made_for.1);
        let shapes = NarrowShapes::new(inputs.iter().map(|input| input.shape.clone()))?;
        let dtypes: Vec<_> = inputs.iter().map(|input| input.dtype.code()).collect();
        let (library, mut object) = (p.functions.library, 0);
        let words = words![
            create,
            &p.attributes_for_state,
            kind,
            id as usize,
            &shapes,
            dtypes.as_ptr(),
            &raw mut object
        ];
        // SAFETY: those are its arguments.
        unsafe { library.run("CreateOpState", "_opCallCreateOpState", words) }?;
        ensure!(object != 0, "the library's CreateOpState made no state");
        Ok(Self { library, object, made_for })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let Self { library, object, .. } = *self;
        // SAFETY: the object is the library's, and this was its last user. Nobody is left to hear of a failure.
        deleters::defer(move || drop(unsafe { library.call("_opCallDestroyOpState", &[object]) }));
    }
}

/// The node's state from an earlier pass, unless the inputs have changed or a backward pass needs it.
fn state_for(call: &Application, create: Opaque, place: Context) -> Result<Arc<State>> {
    let made_for = (place, call.inputs.iter().map(|input| input.array.signature()).collect());
    let kept = call.state.and_then(|slot| slot.lock().clone()?.downcast::<State>().ok());
    if let Some(kept) =
        kept.filter(|kept| kept.made_for == made_for && Arc::strong_count(kept) == 2)
    {
        return Ok(kept);
    }
    let state = Arc::new(State::new(configured(call.op), create, made_for)?);
    if let Some(slot) = call.state {
        *slot.lock() = Some(state.clone());
    }
    Ok(state)
}

fn configured(op: &OpInstance) -> &Configured {
    op.params().expect("these are the operator's own parameters")
}

/// The array itself, or a copy that the library can use on that device.
fn brought(array: &Array, place: Context, p: &Configured) -> Result<Array> {
    let storage = if p.takes_sparse() { array.storage() } else { Storage::Dense };
    if storage == array.storage() && array.context().shares_memory_with(place) {
        return Ok(array.clone());
    }
    let copy = Array::of_storage(storage, array.shape(), array.dtype(), place)?;
    imperative::copy(array, &copy).map(|()| copy)
}

/// Runs on `place`, with copies of the arrays that are elsewhere. `results` are new and zero.
fn run_on(
    place: Context,
    p: &Configured,
    function: Function,
    (operands, results): (&[Array], &[Array]),
    written: &[usize],
) -> Result<()> {
    let bring = |arrays: &[Array]| {
        arrays.iter().map(|array| brought(array, place, p)).collect::<Result<Vec<_>>>()
    };
    let (inputs, outputs) = (bring(operands)?, bring(results)?);
    compute(p, function, place, (&inputs, &outputs), written)?;
    let changed =
        written.iter().map(|&i| (&inputs[i], &operands[i])).chain(outputs.iter().zip(results));
    changed
        .filter(|(copy, home)| !copy.is_same(home))
        .try_for_each(|(copy, home)| imperative::copy(copy, home))
}

pub fn forward(call: &Application) -> Result<Vec<Tracked>> {
    let (p, context) = (configured(call.op), call.context());
    let _span = call.env.profiled.then(|| Label::new(call.op.name).start());
    let outputs = Application { targets: &[], ..*call }.outputs()?;
    outputs.iter().try_for_each(|output| output.stored().clear())?;
    let inputs: Vec<_> = call.inputs.iter().map(|input| input.array.clone()).collect();
    // Sparse values live in host memory on every device.
    let stays_sparse = p.takes_sparse() && inputs.iter().chain(&outputs).any(Array::is_sparse);
    let (place, kernels) = match context.is_gpu() {
        true if p.functions.gpu.can_run() && !stays_sparse => (context, p.functions.gpu),
        true => (Context::CPU, p.functions.cpu),
        false => (context, p.functions.cpu),
    };
    ensure!(kernels.can_run(), "the library has no function for the CPU");
    let state = (kernels.create_state != 0)
        .then(|| state_for(call, kernels.create_state, place))
        .transpose()?;
    let [forward, backward] = match &state {
        Some(state) => [Function::ForwardOf(state.object), Function::BackwardOf(state.object)],
        None => [Function::Forward(kernels.forward), Function::Backward(kernels.backward)],
    };
    run_on(place, p, forward, (&inputs, &outputs), &Vec::from_iter(call.op.written_inputs()))?;
    if !call.env.recording {
        return Ok(outputs.into_iter().map(Tracked::from).collect());
    }
    Ok(record(call.inputs, outputs, (call.source)(), |_, outputs| {
        let inputs = call
            .inputs
            .iter()
            .enumerate()
            .map(|(i, x)| Saved::input(x, call.op.mutates(i), call.env));
        let saved = inputs.chain(outputs.iter().map(|x| Saved::output(x, call.env))).collect();
        Box::new(LibraryPullback { op: call.op.clone(), place, backward, saved, _state: state })
    }))
}

struct LibraryPullback {
    op: OpInstance,
    place: Context,
    backward: Function,
    /// The inputs, then the outputs.
    saved: Vec<Saved>,
    _state: Option<Arc<State>>,
}

impl LibraryPullback {
    fn gradients(&self, request: &Pull) -> Result<Vec<Array>> {
        ensure!(
            self.backward != Function::Backward(0),
            "it is non-differentiable: it has no Backward"
        );
        ensure!(!request.env.recording, "it has no higher-order gradient");
        let _span = request.env.profiled.then(|| Label::new(self.op.name).start());
        let (p, saved) =
            (configured(&self.op), Vec::from_iter(self.saved.iter().map(Saved::value)));
        let (inputs, outputs) = saved.split_at(self.op.input_count);
        let head = |(i, output): (usize, &Array)| {
            imperative::stored_as(output.storage(), request.head_or_zeros(i)?.array)
        };
        let heads = outputs.iter().enumerate().map(head).collect::<Result<Vec<_>>>()?;
        let operands = [&heads[..], &saved].concat();
        let storage =
            p.result_storage(&Vec::from_iter(operands.iter().map(Array::storage)), inputs.len())?;
        let zeros = |(x, storage): (&Array, _)| {
            Array::zeros_of(storage, &x.signature(), x.context().for_results())
        };
        let gradients = inputs.iter().zip(storage).map(zeros).collect::<Result<Vec<_>>>()?;
        run_on(self.place, p, self.backward, (&operands, &gradients), &[]).map(|()| gradients)
    }
}

impl Pullback for LibraryPullback {
    /// It may be a loss layer, which makes a gradient of its own.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        self.backward != Function::Backward(0)
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let gradients = self.gradients(request).map_err(|error| self.op.def.blame(error))?;
        Ok(request.keep_wanted(gradients))
    }
}
