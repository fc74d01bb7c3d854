//! Products of a CSR matrix and a dense one.

use super::Sparse;
use crate::base::room::{self, CollectLarge};
use crate::base::{DType, Result, Storage};
use crate::cpu;
use crate::tensor::Tensor;

impl Tensor {
    /// `matrix` times `dense`. The elements of this tensor and of `dense` are read as matrices.
    pub fn sparse_product(&self, matrix: &Sparse, dense: &Self) -> Result<()> {
        matrix.check_ranges()?;
        if matrix.count() == 0 || self.len() == 0 {
            return self.fill(0.0);
        }
        let (offsets, columns, width) =
            (&*matrix.index(0), &*matrix.index(1), self.len() / matrix.shape[0]);
        let dtype = if self.dtype().is_float() { self.dtype() } else { DType::F64 };
        cpu::simd::lanes::with_real!(dtype, T => {
            let (weights, dense) = (matrix.values.read::<T>()?, dense.read::<T>()?);
            self.write::<T>(|out| {
                let rows = cpu::sparse::Rows { offsets, columns, weights: &weights };
                cpu::sparse::multiply(out, rows, &dense, width);
                Ok(())
            })
        })
    }
}

/// The distinct `indices`, all below `extent`, in order; and the place of each index among them.
fn distinct(indices: &[i64], extent: usize) -> (Vec<i64>, Vec<i64>) {
    if extent / 16 > indices.len() {
        let mut order = indices.iter().copied().zip(0..).collect_large();
        order.sort_unstable();
        let (mut keys, mut places) = (Vec::new(), room::filled(0, indices.len()));
        for (index, at) in order {
            if keys.last() != Some(&index) {
                room::push(&mut keys, index);
            }
            places[at] = keys.len() as i64 - 1;
        }
        return (keys, places);
    }
    let mut places = room::filled(0, extent);
    indices.iter().for_each(|&index| places[index as usize] = 1);
    let keys = (0..extent as i64).filter(|&key| places[key as usize] == 1).collect_large();
    keys.iter().zip(0..).for_each(|(&key, place)| places[key as usize] = place);
    (keys, indices.iter().map(|&index| places[index as usize]).collect_large())
}

impl Sparse {
    /// The columns of a CSR matrix that hold something, and the matrix with only those.
    pub fn compacted(&self) -> Result<(Vec<i64>, Self)> {
        self.check_ranges()?;
        let (keys, places) = distinct(&self.index(1), self.shape[1]);
        let matrix =
            Self::csr([self.shape[0], keys.len()], &self.index(0), &places, self.values.clone())?;
        Ok((keys, matrix))
    }

    /// The transpose of this CSR matrix times `dense`, as a row-sparse array of `shape`.
    pub fn transposed_product(&self, dense: &Tensor, shape: &[usize]) -> Result<Self> {
        self.check_ranges()?;
        let (keys, places) = distinct(&self.index(1), self.shape[1]);
        let mut offsets = room::filled(0, keys.len() + 1);
        places.iter().for_each(|&place| offsets[place as usize + 1] += 1);
        (1..offsets.len()).for_each(|i| offsets[i] += offsets[i - 1]);
        let [mut next, mut rows, mut order] = [&offsets[..], &places, &places].map(room::copy_of);
        for (row, ends) in (0..).zip(self.index(0).windows(2)) {
            for at in ends[0]..ends[1] {
                let slot = &mut next[places[at as usize] as usize];
                (rows[*slot as usize], order[*slot as usize]) = (row, at);
                *slot += 1;
            }
        }
        let transposed = Self::csr(
            [keys.len(), self.shape[0]],
            &offsets,
            &rows,
            self.values.take_rows(&order)?,
        )?;
        let values = dense
            .scratch(&super::items_shape(Storage::RowSparse, shape, keys.len()), dense.dtype())?;
        values.sparse_product(&transposed, dense)?;
        Self::from_items(Storage::RowSparse, shape, &keys, values)
    }
}
