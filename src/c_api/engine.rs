//! Functions of the program that take a place in the engine's order. Priorities and properties are
//! accepted and ignored.

use super::ndarray::array;
use super::prelude::*;
use crate::base::error::catch_panic;
use crate::base::fork_gate::step_outside;
use crate::os::catching::message_of;
use crate::runtime::callbacks::deleters;
use crate::runtime::pushed_work::{Started, Uses};
use crate::tensor::gpu;

/// What the function is given. Dropping it has its deleter called.
struct Parameter {
    address: usize,
    deleter: EngineFuncParamDeleter,
}

impl Parameter {
    fn new(pointer: *mut c_void, deleter: EngineFuncParamDeleter) -> Self {
        Self { address: pointer.expose_provenance(), deleter }
    }

    fn pointer(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Parameter {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            let last = Self { address: self.address, deleter: None };
            // SAFETY: the caller gave this deleter for this pointer.
            deleters::defer(move || step_outside(|| unsafe { deleter(last.pointer()) }));
        }
    }
}

/// The layout of `mxnet::RunContext`. Its streams would be C++ objects, and are null.
#[repr(C)]
struct RunContext {
    device: [c_int; 2],
    streams: [usize; 2],
    is_bulk: bool,
}

/// The layout of `mxnet::engine::CallbackOnComplete`, which the function copies.
#[repr(C)]
struct OnComplete {
    callback: unsafe extern "C" fn(*mut c_void, *mut Unfinished, *const c_void),
    engine: *mut c_void,
    work: *mut Unfinished,
}

type Unfinished = (Started, std::sync::Arc<Parameter>);

/// `error` is null, or a `dmlc::Error`.
unsafe extern "C" fn complete(_engine: *mut c_void, work: *mut Unfinished, error: *const c_void) {
    let _ = catch_panic(|| {
        let (started, parameter) = *Box::from_raw(work);
        // A fork may follow as soon as the work ends, and this takes a lock.
        drop(parameter);
        started.finish(if error.is_null() { Ok(()) } else { Err(error!("{}", message_of(error))) });
        Ok(())
    });
}

unsafe fn run_context(ctx_handle: ContextHandle) -> Result<RunContext> {
    let ctx_handle = ctx_handle.cast::<[c_int; 2]>();
    let device = list!(ctx_handle, 1)[0];
    gpu::check_available(Context::from_codes(device[0], device[1])?)?;
    Ok(RunContext { device, streams: [0; 2], is_bulk: false })
}

unsafe fn arrays<'a>(handles: *mut NDArrayHandle, count: c_int) -> Result<Vec<&'a Array>> {
    list!(handles, count).iter().map(|&handle| array(handle, "handles")).collect()
}

fn no_uses<'a>(counts: [c_int; 2]) -> Result<Uses<'a>> {
    ensure!(
        counts == [0, 0],
        "engine variables are C++ objects, which no C call gives out: pass the arrays to the ND form"
    );
    Ok(Uses::default())
}

unsafe fn push_sync(
    function: EngineSyncFunc,
    parameter: Parameter,
    ctx_handle: ContextHandle,
    uses: Uses,
) -> Result<()> {
    let function = function.ok_or_else(|| error!("the argument sync_func is null"))?;
    let mut context = run_context(ctx_handle)?;
    uses.wait()?;
    step_outside(|| function((&raw mut context).cast(), parameter.pointer()));
    Ok(())
}

unsafe fn push_async(
    function: EngineAsyncFunc,
    parameter: Parameter,
    ctx_handle: ContextHandle,
    uses: Uses,
    waits: bool,
) -> Result<()> {
    let function = function.ok_or_else(|| error!("the argument async_func is null"))?;
    let (mut context, pointer) = (run_context(ctx_handle)?, parameter.pointer());
    let (started, end) = uses.start()?;
    // The parameter must outlive the call too, in which the work may already end.
    let parameter = std::sync::Arc::new(parameter);
    let work = Box::into_raw(Box::new((started, parameter.clone())));
    let mut on_complete = OnComplete { callback: complete, engine: std::ptr::null_mut(), work };
    step_outside(|| function((&raw mut context).cast(), (&raw mut on_complete).cast(), pointer));
    if waits || crate::engine::is_naive() { end.wait() } else { Ok(()) }
}

/// Waits for the tasks that conflict with reading the first arrays and writing the others, and then
/// calls `sync_func(run_context, func_param)` on this thread. `ctx_handle` points at two ints: the
/// kind and the number of a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSyncND(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    guard("MXEnginePushSyncND", || {
        let parameter = Parameter::new(func_param, deleter);
        let uses = Uses {
            reads: arrays(const_nds_handle, num_const_nds)?,
            writes: arrays(mutable_nds_handle, num_mutable_nds)?,
        };
        push_sync(sync_func, parameter, ctx_handle, uses)
    })
}

/// Like `MXEnginePushSyncND`, but the arrays stay in use until any thread calls the function's second
/// argument, once. That is three pointers, and the call is `first(second, third, NULL)`. With `wait`
/// this returns only after that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsyncND(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    wait: CBool,
) -> c_int {
    guard("MXEnginePushAsyncND", || {
        let parameter = Parameter::new(func_param, deleter);
        let uses = Uses {
            reads: arrays(const_nds_handle, num_const_nds)?,
            writes: arrays(mutable_nds_handle, num_mutable_nds)?,
        };
        push_async(async_func, parameter, ctx_handle, uses, wait != 0)
    })
}

/// `MXEnginePushSyncND` with no arrays. Both counts must be 0, since no C call gives out a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSync(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    guard("MXEnginePushSync", || {
        let parameter = Parameter::new(func_param, deleter);
        let uses = no_uses([num_const_vars, num_mutable_vars])?;
        push_sync(sync_func, parameter, ctx_handle, uses)
    })
}

/// `MXEnginePushAsyncND` with no arrays. Both counts must be 0, since no C call gives out a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsync(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    wait: CBool,
) -> c_int {
    guard("MXEnginePushAsync", || {
        let parameter = Parameter::new(func_param, deleter);
        let uses = no_uses([num_const_vars, num_mutable_vars])?;
        push_async(async_func, parameter, ctx_handle, uses, wait != 0)
    })
}
