//! Which elements of an array some indices select. One description serves reading them, and adding
//! gradients back to where they came from.

use super::runs::{add_runs, gather_runs, in_slabs, scatter_runs};
use super::{Binary, Tensor, gpu};
use crate::base::dtype::{BoolByte, with_compute_type};
use crate::base::params::choices;
use crate::base::room;
use crate::base::{DType, Element, Result, bail, ensure};
use crate::engine::parallel_chunks;

choices! {
    pub enum TakeMode { Clip = "clip", Raise = "raise", Wrap = "wrap" }
}

/// How indices are read.
#[derive(Clone, Copy)]
pub enum Selection {
    /// Each names a slice across this axis, as in `take`.
    Slices(usize, TakeMode),
    /// They are arranged like the array, but for their number on this axis, and each names an
    /// element of its own line.
    WithinLines(usize, TakeMode),
    /// Their first axis holds coordinates on the leading axes, as in `gather_nd`.
    Coordinates,
    /// There is one for each slice across this axis, which is selected if it is not zero.
    Mask(usize),
}

/// A position on an axis, where a negative index counts from the end.
pub fn position_on(axis: usize, extent: usize, index: i64) -> Result<usize> {
    let position = if index < 0 { index + extent as i64 } else { index };
    let inside = (0..extent as i64).contains(&position);
    ensure!(inside, Index: "index {index} is out of bounds for axis {axis} with size {extent}");
    Ok(position as usize)
}

/// `(index as i64).clamp(0, last)`, in steps that have vector instructions on every processor.
#[inline(always)]
fn clipped(index: f64, last: i64) -> usize {
    /// Adding it rounds to a whole number, which is then in the low bits.
    const SHIFT: f64 = (1u64 << (f64::MANTISSA_DIGITS - 1)) as f64;
    let index = if index > 0.0 { index } else { 0.0 };
    let index = if index < last as f64 { index } else { last as f64 };
    let nearest = index + SHIFT;
    (nearest.to_bits() - SHIFT.to_bits() - u64::from(nearest - SHIFT > index)) as usize
}

/// The position that each index stands for on an axis of this extent. `place(first, positions)` may
/// change each chunk of them while it is in the cache.
fn positions(
    indices: &Tensor,
    extent: usize,
    mode: TakeMode,
    place: &(dyn Fn(usize, &mut [usize]) + Sync),
) -> Result<Vec<usize>> {
    ensure!(extent > 0, "cannot take elements from an empty axis");
    const CHUNK: usize = 4096;
    let (mut positions, extent) = (room::filled(0, indices.len()), extent as i64);
    let is_inside = |index: i64| (0..extent).contains(&index);
    with_compute_type!(indices.dtype(), T => {
        let indices = &*indices.read::<T>()?;
        if mode == TakeMode::Raise
            && let Some(index) = indices.iter().map(|index| index.to_i64()).find(|&index| !is_inside(index))
        {
            bail!("index {index} is out of bounds for an axis of size {extent}");
        }
        parallel_chunks(&mut positions, CHUNK, 2 * CHUNK, |chunk, positions| {
            let pairs = positions.iter_mut().zip(&indices[chunk * CHUNK..]);
            if mode != TakeMode::Wrap && T::DTYPE.is_float() {
                pairs.for_each(|(position, index)| *position = clipped(index.to_f64(), extent - 1));
            } else {
                pairs.for_each(|(position, index)| {
                    *position = match (mode, index.to_i64()) {
                        (TakeMode::Wrap, index) if !is_inside(index) => index.rem_euclid(extent),
                        (_, index) => index.clamp(0, extent - 1),
                    } as usize
                });
            }
            place(chunk * CHUNK, positions);
        })
    });
    Ok(positions)
}

