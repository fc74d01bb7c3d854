//! The kernels that compute some filters of one band.

use crate::cpu::simd::{Vector, opaque, prefetch, vectorized};
use crate::cpu::view::Ptr;

/// What one set of filters makes of one band.
pub(super) struct Band<'a> {
    pub copy: &'a [f32],
    pub distances: &'a [usize],
    /// For each vector of outputs, the corner of its window in the copy, and its place in `out`.
    pub vectors: &'a [(usize, isize)],
    pub weights: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub out: Ptr<f32>,
    pub plane_stride: isize,
    pub rows: usize,
}

/// # Safety
/// The windows must lie in the copy, and the outputs be valid and this thread's alone.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn convolve_band<V: Vector, const FILTERS: usize, const VECTORS: usize>(band: &Band) {
    let weights = &band.weights.as_chunks::<FILTERS>().0[..band.distances.len()];
    for tile in band.vectors.chunks(VECTORS) {
        let (mut windows, mut places) = ([band.copy.as_ptr(); VECTORS], [band.out; VECTORS]);
        for v in 0..VECTORS {
            // Vectors past the end repeat the last, and store its results again.
            let (window, place) = tile[v.min(tile.len() - 1)];
            (windows[v], places[v]) = (windows[v].wrapping_add(window), band.out.offset(place));
        }
        let mut sums = [[V::zero(); VECTORS]; FILTERS];
        for f in 0..FILTERS {
            let plane = places[0].offset(f as isize * band.plane_stride);
            for line in 0..(VECTORS * V::LANES).div_ceil(16) {
                prefetch(plane.at(16 * line + 64).get());
            }
        }
        macro_rules! step {
            ($weights:expr, $distance:expr) => {{
                let mut inputs = [V::zero(); VECTORS];
                for v in 0..VECTORS {
                    // SAFETY: by the contract above.
                    inputs[v] = unsafe { V::load(windows[v].add($distance)) };
                }
                for f in 0..FILTERS {
                    for v in 0..VECTORS {
                        sums[f][v] = sums[f][v].add_multiple(inputs[v], $weights[f]);
                    }
                }
            }};
        }
        let unrolled = if V::IS_NATIVE { weights.len() / 4 * 4 } else { 0 };
        let in_fours =
            weights[..unrolled].as_chunks::<4>().0.iter().zip(band.distances.as_chunks::<4>().0);
        for (weights, distances) in in_fours {
            step!(weights[0], distances[0]);
            step!(weights[1], distances[1]);
            step!(weights[2], distances[2]);
            step!(weights[3], distances[3]);
        }
        for (weights, &distance) in weights[unrolled..].iter().zip(&band.distances[unrolled..]) {
            step!(weights, distance);
        }
        for f in 0..FILTERS {
            let bias = V::splat(band.bias.map_or(0.0, |bias| bias[f]));
            for v in 0..VECTORS {
                let place = places[v].offset(f as isize * band.plane_stride);
                // SAFETY: by the contract above.
                unsafe { (sums[f][v] + bias).store(place.get()) };
            }
        }
    }
}

macro_rules! kernels {
    ($($name:ident: $filters:literal x $vectors:expr),*) => {$(
        vectorized! {
            /// # Safety
            /// As for `convolve_band`.
            pub(super) unsafe fn $name<V>(band: &Band) {
                // SAFETY: by the contract above.
                unsafe { convolve_band::<V, $filters, $vectors>(band) }
            }
        }
    )*};
}

kernels!(one_filter: 1 x 8, two_filters: 2 x 4, three_filters: 3 x 3, four_filters: 4 x 2, five_filters: 5 x 2, six_filters: 6 x 2);

/// The rows that `convolve_columns` takes at once.
pub(super) const TALL: usize = 8;

/// One filter would load an input for each multiplication. So this keeps a column of its kernel in
/// registers, and uses each input for several rows. Its sums are those of `one_filter`.
///
/// # Safety
/// As for `convolve_band`. The band has `TALL` rows or more, and the kernel is `HEIGHT` rows that
/// touch, and moves down by one.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
unsafe fn convolve_columns<V: Vector, const HEIGHT: usize>(band: &Band) {
    let (per_row, bias) =
        (band.vectors.len() / band.rows, V::splat(band.bias.map_or(0.0, |bias| bias[0])));
    let (row_len, out_row_stride) = band.vectors[per_row];
    // The last rows overlap those before them.
    for y in (0..band.rows).step_by(TALL).map(|y| y.min(band.rows - TALL)) {
        for &(window, place) in &band.vectors[y * per_row..][..per_row] {
            let mut sums = [V::zero(); TALL];
            for (taps, distances) in band
                .weights
                .as_chunks::<HEIGHT>()
                .0
                .iter()
                .zip(band.distances.as_chunks::<HEIGHT>().0)
            {
                let mut weights = [V::zero(); HEIGHT];
                for tap in 0..HEIGHT {
                    weights[tap] = V::splat(taps[tap]);
                }
                let mut line = Ptr(band.copy.as_ptr().cast_mut()).at(window + distances[0]);
                macro_rules! rows {
                    ($($row:literal)*) => {$(
                        if $row + 1 < TALL + HEIGHT {
                            // SAFETY: by the contract above.
                            let input = unsafe { V::load(line.get()) };
                            for y in 0..TALL {
                                if let Some(&weight) = weights.get(usize::wrapping_sub($row, y)) {
                                    sums[y] = weight.mul_add(input, sums[y]);
                                }
                            }
                            line = opaque(line.at(row_len));
                        }
                    )*};
                }
                rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13);
                let _ = line;
            }
            for y in 0..TALL {
                let place = band.out.offset(place + y as isize * out_row_stride);
                prefetch(place.offset(TALL as isize * out_row_stride).get());
                // SAFETY: by the contract above.
                unsafe { (sums[y] + bias).store(place.get()) };
            }
        }
    }
}

macro_rules! column_kernels {
    ($($name:ident: $height:literal),*) => {$(
        vectorized! {
            /// # Safety
            /// As for `convolve_columns`.
            pub(super) unsafe fn $name<V>(band: &Band) {
                // SAFETY: by the contract above.
                unsafe { convolve_columns::<V, $height>(band) }
            }
        }
    )*};
}

column_kernels!(columns_of_3: 3, columns_of_5: 5, columns_of_7: 7);
