//! Listing, describing and calling operators. What these calls list and describe is static.

use super::old_frontends;
use super::prelude::*;
use super::results::{TextList, refill};
use crate::base::sync::Mutex;
use crate::base::thread_state;
use crate::cpu::per_thread::PerThread;
use crate::ops::{OpDef, registry};
use crate::profiler::Category;
use crate::runtime::autograd::Tracked;
use crate::runtime::imperative::{self, Env};
use smallvec::SmallVec;
use std::cell::Cell;
use std::collections::BTreeMap;

struct Description {
    /// The name, the description and the count parameter.
    texts: TextList,
    argument_names: TextList,
    argument_types: TextList,
    argument_help: TextList,
}

/// Values that are made once for each key, and never freed.
type Lasting<T> = Mutex<BTreeMap<usize, &'static T>>;

fn lasting<T>(all: &Lasting<T>, key: usize, make: impl FnOnce() -> T) -> &'static T {
    all.lock().entry(key).or_insert_with(|| Box::leak(Box::new(make())))
}

fn description_of(handle: OpHandle) -> Result<&'static Description> {
    static DESCRIPTIONS: Lasting<Description> = Mutex::new(BTreeMap::new());
    let op = op(handle)?;
    Ok(lasting(&DESCRIPTIONS, handle.addr(), || Description {
        texts: TextList::new([op.name, op.about, op.count_parameter]),
        argument_names: TextList::new(op.arguments.iter().map(|argument| argument.name)),
        argument_types: TextList::new(op.arguments.iter().map(|argument| &argument.type_info)),
        argument_help: TextList::new(op.arguments.iter().map(|argument| argument.help)),
    }))
}

pub fn op_handle(op: &'static OpDef) -> OpHandle {
    std::ptr::from_ref(op).cast_mut().cast()
}

pub fn op(handle: OpHandle) -> Result<&'static OpDef> {
    registry::at_address(handle.addr())
        .ok_or_else(|| error!("the operator handle is null or invalid"))
}

pub unsafe fn list_names(out_size: *mut u32, out_array: *mut *mut *const c_char) -> Result<()> {
    static NAMES: Lasting<TextList> = Mutex::new(BTreeMap::new());
    outputs!(out_size, out_array);
    let list = || TextList::new(old_frontends::operator_names());
    let names = lasting(&NAMES, registry::loaded_count(), list);
    (*out_size, *out_array) = (names.len() as u32, names.as_ptr());
    Ok(())
}

pub unsafe fn list_handles(out_size: *mut u32, out_array: *mut *mut OpHandle) -> Result<()> {
    static HANDLES: Lasting<Vec<&OpDef>> = Mutex::new(BTreeMap::new());
    outputs!(out_size, out_array);
    let handles = lasting(&HANDLES, registry::loaded_count(), registry::all);
    (*out_size, *out_array) = (handles.len() as u32, handles.as_ptr().cast_mut().cast());
    Ok(())
}

pub unsafe fn describe(
    creator: OpHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    key_var_num_args: *mut *const c_char,
    return_type: *mut *const c_char,
) -> Result<()> {
    outputs!(name, description, num_args, arg_names, arg_type_infos, arg_descriptions);
    let found = description_of(creator)?;
    (*name, *description) = (found.texts.get(0), found.texts.get(1));
    (*num_args, *arg_names) = (found.argument_names.len() as u32, found.argument_names.as_ptr());
    (*arg_type_infos, *arg_descriptions) =
        (found.argument_types.as_ptr(), found.argument_help.as_ptr());
    set_if_wanted(key_var_num_args, found.texts.get(2));
    set_if_wanted(return_type, c"".as_ptr());
    Ok(())
}

/// Lists every operator name and alias, sorted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListAllOpNames(
    out_size: *mut u32,
    out_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXListAllOpNames", || list_names(out_size, out_array))
}

/// Lists each operator once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAtomicSymbolCreators(
    out_size: *mut u32,
    out_array: *mut *mut AtomicSymbolCreator,
) -> c_int {
    guard("MXSymbolListAtomicSymbolCreators", || list_handles(out_size, out_array))
}

/// Gives an operator's canonical name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolName(
    creator: AtomicSymbolCreator,
    name: *mut *const c_char,
) -> c_int {
    guard("MXSymbolGetAtomicSymbolName", || {
        outputs!(name);
        *name = description_of(creator)?.texts.get(0);
        Ok(())
    })
}

