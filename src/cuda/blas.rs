//! Products on cuBLAS, where it is installed.

use super::driver::Driver;
use super::library::{Library, Status, functions};
use super::precision::{may_use_tensor_cores, rounds_float32};
use super::{Allocation, Device, Operand, Source};
use crate::base::{DType, Result, ensure, settings};
use cudarc::cublas::sys::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t as Handle,
    cublasMath_t as Math, cublasOperation_t as Form, cudaDataType_t as Type,
};
use cudarc::driver::sys::CUstream;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use std::ffi::c_void;

functions!(Api {
    cublasCreate_v2(*mut Handle);
    cublasSetStream_v2(Handle, CUstream);
    cublasSetWorkspace_v2(Handle, u64, usize);
    cublasSetMathMode(Handle, Math);
    cublasGemmStridedBatchedEx(
        Handle, Form, Form, i32, i32, i32, *const c_void, u64, Type, i32, i64, u64, Type, i32, i64,
        *const c_void, u64, Type, i32, i64, i32, Compute, Algorithm
    );
});

pub(super) fn find_library() -> Option<Library> {
    let files: Vec<_> = Driver::majors().map(|major| format!("libcublas.so.{major}")).collect();
    Library::find(&files, &["libcublasLt"])
}

static API: Lazy<Result<Option<Api>>> = Lazy::new(|| {
    let is_wanted = settings::get::<u8>("REMX_CUBLAS") != Some(0);
    is_wanted.then(find_library).flatten().as_ref().map(Api::of).transpose()
});

pub struct Blas {
    api: &'static Api,
    handle: Handle,
    stream: CUstream,
    /// With one of our own, cuBLAS allocates nothing inside a graph.
    workspace: Allocation,
}

fn check(status: Status) -> Result<()> {
    ensure!(status == 0, "cuBLAS failed with status {status}");
    Ok(())
}

/// A batch of matrices in a form that cuBLAS takes.
#[derive(Clone, Copy)]
pub struct Matrices {
    address: u64,
    shape: [i32; 3],
    batch_stride: i64,
    is_row_major: bool,
    leading: i32,
}

impl Matrices {
    /// Nothing unless the operand is `[batch, rows, columns]` in memory, with suitable strides.
    pub fn of(Operand { source, dtype, layout }: &Operand) -> Option<Self> {
        let (
            Source::Memory { address, .. },
            &[batch, rows, columns],
            &[batch_stride, down, across],
        ) = (source, &layout.shape[..], &layout.strides[..])
        else {
            return None;
        };
        let leading = |(lines, between): (usize, isize), (len, within): (usize, isize)| {
            let between = if lines == 1 { len as isize } else { between };
            i32::try_from(between)
                .ok()
                .filter(|_| (within == 1 || len == 1) && between >= len as isize)
        };
        let by_rows = leading((rows, down), (columns, across));
        Some(Self {
            address: address + (layout.offset * dtype.size()) as u64,
            shape: [batch.try_into().ok()?, rows.try_into().ok()?, columns.try_into().ok()?],
            batch_stride: Some(batch_stride as i64).filter(|&stride| stride >= 0)?,
            is_row_major: by_rows.is_some(),
            leading: by_rows.or(leading((columns, across), (rows, down)))?,
        })
    }
}

impl Blas {
    fn start(device: &'static Device, api: &'static Api) -> Result<Self> {
        // The sizes that NVIDIA recommends.
        let workspace =
            device.allocate(if device.architecture >= 90 { 32 << 20 } else { 4 << 20 })?;
        let (mut handle, stream) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the context is current, and cuBLAS only writes the handle.
        unsafe {
            device.or_with_room(|| check((api.cublasCreate_v2)(&mut handle)))?;
            // Otherwise the parts of a long sum may be rounded to 16 bits.
            let math = Math::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            check((api.cublasSetMathMode)(handle, math))?;
        }
        Ok(Self { api, handle, stream, workspace })
    }

