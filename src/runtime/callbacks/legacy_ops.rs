//! `_Native` and `_NDArray`, the forerunners of `Custom`. Their parameter `info` is the address of
//! a table of callbacks. The first kind is handed raw float32 memory, and the second handles.

use super::{handle_for, with_modes};
use crate::base::params::{Pairs, ParamRow, ParamType, Params};
use crate::base::{DType, PartialShape, Result, Storage, bail, ensure, error, fork_gate};
use crate::ops::{Op, OpDef, infer};
use crate::runtime::Array;
use crate::runtime::autograd::{Pull, Pullback, Saved, Tracked, record};
use crate::runtime::imperative::{self, Application, Driver};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, with_exposed_provenance, with_exposed_provenance_mut};

/// The order of the functions at the start of a table, and of their contexts after them.
#[derive(Clone, Copy, Debug)]
enum Entry {
    Forward,
    Backward,
    InferShape,
    ListOutputs,
    ListArguments,
}

/// Callbacks of the raw kind return nothing, so what `Status` holds is then meaningless.
type Status = u8;
type List = unsafe extern "C" fn(*mut *const *const c_char, *mut c_void) -> Status;
type InferShape = unsafe extern "C" fn(c_int, *mut c_int, *mut *const c_int, *mut c_void) -> Status;
type OnHandles = unsafe extern "C" fn(c_int, *mut *mut c_void, *const c_int, *mut c_void) -> Status;
type OnMemory = unsafe extern "C" fn(
    c_int,
    *const *mut u8,
    *const c_int,
    *const *const u32,
    *const c_int,
    *mut c_void,
) -> Status;

#[derive(Clone, Copy)]
struct Table {
    address: usize,
    is_raw: bool,
}

impl Table {
    /// # Safety
    /// `F` must be the entry's function pointer type.
    unsafe fn call<F>(
        self,
        entry: Entry,
        invoke: impl FnOnce(F, *mut c_void) -> Status,
    ) -> Result<()> {
        let (words, contexts) =
            (with_exposed_provenance::<usize>(self.address), 6 - usize::from(self.is_raw));
        // SAFETY: the caller who named the table keeps it alive, as the frontend does.
        let [function, context] =
            [0, contexts].map(|at| unsafe { words.add(at + entry as usize).read() });
        ensure!(function != 0, "there is no {entry:?} callback");
        // SAFETY: by the contract above.
        let function: F =
            unsafe { std::mem::transmute_copy(&with_exposed_provenance::<()>(function)) };
        let status =
            fork_gate::step_outside(|| invoke(function, with_exposed_provenance_mut(context)));
        ensure!(self.is_raw || status != 0, "the {entry:?} callback failed");
        Ok(())
    }

    fn names(self, entry: Entry) -> Result<Vec<String>> {
        let mut list = null();
        // SAFETY: that is the type of these entries, and the list ends in a null pointer.
        unsafe {
            self.call(entry, |function: List, context| function(&mut list, context))?;
            ensure!(!list.is_null(), "the {entry:?} callback failed");
            let names = (0..).map(|i| list.add(i).read()).take_while(|name| !name.is_null());
            Ok(names.map(|name| CStr::from_ptr(name).to_string_lossy().into()).collect())
        }
    }

    /// Each group of arrays has its position as its tag.
    fn run(self, entry: Entry, groups: &[&[Array]], training: bool) -> Result<()> {
        let tagged =
            groups.iter().zip(0..).flat_map(|(group, tag)| group.iter().map(move |x| (x, tag)));
        let (arrays, tags): (Vec<&Array>, Vec<c_int>) = tagged.unzip();
        let count = arrays.len() as c_int;
        if !self.is_raw {
            let mut handles: Vec<_> = arrays.into_iter().map(handle_for).collect();
            // SAFETY: that is the type of these entries, and the lists have `count` items.
            return with_modes(training, false, || unsafe {
                self.call(entry, |function: OnHandles, context| {
                    function(count, handles.as_mut_ptr(), tags.as_ptr(), context)
                })
            });
        }
        let is_on_gpu = arrays.iter().any(|array| array.context().is_gpu());
        crate::base::ensure!(!is_on_gpu, "a NumpyOp runs on the CPU only: use a CustomOp");
        let memory = arrays.iter().map(|array| array.read(|tensor| Ok(tensor.expose())));
        let memory = memory.collect::<Result<Vec<_>>>()?;
        let narrow = |array: &&Array| array.shape().iter().map(|&extent| extent as u32).collect();
        let shapes: Vec<Vec<u32>> = arrays.iter().map(narrow).collect();
        let (ranks, starts): (Vec<_>, Vec<_>) =
            shapes.iter().map(|shape| (shape.len() as c_int, shape.as_ptr())).unzip();
        // SAFETY: as above. What the callback writes is new, so no task is using it.
        unsafe {
            self.call(entry, |function: OnMemory, context| {
                function(
                    count,
                    memory.as_ptr(),
                    ranks.as_ptr(),
                    starts.as_ptr(),
                    tags.as_ptr(),
                    context,
                )
            })
        }
    }
}

struct Legacy<const IS_RAW: bool> {
    table: Table,
    arguments: Vec<String>,
    outputs: Vec<String>,
}

