//! An array: plain row-major memory, and the engine variable that orders access to it.

use crate::base::shape::{self, element_count, show};
use crate::base::{
    Context, DType, Layout, PartialShape, Result, Signature, ensure, error, thread_state,
};
use crate::engine::{self, Access, Var};
use crate::tensor::Tensor;

/// Cloning shares the memory and the variable, and so does every view.
#[derive(Clone)]
pub struct Array {
    tensor: Tensor,
    var: Var,
}

impl Array {
    /// Takes a plain tensor that no task is using.
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor, var: Var::default() }
    }

    pub fn empty(shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        Tensor::empty(shape, dtype, context).map(Self::new)
    }

    pub fn zeros(shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        let array = Self::empty(shape, dtype, context)?;
        array.tensor.fill(0.0)?;
        Ok(array)
    }

    pub fn like(signature: &Signature, context: Context) -> Result<Self> {
        Self::empty(&signature.shape, signature.dtype, context)
    }

    pub fn signature(&self) -> Signature {
        self.tensor.signature()
    }

    /// Its elements may only be touched while the variable is held.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn var(&self) -> &Var {
        &self.var
    }

    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    pub fn context(&self) -> Context {
        self.tensor.context()
    }

    /// Waits for pending writes, then runs `body` with no write in between.
    pub fn read<T>(&self, body: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        engine::run_here(Access::new([&self.var], []), || body(&self.tensor))
    }

    /// Waits for pending reads and writes, then runs `body` with none in between.
    pub fn write<T>(&self, body: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        engine::run_here(Access::new([], [&self.var]), || body(&self.tensor))
    }

    /// The size in bytes of a caller's buffer of `count` elements, which must be all of them.
    pub fn checked_byte_len(&self, count: usize) -> Result<usize> {
        let (len, shape) = (self.tensor.len(), self.shape());
        ensure!(
            count == len,
            "size is {count}, but an array of shape {} has {len} elements",
            show(shape)
        );
        Ok(self.tensor.byte_len())
    }

    /// Another plain view of the same memory.
    pub(super) fn with_tensor(&self, tensor: Tensor) -> Self {
        Self { tensor, var: self.var.clone() }
    }

    /// Rows `begin..end`.
    pub fn slice(&self, begin: i64, end: i64) -> Result<Self> {
        let rows = *self.shape().first().ok_or_else(|| error!("a scalar cannot be sliced"))?;
        let in_range = 0 <= begin && begin <= end && end as usize <= rows;
        ensure!(in_range, "the slice [{begin}, {end}) is out of range for {rows} rows");
        Ok(self.with_tensor(self.tensor.narrow(0, begin as usize, (end - begin) as usize)))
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
        let fits = element_count(shape)? <= self.tensor.len();
        ensure!(
            fits,
            "cannot reshape an array of shape {} to the larger {}",
            show(self.shape()),
            show(shape)
        );
        let layout = Layout { offset: self.tensor.layout().offset, ..Layout::plain(shape) };
        Ok(self.with_tensor(self.tensor.with_layout(layout)))
    }
}
