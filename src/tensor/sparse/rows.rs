//! Moves whole items between dense tensors.

use crate::base::{Result, Storage};
use crate::engine;
use crate::tensor::Tensor;

const ROWS_AT_ONCE: usize = 32;

/// Makes the size of one float a constant in `$body`, so that a row is moved without a call.
macro_rules! with_row_size {
    ($size:ident => $body:expr) => {
        if $size == size_of::<f32>() {
            let $size = size_of::<f32>();
            $body
        } else {
            $body
        }
    };
}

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
            engine::parallel_chunks(out, ROWS_AT_ONCE * size, ROWS_AT_ONCE * (size / 4 + 4), |i, out| {
                with_row_size!(size => for (row, &at) in out.chunks_exact_mut(size).zip(&positions[i * ROWS_AT_ONCE..]) {
                    match at {
                        -1 => row.fill(0),
                        at => row.copy_from_slice(&source[at as usize * size..][..size]),
                    }
                })
            })
        });
        Ok(out)
    }

    /// The reverse of `take_rows`, into a plain tensor. Every position is in range.
    pub fn put_rows(&self, positions: &[i64], rows: &Self) -> Result<()> {
        let (rows, size) = (rows.to_plain(self.dtype())?, self.row_bytes());
        self.with_bytes_mut(|out| {
            with_row_size!(size => for (&at, row) in positions.iter().zip(rows.bytes().chunks_exact(size.max(1))) {
                out[at as usize * size..][..size].copy_from_slice(row);
            })
        });
        Ok(())
    }
}
