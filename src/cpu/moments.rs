//! The mean and the variance of data that is too large for a core's caches, with one reading of it.
//! Each piece is measured around its own mean while it is in the cache, and pieces are joined in float64.

use super::View;
use super::simd::vectorized;
use super::slabs::{PIECE_ROWS, Pieces, Slabs};
use crate::base::room;
use crate::engine::parallel_chunks;

/// Whether `measure` takes data of this shape, and beats two passes over it.
pub fn pay_off(shape: &[usize], kept: &[usize]) -> bool {
    const LEAST_LEN: usize = 1 << 16;
    if shape.iter().product::<usize>() < LEAST_LEN {
        return false;
    }
    let Slabs { rows, width, .. } = Slabs::new(shape, kept);
    rows >= 8 * PIECE_ROWS && (8..=1024).contains(&width)
}

/// `x` is plain float32. Both results are plain float64, of a shape that broadcasts to its own.
pub fn measure(means: View, variances: View, x: View) {
    let pieces = Pieces::new(x, means, PIECE_ROWS);
    let (width, x) = (pieces.slabs.width, x.as_slice::<f32>());
    let mut partials = room::filled(0.0, pieces.count() * 3 * width);
    parallel_chunks(&mut partials, 3 * width, pieces.cost(), |piece, sums| {
        let [data, _] = pieces.locate(piece);
        measure_piece(sums, &x[data]);
    });
    // The piece's share of each mean, where its columns lie, and its three vectors.
    let count = (x.len() / means.len()) as f64;
    let parts = || {
        partials.chunks(3 * width).enumerate().map(|(piece, sums)| {
            let [data, own] = pieces.locate(piece);
            (
                (data.len() / width) as f64 / count,
                own,
                [0, 1, 2].map(|i| &sums[i * width..][..width]),
            )
        })
    };
    means.with_slice_mut(|means: &mut [f64]| {
        means.fill(0.0);
        for (share, own, [centres, drifts, _]) in parts() {
            for ((mean, &centre), &drift) in means[own].iter_mut().zip(centres).zip(drifts) {
                // The distances from an infinite centre are not numbers.
                let drift = if centre.is_finite() { drift } else { 0.0 };
                *mean += share * (f64::from(centre) + f64::from(drift));
            }
        }
        variances.with_slice_mut(|variances: &mut [f64]| {
            variances.fill(0.0);
            for (share, own, [centres, drifts, squares]) in parts() {
                for (i, (variance, mean)) in
                    variances[own.clone()].iter_mut().zip(&means[own]).enumerate()
                {
                    let apart = f64::from(centres[i]) - mean;
                    *variance += share
                        * (f64::from(squares[i]) + apart * (2.0 * f64::from(drifts[i]) + apart));
                }
            }
            variances
                .iter_mut()
                .filter(|variance| **variance < 0.0)
                .for_each(|variance| *variance = 0.0);
        })
    })
}

vectorized! {
    /// The thirds of `sums` come as zeros. They get each column's rounded mean, the mean distance from
    /// that, and the mean of the squares of those distances.
    fn measure_piece<V>(sums: &mut [f32], x: &[f32]) {
        let width = sums.len() / 3;
        let count = (x.len() / width) as f32;
        let (centres, rest) = sums.split_at_mut(width);
        let (drifts, squares) = rest.split_at_mut(width);
        // In the order of memory, which is the only one that the processor fetches ahead well.
        for row in x.chunks_exact(width) {
            for at in (0..width).step_by(V::LANES) {
                (V::read(&centres[at..]) + V::read(&row[at..])).write(&mut centres[at..]);
            }
        }
        centres.iter_mut().for_each(|centre| *centre /= count);
        // Lanes past the end of a row see the next row, and are not stored.
        for rows in x.chunks(8 * width) {
            for column in (0..width).step_by(V::LANES) {
                let (centre, mut drift, mut square, mut at) = (V::read(&centres[column..]), V::zero(), V::zero(), column);
                while at < rows.len() {
                    let distance = V::read(&rows[at..]) - centre;
                    (drift, square, at) = (drift + distance, distance.mul_add(distance, square), at + width);
                }
                (V::read(&drifts[column..]) + drift).write(&mut drifts[column..]);
                (V::read(&squares[column..]) + square).write(&mut squares[column..]);
            }
        }
        drifts.iter_mut().chain(squares).for_each(|sum| *sum /= count);
    }
}
