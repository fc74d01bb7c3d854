//! The maximum of bytes, which needs no wider type.

use super::Geometry;
use crate::base::{Element, room};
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
    let row_len = width.extent * channels;
    let pool_row = |out_row: usize, out: &mut [T]| {
        let rows = geometry.row_window(out_row);
        // The rows go first, since they are long runs and neighbouring windows share the result.
        let mut peaks = room::filled(lowest, row_len);
        out.fill(lowest);
        with_vector_instructions(
            #[inline(always)]
            || {
                for z in rows.depths {
                    for y in rows.heights.clone() {
                        let row = &x[(rows.image_start + z * height.extent + y) * row_len..];
                        peaks.iter_mut().zip(row).for_each(|(peak, &x)| *peak = x.max(*peak));
                    }
                }
                for (index, out) in out.chunks_exact_mut(channels).enumerate() {
                    let columns = width.window(index).0;
                    raise(out, &peaks[columns.start * channels..columns.end * channels]);
                }
            },
        )
    };
    out.with_slice_mut(|out| parallel_chunks(out, width.out_extent * channels, row_cost, pool_row));
}

/// Raises one pixel to each of some others. It goes in lots of a fixed size, since a loop of unknown
/// length starts too slowly for one pixel.
#[inline(always)]
fn raise<T: Copy + Ord>(out: &mut [T], others: &[T]) {
    const LOT: usize = 32;
    let channels = out.len();
    let (lots, rest) = out.as_chunks_mut::<LOT>();
    for (index, lot) in lots.iter_mut().enumerate() {
        let (mut peaks, mut at) = (*lot, index * LOT);
        while let Some(x) = others.get(at..at + LOT) {
            for i in 0..LOT {
                peaks[i] = peaks[i].max(x[i]);
            }
            at += channels;
        }
        *lot = peaks;
    }
    let mut at = lots.len() * LOT;
    while let Some(x) = others.get(at..at + rest.len()).filter(|x| !x.is_empty()) {
        rest.iter_mut().zip(x).for_each(|(out, &x)| *out = x.max(*out));
        at += channels;
    }
}
