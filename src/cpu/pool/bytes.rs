//! The maximum of bytes, which needs no wider type.

use super::Geometry;
use crate::base::Element;
use crate::cpu::View;
use crate::cpu::simd::with_vector_instructions;
use crate::engine::parallel_chunks;

pub(super) fn max<T: Element + Ord>(
    geometry: &Geometry,
    out: View,
    x: View,
    lowest: T,
    row_cost: usize,
) {
    let ([_, height, width], channels, x) = (&geometry.axes, geometry.channels, x.as_slice::<T>());
    let pool_row = |out_row: usize, out: &mut [T]| {
        let rows = geometry.row_window(out_row);
        out.fill(lowest);
        with_vector_instructions(
            #[inline(always)]
            || {
                for z in rows.depths {
                    for y in rows.heights.clone() {
                        let row = &x[(rows.image_start + z * height.extent + y)
                            * width.extent
                            * channels..];
                        for (index, out) in out.chunks_exact_mut(channels).enumerate() {
                            for column in width.window(index).0 {
                                raise(out, &row[column * channels..][..channels]);
                            }
                        }
                    }
                }
            },
        )
    };
    out.with_slice_mut(|out| parallel_chunks(out, width.out_extent * channels, row_cost, pool_row));
}

/// In lots of a fixed size, since a loop of unknown length starts too slowly for one pixel.
#[inline(always)]
fn raise<T: Copy + Ord>(out: &mut [T], x: &[T]) {
    let ((out, out_rest), (x, x_rest)) = (out.as_chunks_mut::<32>(), x.as_chunks::<32>());
    for (out, &x) in out.iter_mut().zip(x) {
        for i in 0..32 {
            out[i] = out[i].max(x[i]);
        }
    }
    for (out, &x) in out_rest.iter_mut().zip(x_rest) {
        *out = x.max(*out);
    }
}
