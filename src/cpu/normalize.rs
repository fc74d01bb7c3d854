//! The passes over the data that normalisation layers make. No view is empty, and each is plain
//! unless a function allows otherwise.

use super::View;
use super::binary::Arithmetic;
use super::gemm::{Epilogue, Finisher};
use super::reduce::fold::Fold;
use super::simd::{Vector, vectorized};
use super::slabs::{PIECE, Slabs};
use super::view::Ptr;
use crate::base::{DType, Element};
use crate::engine::{parallel_chunks, parallel_ranges};
use std::ops::Range;

/// Some rows of one slab.
struct Piece<'a, T> {
    out: Ptr<T>,
    x: Ptr<T>,
    rows: usize,
    /// The centre, scale and shift of each column.
    coefficients: [&'a [T]; 3],
    floor: T,
}

/// `(x - centre) * scale + shift`, but at least `floor`. The three coefficients have one shape,
/// which broadcasts to that of `x`. Everything is float32 or float64. `out` may be `x` itself.
pub fn rescale(out: View, x: View, coefficients: [View; 3], floor: f64) {
    match x.dtype() {
        DType::F32 => rescale_with(rescale_f32, out, x, coefficients, floor),
        _ => rescale_with(rescale_f64, out, x, coefficients, floor),
    }
}

fn rescale_with<T: Element>(
    kernel: unsafe fn(Piece<T>),
    out: View,
    x: View,
    coefficients: [View; 3],
    floor: f64,
) {
    let Slabs { starts, rows, width } = Slabs::new(x.shape(), coefficients[0].shape());
    assert!(out.shape() == x.shape() && out.layout().is_plain() && x.layout().is_plain());
    let coefficients = coefficients.map(|view| view.as_slice::<T>());
    let piece_rows = PIECE.div_ceil(width).min(rows);
    let pieces = rows.div_ceil(piece_rows);
    let (out, x) = (out.ptr_mut::<T>(), x.ptr::<T>());
    parallel_ranges(starts.len() * pieces, piece_rows * width, &|jobs| {
        for job in jobs {
            let (slab, row) = (job / pieces, job % pieces * piece_rows);
            let (at, start) = (slab * rows + row, starts.position(slab));
            let piece = Piece {
                out: out.at(at * width),
                x: x.at(at * width),
                rows: piece_rows.min(rows - row),
                coefficients: coefficients.map(|all| &all[start..start + width]),
                floor: T::from_f64(floor),
            };
            // SAFETY: the rows lie inside the views that were checked, and each is in one job.
            unsafe { kernel(piece) };
        }
    });
}

#[inline(always)]
fn rescale_lanes<V: Vector>(x: V, [centre, scale, shift]: [V; 3], floor: V) -> V {
    floor.max((x - centre).mul_add(scale, shift))
}

vectorized! {
    /// # Safety
    /// The piece must lie inside both views, and be this thread's alone.
    unsafe fn rescale_f32<V>(piece: Piece<f32>) {
        let Piece { out, x, rows, coefficients: [centre, scale, shift], floor } = piece;
        let (width, floor) = (centre.len(), V::splat(floor));
        // SAFETY: the piece has `rows * width` elements in both views, and is this job's alone.
        // There are `width` of each coefficient.
        unsafe {
            if width == 1 {
                let coefficients = [V::splat(centre[0]), V::splat(scale[0]), V::splat(shift[0])];
                let mut at = 0;
                while at < rows {
                    let value = V::load_up_to(x.at(at).get(), rows - at);
                    let result = rescale_lanes(value, coefficients, floor);
                    result.store_up_to(out.at(at).get(), rows - at);
                    at += V::LANES;
                }
                return;
            }
            for row in 0..rows {
                let (out, x, mut at) = (out.at(row * width), x.at(row * width), 0);
                while at < width {
                    let left = width - at;
                    let coefficients = [
                        V::load_up_to(centre.as_ptr().add(at), left),
                        V::load_up_to(scale.as_ptr().add(at), left),
                        V::load_up_to(shift.as_ptr().add(at), left),
                    ];
                    let value = V::load_up_to(x.at(at).get(), left);
                    rescale_lanes(value, coefficients, floor).store_up_to(out.at(at).get(), left);
                    at += V::LANES;
                }
            }
        }
    }
}

/// # Safety
/// The piece must lie inside both views, and be this thread's alone.
unsafe fn rescale_f64(piece: Piece<f64>) {
    let Piece { out, x, rows, coefficients: [centre, scale, shift], floor } = piece;
    for (row, column) in
        (0..rows).flat_map(|row| (0..centre.len()).map(move |column| (row, column)))
    {
        let (out, x) = (out.at(row * centre.len() + column), x.at(row * centre.len() + column));
        // SAFETY: the element is part of the piece in both views, and is this job's alone.
        unsafe {
            let value = (*x.get() - centre[column]) * scale[column] + shift[column];
            *out.get() = if value < floor { floor } else { value };
        }
    }
}

