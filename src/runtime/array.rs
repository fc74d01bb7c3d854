//! An array: plain row-major memory or a sparse value, and the engine variable that orders access to it.

use crate::base::shape::{self, element_count, show};
use crate::base::{
    Context, DType, Layout, PartialShape, Result, Signature, Storage, ensure, error, thread_state,
};
use crate::engine::{self, Access, Var};
use crate::tensor::{Stored, Tensor, sparse::Sparse};
use std::sync::Arc;

/// Cloning shares the memory and the variable, and so does every view.
#[derive(Clone)]
pub struct Array(Arc<Parts>);

struct Parts {
    stored: Stored,
    var: Var,
}

impl Array {
    fn of(stored: Stored, var: Var) -> Self {
        Self(Arc::new(Parts { stored, var }))
    }

    /// Takes a plain tensor that no task is using.
    pub fn new(tensor: Tensor) -> Self {
        Self::of(Stored::Dense(tensor), Var::default())
    }

    pub fn empty(shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        Tensor::empty(shape, dtype, context).map(Self::new)
    }

    /// Zeros if it is sparse, and else of unspecified content.
    pub fn of_storage(
        storage: Storage,
        shape: &[usize],
        dtype: DType,
        context: Context,
    ) -> Result<Self> {
        Ok(Self::of(Stored::new(storage, shape, dtype, context)?, Var::default()))
    }

    /// Takes a value that no task is using.
    pub fn from_sparse(value: Sparse) -> Result<Self> {
        Ok(Self::of(Stored::holding(value)?, Var::default()))
    }

    pub fn zeros(shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        Self::zeros_of(Storage::Dense, &Signature::new(shape, dtype), context)
    }

    pub fn zeros_of(storage: Storage, signature: &Signature, context: Context) -> Result<Self> {
        let array = Self::of_storage(storage, &signature.shape, signature.dtype, context)?;
        array.0.stored.clear()?;
        Ok(array)
    }

    pub fn like(signature: &Signature, context: Context) -> Result<Self> {
        Self::empty(&signature.shape, signature.dtype, context)
    }

    pub fn signature(&self) -> Signature {
        Signature::new(self.shape(), self.dtype())
    }

    /// Its elements may only be touched while the variable is held.
    pub fn stored(&self) -> &Stored {
        &self.0.stored
    }

    /// Like `stored`. Fails for a sparse array.
    pub fn dense_tensor(&self) -> Result<&Tensor> {
        match &self.0.stored {
            Stored::Dense(tensor) => Ok(tensor),
            Stored::Sparse(_) => {
                Err(error!("this is not supported for a {} array", self.storage()))
            }
        }
    }

    /// For an array that is known to be dense.
    pub fn tensor(&self) -> &Tensor {
        self.dense_tensor().expect("sparse arrays take another path")
    }

    pub fn var(&self) -> &Var {
        &self.0.var
    }

