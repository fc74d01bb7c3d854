//! The gradient of softmax, from its result.

use super::View;
use super::elementwise::BLOCK;
use super::simd::lanes::{Lanes, in_lanes, with_real};
use super::softmax::Softmax;
use crate::base::math::SUM_STRETCH;
use crate::engine::parallel_chunks;

/// The views are plain, not empty, of one compute type, and `outer x count x inner`.
pub fn softmax_gradient(form: Softmax, out: View, head: View, y: View) {
    let (count, inner) = (y.shape()[1], y.shape()[2]);
    let chunk_len = BLOCK.next_multiple_of(count * inner);
    with_real!(y.dtype(), T => out.with_slice_mut(|out: &mut [T]| {
        let (head, y) = (head.as_slice::<T>(), y.as_slice::<T>());
        parallel_chunks(out, chunk_len, 3 * chunk_len, |chunk, out| {
            let (head, y) = (&head[chunk * chunk_len..], &y[chunk * chunk_len..]);
            match inner {
                1 => rows(form, out, head, y, count),
                _ => columns(form, out, head, y, count, inner),
            }
        })
    }))
}

/// An element's part of the sum along the axis.
#[inline(always)]
fn share<T, L: Lanes<T>>(form: Softmax, head: &[T], y: &[T]) -> L {
    if form.log { L::read(head) } else { L::read(head) * L::read(y) }
}

#[inline(always)]
fn gradient<T, L: Lanes<T>>(form: Softmax, head: &[T], y: &[T], sum: L) -> L {
    let (head, y) = (L::read(head), L::read(y));
    L::of(form.scale) * if form.log { head - y.exp() * sum } else { y * (head - sum) }
}

in_lanes! {
    fn rows<T, L>(form: Softmax, out: &mut [T], head: &[T], y: &[T], count: usize) {
        let inputs = head.chunks_exact(count).zip(y.chunks_exact(count));
        for (out, (head, y)) in out.chunks_exact_mut(count).zip(inputs) {
            let mut total = 0.0;
            for (head, y) in head.chunks(BLOCK).zip(y.chunks(BLOCK)) {
                let mut sum = L::of(0.0);
                for at in L::starts(y.len()) {
                    sum = sum + share(form, &head[at..], &y[at..]);
                }
                total += sum.total();
            }
            for at in L::starts(count) {
                gradient(form, &head[at..], &y[at..], L::of(total)).write(&mut out[at..]);
            }
        }
    }
}

in_lanes! {
    fn columns<T, L>(form: Softmax, out: &mut [T], head: &[T], y: &[T], count: usize, inner: usize) {
        for slab in (0..out.len()).step_by(count * inner) {
            for column in L::starts(inner) {
                let lanes = |row| slab + row * inner + column..slab + (row + 1) * inner;
                // What each addition of a stretch rounds away goes into the next stretch.
                let (mut sum, mut part) = (L::of(0.0), L::of(0.0));
                for first in (0..count).step_by(SUM_STRETCH) {
                    for row in first..count.min(first + SUM_STRETCH) {
                        part = part + share(form, &head[lanes(row)], &y[lanes(row)]);
                    }
                    let before = sum;
                    sum = before + part;
                    part = part - (sum - before);
                }
                for row in 0..count {
                    gradient(form, &head[lanes(row)], &y[lanes(row)], sum).write(&mut out[lanes(row)]);
                }
            }
        }
    }
}