/// `rescale` by vectors along the last axis, and then the epilogue. Both views are float32, and their
/// rows may be spaced.
pub fn rescale_pixels(out: View, x: View, coefficients: [View; 3], epilogue: Epilogue) {
    let coefficients = coefficients.map(|view| view.as_slice::<f32>());
    let width = coefficients[0].len();
    assert!(out.shape() == x.shape() && x.shape().last() == Some(&width));
    assert!(coefficients.iter().all(|vector| vector.len() == width) && epilogue.fits(out, width));
    let [stride, x_stride] =
        [out, x].map(|view| view.layout().row_stride().expect("the rows are evenly spaced"));
    let (pixels, piece_rows) = (x.len() / width, PIECE.div_ceil(width));
    let (out, x) = (out.ptr_mut::<f32>(), x.ptr::<f32>());
    let finisher = epilogue.for_output(out, stride);
    parallel_ranges(pixels.div_ceil(piece_rows), piece_rows * width, &|pieces| {
        for row in pieces.map(|piece| piece * piece_rows) {
            let (out, rows) = (out.at(row * stride), piece_rows.min(pixels - row));
            // SAFETY: the rows lie inside the views that were checked, and each is in one job.
            unsafe {
                rescale_rows(out, (x.at(row * x_stride), x_stride), rows, coefficients, &finisher);
                finisher.complete(out, rows, width);
            }
        }
    });
}

vectorized! {
    /// # Safety
    /// So many rows must lie inside both views, and be this thread's alone.
    unsafe fn rescale_rows<V>(out: Ptr<f32>, x: (Ptr<f32>, usize), rows: usize, coefficients: [&[f32]; 3], finisher: &Finisher) {
        let ((x, x_stride), [centre, scale, shift], finisher) = (x, coefficients, *finisher);
        let (width, whole) = (centre.len(), centre.len() - centre.len() % (4 * V::LANES));
        for row in 0..rows {
            let (out, x) = (out.at(row * finisher.pixel_stride), x.at(row * x_stride));
            macro_rules! rescaled {
                ($at:expr, $count:expr) => {{
                    let centre = V::load_up_to(centre.as_ptr().add($at), $count);
                    let (scale, shift) = (V::load_up_to(scale.as_ptr().add($at), $count), V::load_up_to(shift.as_ptr().add($at), $count));
                    (V::load_up_to(x.at($at).get(), $count) - centre).mul_add(scale, shift)
                }};
            }
            // SAFETY: by the contract above. There are `width` of each coefficient.
            unsafe {
                for at in (0..whole).step_by(4 * V::LANES) {
                    let mut results = [V::zero(); 4];
                    for (i, result) in results.iter_mut().enumerate() {
                        *result = rescaled!(at + i * V::LANES, V::LANES);
                    }
                    finisher.store_row(results, out.at(at).get(), at);
                }
                for at in (whole..width).step_by(V::LANES) {
                    finisher.store([rescaled!(at, width - at)], [out.at(at).get()], 1, at, width - at);
                }
            }
        }
    }
}

/// Standardises each row of `x`, then applies `gamma` and `beta`, which have a row's length.
/// `statistics` gets each row's mean and `sqrt(variance + epsilon)`. Everything is float32.
pub fn standardize_rows(out: View, statistics: View, x: View, affine: [View; 2], epsilon: f32) {
    let [gamma, beta] = affine.map(|view| view.as_slice::<f32>());
    let (x, width) = (x.as_slice::<f32>(), gamma.len());
    assert!(out.len() == x.len() && out.layout().is_plain() && beta.len() == width);
    let (out, rows) = (out.ptr_mut::<f32>(), PIECE.div_ceil(width));
    statistics.with_slice_mut(|statistics: &mut [f32]| {
        parallel_chunks(statistics, 2 * rows, 2 * rows * width, |job, statistics| {
            let (start, len) = (job * rows * width, statistics.len() / 2 * width);
            let x = &x[start..start + len];
            // SAFETY: `out` is as long as `x`, and these rows are this job's alone.
            let out = unsafe { out.at(start).slice_mut(len) };
            standardize_rows_f32(out, statistics, x, gamma, beta, epsilon);
        })
    });
}

vectorized! {
    fn standardize_rows_f32<V>(
        out: &mut [f32],
        statistics: &mut [f32],
        x: &[f32],
        gamma: &[f32],
        beta: &[f32],
        epsilon: f32,
    ) {
        let width = gamma.len();
        let share = 1.0 / width as f64;
        let rows = out.chunks_exact_mut(width).zip(x.chunks_exact(width));
        for ((out, x), statistics) in rows.zip(statistics.chunks_exact_mut(2)) {
            let mean = (Fold::Sum.row::<V>(x, 0.0) * share) as f32;
            let variance = (Fold::SumOfSquares.row::<V>(x, mean) * share) as f32;
            let deviation = (variance + epsilon).sqrt();
            (statistics[0], statistics[1]) = (mean, deviation);
            let (mean, scale) = (V::splat(mean), V::splat(1.0 / deviation));
            let mut outs = out.chunks_exact_mut(V::LANES);
            let affine = gamma.chunks_exact(V::LANES).zip(beta.chunks_exact(V::LANES));
            for ((out, x), (gamma, beta)) in (&mut outs).zip(x.chunks_exact(V::LANES)).zip(affine) {
                ((V::read(x) - mean) * scale).mul_add(V::read(gamma), V::read(beta)).write(out);
            }
            let tail = outs.into_remainder();
            if !tail.is_empty() {
                let at = width - tail.len();
                let standard = (V::read(&x[at..]) - mean) * scale;
                standard.mul_add(V::read(&gamma[at..]), V::read(&beta[at..])).write(tail);
            }
        }
    }
}

