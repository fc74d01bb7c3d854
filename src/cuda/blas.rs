//! Products on cuBLAS, where it is installed and agrees with our own kernel.

use super::{Device, Operand, Source, fault, libraries};
use crate::base::sync::Mutex;
use crate::base::{DType, Layout, Result, ensure, settings};
use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t as Form, cublasStatus_t};
use once_cell::sync::Lazy;

static IS_INSTALLED: Lazy<Result<bool>> = Lazy::new(|| match settings::get::<u8>("REMX_CUBLAS") {
    Some(0) => Ok(false),
    _ => libraries::cublas(),
});

/// A handle on the compute stream. Its default math mode keeps full precision.
pub struct Blas(cublasHandle_t);

fn check(status: cublasStatus_t) -> Result<()> {
    ensure!(status == cublasStatus_t::CUBLAS_STATUS_SUCCESS, "cuBLAS failed with {status:?}");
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
    /// `[batch, M, K]` times the transpose of `[batch, N, K]`.
    fn multiply(&self, dtype: DType, [out, a, b]: [Matrices; 3]) -> Result<()> {
        // To cuBLAS a row-major output is the transpose, and so the product the other way round.
        let (first, second) = if out.is_row_major { (b, a) } else { (a, b) };
        let form = |transposes| if transposes { Form::CUBLAS_OP_T } else { Form::CUBLAS_OP_N };
        macro_rules! gemm {
            ($function:ident) => {
                sys::$function(
                    self.0,
                    form(first.is_row_major),
                    form(!second.is_row_major),
                    first.shape[1],
                    second.shape[1],
                    first.shape[2],
                    &1.0,
                    first.address as _,
                    first.leading,
                    first.batch_stride,
                    second.address as _,
                    second.leading,
                    second.batch_stride,
                    &0.0,
                    out.address as _,
                    out.leading,
                    out.batch_stride,
                    out.shape[0],
                )
            };
        }
        // SAFETY: the matrices lie inside their buffers, on the GPU of the handle.
        check(unsafe {
            if dtype == DType::F64 {
                gemm!(cublasDgemmStridedBatched)
            } else {
                gemm!(cublasSgemmStridedBatched)
            }
        })
    }
}

impl Device {
    fn start_blas(&'static self) -> Result<Option<Blas>> {
        if !IS_INSTALLED.clone()? {
            return Ok(None);
        }
        self.bind()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the context is current, and the stream lasts for good.
        unsafe {
            check(sys::cublasCreate_v2(&mut handle))?;
            check(sys::cublasSetStream_v2(handle, self.compute.0.cast()))?;
        }
        let blas = Blas(handle);
        ensure!(self.agrees_with(&blas)?, "it gives another product than remx's own kernel");
        Ok(Some(blas))
    }

    /// The factors have more digits than TF32 keeps, and every sum is exact in float32.
    fn agrees_with(&'static self, blas: &Blas) -> Result<bool> {
        const M: usize = 40;
        const N: usize = 24;
        const K: usize = 32;
        let mut values: Vec<_> = (0..M * K).map(|i| (4097 + i * 7 % 61) as f32).collect();
        values.extend((0..N * K).map(|i| (i * 5 % 11) as f32 - 5.0));
        values.resize(values.len() + 2 * M * N, f32::NAN);
        let room = self.allocate(size_of_val(&values[..]))?;
        self.upload(room.address(), bytemuck::cast_slice(&values))?;
        let at = |offset: usize, shape: &[usize], strides: &[usize]| Operand {
            source: Source::Memory { device: self.id, address: room.address() },
            dtype: DType::F32,
            layout: Layout {
                offset,
                shape: shape.into(),
                strides: strides.iter().map(|&s| s as isize).collect(),
            },
        };
        let (b, ours, theirs, all) = (M * K, (M + N) * K, (M + N) * K + M * N, [1, N, M, K]);
        let operands =
            [at(ours, &all, &[0, 1, N, 0]), at(0, &all, &[0, 0, K, 1]), at(b, &all, &[0, K, 0, 1])];
        self.multiply("product", &operands, 1)?;
        let matrices = [(theirs, M, N), (0, M, K), (b, N, K)].map(|(offset, rows, columns)| {
            Matrices::of(&at(offset, &[1, rows, columns], &[0, columns, 1])).expect("it is plain")
        });
        blas.multiply(DType::F32, matrices)?;
        self.download(bytemuck::cast_slice_mut(&mut values), room.address())?;
        Ok(values[ours..theirs] == values[theirs..])
    }

    fn blas(&'static self) -> Option<&'static Mutex<Blas>> {
        let unused = |error: crate::base::Error| {
            settings::warn(&format!(
                "cuBLAS is left unused on gpu({}): {}",
                self.id,
                error.message()
            ));
            None
        };
        self.blas.get_or_init(|| self.start_blas().unwrap_or_else(unused).map(Mutex::new)).as_ref()
    }

    pub fn has_blas(&'static self) -> bool {
        self.blas().is_some()
    }

    /// For a GPU that `has_blas`, and float32 or float64 matrices on it.
    pub fn multiply_by_blas(&'static self, dtype: DType, matrices: [Matrices; 3]) -> Result<()> {
        self.bind()?;
        let blas = self.blas().expect("the GPU has cuBLAS");
        // A fault of an earlier kernel shows here as a plain failure, and a wait tells which it was.
        fault::noted(self.id, || blas.lock().multiply(dtype, matrices))
            .or_else(|error| self.synchronize().and(Err(error)))
    }
}
