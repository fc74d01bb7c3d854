//! Reads and writes a view of any strides and dtype, a block at a time.

use super::patch::Patch;
use crate::base::dtype::with_element;
use crate::base::{DType, Element, Layout, Shape};
use crate::cpu::View;
use crate::cpu::rounding::{Rounding, round_run};
use crate::cpu::simd::with_vector_instructions;
use crate::cpu::view::Ptr;
use bytemuck::{cast_slice, cast_slice_mut};
use half::{f16, slice::HalfFloatSliceExt};
use smallvec::SmallVec;
use std::mem::MaybeUninit;

/// Elements per kernel call: a few such blocks fit the first-level cache.
pub const BLOCK: usize = 1024;

/// Room for one block.
#[repr(align(64))]
pub struct Scratch<T>([MaybeUninit<T>; BLOCK]);

impl<T> Scratch<T> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; BLOCK])
    }

    pub(super) fn ptr(&mut self) -> Ptr<T> {
        Ptr(self.0.as_mut_ptr().cast())
    }
}

/// The axes of `layout` from the largest stride to the smallest: the order of its memory.
pub fn memory_order(layout: &Layout) -> Shape {
    let mut axes: Shape = (0..layout.shape.len()).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis].unsigned_abs()));
    axes
}

/// A view as one sequence of elements, with its axes in a chosen order.
pub struct Sequence {
    first: Ptr<u8>,
    dtype: DType,
    /// Extent and stride from the inside out, with neighbours merged where possible. Never empty.
    axes: SmallVec<[(usize, isize); 5]>,
    pub(super) len: usize,
}

impl Sequence {
    /// `order` names every axis, outermost first.
    pub fn new(view: View, order: &[usize]) -> Self {
        let mut axes = SmallVec::<[(usize, isize); 5]>::new();
        for &axis in order.iter().rev().filter(|&&axis| view.shape()[axis] != 1) {
            let (extent, stride) = (view.shape()[axis], view.layout().strides[axis]);
            match axes.last_mut() {
                Some(inner) if inner.0 as isize * inner.1 == stride => inner.0 *= extent,
                _ => axes.push((extent, stride)),
            }
        }
        if axes.is_empty() {
            axes.push((1, 1));
        }
        let len = axes.iter().map(|axis| axis.0).product();
        assert_eq!(len, view.len(), "the order must name every axis once");
        Self { first: view.ptr(), dtype: view.dtype(), axes, len }
    }

    /// For a view that is to be written.
    pub(super) fn of_output(view: View, order: &[usize]) -> Self {
        Self { first: view.ptr_mut(), ..Self::new(view, order) }
    }

    /// Calls `visit` for each of the patches that `start..start + len` is made of.
    #[inline(always)]
    fn for_each_patch(&self, start: usize, len: usize, mut visit: impl FnMut(Patch)) {
        let mut index = Shape::new();
        let mut position = self.locate(start, |at| index.push(at));
        let (axes, index) = (&self.axes[..], &mut index[..]);
        let ((width, stride), (height, row_stride)) =
            (axes[0], axes.get(1).copied().unwrap_or((1, 0)));
        let mut done = 0;
        while done < len {
            let (left, rows_left) = (len - done, height - index.get(1).unwrap_or(&0));
            let (rows, count) = match index[0] {
                0 if left >= rows_left * width => (rows_left, width),
                0 if left >= 2 * width => (left / width, width),
                first => (1, left.min(width - first)),
            };
            visit(Patch { done, position, rows, row_stride, count, stride });
            done += rows * count;
            position -= std::mem::take(&mut index[0]) as isize * stride;
            let mut step = rows;
            for (at, &(extent, stride)) in index.iter_mut().zip(axes).skip(1) {
                (*at, position) = (*at + step, position + step as isize * stride);
                if *at < extent {
                    break;
                }
                (*at, position, step) = (0, position - extent as isize * stride, 1);
            }
        }
    }