    pub fn storage(&self) -> Storage {
        self.0.stored.storage()
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.0.stored, Stored::Sparse(_))
    }

    pub fn shape(&self) -> &[usize] {
        self.0.stored.shape()
    }

    pub fn dtype(&self) -> DType {
        self.0.stored.dtype()
    }

    pub fn context(&self) -> Context {
        self.0.stored.context()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.0.stored.is_same(&other.0.stored)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_same(other) || self.stored().values().overlaps(&other.stored().values())
    }

    /// Waits for pending writes, then runs `body` with no write in between.
    pub fn read_stored<T>(&self, body: impl FnOnce(&Stored) -> Result<T>) -> Result<T> {
        engine::run_here(Access::new([&self.0.var], []), || body(&self.0.stored))
    }

    /// Like `read_stored`. A sparse array is read through a dense copy.
    pub fn read<T>(&self, body: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        self.read_stored(|stored| match stored {
            Stored::Dense(tensor) => body(tensor),
            Stored::Sparse(_) => body(&stored.dense()?),
        })
    }

    pub fn wait_to_read(&self) -> Result<()> {
        self.read_stored(|_| Ok(()))?;
        self.stored().values().synchronize()
    }

    /// Waits for pending reads and writes, then runs `body` with none in between.
    pub fn write<T>(&self, body: impl FnOnce(&Stored) -> Result<T>) -> Result<T> {
        super::autograd::preserve_before_writing(self)?;
        engine::run_here(Access::new([], [&self.0.var]), || body(&self.0.stored))
    }

    /// Unlike a write, this reports the array's error as a read does.
    pub fn wait_to_write(&self) -> Result<()> {
        super::autograd::preserve_before_writing(self)?;
        let (var, values) = (self.var(), || self.stored().values());
        engine::run_here(Access::new([var], [var]), || values().synchronize())
    }

    pub fn check_index(&self, index: usize) -> Result<()> {
        let storage = self.storage();
        ensure!(index < storage.index_count(), "a {storage} array has no auxiliary array {index}");
        Ok(())
    }

    /// A dense view of the stored values, or of an index array, as they are now. On a GPU it is a copy.
    pub fn part(&self, index: Option<usize>) -> Result<Self> {
        let tensor = match index {
            None if !self.is_sparse() => return Ok(self.clone()),
            None => self.read_stored(|stored| Ok(stored.values()))?,
            Some(index) => {
                self.check_index(index)?;
                self.read_stored(|stored| Ok(stored.sparse()?.indices.swap_remove(index)))?
            }
        };
        Ok(self.with_tensor(tensor.to_device(self.context())?))
    }

    /// Replaces the stored values, or an index array, by a copy of `source`.
    pub fn set_part(&self, index: Option<usize>, source: &Self) -> Result<()> {
        index.map_or(Ok(()), |index| self.check_index(index))?;
        let copy = source
            .read(|source| source.to_host()?.copy_as(index.map_or(self.dtype(), |_| DType::I64)))?;
        self.write(|stored| {
            let mut sparse = stored.sparse()?;
            match index {
                Some(index) => sparse.indices[index] = copy.reshape(&[copy.len()])?,
                None => sparse.values = copy,
            }
            stored.set(sparse)
        })
    }

    /// The size in bytes of a caller's buffer of `count` elements, which must be all of them.
    pub fn checked_byte_len(&self, count: usize) -> Result<usize> {
        let (len, shape) = (self.dense_tensor()?.len(), self.shape());
        ensure!(
            count == len,
            "size is {count}, but an array of shape {} has {len} elements",
            show(shape)
        );
        Ok(len * self.dtype().size())
    }

    /// Another plain view of the same memory.
    pub(super) fn with_tensor(&self, tensor: Tensor) -> Self {
        Self::of(Stored::Dense(tensor), self.0.var.clone())
    }

    /// Rows `begin..end`.
    pub fn slice(&self, begin: i64, end: i64) -> Result<Self> {
        let rows = *self.shape().first().ok_or_else(|| error!("a scalar cannot be sliced"))?;
        let in_range = 0 <= begin && begin <= end && end as usize <= rows;
        ensure!(in_range, "the slice [{begin}, {end}) is out of range for {rows} rows");
        Ok(self.with_tensor(self.dense_tensor()?.narrow(0, begin as usize, (end - begin) as usize)))
    }

    /// The row of an array that has one. Outside NumPy mode an element of a vector has shape `(1,)`.
    pub fn only_row(&self) -> Result<Self> {
        let keeps_axis = self.shape().len() == 1 && !thread_state::is_numpy_shape();
        self.reshape(&self.shape()[usize::from(!keeps_axis)..])
    }

    /// A view under the codes of the `reshape` operator.
    pub fn reshape_by_codes(&self, codes: &[i64], reverse: bool) -> Result<Self> {
        let source: Vec<_> = self.shape().iter().map(|&extent| extent as i64).collect();
        let dims = PartialShape::new(&shape::resolve_reshape(&source, codes, reverse)?);
        self.reshape(&dims.to_shape().ok_or_else(|| error!("invalid shape {}", show(codes)))?)
    }

    /// A view of the first elements. Executors rely on it being allowed to be smaller.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        shape::check_rank(shape.len())?;
        let tensor = self.dense_tensor()?;
        let fits = element_count(shape)? <= tensor.len();
        ensure!(
            fits,
            "cannot reshape an array of shape {} to the larger {}",
            show(self.shape()),
            show(shape)
        );
        let layout = Layout { offset: tensor.layout().offset, ..Layout::plain(shape) };
        Ok(self.with_tensor(tensor.with_layout(layout)))
    }
}
