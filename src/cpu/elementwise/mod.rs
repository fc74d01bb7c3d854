//! The driver under elementwise kernels. It deals with strides, broadcasting, dtypes and threads,
//! and calls a kernel over plain slices of the compute type, one block at a time.

mod patch;
mod sequence;

pub use sequence::{BLOCK, Scratch, Sequence, memory_order};

use super::View;
use super::rounding::Rounding;
use super::view::Ptr;
use crate::base::{DType, Element};
use crate::engine::parallel_ranges;
use sequence::Repeats;
use smallvec::SmallVec;

/// Copies `from` into `out` by way of `T`. The two must not overlap.
pub fn cast<T: Element>(out: View, from: View) {
    let order = memory_order(out.layout());
    let (source, target) = (Sequence::new(from, &order), Sequence::of_output(out, &order));
    parallel_ranges(target.len.div_ceil(BLOCK), BLOCK, &|blocks| {
        let mut scratch = Scratch::<T>::new();
        for start in blocks.map(|block| block * BLOCK) {
            let len = BLOCK.min(target.len - start);
            // SAFETY: the block is this thread's alone, and overlaps nothing that is read.
            unsafe {
                match target.in_place::<T>(start, len) {
                    Some(to) => source.gather(start, len, to),
                    None => {
                        let values = source.block(start, len, &mut scratch);
                        target.scatter(start, len, Ptr(values.as_ptr().cast_mut()))
                    }
                }
            }
        }
    });
}

pub type Kernel<'a, T> = &'a (dyn Fn(&[&[T]], &mut [T]) + Sync);

/// Runs `kernel` over up to three inputs of the output's shape. An input may be the output itself.
/// `cost` is roughly the number of simple operations per element.
pub fn run<T: Element>(out: View, inputs: &[View], cost: usize, kernel: Kernel<T>) {
    run_up_to::<T, 3>((out, None), inputs, cost, kernel)
}

/// `run` for up to `N` inputs. Float32 results may be rounded on their way to an output of bytes.
pub fn run_up_to<T: Element, const N: usize>(
    (out, rounding): (View, Option<Rounding>),
    inputs: &[View],
    cost: usize,
    kernel: Kernel<T>,
) {
    assert!(rounding.is_none() || T::DTYPE == DType::F32 && out.dtype().is_byte());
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
    run_by_blocks::<T, N>((out, rounding), inputs, aliased, cost, kernel)
}

#[inline(never)]
fn run_by_blocks<T: Element, const N: usize>(
    (out, rounding): (View, Option<Rounding>),
    inputs: &[View],
    aliased: bool,
    cost: usize,
    kernel: Kernel<T>,
) {
    let order = memory_order(out.layout());
    let sources: SmallVec<[_; 3]> =
        inputs.iter().map(|input| Sequence::new(*input, &order)).collect();
    let target = Sequence::of_output(out, &order);
    parallel_ranges(target.len.div_ceil(BLOCK), BLOCK * cost, &|blocks| {
        let (mut gathered, mut results) = ([const { Scratch::new() }; N], Scratch::new());
        let mut repeats = [Repeats::NONE; N];
        for start in blocks.map(|block| block * BLOCK) {
            let len = BLOCK.min(target.len - start);
            let mut values: [&[T]; N] = [&[]; N];
            let rooms = gathered.iter_mut().zip(&mut repeats);
            for ((values, source), (scratch, repeats)) in values.iter_mut().zip(&sources).zip(rooms)
            {
                *values = match repeats.block(source, start, len) {
                    Some(block) => block,
                    None => source.block(start, len, scratch),
                };
            }
            let direct = target.in_place(start, len).filter(|_| !aliased);
            let to = direct.unwrap_or(results.ptr());
            // SAFETY: the block is this thread's alone, no input overlaps it, and it is only written.
            kernel(&values[..sources.len()], unsafe { to.slice_mut(len) });
            if direct.is_none() {
                // SAFETY: the kernel has written the block, which is this thread's alone.
                unsafe {
                    match rounding {
                        Some(rounding) => target.scatter_rounded(start, len, to.cast(), rounding),
                        None => target.scatter(start, len, to),
                    }
                }
            }
        }
    });
}
