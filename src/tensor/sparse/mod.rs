//! Row-sparse and CSR values.
//!
//! Both are a list of keys with one item each. A row-sparse key is a row, and its item is that row.
//! A CSR key is a position in row-major order, and its item is one number. Most operators work on
//! keys and items alone, and so serve both formats.
//!
//! Index arrays come from callers and files, so they are checked where they are used.

mod product;
mod rows;
mod stored;

pub use stored::Stored;

use super::Lent;
use super::Tensor;
use crate::base::room::{self, CollectLarge};
use crate::base::shape::{element_count, show};
use crate::base::{Context, DType, Result, Shape, Storage, ensure};
use std::ops::Range;

/// Cloning shares the memory.
#[derive(Clone)]
pub struct Sparse {
    pub storage: Storage,
    pub shape: Shape,
    /// The items, one after another along the first axis.
    pub values: Tensor,
    /// Plain int64 vectors: the rows, or the row offsets and then the columns.
    pub indices: Vec<Tensor>,
}

/// The shape of `count` items of an array of `shape`.
pub fn items_shape(storage: Storage, shape: &[usize], count: usize) -> Shape {
    let item = if storage == Storage::Csr { &[] } else { &shape[1..] };
    [&[count], item].concat().into()
}

fn index_tensor(values: &[i64], context: Context) -> Result<Tensor> {
    let tensor = Tensor::empty(&[values.len()], DType::I64, context.for_sparse_values())?;
    tensor.with_bytes_mut(|bytes| bytes.copy_from_slice(bytemuck::cast_slice(values)));
    Ok(tensor)
}

fn is_ascending(keys: &[i64]) -> bool {
    keys.is_sorted_by(|a, b| a < b)
}

/// Where each key is among the ascending `own`, or -1. Keys that ascend too are found near the last.
fn positions_among(own: &[i64], keys: &[i64]) -> Vec<i64> {
    let has_every_key = own.last() == Some(&(own.len() as i64 - 1));
    let (mut start, mut previous) = (0, i64::MIN);
    let position = |&key: &i64| {
        if has_every_key {
            return if (0..own.len() as i64).contains(&key) { key } else { -1 };
        }
        let mut reach = 1;
        if key < std::mem::replace(&mut previous, key) {
            (start, reach) = (0, own.len());
        }
        while own.get(start + reach).is_some_and(|&other| other < key) {
            (start, reach) = (start + reach, 2 * reach);
        }
        start += own[start..own.len().min(start + reach)].partition_point(|&other| other < key);
        if own.get(start) == Some(&key) { start as i64 } else { -1 }
    };
    keys.iter().map(position).collect_large()
}

/// The keys that are in either of two ascending lists.
pub fn union(left: &[i64], right: &[i64]) -> Vec<i64> {
    let (mut keys, mut i, mut j) = (room::with_capacity(left.len() + right.len()), 0, 0);
    while let (Some(&a), Some(&b)) = (left.get(i), right.get(j)) {
        keys.push(a.min(b));
        (i, j) = (i + usize::from(a <= b), j + usize::from(b <= a));
    }
    keys.extend(left[i..].iter().chain(&right[j..]));
    keys
}

impl Sparse {
    pub fn zeros(
        storage: Storage,
        shape: &[usize],
        dtype: DType,
        context: Context,
    ) -> Result<Self> {
        storage.check_shape(shape)?;
        element_count(shape)?;
        let values =
            Tensor::empty(&items_shape(storage, shape, 0), dtype, context.for_sparse_values())?;
        Self::from_items(storage, shape, &[], values)
    }