/// Local response normalisation. An element's energy is `bias + weight * s`, where `s` is the sum
/// of the squares within `reach` channels of it.
#[derive(Clone, Copy)]
pub struct LocalResponse {
    pub reach: usize,
    pub weight: f64,
    pub bias: f64,
    /// The result is `x / energy^exponent`, or with `None` the energy itself.
    pub exponent: Option<f64>,
}

/// Both views are float32 or float64, and `outer x channels x inner`.
pub fn local_response(response: LocalResponse, out: View, x: View) {
    fn run<T: Element>(
        kernel: fn(LocalResponse, &mut [T], &[T], Range<usize>, usize),
        response: LocalResponse,
        out: View,
        x: View,
    ) {
        let (channels, inner) = (x.shape()[1], x.shape()[2]);
        let response = LocalResponse { reach: response.reach.min(channels - 1), ..response };
        let (slab_len, x) = (channels * inner, x.as_slice::<T>());
        out.with_slice_mut(|out: &mut [T]| {
            parallel_chunks(out, PIECE, PIECE * (8 + response.reach), |job, mut out| {
                let mut start = job * PIECE;
                while !out.is_empty() {
                    let first = start % slab_len;
                    let (part, rest) = out.split_at_mut(out.len().min(slab_len - first));
                    let (slab, len) = (&x[start - first..][..slab_len], part.len());
                    kernel(response, part, slab, first..first + len, inner);
                    (out, start) = (rest, start + len);
                }
            })
        });
    }
    match x.dtype() {
        DType::F32 => run(respond_f32, response, out, x),
        _ => run(
            |r, out, slab, part, inner| respond(r, out, slab, part, inner, f64::sqrt),
            response,
            out,
            x,
        ),
    }
}

vectorized! {
    fn respond_f32<V>(
        response: LocalResponse,
        out: &mut [f32],
        slab: &[f32],
        part: Range<usize>,
        inner: usize,
    ) {
        // With the usual exponent, whole vectors with all their neighbours take one pass.
        let margin = response.reach * inner;
        let start = part.start.max(margin).min(part.end);
        let whole = part.end.min(slab.len().saturating_sub(margin)).saturating_sub(start) / V::LANES * V::LANES;
        if response.exponent != Some(0.75) || whole < 32 * V::LANES {
            return respond(response, out, slab, part, inner, f32::sqrt);
        }
        let (before, rest) = out.split_at_mut(start - part.start);
        let (middle, after) = rest.split_at_mut(whole);
        respond(response, before, slab, part.start..start, inner, f32::sqrt);
        for (out, at) in middle.chunks_exact_mut(V::LANES).zip((start..).step_by(V::LANES)) {
            // SAFETY: the vector lies at least `margin` inside the slab.
            let [energy, x] = unsafe {
                let (mut energy, own) = (V::splat(response.bias as f32), slab.as_ptr().add(at));
                for neighbour in 0..2 * response.reach + 1 {
                    let x = V::load(own.sub(margin).add(neighbour * inner));
                    energy = energy + x * x * V::splat(response.weight as f32);
                }
                [energy, V::load(own)]
            };
            let root = energy.sqrt();
            (x / (root * root.sqrt())).write(out);
        }
        respond(response, after, slab, start + whole..part.end, inner, f32::sqrt);
    }
}

/// Writes the results for `part` of a slab. In any layout, neighbouring channels lie `inner` apart.
#[inline(always)]
fn respond<T: Arithmetic>(
    response: LocalResponse,
    out: &mut [T],
    slab: &[T],
    part: Range<usize>,
    inner: usize,
    sqrt: impl Fn(T) -> T,
) {
    let (weight, reach) = (T::from_f64(response.weight), response.reach as isize);
    out.fill(T::from_f64(response.bias));
    for neighbour in -reach..=reach {
        let first = part.start as isize + neighbour * inner as isize;
        let skipped = (-first).max(0) as usize;
        let (Some(out), Some(others)) = (out.get_mut(skipped..), slab.get(first.max(0) as usize..))
        else {
            continue;
        };
        for (energy, &x) in out.iter_mut().zip(others) {
            *energy = energy.plus(x.times(x).times(weight));
        }
    }
    let pairs = out.iter_mut().zip(&slab[part]);
    match response.exponent {
        // Nearly every network has this exponent, and square roots vectorise.
        Some(0.75) => {
            for (out, x) in pairs {
                let root = sqrt(*out);
                *out = x.over(root.times(sqrt(root)));
            }
        }
        Some(exponent) => {
            pairs.for_each(|(out, x)| *out = x.over(out.power(T::from_f64(exponent))))
        }
        None => {}
    }
}
