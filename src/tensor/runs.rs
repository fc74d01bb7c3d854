//! Moves runs of consecutive elements. Copies move bytes, so that one piece of code serves every dtype.

use super::{Tensor, gpu};
use crate::base::{DType, Element, Result};
use crate::engine::parallel_chunks;
use crate::tensor::row_sums::RowSums;

/// Evaluates `$body` with the usual values of `$len` as constants, which turns the copy of a short
/// run into a load and a store.
macro_rules! with_constant_len {
    ($len:ident => $body:expr) => { with_constant_len!($len in [1, 2, 4, 8, 16, 32] => $body) };
    ($len:ident in [$($known:literal),*] => $body:expr) => {
        match $len {
            $($known => {
                let $len = $known;
                $body
            })*
            _ => $body,
        }
    };
}

/// As `[slabs, runs, run_len]`.
pub(super) fn in_slabs(tensor: &Tensor, slabs: usize, run_len: usize) -> Result<Tensor> {
    tensor.reshape(&[slabs, tensor.len() / (slabs * run_len), run_len])
}

fn on_device_of(tensor: &Tensor, runs: &[usize]) -> Result<Tensor> {
    let moved = tensor.scratch(&[1, runs.len(), 1], DType::I64)?;
    moved.upload(bytemuck::cast_slice(runs)).map(|()| moved)
}

/// Fills `out`, which is not empty, with these runs of `source`. If it has room for several such
/// selections, the source is cut into as many slabs, and the runs are taken from each in turn.
pub fn gather_runs(out: &Tensor, source: &Tensor, run_len: usize, runs: &[usize]) -> Result<()> {
    const CHUNK_BYTES: usize = 1 << 14;
    if out.is_on_gpu() {
        let (runs, slabs) = (on_device_of(out, runs)?, out.len() / (run_len * runs.len()));
        return out.write_through_plain(out.dtype(), |out| {
            let [out, source] = [out, source].map(|all| in_slabs(all, slabs, run_len));
            out?.gather_on_gpu(&source?, &runs, false)
        });
    }
    let source = source.to_plain(out.dtype())?;
    let (source, run_bytes) = (&*source.bytes(), run_len * out.dtype().size());
    let slab_bytes = source.len() / (out.len() / (run_len * runs.len()));
    let per_chunk = CHUNK_BYTES.div_ceil(run_bytes);
    let copy_chunk = |chunk: usize, out: &mut [u8]| {
        let first = chunk * per_chunk;
        let (mut slab_start, mut next) = (first / runs.len() * slab_bytes, first % runs.len());
        with_constant_len!(run_bytes => for to in out.chunks_exact_mut(run_bytes) {
            to.copy_from_slice(&source[slab_start + runs[next] * run_bytes..][..run_bytes]);
            next += 1;
            if next == runs.len() {
                (slab_start, next) = (slab_start + slab_bytes, 0);
            }
        })
    };
    out.write_through_plain(out.dtype(), |out| {
        let cost = per_chunk * (run_len / 2 + 2);
        out.with_bytes_mut(|out| parallel_chunks(out, per_chunk * run_bytes, cost, copy_chunk));
        Ok(())
    })
}

/// Copies runs of `source` into the plain tensor `out`, for each `(from, to)` in order. So where a
/// run is written twice, the later one stays.
pub fn scatter_runs(
    out: &Tensor,
    source: &Tensor,
    run_len: usize,
    moves: impl Iterator<Item = (usize, usize)>,
) -> Result<()> {
    let source = source.to_plain(out.dtype())?.to_host()?;
    let (source, run_bytes) = (&*source.bytes(), run_len * out.dtype().size());
    out.update_on_host(|out| {
        out.with_bytes_mut(|out| {
            with_constant_len!(run_bytes in [4] => for (from, to) in moves {
                out[to * run_bytes..][..run_bytes].copy_from_slice(&source[from * run_bytes..][..run_bytes]);
            })
        });
        Ok(())
    })
}

/// The transpose of `gather_runs`: `out` becomes zeros, plus each run of `values`, which is not
/// empty, at its place. Each sum is taken in the order of `runs`, whatever the number of threads.
pub fn add_runs(out: &Tensor, values: &Tensor, run_len: usize, runs: &[usize]) -> Result<()> {
    let sum_type = out.dtype().compute_type();
    out.write_through_plain(sum_type, |out| {
        if out.is_on_gpu() && gpu::is_deterministic() {
            return out.write_on_host(|out| add_runs(out, &values.to_host()?, run_len, runs));
        }
        if out.is_on_gpu() {
            let slabs = values.len() / (run_len * runs.len());
            let [sums, values] = [out, values].map(|all| in_slabs(all, slabs, run_len));
            return sums?.scatter_on_gpu(&values?, &on_device_of(out, runs)?, false);
        }
        out.fill(0.0)?;
        match sum_type {
            DType::F32 => add_runs_as(out, values, run_len, runs, |a: f32, b| a + b),
            DType::F64 => add_runs_as(out, values, run_len, runs, |a: f64, b| a + b),
            _ => add_runs_as(out, values, run_len, runs, i64::wrapping_add),
        }
    })
}

fn add_runs_as<T: Element>(
    out: &Tensor,
    values: &Tensor,
    run_len: usize,
    runs: &[usize],
    add: impl Fn(T, T) -> T + Sync,
) -> Result<()> {
    let (values, per_slab) = (&*values.read::<T>()?, run_len * runs.len());
    let slabs = values.len() / per_slab;
    let runs_in_slab = out.len() / slabs / run_len;
    // A thread owns a part of the output and looks through all the runs for those that fall in it,
    // which is worth it only for long runs.
    let parts = if slabs == 1 { (run_len / 8).clamp(1, 16) } else { 1 };
    let per_part = runs_in_slab.div_ceil(parts);
    out.update::<T>(|out| {
        parallel_chunks(out, per_part * run_len, per_slab / parts, |chunk, out| {
            let (slab, first) = (chunk / parts, chunk % parts * per_part);
            let (mut sums, values) = (RowSums::new(out, run_len, runs.len()), &values[slab * per_slab..]);
            with_constant_len!(run_len in [1] => for (&run, values) in runs.iter().zip(values.chunks_exact(run_len)) {
                if (first..first + per_part).contains(&run) {
                    let row = sums.row(run - first)[..run_len].iter_mut();
                    row.zip(values).for_each(|(sum, &value)| *sum = add(*sum, value));
                }
            });
            sums.finish();
        });
        Ok(())
    })
}
