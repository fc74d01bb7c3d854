//! Sums, broadcasts and gathers of tensors, built on MPI calls that only move bytes.
//!
//! The additions are ours because `MPI_Allreduce` has no float16, does not promise every rank the
//! same bits, and adds in an order that depends on where an element lies in the bucket. Here each
//! element is added in rank order, so the timing that fills the buckets never changes a result.

use super::mpi::Communicator;
use super::patience::Patience;
use crate::base::room::{self, CollectLarge};
use crate::base::{Context, DType, Element, Result};
use crate::profiler::{self, Category, Counter, Domain, Span};
use crate::tensor::sparse::{Sparse, items_shape};
use crate::tensor::{Binary, Stored, Tensor};

const CODES_PER_BYTE: usize = 4;

/// Part of a dense sum: two plain vectors of one length.
pub struct Piece {
    pub own: Tensor,
    pub total: Tensor,
}

pub struct Collectives {
    communicator: Communicator,
    ranks: usize,
    bytes_sent: Counter,
}

fn vector(len: usize, dtype: DType) -> Result<Tensor> {
    Tensor::empty(&[len], dtype, Context::CPU)
}

pub fn vector_of<T: Element>(values: &[T]) -> Result<Tensor> {
    let tensor = vector(values.len(), T::DTYPE)?;
    tensor.write::<T>(|slots| {
        slots.copy_from_slice(values);
        Ok(())
    })?;
    Ok(tensor)
}

fn flat(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_plain(tensor.dtype())?.reshape(&[tensor.len()])
}

fn span(name: &'static str) -> Option<Span> {
    profiler::is_recording(Category::Imperative).then(|| Span::operator(name))
}

impl Collectives {
    pub fn new(communicator: Communicator) -> Self {
        let bytes_sent = Domain("KVStore".into()).counter("KVStore bytes sent");
        Self { ranks: communicator.rank_count, communicator, bytes_sent }
    }

    /// Sets the limit of the waits that follow.
    pub fn wait_with(&mut self, patience: Option<Patience>) {
        self.communicator.patience = patience;
    }

    /// Small enough to stay in cache, unless the share of each rank would be too small a message.
    pub fn bucket_bytes(&self) -> usize {
        (self.ranks << 19).clamp(2 << 20, 64 << 20)
    }

    fn note_sent_to_each(&self, bytes: usize) {
        self.bytes_sent.update(|sent| sent + (bytes * (self.ranks - 1)) as u64);
    }

    /// Cuts `parts` into one for each rank, and returns what each rank had for this one.
    fn all_to_all(&mut self, parts: &Tensor) -> Result<Tensor> {
        let received = vector(parts.len(), parts.dtype())?;
        self.communicator.all_to_all(parts, &received)?;
        self.note_sent_to_each(parts.byte_len() / self.ranks);
        received.reshape(&[self.ranks, parts.len() / self.ranks])
    }

    /// The vectors of all ranks, which have one length, one after another.
    fn all_gather(&mut self, own: &Tensor) -> Result<Tensor> {
        let all = vector(own.len() * self.ranks, own.dtype())?;
        self.communicator.all_gather(own, &all)?;
        self.note_sent_to_each(own.byte_len());
        Ok(all)
    }

    /// The vector of each rank, whatever its length.
    fn gather(&mut self, own: &Tensor) -> Result<Vec<Tensor>> {
        let lens = self.all_gather(&vector_of(&[own.len() as i64])?)?.read::<i64>()?;
        let all = lens.iter().map(|&len| vector(len as usize, own.dtype()));
        let all = all.collect::<Result<Vec<_>>>()?;
        let longest = all.iter().map(Tensor::len).max().unwrap_or(0);
        let step = (self.bucket_bytes() / self.ranks / own.dtype().size()).max(1);
        for start in (0..longest).step_by(step) {
            let width = step.min(longest - start);
            let window = |whole: &Tensor| {
                let start = start.min(whole.len());
                whole.narrow(0, start, width.min(whole.len() - start))
            };
            let received = self.all_gather(&padded(&[window(own)], width)?)?;
            for (rank, part) in all.iter().map(window).enumerate() {
                part.assign(&received.narrow(0, rank * width, part.len()))?;
            }
        }
        Ok(all)
    }

    pub fn gather_values<T: Element>(&mut self, own: &[T]) -> Result<Vec<Vec<T>>> {
        self.gather(&vector_of(own)?)?
            .iter()
            .map(|part| Ok(room::copy_of(&part.read::<T>()?)))
            .collect()
    }

    fn broadcast_plain(&mut self, tensor: &Tensor) -> Result<()> {
        let (whole, step) = (flat(tensor)?, self.bucket_bytes() / tensor.dtype().size());
        (0..whole.len()).step_by(step).try_for_each(|start| {
            self.communicator.broadcast(&whole.narrow(0, start, step.min(whole.len() - start)))
        })
    }

    /// Gives `value` the contents that it has on rank 0.
    pub fn broadcast(&mut self, value: &Stored) -> Result<()> {
        let _span = span("KVStoreBroadcast");
        if let Stored::Dense(tensor) = value {
            return self.broadcast_plain(tensor);
        }
        let (storage, shape) = (value.storage(), value.shape());
        let (keys, items) = value.sparse()?.items()?;
        let count = vector_of(&[keys.len() as i64])?;
        self.broadcast_plain(&count)?;
        let count = count.read::<i64>()?[0] as usize;
        let (keys, items) = match self.communicator.rank {
            0 => (vector_of(&keys)?, items.to_plain(items.dtype())?),
            _ => (vector(count, DType::I64)?, value.scratch(&items_shape(storage, shape, count))?),
        };
        self.broadcast_plain(&keys)?;
        self.broadcast_plain(&items)?;
        value.set(Sparse::from_items(storage, shape, &keys.read::<i64>()?, items)?)
    }

