//! Which elements of an array some indices select. One description serves reading them, and adding
//! gradients back to where they came from.

use super::Tensor;
use super::runs::{add_runs, gather_runs, in_slabs};
use crate::base::dtype::BoolByte;
use crate::base::params::choices;
use crate::base::room::{self, CollectLarge};
use crate::base::{Result, bail, ensure};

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

/// The position that each index stands for on an axis of this extent.
fn positions(indices: &Tensor, extent: usize, mode: TakeMode) -> Result<Vec<usize>> {
    ensure!(extent > 0, "cannot take elements from an empty axis");
    let (indices, extent) = (indices.read::<i64>()?, extent as i64);
    let is_inside = |index: i64| (0..extent).contains(&index);
    if mode == TakeMode::Raise
        && let Some(index) = indices.iter().find(|&&index| !is_inside(index))
    {
        bail!("index {index} is out of bounds for an axis of size {extent}");
    }
    let position = |&index: &i64| match mode {
        TakeMode::Wrap if !is_inside(index) => index.rem_euclid(extent) as usize,
        _ => index.clamp(0, extent - 1) as usize,
    };
    Ok(indices.iter().map(position).collect_large())
}

fn within_lines(
    shape: &[usize],
    indices: &Tensor,
    axis: usize,
    mode: TakeMode,
) -> Result<Vec<usize>> {
    let (extent, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let mut elements = positions(indices, extent, mode)?;
    let per_slab = elements.len() / shape[..axis].iter().product::<usize>();
    for (slab, elements) in elements.chunks_mut(per_slab).enumerate() {
        for elements in elements.chunks_mut(stride) {
            for (line, element) in elements.iter_mut().enumerate() {
                *element = (slab * extent + *element) * stride + line;
            }
        }
    }
    Ok(elements)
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
            Self::Slices(axis, mode) => {
                Ok((positions(indices, shape[axis], mode)?, shape[axis + 1..].iter().product()))
            }
            Self::WithinLines(axis, mode) => Ok((within_lines(shape, indices, axis, mode)?, 1)),
            Self::Coordinates => at_coordinates(shape, indices),
            Self::Mask(axis) => {
                Ok((indices.marked_positions()?, shape[axis + 1..].iter().product()))
            }
        }
    }

    /// Where no index can be an error a GPU needs no help from the host. Gives the array, the
    /// selected elements and the indices around the axis, and whether the indices wrap.
    fn for_gpu(
        self,
        [array, selected, indices]: [&Tensor; 3],
    ) -> Result<Option<([Tensor; 3], bool)>> {
        let (Self::Slices(axis, mode) | Self::WithinLines(axis, mode)) = self else {
            return Ok(None);
        };
        if !array.is_on_gpu() || mode == TakeMode::Raise || array.len() == 0 {
            return Ok(None);
        }
        let [outer, inner] =
            [&array.shape()[..axis], &array.shape()[axis + 1..]].map(|part| part.iter().product());
        let indices = match self {
            Self::Slices(..) => in_slabs(indices, 1, 1)?,
            _ => in_slabs(indices, outer, inner)?,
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
        if let Some(([out, values, indices], wraps)) = self.for_gpu([out, values, indices])? {
            return out.scatter_on_gpu(&values, &indices, wraps);
        }
        let (runs, run_len) = self.runs(out.shape(), indices)?;
        add_runs(out, values, run_len, &runs)
    }
}