    /// The position of an element. `each` is given its index along every axis, from the inside out.
    /// To return those would make the processor wait for all the stores of the block before.
    #[inline(always)]
    fn locate(&self, mut number: usize, mut each: impl FnMut(usize)) -> isize {
        let mut position = 0;
        for &(extent, stride) in &self.axes {
            let (outer, at) =
                if number < extent { (0, number) } else { (number / extent, number % extent) };
            each(at);
            (number, position) = (outer, position + at as isize * stride);
        }
        position
    }

    /// Where the block lies, if it is one plain run of `T`.
    pub(super) fn in_place<T: Element>(&self, start: usize, len: usize) -> Option<Ptr<T>> {
        assert!(len <= BLOCK && start + len <= self.len, "the block is out of range");
        if self.dtype != T::DTYPE || self.axes[0].1 != 1 {
            return None;
        }
        let mut column = None;
        let position = self.locate(start, |at| _ = column.get_or_insert(at));
        (column? + len <= self.axes[0].0)
            .then(|| Ptr(self.first.get().cast::<T>()).offset(position))
    }

    /// At most `BLOCK` elements as `T`: where they lie if possible, else gathered into `scratch`.
    pub fn block<'a, T: Element>(
        &'a self,
        start: usize,
        len: usize,
        scratch: &'a mut Scratch<T>,
    ) -> &'a [T] {
        let own = self.in_place(start, len);
        // SAFETY: the run lies inside the view, or else fits the scratch, which it is copied to.
        unsafe {
            if own.is_none() {
                self.gather(start, len, scratch.ptr());
            }
            own.unwrap_or(scratch.ptr()).slice(len)
        }
    }

    /// # Safety
    /// The block must lie in the view, and `len` elements be writable at `to`.
    pub(super) unsafe fn gather<T: Element>(&self, start: usize, len: usize, to: Ptr<T>) {
        with_element!(self.dtype, S => self.for_each_patch(start, len, |patch| {
            let (from, to) = (Ptr(self.first.get().cast::<S>()).offset(patch.position), to.at(patch.done));
            // SAFETY: by the contract above.
            unsafe {
                if [S::DTYPE, T::DTYPE] == [DType::F32; 2] && patch.gather_floats(from.cast(), to.cast()) {
                    return;
                }
                each_row::<S, T>(patch, #[inline(always)] |row| {
                    let (from, to) = (from.offset(row as isize * patch.row_stride), to.at(row * patch.count));
                    convert(from, patch.stride, to, 1, patch.count)
                })
            }
        }));
    }

    /// # Safety
    /// `len` elements must be readable at `from`, and the block be this thread's alone.
    pub(super) unsafe fn scatter<T: Element>(&self, start: usize, len: usize, from: Ptr<T>) {
        with_element!(self.dtype, D => self.for_each_patch(start, len, |patch| {
            let (from, to) = (from.at(patch.done), Ptr(self.first.get().cast::<D>()).offset(patch.position));
            // SAFETY: the patch lies inside the view, and no other thread has this block.
            unsafe {
                if [D::DTYPE, T::DTYPE] == [DType::F32; 2] && patch.scatter_floats(from.cast(), to.cast()) {
                    return;
                }
                each_row::<D, T>(patch, #[inline(always)] |row| {
                    let (from, to) = (from.at(row * patch.count), to.offset(row as isize * patch.row_stride));
                    convert(from, 1, to, patch.stride, patch.count)
                })
            }
        }));
    }

    /// # Safety
    /// As for `scatter`. The view is of bytes.
    pub(super) unsafe fn scatter_rounded(
        &self,
        start: usize,
        len: usize,
        from: Ptr<f32>,
        rounding: Rounding,
    ) {
        self.for_each_patch(start, len, |patch| {
            let run = if patch.stride == 1 { patch.count } else { 1 };
            for row in 0..patch.rows {
                for at in (0..patch.count).step_by(run) {
                    let place = patch.position
                        + row as isize * patch.row_stride
                        + at as isize * patch.stride;
                    let (from, to) =
                        (from.at(patch.done + row * patch.count + at), self.first.offset(place));
                    // SAFETY: the run lies inside the view, and no other thread has this block.
                    unsafe { round_run(to.slice_mut(run), from.slice(run), rounding) }
                }
            }
        });
    }
}

