//! The driver under elementwise kernels. It deals with strides, broadcasting, dtypes and threads,
//! and calls a kernel over plain slices of the compute type, one block at a time.

use super::View;
use super::view::Ptr;
use crate::base::dtype::with_element;
use crate::base::{DType, Element, Layout, Shape};
use crate::engine::parallel_ranges;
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

    fn ptr(&mut self) -> Ptr<T> {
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
    len: usize,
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

    /// Calls `visit(done, position, count)` for each evenly strided run of `start..start + len`.
    #[inline(always)]
    fn for_each_run(&self, start: usize, len: usize, mut visit: impl FnMut(usize, isize, usize)) {
        let (mut index, mut position) = self.locate(start);
        let mut done = 0;
        while done < len {
            let count = (self.axes[0].0 - index[0]).min(len - done);
            visit(done, position, count);
            done += count;
            position -= index[0] as isize * self.axes[0].1;
            index[0] = 0;
            for (at, &(extent, stride)) in index.iter_mut().zip(&self.axes).skip(1) {
                (*at, position) = (*at + 1, position + stride);
                if *at < extent {
                    break;
                }
                (*at, position) = (0, position - extent as isize * stride);
            }
        }
    }

    fn locate(&self, mut number: usize) -> (Shape, isize) {
        let (mut index, mut position) = (Shape::new(), 0);
        for &(extent, stride) in &self.axes {
            let (outer, at) =
                if number < extent { (0, number) } else { (number / extent, number % extent) };
            index.push(at);
            (number, position) = (outer, position + at as isize * stride);
        }
        (index, position)
    }

    /// Where the block lies, if it is one plain run of `T`.
    fn in_place<T: Element>(&self, start: usize, len: usize) -> Option<Ptr<T>> {
        assert!(len <= BLOCK && start + len <= self.len, "the block is out of range");
        if self.dtype != T::DTYPE || self.axes[0].1 != 1 {
            return None;
        }
        let (index, position) = self.locate(start);
        (index[0] + len <= self.axes[0].0)
            .then(|| Ptr(self.first.get().cast::<T>()).offset(position))
    }

    /// At most `BLOCK` elements as `T`: where they lie if possible, else gathered into `scratch`.
    pub fn block<'a, T: Element>(
        &'a self,
        start: usize,
        len: usize,
        scratch: &'a mut Scratch<T>,
    ) -> &'a [T] {
        let source = self.in_place(start, len).unwrap_or_else(|| self.gather(start, len, scratch));
        // SAFETY: the run lies inside the view, or in the part of the scratch just filled.
        unsafe { source.slice(len) }
    }

    fn gather<T: Element>(&self, start: usize, len: usize, scratch: &mut Scratch<T>) -> Ptr<T> {
        let (to, stride) = (scratch.ptr(), self.axes[0].1);
        with_element!(self.dtype, S => self.for_each_run(start, len, |done, position, count| {
            let from = Ptr(self.first.get().cast::<S>()).offset(position);
            // SAFETY: the run lies inside the view, and the block fits the scratch.
            unsafe { convert(from, stride, to.at(done), 1, count) }
        }));
        to
    }

    /// # Safety
    /// `len` elements must be readable at `from`, and the block be this thread's alone.
    unsafe fn scatter<T: Element>(&self, start: usize, len: usize, from: Ptr<T>) {
        let stride = self.axes[0].1;
        with_element!(self.dtype, D => self.for_each_run(start, len, |done, position, count| {
            let to = Ptr(self.first.get().cast::<D>()).offset(position);
            // SAFETY: the run lies inside the view, and no other thread has this block.
            unsafe { convert(from.at(done), 1, to, stride, count) }
        }));
    }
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

pub type Kernel<'a, T> = &'a (dyn Fn(&[&[T]], &mut [T]) + Sync);

/// Runs `kernel` over up to three inputs of the output's shape. An input may be the output itself.
/// `cost` is roughly the number of simple operations per element.
pub fn run<T: Element>(out: View, inputs: &[View], cost: usize, kernel: Kernel<T>) {
    run_up_to::<T, 3>(out, inputs, cost, kernel)
}

/// `run` for up to `N` inputs.
pub fn run_up_to<T: Element, const N: usize>(
    out: View,
    inputs: &[View],
    cost: usize,
    kernel: Kernel<T>,
) {
    assert!(inputs.len() <= N && inputs.iter().all(|input| input.shape().iter().eq(out.shape())));
    let aliased = inputs.iter().any(|input| input.overlaps(&out));
    let (len, is_one_run) =
        (out.len(), |view: &View| view.dtype() == T::DTYPE && view.layout().is_plain());
    if (1..=BLOCK).contains(&len) && !aliased && is_one_run(&out) && inputs.iter().all(is_one_run) {
        let mut values: [&[T]; N] = [&[]; N];
        // SAFETY: each view is one run of that length, and no input overlaps the output.
        return unsafe {
            values.iter_mut().zip(inputs).for_each(|(values, x)| *values = x.ptr().slice(len));
            kernel(&values[..inputs.len()], out.ptr_mut().slice_mut(len))
        };
    }
    run_by_blocks::<T, N>(out, inputs, aliased, cost, kernel)
}

#[inline(never)]
fn run_by_blocks<T: Element, const N: usize>(
    out: View,
    inputs: &[View],
    aliased: bool,
    cost: usize,
    kernel: Kernel<T>,
) {
    let order = memory_order(out.layout());
    let sources: SmallVec<[_; 3]> =
        inputs.iter().map(|input| Sequence::new(*input, &order)).collect();
    let target = Sequence { first: out.ptr_mut(), ..Sequence::new(out, &order) };
    parallel_ranges(target.len.div_ceil(BLOCK), BLOCK * cost, &|blocks| {
        let (mut gathered, mut results) = ([const { Scratch::new() }; N], Scratch::new());
        for start in blocks.map(|block| block * BLOCK) {
            let len = BLOCK.min(target.len - start);
            let mut values: [&[T]; N] = [&[]; N];
            for ((values, source), scratch) in values.iter_mut().zip(&sources).zip(&mut gathered) {
                *values = source.block(start, len, scratch);
            }
            let direct = target.in_place(start, len).filter(|_| !aliased);
            let to = direct.unwrap_or(results.ptr());
            // SAFETY: the block is this thread's alone, no input overlaps it, and it is only written.
            kernel(&values[..sources.len()], unsafe { to.slice_mut(len) });
            if direct.is_none() {
                // SAFETY: the kernel has written the block, which is this thread's alone.
                unsafe { target.scatter(start, len, to) };
            }
        }
    });
}
