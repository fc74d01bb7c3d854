//! The library as a whole: errors, features, seeds, threads and devices.

use super::guard::last_error;
use super::prelude::*;
use super::results::TextList;
use crate::base::thread_state::{self, NumpyShape};
use crate::tensor::gpu::{self, Device};
use crate::tensor::random;
use crate::tensor::{self, Isa};
use crate::{engine, profiler};
use once_cell::sync::Lazy;

/// The original's feature names, in its order. Asking for an unlisted one raises in Python.
const FEATURE_NAMES: &str = "CUDA CUDNN NCCL CUDA_RTC TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 \
    CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS \
    BLAS_MKL BLAS_APPLE LAPACK MKLDNN OPENCV CAFFE PROFILER DIST_KVSTORE CXX14 INT64_TENSOR_SIZE \
    SIGNAL_HANDLER DEBUG TVM_OP";

fn has_feature(name: &str) -> bool {
    match name {
        "CUDA" | "CUDA_RTC" | "PROFILER" | "DIST_KVSTORE" | "INT64_TENSOR_SIZE" => true,
        "CPU_SSE" | "CPU_SSE2" => cfg!(target_arch = "x86_64"),
        "CPU_SSE3" | "CPU_SSE4_1" | "CPU_SSE4_2" | "CPU_AVX" | "CPU_AVX2" => {
            matches!(tensor::isa(), Isa::Avx2 | Isa::Avx512)
        }
        "DEBUG" => cfg!(debug_assertions),
        _ => false,
    }
}

/// The text of the calling thread's last failure. Later successes do not clear it.
#[unsafe(no_mangle)]
pub extern "C" fn MXGetLastError() -> *const c_char {
    last_error()
}

/// Gives 10901: the version of the ABI.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetVersion(out: *mut c_int) -> c_int {
    guard("MXGetVersion", || {
        outputs!(out);
        *out = crate::base::MXNET_VERSION;
        Ok(())
    })
}

/// Tells remx from the original, which lacks this export. Gives remx's own version, the instruction
/// set in use and the number of threads per loop. Any of the pointers may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RemxGetInfo(
    version: *mut *const c_char,
    instruction_set: *mut *const c_char,
    threads: *mut c_int,
) -> c_int {
    guard("RemxGetInfo", || {
        set_if_wanted(version, keep_text("version", env!("CARGO_PKG_VERSION")));
        set_if_wanted(instruction_set, keep_text("instruction set", tensor::isa().name()));
        set_if_wanted(threads, engine::thread_count() as c_int);
        Ok(())
    })
}

/// Lists the features, each with whether it is on. The list is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLibInfoFeatures(
    lib_feature: *mut *const LibFeature,
    size: *mut usize,
) -> c_int {
    guard("MXLibInfoFeatures", || {
        struct Features(Vec<LibFeature>);
        // SAFETY: the names lead into a static list, and nothing changes either.
        unsafe impl Send for Features {}
        // SAFETY: as above.
        unsafe impl Sync for Features {}
        static NAMES: Lazy<TextList> = Lazy::new(|| TextList::new(FEATURE_NAMES.split(' ')));
        static FEATURES: Lazy<Features> = Lazy::new(|| {
            let feature = |(i, name)| LibFeature { name: NAMES.get(i), enabled: has_feature(name) };
            Features(FEATURE_NAMES.split(' ').enumerate().map(feature).collect())
        });
        outputs!(lib_feature, size);
        (*lib_feature, *size) = (FEATURES.0.as_ptr(), FEATURES.0.len());
        Ok(())
    })
}

/// Seeds every device, each with different numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRandomSeed(seed: c_int) -> c_int {
    guard("MXRandomSeed", || {
        random::seed_all(seed as u64);
        Ok(())
    })
}

/// Seeds one device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRandomSeedContext(seed: c_int, dev_type: c_int, dev_id: c_int) -> c_int {
    guard("MXRandomSeedContext", || {
        random::seed_context(seed as u64, Context::from_codes(dev_type, dev_id)?);
        Ok(())
    })
}

/// Waits for pending work, writes the trace if one is due, and reports an uncollected error.
/// The library stays usable afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNotifyShutdown() -> c_int {
    unprofiled_guard("MXNotifyShutdown", || {
        let outcome = crate::kvstore::dist::while_leaving(crate::runtime::wait_all);
        profiler::dump_at_exit();
        crate::runtime::callbacks::note_shutdown();
        outcome
    })
}

/// Limits the threads that share one loop. It cannot raise their number above the pool's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetNumOMPThreads(thread_num: c_int) -> c_int {
    guard("MXSetNumOMPThreads", || {
        // OpenMP too takes anything less for one.
        engine::set_thread_limit(thread_num.max(1) as usize);
        Ok(())
    })
}

/// Remembers a size for the calling thread, and gives the previous one. It changes nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEngineSetBulkSize(
    bulk_size: c_int,
    prev_bulk_size: *mut c_int,
) -> c_int {
    guard("MXEngineSetBulkSize", || {
        outputs!(prev_bulk_size);
        *prev_bulk_size = thread_state::set_bulk_size(bulk_size);
        Ok(())
    })
}

/// Gives 0 if NumPy-shape mode is off, 1 if it is on for this thread, and 2 if for all threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXIsNumpyShape(curr: *mut c_int) -> c_int {
    guard("MXIsNumpyShape", || {
        outputs!(curr);
        *curr = thread_state::numpy_shape_scope() as c_int;
        Ok(())
    })
}

/// Sets NumPy-shape mode, by the codes of `MXIsNumpyShape`. `prev` is 1 if it was on at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetIsNumpyShape(is_np_shape: c_int, prev: *mut c_int) -> c_int {
    guard("MXSetIsNumpyShape", || {
        outputs!(prev);
        let scope = match is_np_shape {
            0 => NumpyShape::Off,
            1 => NumpyShape::ThisThread,
            2 => NumpyShape::AllThreads,
            _ => bail!("is_np_shape must be 0, 1 or 2, not {is_np_shape}"),
        };
        *prev = thread_state::set_numpy_shape(scope).into();
        Ok(())
    })
}

/// Gives 0 where there is no NVIDIA driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUCount(out: *mut c_int) -> c_int {
    guard("MXGetGPUCount", || {
        outputs!(out);
        *out = gpu::count() as c_int;
        Ok(())
    })
}

/// Gives a GPU's free and total bytes, each capped at the largest `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation(
    dev: c_int,
    free_mem: *mut c_int,
    total_mem: *mut c_int,
) -> c_int {
    guard("MXGetGPUMemoryInformation", || {
        outputs!(free_mem, total_mem);
        [*free_mem, *total_mem] =
            Device::get(dev)?.memory()?.map(|bytes| bytes.try_into().unwrap_or(c_int::MAX));
        Ok(())
    })
}

/// Gives a GPU's free and total bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation64(
    dev: c_int,
    free_mem: *mut u64,
    total_mem: *mut u64,
) -> c_int {
    guard("MXGetGPUMemoryInformation64", || {
        outputs!(free_mem, total_mem);
        [*free_mem, *total_mem] = Device::get(dev)?.memory()?.map(|bytes| bytes as u64);
        Ok(())
    })
}

/// Gives a device's pooled memory back to the system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXStorageEmptyCache(dev_type: c_int, dev_id: c_int) -> c_int {
    guard("MXStorageEmptyCache", || {
        let context = Context::from_codes(dev_type, dev_id)?;
        if context.is_gpu() {
            return Device::get(context.id)?.release_idle();
        }
        tensor::release_idle_memory();
        Ok(())
    })
}