/// Calls `convert` for each row, between elements `E` of a view and those of a block. Wide vectors
/// are worth their code where the block is float32.
#[inline(always)]
fn each_row<E: Element, T: Element>(patch: Patch, convert: impl Fn(usize)) {
    if const { matches!(T::DTYPE, DType::F32) && !matches!(E::DTYPE, DType::F32) } {
        return with_vector_instructions(
            #[inline(always)]
            || {
                for row in 0..patch.rows {
                    convert(row)
                }
            },
        );
    }
    (0..patch.rows).for_each(convert)
}

/// # Safety
/// Both runs must be valid, and must not overlap.
#[inline(always)]
unsafe fn convert<S: Element, D: Element>(
    from: Ptr<S>,
    from_stride: isize,
    to: Ptr<D>,
    to_stride: isize,
    count: usize,
) {
    // SAFETY: by the contract above.
    unsafe {
        match (from_stride, to_stride) {
            (0, 1) => to.slice_mut(count).fill(from.get().read().cast()),
            // These use the processor's own conversions, where it has them.
            (1, 1) if (S::DTYPE, D::DTYPE) == (DType::F16, DType::F32) => {
                cast_slice::<S, f16>(from.slice(count))
                    .convert_to_f32_slice(cast_slice_mut(to.slice_mut(count)))
            }
            (1, 1) if (S::DTYPE, D::DTYPE) == (DType::F32, DType::F16) => {
                cast_slice_mut::<D, f16>(to.slice_mut(count))
                    .convert_from_f32_slice(cast_slice(from.slice(count)))
            }
            (1, 1) if (S::DTYPE, D::DTYPE) == (DType::F32, DType::Bool) => {
                let pairs = cast_slice_mut::<D, u8>(to.slice_mut(count))
                    .iter_mut()
                    .zip(cast_slice::<S, f32>(from.slice(count)));
                pairs.for_each(|(to, &from)| *to = u8::from(from != 0.0))
            }
            // The cast of any float has no vector instruction, but that of a small one has.
            (1, 1)
                if S::DTYPE == DType::F32
                    && !D::DTYPE.is_float()
                    && fit_int32(cast_slice(from.slice(count))) =>
            {
                let pairs =
                    to.slice_mut(count).iter_mut().zip(cast_slice::<S, f32>(from.slice(count)));
                pairs.for_each(|(to, from)| *to = from.to_int_unchecked::<i32>().cast())
            }
            (1, 1) => to
                .slice_mut(count)
                .iter_mut()
                .zip(from.slice(count))
                .for_each(|(to, from)| *to = from.cast()),
            _ => (0..count as isize).for_each(|i| {
                to.offset(i * to_stride)
                    .get()
                    .write(from.offset(i * from_stride).get().read().cast())
            }),
        }
    }
}

#[inline(always)]
fn fit_int32(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & (value.abs() < -(i32::MIN as f32)))
}

/// A broadcast row or number, written out often enough that any block of it is a slice.
pub(super) struct Repeats<T> {
    /// Which of the stretches with one such row it is.
    stretch: usize,
    values: Vec<T>,
}

impl<T: Element> Repeats<T> {
    pub const NONE: Self = Self { stretch: usize::MAX, values: Vec::new() };

    /// Gives nothing unless the block lies in a long stretch that repeats a short row.
    #[inline(always)]
    pub fn block(&mut self, source: &Sequence, start: usize, len: usize) -> Option<&[T]> {
        let (period, span) = match source.axes[..] {
            [(count, 0), ..] => (1, count),
            [(width @ ..=BLOCK, _), (count, 0), ..] => (width, width * count),
            _ => return None,
        };
        if span < 4 * BLOCK || start % span + len > span {
            return None;
        }
        if std::mem::replace(&mut self.stretch, start / span) != start / span {
            self.values.resize(period + BLOCK, T::default());
            // SAFETY: the stretch is longer than the list.
            unsafe {
                source.gather(start / span * span, period + BLOCK, Ptr(self.values.as_mut_ptr()))
            };
        }
        Some(&self.values[start % period..][..len])
    }
}