    /// Each rank sums one share of the bucket, and then all collect the shares.
    pub fn sum_dense(&mut self, pieces: &[Piece], threshold: Option<f32>) -> Result<()> {
        let _span = span("KVStoreAllReduce");
        let sources: Vec<_> = pieces.iter().map(|piece| piece.own.clone()).collect();
        let len: usize = sources.iter().map(Tensor::len).sum();
        if len == 0 {
            return Ok(());
        }
        let bucket = padded(&sources, len.next_multiple_of(self.ranks * CODES_PER_BYTE))?;
        let share = match threshold {
            None => sum_rows(&self.all_to_all(&bucket)?)?,
            Some(_) => sum_signs(&self.all_to_all(&encode_signs(&bucket)?)?)?,
        };
        let sums = self.all_gather(&share)?;
        let mut start = 0;
        for Piece { total, .. } in pieces {
            total.assign(&sums.narrow(0, start, total.len()))?;
            if let Some(threshold) = threshold {
                total.zip(Binary::Mul, total, &total.constant(threshold)?)?;
            }
            start += total.len();
        }
        Ok(())
    }

    /// Only the stored items travel. The total has those that any rank has.
    pub fn sum_sparse(&mut self, own: &Stored, total: &Stored) -> Result<()> {
        let _span = span("KVStoreSparseAllReduce");
        let (storage, shape) = (own.storage(), own.shape());
        let (keys, items) = own.sparse()?.items()?;
        let (keys, items) = (self.gather_values(&keys)?, self.gather(&flat(&items)?)?);
        let mut union = keys.iter().flatten().copied().collect_large();
        union.sort_unstable();
        union.dedup();
        let sum_shape = items_shape(storage, shape, union.len());
        let sum = Tensor::empty(&sum_shape, own.dtype().compute_type(), Context::CPU)?;
        sum.fill(0.0)?;
        for (keys, items) in keys.iter().zip(items) {
            let position = |key| union.partition_point(|other| other < key) as i64;
            let positions = keys.iter().map(position).collect_large();
            let rows = sum.take_rows(&positions)?;
            rows.zip(Binary::Add, &rows, &items.reshape(rows.shape())?.to_dtype(rows.dtype())?)?;
            sum.put_rows(&positions, &rows)?;
        }
        total.set(Sparse::from_items(storage, shape, &union, sum)?)
    }
}

/// At least one vector, joined and followed by zeros up to `len`.
fn padded(parts: &[Tensor], len: usize) -> Result<Tensor> {
    if let [only] = parts
        && only.len() == len
    {
        return Ok(only.clone());
    }
    let (joined, mut start) = (vector(len, parts[0].dtype())?, 0);
    for part in parts {
        joined.narrow(0, start, part.len()).assign(part)?;
        start += part.len();
    }
    joined.narrow(0, start, len - start).fill(0.0)?;
    Ok(joined)
}

/// Narrow dtypes are rounded once, at the end.
fn sum_rows(rows: &Tensor) -> Result<Tensor> {
    let wide = rows.to_plain(rows.dtype().compute_type())?;
    let sum = wide.select(0, 0);
    (1..rows.shape()[0]).try_for_each(|row| sum.zip(Binary::Add, &sum, &wide.select(0, row)))?;
    sum.to_plain(rows.dtype())
}

/// Two bits for each value: the low one if it is positive, the high one if it is negative.
fn encode_signs(values: &Tensor) -> Result<Tensor> {
    let (codes, values) =
        (vector(values.len() / CODES_PER_BYTE, DType::U8)?, values.read::<f32>()?);
    let append = |byte: u8, &x: &f32| byte << 2 | u8::from(x < 0.0) << 1 | u8::from(x > 0.0);
    codes.with_bytes_mut(|codes| {
        for (byte, values) in codes.iter_mut().zip(values.chunks_exact(CODES_PER_BYTE)) {
            *byte = values.iter().rev().fold(0, append);
        }
    });
    Ok(codes)
}

/// For each position of the rows of codes, the positive ones less the negative ones.
fn sum_signs(rows: &Tensor) -> Result<Tensor> {
    let (count, width) = (rows.shape()[0], rows.shape()[1]);
    let dtype = if count <= i8::MAX as usize { DType::I8 } else { DType::I32 };
    let sums = vector(width * CODES_PER_BYTE, dtype)?;
    sums.write::<i32>(|sums| {
        sums.fill(0);
        for row in rows.bytes().chunks_exact(width) {
            for (sums, byte) in sums.chunks_exact_mut(CODES_PER_BYTE).zip(row) {
                for (i, sum) in sums.iter_mut().enumerate() {
                    let code = i32::from(byte >> (2 * i));
                    *sum += (code & 1) - (code >> 1 & 1);
                }
            }
        }
        Ok(())
    })?;
    Ok(sums)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_are_summed_without_overflow_for_any_number_of_ranks() {
        let signs = [0.5f32, -0.5, 0.0, 0.5, -0.5, -0.5, 0.5, 0.0];
        for ranks in [2, 127, 128, 300] {
            let codes = encode_signs(&vector_of(&signs.repeat(ranks)).unwrap()).unwrap();
            let sums = sum_signs(&codes.reshape(&[ranks, 2]).unwrap()).unwrap();
            let expected = signs.map(|sign| sign * 2.0 * ranks as f32);
            assert_eq!(sums.read::<f32>().unwrap()[..], expected);
        }
    }
}