    /// The keys are ascending and in range.
    pub fn from_items(
        storage: Storage,
        shape: &[usize],
        keys: &[i64],
        values: Tensor,
    ) -> Result<Self> {
        let context = values.context();
        if storage == Storage::RowSparse {
            let indices = vec![index_tensor(keys, context)?];
            return Ok(Self { storage, shape: shape.into(), values, indices });
        }
        let (width, offsets) = (shape[1] as i64, values.scratch(&[shape[0] + 1], DType::I64)?);
        let mut columns = room::with_capacity(keys.len());
        offsets.write::<i64>(|offsets| {
            for (row, offset) in (0..).zip(offsets) {
                let earlier = keys[columns.len()..].iter().take_while(|&&key| key < row * width);
                columns.extend(earlier.map(|key| key - (row - 1) * width));
                *offset = columns.len() as i64;
            }
            Ok(())
        })?;
        let indices = vec![offsets, index_tensor(&columns, context)?];
        Ok(Self { storage, shape: shape.into(), values, indices })
    }

    pub fn csr(
        shape: [usize; 2],
        offsets: &[i64],
        columns: &[i64],
        values: Tensor,
    ) -> Result<Self> {
        let indices = [offsets, columns].map(|list| index_tensor(list, values.context()));
        let indices = indices.into_iter().collect::<Result<_>>()?;
        Ok(Self { storage: Storage::Csr, shape: shape[..].into(), values, indices })
    }

    /// Keeps each item that has an element other than zero.
    pub fn from_dense(storage: Storage, dense: &Tensor) -> Result<Self> {
        storage.check_shape(dense.shape())?;
        let items = dense.as_items(storage)?;
        let (marks, width) = (items.to_plain(DType::Bool)?, items.len() / items.shape()[0].max(1));
        let marks = marks.bytes();
        let marked = (0..).zip(marks.chunks(width.max(1)));
        let keys = marked
            .filter(|(_, item)| item.iter().any(|&mark| mark != 0))
            .map(|(key, _)| key)
            .collect_large();
        Self::from_items(storage, dense.shape(), &keys, items.take_rows(&keys)?)
    }

    pub fn index(&self, which: usize) -> Lent<i64> {
        self.indices[which].lend()
    }

    /// The number of items.
    pub fn count(&self) -> usize {
        self.indices[self.indices.len() - 1].len()
    }

    /// Checks that the three arrays fit together, without reading them.
    pub fn check_sizes(&self) -> Result<()> {
        let (storage, count) = (self.storage, self.count());
        let offsets_fit = storage == Storage::RowSparse
            || self.indices[0].len() == self.shape[0] + 1
            || self.indices[0].len() + count == 0;
        ensure!(
            offsets_fit && self.values.shape() == &items_shape(storage, &self.shape, count)[..],
            "Shape mismatch of this {storage} NDArray: values of shape {} and {} indices",
            show(self.values.shape()),
            show(&self.indices.iter().map(Tensor::len).collect::<Vec<_>>())
        );
        Ok(())
    }

    /// The items of one row of a CSR matrix whose sizes were checked. Their columns are in range.
    pub fn row(&self, row: usize) -> Result<Range<usize>> {
        let Some(&[start, end]) = self.index(0).get(row..row + 2) else { return Ok(0..0) };
        let (items, all_columns) = (start as usize..end as usize, self.index(1));
        let columns = all_columns.get(items.clone());
        ensure!(columns.is_some(), "IndPtr of this csr NDArray is out of order at row {row}");
        let in_range = |column: &i64| (0..self.shape[1] as i64).contains(column);
        let fit = columns.is_some_and(|columns| columns.iter().all(in_range));
        ensure!(fit, "Indices of this csr NDArray are out of range in row {row}");
        Ok(items)
    }

    /// Checks everything but the order of the indices.
    pub fn check_ranges(&self) -> Result<()> {
        self.check_sizes()?;
        let (first, last) = (self.index(0), self.index(self.indices.len() - 1));
        if self.storage == Storage::Csr && !first.is_empty() {
            let spans_all = first[0] == 0 && first[first.len() - 1] == last.len() as i64;
            ensure!(
                spans_all && first.is_sorted(),
                "IndPtr of this csr NDArray must rise from 0 to the number of indices"
            );
        }
        let extent = self.shape[self.indices.len() - 1];
        let largest = last.iter().fold(0, |largest, &index| largest.max(index as usize));
        ensure!(
            last.is_empty() || largest < extent,
            "Indices of this {} NDArray must be from 0 to below {extent}, but one is {}",
            self.storage,
            largest as i64
        );
        Ok(())
    }

