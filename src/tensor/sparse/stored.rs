//! The contents of an array, in any storage type.

use super::{Sparse, union};
use crate::base::room::CollectLarge;
use crate::base::shape::element_count;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Result, Signature, Storage, bail};
use crate::tensor::{Tensor, gpu};
use std::sync::Arc;

/// Cloning shares the contents. As with a tensor, they are only touched while their variable is held.
#[derive(Clone)]
pub enum Stored {
    Dense(Tensor),
    Sparse(Arc<SparseCell>),
}

/// A write replaces the value, since the number of items changes. What describes it stays.
pub struct SparseCell {
    storage: Storage,
    signature: Signature,
    context: Context,
    value: Mutex<Sparse>,
}

impl Stored {
    /// Dense contents are unspecified, and sparse ones are zeros.
    pub fn new(storage: Storage, shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        if storage == Storage::Dense {
            return Tensor::empty(shape, dtype, context).map(Self::Dense);
        }
        gpu::check_available(context)?;
        Self::holding_on(Sparse::zeros(storage, shape, dtype, context)?, context)
    }

    pub fn holding(value: Sparse) -> Result<Self> {
        let context = value.values.context();
        Self::holding_on(value, context)
    }

    fn holding_on(value: Sparse, context: Context) -> Result<Self> {
        element_count(&value.shape)?;
        let (storage, signature) =
            (value.storage, Signature::new(&value.shape, value.values.dtype()));
        Ok(Self::Sparse(Arc::new(SparseCell {
            storage,
            signature,
            context,
            value: Mutex::new(value),
        })))
    }

    pub fn storage(&self) -> Storage {
        match self {
            Self::Dense(_) => Storage::Dense,
            Self::Sparse(cell) => cell.storage,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Sparse(cell) => &cell.signature.shape,
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Sparse(cell) => cell.signature.dtype,
        }
    }

    pub fn context(&self) -> Context {
        match self {
            Self::Dense(tensor) => tensor.context(),
            Self::Sparse(cell) => cell.context,
        }
    }

    /// The elements that are in memory.
    pub fn values(&self) -> Tensor {
        match self {
            Self::Dense(tensor) => tensor.clone(),
            Self::Sparse(cell) => cell.value.lock().values.clone(),
        }
    }

    /// Whether the two name the same elements.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => a.is_same_view(b),
            (Self::Sparse(a), Self::Sparse(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    pub fn scratch(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::empty(shape, self.dtype(), self.context().for_sparse_values())
    }

    pub fn sparse(&self) -> Result<Sparse> {
        match self {
            Self::Dense(_) => bail!("expected a sparse array, but got a dense one"),
            Self::Sparse(cell) => Ok(cell.value.lock().clone()),
        }
    }

    /// The tensor itself, or a dense copy.
    pub fn dense(&self) -> Result<Tensor> {
        if let Self::Dense(tensor) = self {
            return Ok(tensor.clone());
        }
        let dense = self.scratch(self.shape())?;
        self.sparse()?.write_to(&dense)?;
        Ok(dense)
    }

    /// The items of that storage type at `keys`, which are in range.
    pub fn at(&self, storage: Storage, keys: &[i64]) -> Result<Tensor> {
        match self.storage() == storage {
            true => self.sparse()?.at(keys),
            false => self.dense()?.as_items(storage)?.take_rows(keys),
        }
    }

    /// Takes on a value of this shape, converting its dtype and storage type. Nothing else may hold
    /// the value's memory.
    pub fn set(&self, mut value: Sparse) -> Result<()> {
        match self {
            Self::Sparse(cell) if cell.storage == value.storage => {
                value.values = value.values.to_plain(self.dtype())?;
                *cell.value.lock() = value;
                Ok(())
            }
            _ => self.write_dense(|dense| value.write_to(dense)),
        }
    }

    /// Has `fill` write every element of a plain tensor, and takes on the result.
    pub fn write_dense(&self, fill: impl FnOnce(&Tensor) -> Result<()>) -> Result<()> {
        let dense = match self {
            Self::Dense(tensor) => return fill(tensor),
            Self::Sparse(_) => self.scratch(self.shape())?,
        };
        fill(&dense)?;
        self.set(Sparse::from_dense(self.storage(), &dense)?)
    }

    pub fn clear(&self) -> Result<()> {
        match self {
            Self::Dense(tensor) => tensor.fill(0.0),
            Self::Sparse(_) => {
                self.set(Sparse::zeros(self.storage(), self.shape(), self.dtype(), self.context())?)
            }
        }
    }

    /// Copies an array of this shape, and of any dtype and storage type.
    pub fn assign(&self, source: &Self) -> Result<()> {
        match (self, source) {
            _ if self.is_same(source) => Ok(()),
            (_, Self::Dense(tensor)) => self.write_dense(|dense| dense.assign(tensor)),
            (Self::Dense(tensor), _) => source.sparse()?.write_to(tensor),
            _ => {
                let value = source.sparse()?;
                self.set(value.with_values(value.values.copy_as(self.dtype())?)?)
            }
        }
    }

    /// Replaces the items at ascending `keys`, in time that follows their number. A row-sparse
    /// table gains the rows that it lacks: while it is small just those, and then all at once.
    pub fn put(&self, storage: Storage, keys: &[i64], items: &Tensor) -> Result<()> {
        if let Self::Dense(tensor) = self {
            return tensor.as_items(storage)?.put_rows(keys, items);
        }
        let mut table = self.sparse()?;
        let (positions, values) = table.find(keys)?;
        if !positions.contains(&-1) && values.is_same_view(&table.values) {
            return values.put_rows(&positions, items);
        }
        let mut wanted = union(&table.items()?.0, keys);
        // Adding rows copies the table. That must not cost far more than the step, nor go on for
        // long after the table has a good share of its rows.
        let is_large = wanted.len() / 64 > keys.len().max(256)
            || wanted.len() > (self.shape()[0] / 16).max(4096);
        if storage == Storage::RowSparse && is_large {
            wanted = (0..self.shape()[0] as i64).collect_large();
        }
        table = Sparse::from_items(storage, self.shape(), &wanted, table.at(&wanted)?)?;
        table.values.put_rows(&table.find(keys)?.0, items)?;
        self.set(table)
    }
}