fn within_lines(
    shape: &[usize],
    indices: &Tensor,
    axis: usize,
    mode: TakeMode,
) -> Result<Vec<usize>> {
    let (extent, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let per_slab = indices.len() / shape[..axis].iter().product::<usize>();
    positions(indices, extent, mode, &|first, elements| {
        let (mut slab_start, mut line) = (first / per_slab * extent * stride, first % stride);
        let mut left_in_slab = per_slab - first % per_slab;
        for element in elements {
            *element = slab_start + *element * stride + line;
            (left_in_slab, line) =
                (left_in_slab - 1, if line + 1 == stride { 0 } else { line + 1 });
            if left_in_slab == 0 {
                (slab_start, left_in_slab) = (slab_start + extent * stride, per_slab);
            }
        }
    })
}

fn at_coordinates(shape: &[usize], indices: &Tensor) -> Result<(Vec<usize>, usize)> {
    let (indexed, within_run) = shape.split_at(indices.shape()[0]);
    let run_len = within_run.iter().product();
    let count = indices.shape()[1..].iter().product();
    let (coordinates, mut runs) = (indices.read::<i64>()?, room::filled(0, count));
    let by_axis = coordinates.chunks(count.max(1));
    for (axis, (&extent, coordinates)) in indexed.iter().zip(by_axis).enumerate() {
        for (run, &index) in runs.iter_mut().zip(coordinates) {
            *run = *run * extent + position_on(axis, extent, index)?;
        }
    }
    Ok((runs, run_len))
}

/// What `at_coordinates` finds, by primitives. It is nothing if a coordinate is out of bounds.
fn numbers_of_runs(shape: &[usize], indices: &Tensor) -> Result<Option<Tensor>> {
    let runs = indices.scratch(&indices.shape()[1..], DType::I64)?;
    runs.fill(0.0)?;
    for (axis, &extent) in shape[..indices.shape()[0]].iter().enumerate() {
        Tensor::compose([&runs], [&runs, &indices.select(0, axis)], DType::I64, |[run, index]| {
            let extent = extent as f64;
            let is_inside =
                index.is_between(-extent - 1.0, extent) * run.zip(Binary::GreaterEqual, 0.0);
            [is_inside.choose(run * extent + index.zip(Binary::Mod, extent), -1.0)]
        })?;
    }
    Ok(runs.all(|run| run.zip(Binary::GreaterEqual, 0.0))?.then_some(runs))
}

impl Tensor {
    /// How many elements are not zero.
    pub fn count_marked(&self) -> Result<usize> {
        Ok(count_set(&self.read()?))
    }

    /// Their row-major numbers.
    pub fn marked_positions(&self) -> Result<Vec<usize>> {
        let marks = self.read::<BoolByte>()?;
        let (mut positions, mut count) = (room::filled(0, count_set(&marks) + 1), 0);
        // With no branch, since a mask follows no pattern that a processor could guess.
        for (position, mark) in marks.iter().enumerate() {
            positions[count] = position;
            count += usize::from(mark.0 != 0);
        }
        positions.pop();
        Ok(positions)
    }
}

fn count_set(marks: &[BoolByte]) -> usize {
    let of_few = |marks: &[BoolByte]| marks.iter().map(|mark| u8::from(mark.0 != 0)).sum::<u8>();
    marks.chunks(128).map(|marks| usize::from(of_few(marks))).sum()
}

impl Selection {
    /// The runs that are selected from an array of this shape, and the length of a run.
    pub fn runs(self, shape: &[usize], indices: &Tensor) -> Result<(Vec<usize>, usize)> {
        match self {
            Self::Slices(axis, mode) => Ok((
                positions(indices, shape[axis], mode, &|_, _| {})?,
                shape[axis + 1..].iter().product(),
            )),
            Self::WithinLines(axis, mode) => Ok((within_lines(shape, indices, axis, mode)?, 1)),
            Self::Coordinates => at_coordinates(shape, indices),
            Self::Mask(axis) => {
                Ok((indices.marked_positions()?, shape[axis + 1..].iter().product()))
            }
        }
    }

    /// Gives the array, the selected elements and the indices around one axis, and whether the
    /// indices wrap. The host is left the masks, and the indices that are errors, to name those.
    fn for_gpu(
        self,
        [array, selected, indices]: [&Tensor; 3],
    ) -> Result<Option<([Tensor; 3], bool)>> {
        if !array.is_on_gpu() || array.len() == 0 {
            return Ok(None);
        }
        let (axes, mode, indices) = match self {
            Self::Mask(_) => return Ok(None),
            Self::Slices(axis, mode) | Self::WithinLines(axis, mode) => {
                let extent = array.shape()[axis] as f64;
                if mode == TakeMode::Raise
                    && !indices.all(|index| index.is_between(-1.0, extent))?
                {
                    return Ok(None);
                }
                (axis..axis + 1, mode, indices.clone())
            }
            Self::Coordinates => match numbers_of_runs(array.shape(), indices)? {
                Some(runs) => (0..indices.shape()[0], TakeMode::Clip, runs),
                None => return Ok(None),
            },
        };
        let [outer, inner] = [&array.shape()[..axes.start], &array.shape()[axes.end..]]
            .map(|part| part.iter().product());
        let indices = match self {
            Self::WithinLines(..) => in_slabs(&indices, outer, inner)?,
            _ => in_slabs(&indices, 1, 1)?,
        };
        let arranged = [in_slabs(array, outer, inner)?, in_slabs(selected, outer, inner)?, indices];
        Ok(Some((arranged, mode == TakeMode::Wrap)))
    }

    /// Fills `out`, which is not empty, with the selected elements of `array`.
    pub fn gather(self, out: &Tensor, array: &Tensor, indices: &Tensor) -> Result<()> {
        if !out.is_plain() {
            return out.write_through_plain(out.dtype(), |out| self.gather(out, array, indices));
        }
        if let Some(([array, out, indices], wraps)) = self.for_gpu([array, out, indices])? {
            return out.gather_on_gpu(&array, &indices, wraps);
        }
        let (runs, run_len) = self.runs(array.shape(), indices)?;
        gather_runs(out, array, run_len, &runs)
    }

    /// The transpose of `gather`, for `values` that are not empty.
    pub fn add_up(self, out: &Tensor, values: &Tensor, indices: &Tensor) -> Result<()> {
        if !out.is_plain() {
            return out.write_through_plain(out.dtype(), |out| self.add_up(out, values, indices));
        }
        if !gpu::is_deterministic()
            && let Some(([out, values, indices], wraps)) = self.for_gpu([out, values, indices])?
        {
            return out.scatter_on_gpu(&values, &indices, wraps);
        }
        let (runs, run_len) = self.runs(out.shape(), indices)?;
        add_runs(out, values, run_len, &runs)
    }
}

impl Tensor {
    /// This plain tensor becomes `background`, which may be itself, with `values` written where
    /// `Selection::Coordinates` would read them. It is left alone if a coordinate is out of bounds.
    pub fn scatter(&self, background: &Self, values: &Self, indices: &Self) -> Result<()> {
        if values.len() > 0
            && let Some(([out, values, runs], _)) =
                Selection::Coordinates.for_gpu([self, values, indices])?
        {
            return self.assign(background).and_then(|()| out.overwrite_on_gpu(&values, &runs));
        }
        let (runs, run_len) = Selection::Coordinates.runs(self.shape(), indices)?;
        self.assign(background)?;
        scatter_runs(self, values, run_len, runs.into_iter().enumerate())
    }
}