const ROWS: &[ParamRow] = &[
    ParamRow {
        name: "info",
        help: "The address of the callbacks.",
        default: None,
        type_name: || "ptr".into(),
        quoted: false,
    },
    ParamRow {
        name: "need_top_grad",
        help: "Whether the backward pass uses the head gradients.",
        default: Some("1"),
        type_name: bool::type_name,
        quoted: false,
    },
];

impl<const IS_RAW: bool> Params for Legacy<IS_RAW> {
    const TABLE: &'static [ParamRow] = ROWS.split_at(1 + IS_RAW as usize).0;

    fn read(pairs: &Pairs) -> Result<Self> {
        let text: String = ROWS[0].read(pairs)?;
        let address = usize::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let address = address.filter(|&address| address >= 4096 && address % 8 == 0);
        let table = Table {
            address: address.ok_or_else(|| error!("invalid info '{text}'"))?,
            is_raw: IS_RAW,
        };
        let (arguments, outputs) =
            (table.names(Entry::ListArguments)?, table.names(Entry::ListOutputs)?);
        Ok(Self { table, arguments, outputs })
    }
}

fn infer_shapes(
    table: Table,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    if !inputs.first().is_some_and(PartialShape::is_known) {
        return Ok(());
    }
    let narrow = |shape: &PartialShape| {
        shape.known_dims().iter().flatten().map(|&dim| dim as c_int).collect()
    };
    let given: Vec<Vec<c_int>> = inputs.iter().chain(&*outputs).map(narrow).collect();
    let (mut ranks, mut starts): (Vec<_>, Vec<_>) =
        given.iter().map(|shape| (shape.len() as c_int, shape.as_ptr())).unzip();
    // SAFETY: that is the type of this entry, and each list has an item per input and output.
    unsafe {
        table.call(Entry::InferShape, |function: InferShape, context| {
            function(given.len() as c_int, ranks.as_mut_ptr(), starts.as_mut_ptr(), context)
        })?;
    }
    for (shape, (rank, start)) in
        inputs.iter_mut().chain(outputs).zip(ranks.into_iter().zip(starts))
    {
        // SAFETY: the callback has given `rank` extents.
        let dims: Vec<_> =
            (0..rank.max(0) as usize).map(|i| unsafe { start.add(i).read() }.into()).collect();
        shape.merge_from(&PartialShape::from_caller(&dims, false)?)?;
    }
    Ok(())
}

struct LegacyPullback {
    table: Table,
    inputs: Vec<Saved>,
    outputs: Vec<Saved>,
}

fn forward<const IS_RAW: bool>(call: &Application) -> Result<Vec<Tracked>> {
    let table = call.op.params::<Legacy<IS_RAW>>().expect("these are its own parameters").table;
    let outputs = Application { targets: &[], ..*call }.outputs()?;
    outputs.iter().try_for_each(|output| output.tensor().fill(0.0))?;
    let dense = |input: &Tracked| imperative::stored_as(Storage::Dense, input.array.clone());
    let inputs = call.inputs.iter().map(dense).collect::<Result<Vec<_>>>()?;
    table.run(Entry::Forward, &[&inputs, &outputs], call.env.training)?;
    if !call.env.recording {
        return Ok(outputs.into_iter().map(Tracked::from).collect());
    }
    Ok(record(call.inputs, outputs, (call.source)(), |_, outputs| {
        let save = |(array, given): (Array, &Tracked)| {
            Saved::input(&Tracked { array, origin: given.origin.clone() }, false, call.env)
        };
        let inputs = inputs.into_iter().zip(call.inputs).map(save).collect();
        let outputs = outputs.iter().map(|output| Saved::output(output, call.env)).collect();
        Box::new(LegacyPullback { table, inputs, outputs })
    }))
}

impl Pullback for LegacyPullback {
    /// A callback may make a gradient of its own, or have any other effect.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        true
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|list| Vec::from_iter(list.iter().map(Saved::value)));
        ensure!(!request.env.recording, "an operator of callbacks has no higher-order gradient");
        let (heads, gradients) = (request.head_arrays()?, super::zeros_like(&inputs)?);
        let groups = [&inputs[..], &outputs, &gradients, &heads];
        self.table.run(Entry::Backward, &groups, request.env.training)?;
        Ok(request.keep_wanted(gradients))
    }
}

fn declare<const IS_RAW: bool>(name: &'static str, about: &'static str) -> OpDef {
    Op::<Legacy<IS_RAW>>::new(name, about)
        .inputs(&["data[]"])
        .listed_inputs(|p| p.arguments.clone())
        .listed_outputs(|p| p.outputs.clone())
        .shapes(|p, inputs, outputs| infer_shapes(p.table, inputs, outputs))
        .types(|_, inputs, outputs| {
            inputs.iter_mut().chain(outputs).try_for_each(|slot| infer::set_type(slot, DType::F32))
        })
        .holds_an_address()
        .driven_by(forward::<IS_RAW> as Driver)
}

pub fn ops() -> Vec<OpDef> {
    let refuse =
        |_: &Application| bail!("it is only the name of an autograd.Function in a history");
    vec![
        declare::<true>("_Native", "An operator whose callbacks work on raw memory."),
        declare::<false>("_NDArray", "An operator whose callbacks work on NDArrays."),
        Op::<()>::new("_CustomFunction", "Stands for a call of an autograd.Function.")
            .inputs(&[])
            .driven_by(refuse as Driver),
    ]
}