    pub fn check_format(&self) -> Result<()> {
        ensure!(
            is_ascending(&self.keys()?),
            "Indices of this {} NDArray must be ascending",
            self.storage
        );
        Ok(())
    }

    /// The key of each item, in the stored order.
    pub fn keys(&self) -> Result<Vec<i64>> {
        self.check_ranges()?;
        if self.storage == Storage::RowSparse {
            return Ok(room::copy_of(&self.index(0)));
        }
        let (width, mut keys) = (self.shape[1] as i64, room::copy_of(&self.index(1)));
        for (row, ends) in (0..).zip(self.index(0).windows(2)) {
            keys[ends[0] as usize..ends[1] as usize].iter_mut().for_each(|key| *key += row * width);
        }
        Ok(keys)
    }

    /// Ascending keys, and their items. Of items with one key, the last counts.
    pub fn items(&self) -> Result<(Vec<i64>, Tensor)> {
        let keys = self.keys()?;
        if is_ascending(&keys) {
            return Ok((keys, self.values.clone()));
        }
        let mut order = (0..keys.len() as i64).collect_large();
        order.sort_unstable_by_key(|&at| (keys[at as usize], -at));
        order.dedup_by_key(|at| keys[*at as usize]);
        Ok((
            order.iter().map(|&at| keys[at as usize]).collect_large(),
            self.values.take_rows(&order)?,
        ))
    }

    /// Where the item of each key is in `values`, or -1, and those `values`. A row-sparse table
    /// that is far larger than the request is trusted to be in order, and so is not read through.
    pub fn find(&self, keys: &[i64]) -> Result<(Vec<i64>, Tensor)> {
        let positions = |own: &[i64]| positions_among(own, keys);
        if self.storage == Storage::RowSparse && self.count() / 16 > keys.len().max(256) {
            self.check_sizes()?;
            return Ok((positions(&self.index(0)), self.values.clone()));
        }
        self.items().map(|(own, values)| (positions(&own), values))
    }

    /// The items at `keys`, with zeros for those that are not stored.
    pub fn at(&self, keys: &[i64]) -> Result<Tensor> {
        self.find(keys).and_then(|(positions, values)| values.take_rows(&positions))
    }

    /// The same pattern with other values, sharing no memory with this one.
    pub fn with_values(&self, values: Tensor) -> Result<Self> {
        let indices = self.indices.iter().map(|index| index.copy_as(DType::I64));
        Ok(Self { values, indices: indices.collect::<Result<_>>()?, ..self.clone() })
    }

    /// Writes every element of a plain tensor of this shape.
    pub fn write_to(&self, dense: &Tensor) -> Result<()> {
        let (keys, values) = (self.keys()?, self.values.to_plain(dense.dtype())?);
        dense.fill(0.0)?;
        dense.as_items(self.storage)?.put_rows(&keys, &values)
    }

    /// Some rows of a CSR matrix, cut down to a range of columns.
    pub fn select(
        &self,
        rows: impl ExactSizeIterator<Item = usize>,
        range: Range<i64>,
    ) -> Result<Self> {
        self.check_sizes()?;
        let shape = [rows.len(), (range.end - range.start) as usize];
        let (own, mut offsets, mut columns, mut kept) =
            (&*self.index(1), vec![0], Vec::new(), Vec::new());
        for row in rows {
            for at in self.row(row)?.filter(|&at| range.contains(&own[at])) {
                room::push(&mut columns, own[at] - range.start);
                room::push(&mut kept, at as i64);
            }
            room::push(&mut offsets, columns.len() as i64);
        }
        Self::csr(shape, &offsets, &columns, self.values.take_rows(&kept)?)
    }
}
