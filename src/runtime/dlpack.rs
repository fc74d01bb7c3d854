//! DLPack 0.2: sharing memory with other libraries.

use super::Array;
use super::callbacks::deleters;
use crate::base::shape::{byte_count, shape_from, show};
use crate::base::{Context, DType, Layout, Result, ensure, error, fork_gate};
use crate::tensor::gpu::Device;
use crate::tensor::{Buffer, Tensor};
use std::ffi::c_void;

const DL_CPU: i32 = 1;
const DL_GPU: i32 = 2;
const DL_CPU_PINNED: i32 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ManagedTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
}

fn type_code_and_bits(dtype: DType) -> (u8, u8) {
    let bits = dtype.size() as u8 * 8;
    match dtype {
        DType::I8 | DType::I32 | DType::I64 => (0, bits),
        DType::U8 => (1, bits),
        DType::Bool => (1, 1),
        DType::F16 | DType::F32 | DType::F64 => (2, bits),
        DType::BF16 => (4, bits),
    }
}

#[repr(C)]
struct Exported {
    managed: ManagedTensor,
    shape: Vec<i64>,
    array: Array,
}

impl Drop for Exported {
    /// The consumer's kernels may still be queued, on a stream of its own, when we reuse the memory.
    fn drop(&mut self) {
        if self.array.context().is_gpu() {
            // A GPU that fails here runs nothing any more.
            let _ = Device::get(self.array.context().id).and_then(Device::synchronize_with_others);
        }
    }
}

unsafe extern "C" fn delete_exported(managed: *mut ManagedTensor) {
    let _inside = fork_gate::enter();
    // SAFETY: `export` made the box, and `manager` points at it even in a copy of the struct.
    deleters::run_guarded(|| drop(unsafe { Box::from_raw((*managed).manager.cast::<Exported>()) }));
}

/// Does not wait for pending work, like the original.
pub fn export(array: &Array) -> *mut ManagedTensor {
    let shape: Vec<_> = array.shape().iter().map(|&extent| extent as i64).collect();
    let (type_code, bits) = type_code_and_bits(array.dtype());
    let managed = ManagedTensor {
        data: array.tensor().expose(),
        device_type: if array.context().is_gpu() { DL_GPU } else { DL_CPU },
        device_id: array.context().id,
        rank: shape.len() as i32,
        type_code,
        bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: std::ptr::null(),
        byte_offset: 0,
        manager: std::ptr::null_mut(),
        deleter: Some(delete_exported),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, shape, array: array.clone() }));
    // SAFETY: the box was just made.
    unsafe { (*exported).managed.manager = exported.cast() };
    exported.cast()
}

/// A tensor whose deleter is ours to call.
enum Lent {
    Original(*mut ManagedTensor),
    /// The caller's struct does not outlive the call, so the deleter is given a copy.
    Copy(Box<ManagedTensor>),
}

// SAFETY: DLPack lets any thread call the deleter, and nothing else is done with the pointer.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Lent {
    fn delete(mut self) {
        let managed = match &mut self {
            Self::Original(managed) => *managed,
            Self::Copy(managed) => &raw mut **managed,
        };
        // SAFETY: `import` took this tensor over, and nothing uses its memory any more.
        unsafe { call_deleter(managed) };
    }
}

/// Dropping it waits for the kernels that may still use a loan.
struct Drain(&'static Device);

impl Drop for Drain {
    fn drop(&mut self) {
        // A GPU that fails here runs nothing any more.
        let _ = self.0.synchronize();
    }
}

struct Loan(Option<Lent>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(lent) = self.0.take() {
            deleters::defer(move || lent.delete());
        }
    }
}

/// # Safety
/// The tensor must be valid and the caller's to delete. Call from inside the fork gate.
pub unsafe fn call_deleter(managed: *mut ManagedTensor) {
    // SAFETY: by the contract above.
    unsafe {
        if let Some(deleter) = (*managed).deleter {
            fork_gate::step_outside(|| deleter(managed));
        }
    }
}

/// Takes the tensor over, unless this fails.
///
/// # Safety
/// `managed` must be a valid DLPack tensor. Unless `is_transient`, it stays so until it is deleted.
pub unsafe fn import(managed: *mut ManagedTensor, is_transient: bool) -> Result<Array> {
    // SAFETY: by the contract above.
    let tensor = unsafe { *managed };
    let loan = || {
        Loan(Some(if is_transient {
            Lent::Copy(Box::new(tensor))
        } else {
            Lent::Original(managed)
        }))
    };
    let is_known = [DL_CPU, DL_GPU, DL_CPU_PINNED].contains(&tensor.device_type);
    ensure!(
        is_known,
        "the DLPack tensor is on device type {}, not on the CPU or CUDA",
        tensor.device_type
    );
    let described = |dtype: &DType| type_code_and_bits(*dtype) == (tensor.type_code, tensor.bits);
    let dtype =
        DType::ALL.into_iter().find(described).filter(|_| tensor.lanes == 1).ok_or_else(|| {
            error!(
                "unsupported DLPack dtype: code {}, {} bits, {} lanes",
                tensor.type_code, tensor.bits, tensor.lanes
            )
        })?;
    let rank = usize::try_from(tensor.rank)
        .map_err(|_| error!("the DLPack tensor has a negative rank"))?;
    // SAFETY: a valid tensor has `rank` extents, and as many strides if it has any.
    let list = |values: *const i64| {
        // SAFETY: a list that is not null has one item for each axis.
        (!values.is_null()).then(|| unsafe { std::slice::from_raw_parts(values, rank) })
    };
    let dims = list(tensor.shape)
        .or((rank == 0).then_some(&[]))
        .ok_or_else(|| error!("the DLPack shape is null"))?;
    let shape = shape_from(dims).map_err(|error| error.within("the DLPack tensor"))?;
    let len = byte_count(&shape, dtype)?;
    if let Some(strides) = list(tensor.strides) {
        let layout = Layout {
            strides: strides.iter().map(|&s| s as isize).collect(),
            ..Layout::plain(&shape)
        };
        ensure!(
            layout.is_plain(),
            "the DLPack tensor is not contiguous: strides {}",
            show(strides)
        );
    }
    let start = tensor.data.wrapping_add(tensor.byte_offset as usize);
    let usable = !tensor.data.is_null() && start.addr().is_multiple_of(dtype.size());
    ensure!(usable || len == 0, "the DLPack data is null or not aligned for {dtype}");
    let start = if usable { start } else { std::ptr::dangling_mut::<u64>().cast() };
    let context = Context::from_codes(tensor.device_type, tensor.device_id)?;
    let buffer = if context.is_gpu() {
        // DLPack 0.2 does not say on which stream the producer may still be writing it.
        let device = Device::get(context.id)?;
        device.synchronize_with_others()?;
        let owner: Box<dyn Send + Sync> = Box::new((Drain(device), loan()));
        Buffer::on_gpu(start.addr() as u64, len, context, owner)
    } else {
        // SAFETY: the memory lives until the deleter runs, which dropping the loan brings about.
        unsafe { Buffer::foreign(start, len, context, Box::new(loan())) }
    };
    Ok(Array::new(Tensor::from_buffer(buffer, &shape, dtype)))
}
