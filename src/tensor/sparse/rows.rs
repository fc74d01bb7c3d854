//! Moves whole items between dense tensors.

use crate::base::{Result, Storage};
use crate::engine;
use crate::tensor::Tensor;

impl Tensor {
    /// This tensor with every item of that storage type along its first axis.
    pub fn as_items(&self, storage: Storage) -> Result<Self> {
        if storage == Storage::Csr { self.reshape(&[self.len()]) } else { Ok(self.clone()) }
    }

    fn row_bytes(&self) -> usize {
        self.shape()[1..].iter().product::<usize>() * self.dtype().size()
    }

    /// A copy of the rows at `positions`, which are in range or else -1 for a row of zeros.
    pub fn take_rows(&self, positions: &[i64]) -> Result<Self> {
        let (source, size) = (self.to_plain(self.dtype())?, self.row_bytes());
        let out = self.scratch(&[&[positions.len()], &self.shape()[1..]].concat(), self.dtype())?;
        let source = source.bytes();
        out.with_bytes_mut(|out| {
            engine::parallel_chunks(out, size, size / 4 + 4, |i, row| match positions[i] {
                -1 => row.fill(0),
                at => row.copy_from_slice(&source[at as usize * size..][..size]),
            })
        });
        Ok(out)
    }

    /// The reverse of `take_rows`, into a plain tensor. Every position is in range.
    pub fn put_rows(&self, positions: &[i64], rows: &Self) -> Result<()> {
        let (rows, size) = (rows.to_plain(self.dtype())?, self.row_bytes());
        self.with_bytes_mut(|out| {
            for (&at, row) in positions.iter().zip(rows.bytes().chunks(size.max(1))) {
                out[at as usize * size..][..size].copy_from_slice(row);
            }
        });
        Ok(())
    }
}