/// Describes an operator: its inputs, then its parameters. `return_type` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolInfo(
    creator: AtomicSymbolCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    key_var_num_args: *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    guard("MXSymbolGetAtomicSymbolInfo", || {
        describe(
            creator,
            name,
            description,
            num_args,
            arg_names,
            arg_type_infos,
            arg_descriptions,
            key_var_num_args,
            return_type,
        )
    })
}

/// Calls `run(inputs, targets)` under the convention of operators and cached graphs: if `*outputs`
/// is null it is pointed at new handles, and otherwise it holds `*num_outputs` targets.
pub unsafe fn call_on_arrays(
    (num_inputs, inputs): (c_int, *mut NDArrayHandle),
    (num_outputs, outputs): (*mut c_int, *mut *mut NDArrayHandle),
    out_stypes: Option<*mut *const c_int>,
    callee: &str,
    run: impl FnOnce(&[Tracked], &[Option<&Array>]) -> Result<Vec<Tracked>>,
) -> Result<()> {
    outputs!(num_outputs, outputs);
    ensure!(out_stypes.is_none_or(|out| !out.is_null()), "the argument out_stypes is null");
    static HANDLES: PerThread<Cell<Vec<NDArrayHandle>>> = PerThread::new();
    static STORAGE_TYPES: PerThread<Cell<Vec<c_int>>> = PerThread::new();
    let (handles, mut inputs) = (list!(inputs, num_inputs), SmallVec::<[_; 4]>::new());
    for &handle in handles {
        let input = object::<NDArray>(handle, "inputs")?.tracked();
        inputs.push(input.map_err(|error| error.within("inputs"))?);
    }
    if outputs.is_null() {
        let results = run(&inputs, &[])?;
        *num_outputs = results.len() as c_int;
        *outputs = refill(&HANDLES, results.into_iter().map(|x| new_handle(NDArray::from(x))));
    } else {
        ensure!(*num_outputs > 0, "outputs is not null, but num_outputs is {num_outputs}");
        let targets = objects::<NDArray>(*outputs, *num_outputs, "outputs")?;
        if thread_state::is_recording() {
            let outcome = targets.iter().try_for_each(|target| target.check_recordable(&inputs));
            outcome.map_err(|error| error.in_operator(callee))?;
        }
        let results = run(&inputs, &targets.iter().map(|target| target.get()).collect::<Vec<_>>())?;
        targets.iter().zip(results).for_each(|(target, result)| target.adopt(result));
    }
    if let Some(out_stypes) = out_stypes {
        let code = |&handle| {
            Ok(object::<NDArray>(handle, "outputs")?.get().map_or(-1, |x| x.storage().code()))
        };
        let codes = super::arguments::slice(*outputs, *num_outputs, "outputs")?.iter().map(code);
        *out_stypes = refill(&STORAGE_TYPES, codes.collect::<Result<SmallVec<[_; 4]>>>()?);
    }
    Ok(())
}

/// Calls an operator. If `*outputs` is null, it is pointed at new handles for the caller to free.
/// Otherwise it holds `*num_outputs` arrays to write. An error in the work itself is deferred.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvoke(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
) -> c_int {
    guard("MXImperativeInvoke", || {
        let (op, pairs) = (op(creator)?, operator_pairs(param_keys, param_vals, num_params)?);
        call_on_arrays(
            (num_inputs, inputs),
            (num_outputs, outputs),
            None,
            op.name,
            |inputs, targets| {
                imperative::invoke(op, &pairs, inputs, targets, Env::current(Category::Imperative))
            },
        )
    })
}

/// `MXImperativeInvoke`, which also gives the storage type of each output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvokeEx(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
    out_stypes: *mut *const c_int,
) -> c_int {
    guard("MXImperativeInvokeEx", || {
        let (op, pairs) = (op(creator)?, operator_pairs(param_keys, param_vals, num_params)?);
        call_on_arrays(
            (num_inputs, inputs),
            (num_outputs, outputs),
            Some(out_stypes),
            op.name,
            |inputs, targets| {
                imperative::invoke(op, &pairs, inputs, targets, Env::current(Category::Imperative))
            },
        )
    })
}
