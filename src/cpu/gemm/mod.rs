//! Matrix products, `C = A B`.
//!
//! The float32 product has the loops of BLIS, and these terms:
//!
//! - The *depth* is `K`, the axis that is summed over.
//! - The *micro-kernel* keeps an `MR` by `NR` tile of `C` in registers. `MR` is 6 rows, and `NR` is two
//!   or four vectors (`Packed::panel_width`).
//! - *Packing* copies `B` into *panels* of `NR` columns, in the order that the micro-kernel reads.
//!   Weights are packed once and kept, or else are *streamed*: packed a block at a time as it is used.
//!   `unpacked` does that for any two operands, and can take a transposed `A`.
//! - `A` is never packed. Each row is a base address and a list of *runs* of consecutive elements.
//!   With one run for each tap of a kernel, a convolution is such a product, with no im2col buffer.
//! - A *piece* is the `MC` by `NC` part of `C` that one thread takes at a time. It goes through the
//!   depth in *depth blocks* of `KC`, so that `KC` by `NC` of `B` stays in the second-level cache.
//! - A *macro-tile* is a piece during one depth block, and a *strip* is `MR` rows of it.
//! - Where `A` has many zeros, `skipping` takes the micro-kernel's place, and gives the same bits.
//! - The *epilogue* is what is done to each sum as it is stored. Its *tail* is the part that does not
//!   fit the registers, and follows when a piece is complete.

mod driver;
mod epilogue;
mod micro_kernel;
mod packed;
mod skipping;
mod small;
mod streamed;
mod tail;
mod thin;
pub mod unpacked;

pub use driver::{BLOCK_LEN, Operand, Product, Run, pieces_for};
pub use epilogue::{Activation, Epilogue, Finisher};
pub use micro_kernel::{MR, Prefetcher, UNROLL};
pub use packed::{Packed, flush_subnormals, panel_vectors};
pub use small::{Spaced, multiply_each, multiply_one_row};
pub use streamed::Streamed;
pub use tail::Tail;
pub use thin::{combine_rows, multiply_rows};

use super::View;
use crate::base::Result;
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
        finisher: epilogue.for_output(out.ptr_mut(), strides[1] as usize),
    };
    // SAFETY: the product describes the views that were just checked.
    unsafe { product.compute() }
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