    fn use_stream(&mut self, stream: CUstream) -> Result<()> {
        let Self { api, handle, workspace, .. } = self;
        if stream != self.stream {
            // SAFETY: both last for good. A new stream has cuBLAS forget the workspace.
            unsafe {
                check((api.cublasSetStream_v2)(*handle, stream))?;
                check((api.cublasSetWorkspace_v2)(*handle, workspace.address, workspace.size))?;
            }
            self.stream = stream;
        }
        Ok(())
    }

    fn multiply(&self, dtype: DType, [out, a, b]: [Matrices; 3], scale: f64) -> Result<()> {
        // To cuBLAS a row-major output is the transpose, and so the product the other way round.
        let (first, second) = if out.is_row_major { (b, a) } else { (a, b) };
        let form = |transposes| if transposes { Form::CUBLAS_OP_T } else { Form::CUBLAS_OP_N };
        let (kind, compute) = match dtype {
            DType::F64 => (Type::CUDA_R_64F, Compute::CUBLAS_COMPUTE_64F),
            DType::F32 if rounds_float32() => {
                (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F_FAST_TF32)
            }
            DType::F32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F),
            _ => (
                if dtype == DType::F16 { Type::CUDA_R_16F } else { Type::CUDA_R_16BF },
                match may_use_tensor_cores() {
                    true => Compute::CUBLAS_COMPUTE_32F,
                    false => Compute::CUBLAS_COMPUTE_32F_PEDANTIC,
                },
            ),
        };
        let factors = Factors::new(scale);
        let [alpha, beta] = factors.for_dtype(dtype);
        // SAFETY: the matrices lie inside their buffers, on the GPU of the handle.
        #[rustfmt::skip]
        let status = unsafe {
            (self.api.cublasGemmStridedBatchedEx)(
                self.handle, form(first.is_row_major), form(!second.is_row_major),
                first.shape[1], second.shape[1], first.shape[2], alpha,
                first.address, kind, first.leading, first.batch_stride,
                second.address, kind, second.leading, second.batch_stride, beta,
                out.address, kind, out.leading, out.batch_stride,
                out.shape[0], compute, Algorithm::CUBLAS_GEMM_DEFAULT,
            )
        };
        check(status)
    }
}

/// The factor on a library's result, and the zero on what the output held, in both widths.
pub(super) struct Factors([f32; 2], [f64; 2]);

impl Factors {
    pub fn new(scale: f64) -> Self {
        Self([scale as f32, 0.0], [scale, 0.0])
    }

    pub fn for_dtype(&self, dtype: DType) -> [*const c_void; 2] {
        [0, 1].map(|i| match dtype {
            DType::F64 => (&raw const self.1[i]).cast(),
            _ => (&raw const self.0[i]).cast(),
        })
    }
}

impl Device {
    fn blas(&'static self) -> Result<Option<&'static Mutex<Blas>>> {
        let _bound = self.bind()?;
        let start = || {
            let api = API.as_ref().map_err(Clone::clone)?.as_ref();
            api.map(|api| Blas::start(self, api).map(Mutex::new)).transpose()
        };
        self.blas.get_or_init(start).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// False if it is not installed, and an error if it does not start.
    pub fn has_blas(&'static self) -> Result<bool> {
        self.blas().map(|blas| blas.is_some())
    }

    /// `scale` times `[batch, M, K]` times the transpose of `[batch, N, K]`, for a GPU that
    /// `has_blas`. The matrices are floats of one dtype, which are added up in 32 bits or more.
    pub fn multiply_by_blas(
        &'static self,
        dtype: DType,
        matrices: [Matrices; 3],
        scale: f64,
    ) -> Result<()> {
        let (_bound, blas) = (self.bind()?, self.blas()?.expect("the GPU has cuBLAS"));
        self.through_library(|| {
            self.or_with_room(|| {
                let mut blas = blas.lock();
                blas.use_stream(self.stream())?;
                blas.multiply(dtype, matrices, scale)
            })
        })
    }
}
