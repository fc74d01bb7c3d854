//! Matrix products, `C = A B`.
//!
//! The float32 product has the loops of BLIS, and these terms:
//!
//! - The *depth* is `K`, the axis that is summed over.
//! - The *micro-kernel* keeps an `MR` by `NR` tile of `C` in registers. `MR` is 6 rows, and `NR` is two
//!   or four vectors (`Packed::panel_width`).
//! - *Packing* copies `B` into *panels* of `NR` columns, in the order that the micro-kernel reads.
//!   Weights are packed once and kept, or else are *streamed*: packed a block at a time as it is used.
//! - `A` is never packed. Each row is a base address and a list of *runs* of consecutive elements.
//!   With one run for each tap of a kernel, a convolution is such a product, with no im2col buffer.
//! - A *piece* is the `MC` by `NC` part of `C` that one thread takes at a time. It goes through the
//!   depth in *depth blocks* of `KC`, so that `KC` by `NC` of `B` stays in the second-level cache.
//! - A *macro-tile* is a piece during one depth block, and a *strip* is `MR` rows of it.
//! - The *epilogue* is what is done to each sum as it is stored. Its *tail* is the part that does not
//!   fit the registers, and follows when a piece is complete.

mod driver;
mod epilogue;
mod micro_kernel;
mod packed;
mod streamed;
mod tail;

pub use driver::{Operand, Product, Run};
pub use epilogue::{Epilogue, Finisher};
pub use packed::Packed;
pub use streamed::Streamed;
pub use tail::Tail;

use super::View;
use super::simd::{MAX_LANES, vectorized};
use crate::base::Result;
use crate::base::math::LONG_SUM;
use crate::engine::parallel_ranges;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

fn is_contiguous_along(view: View, axis: usize) -> bool {
    view.shape()[axis] == 1 || view.layout().strides[axis] == 1
}

/// `out` is `[batch, M, N]` and `a` is `[batch, M, K]`, each contiguous along its last axis.
pub fn multiply(out: View, a: View, b: Operand, epilogue: Epilogue) -> Result<()> {
    let (&[batches, rows, columns], strides) = (out.shape(), &out.layout().strides) else {
        panic!("not a batch of matrices")
    };
    let depth = a.shape()[2];
    assert!(a.shape() == [batches, rows, depth] && b.extents() == [batches, columns, depth]);
    assert!(
        is_contiguous_along(out, 2)
            && is_contiguous_along(a, 2)
            && epilogue.fits(out, columns)
            && (batches == 1 || epilogue.shift.is_none())
    );
    let product = Product {
        a: a.ptr(),
        a_batches: &a.layout().axes(0..1),
        a_rows: &a.layout().axes(1..2),
        a_runs: &[Run { offset: 0, len: depth }],
        b,
        c: out.ptr_mut(),
        c_batch_stride: strides[0],
        c_row_stride: strides[1],
        epilogue,
    };
    // SAFETY: the product describes the views that were just checked.
    unsafe { product.compute() }
}

/// The product of `[batch, M, K]` and the transpose of `[batch, N, K]`, each contiguous along `K`,
/// with no packing. This is the faster way when `M` or `N` is tiny.
pub fn multiply_rows(out: View, a: View, b: View) {
    let (&[batches, rows, columns], depth) = (out.shape(), a.shape()[2]) else {
        panic!("not a batch of matrices")
    };
    assert!(a.shape() == [batches, rows, depth] && b.shape() == [batches, columns, depth]);
    assert!(is_contiguous_along(a, 2) && is_contiguous_along(b, 2));
    let (c, a_start, b_start) = (out.ptr_mut::<f32>(), a.ptr::<f32>(), b.ptr::<f32>());
    let place = |view: View, batch: usize, row: usize| {
        batch as isize * view.layout().strides[0] + row as isize * view.layout().strides[1]
    };
    parallel_ranges(out.len(), depth / 2 + 8, &|results| {
        for result in results {
            // The short side varies fastest, so that the long side is read once.
            let (batch, rest) = (result / (rows * columns), result % (rows * columns));
            let (row, column) = if rows < columns {
                (rest % rows, rest / rows)
            } else {
                (rest / columns, rest % columns)
            };
            let to = c.offset(place(out, batch, row) + column as isize * out.layout().strides[2]);
            let (a, b) =
                (a_start.offset(place(a, batch, row)), b_start.offset(place(b, batch, column)));
            // SAFETY: all three lie inside their views, and each result is written once.
            unsafe { to.get().write(dot(a.slice(depth), b.slice(depth))) };
        }
    });
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // The lanes share the terms, so that each has less than a stretch.
    let parts = a.chunks(LONG_SUM).zip(b.chunks(LONG_SUM));
    parts.fold(0.0, |total, (a, b)| total + f64::from(short_dot(a, b))) as f32
}

vectorized! {
    fn short_dot<V>(a: &[f32], b: &[f32]) -> f32 {
        let mut sums = [V::zero(); 4];
        let (mut a, mut b) = (a.chunks_exact(4 * V::LANES), b.chunks_exact(4 * V::LANES));
        for (a, b) in a.by_ref().zip(b.by_ref()) {
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = V::read(&a[i * V::LANES..]).mul_add(V::read(&b[i * V::LANES..]), *sum);
            }
        }
        for (a, b) in a.remainder().chunks(V::LANES).zip(b.remainder().chunks(V::LANES)) {
            sums[0] = V::read(a).mul_add(V::read(b), sums[0]);
        }
        let mut lanes = [0.0; MAX_LANES];
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).write(&mut lanes);
        lanes[..V::LANES].iter().sum()
    }
}

/// `[batch, M, K]` times `[batch, K, N]` in float64, with any strides.
pub fn multiply_f64(out: View, a: View, b: View) {
    const ROWS_PER_PART: usize = 64;
    let (&[batches, rows, columns], depth) = (out.shape(), a.shape()[2]) else {
        panic!("not a batch of matrices")
    };
    assert!(a.shape() == [batches, rows, depth] && b.shape() == [batches, depth, columns]);
    let (c_start, a_start, b_start) = (out.ptr_mut::<f64>(), a.ptr::<f64>(), b.ptr::<f64>());
    let [c, a, b] = [out, a, b].map(|view| &view.layout().strides);
    let parts = rows.div_ceil(ROWS_PER_PART);
    parallel_ranges(batches * parts, rows.min(ROWS_PER_PART) * columns * depth / 4, &|items| {
        for item in items {
            let (batch, row) = ((item / parts) as isize, item % parts * ROWS_PER_PART);
            let (a_part, b_part) =
                (a_start.offset(batch * a[0] + row as isize * a[1]), b_start.offset(batch * b[0]));
            let (c_part, count) =
                (c_start.offset(batch * c[0] + row as isize * c[1]), ROWS_PER_PART.min(rows - row));
            // SAFETY: the parts lie inside their views, and parts of the output do not overlap.
            let (c_part, a_part, b_part) = unsafe {
                (
                    MatMut::from_raw_parts_mut(c_part.get(), count, columns, c[1], c[2]),
                    MatRef::from_raw_parts(a_part.get(), count, depth, a[1], a[2]),
                    MatRef::from_raw_parts(b_part.get(), depth, columns, b[1], b[2]),
                )
            };
            matmul(c_part, Accum::Replace, a_part, b_part, 1.0, Par::Seq);
        }
    });
}
