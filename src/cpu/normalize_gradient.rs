//! The backward passes of normalisation layers. All views are plain, not empty, and of one compute
//! type.

use super::View;
use super::simd::MAX_LANES;
use super::simd::lanes::{Lanes, in_lanes, with_real};
use super::slabs::{PIECE_ROWS, Pieces};
use crate::base::Element;
use crate::base::room;
use crate::engine::{parallel_chunks, parallel_ranges};

/// A head counts only where `(x - centre) * scale + shift` lies in a range, as after a ReLU.
#[derive(Clone, Copy)]
pub struct Gate<V> {
    /// Both are like the centre.
    pub scale: V,
    pub shift: V,
    pub above: f32,
    pub at_most: f32,
}

impl<V> Gate<V> {
    #[inline(always)]
    pub fn map<'a, W>(&'a self, change: impl Fn(&'a V) -> W) -> Gate<W> {
        let Self { above, at_most, .. } = *self;
        Gate { scale: change(&self.scale), shift: change(&self.shift), above, at_most }
    }
}

/// The numbers of a gate for one vector of columns.
type GateLanes<L> = Option<[L; 4]>;

/// From `column` on, of `width` in all. A single column serves every lane.
#[inline(always)]
fn gate_lanes<T: Copy, L: Lanes<T>>(
    gate: &Option<Gate<&[T]>>,
    width: usize,
    column: usize,
) -> GateLanes<L> {
    let Gate { scale, shift, above, at_most } = (*gate)?;
    let (scale, shift) = match width {
        1 => (L::splat(scale[0]), L::splat(shift[0])),
        _ => (L::read(&scale[column..width]), L::read(&shift[column..width])),
    };
    Some([scale, shift, L::of(above.into()), L::of(at_most.into())])
}

/// It rounds as the forward pass does, and so lets the same elements through.
#[inline(always)]
fn gated<T, L: Lanes<T>>(head: L, distance: L, gate: GateLanes<L>) -> L {
    let Some([scale, shift, above, at_most]) = gate else { return head };
    let (result, zero) = (distance.mul_add(scale, shift), L::of(0.0));
    above.if_less(result, at_most.if_less(result, zero, head), zero)
}

/// Writes the sums of `head`, of `head * (x - centre)` and of `x - centre` to the float64 `totals`.
/// Each third has the shape of `centre`, which broadcasts to that of the data.
pub fn three_sums(totals: View, head: View, x: View, centre: View, gate: Option<Gate<View>>) {
    let pieces = Pieces::new(x, centre, PIECE_ROWS);
    let (width, third) = (pieces.slabs.width, centre.len());
    with_real!(x.dtype(), T => {
        let [head, x, centre] = [head, x, centre].map(|view| view.as_slice::<T>());
        let gate = gate.as_ref().map(|gate| gate.map(|view| view.as_slice::<T>()));
        let mut partials = room::filled(0.0, pieces.count() * 3 * width);
        parallel_chunks(&mut partials, 3 * width, pieces.cost(), |piece, sums| {
            let [data, own] = pieces.locate(piece);
            let gate = gate.as_ref().map(|gate| gate.map(|all| &all[own.clone()]));
            sum_piece(sums, &head[data.clone()], &x[data], &centre[own], gate);
        });
        totals.with_slice_mut(|totals: &mut [f64]| {
            totals.fill(0.0);
            for (piece, sums) in partials.chunks(3 * width).enumerate() {
                let [_, own] = pieces.locate(piece);
                for (totals, sums) in totals.chunks_mut(third).zip(sums.chunks(width)) {
                    let pairs = totals[own.clone()].iter_mut().zip(sums);
                    pairs.for_each(|(total, sum)| *total += sum.to_f64());
                }
            }
        })
    })
}

in_lanes! {
    fn sum_piece<T, L>(sums: &mut [T], head: &[T], x: &[T], centre: &[T], gate: Option<Gate<&[T]>>) {
        let width = centre.len();
        let (sums, rest) = sums.split_at_mut(width);
        let (products, rest) = rest.split_at_mut(width);
        let drifts = &mut rest[..width];
        if width == 1 {
            let (centre, ones) = (L::splat(centre[0]), [T::from_f64(1.0); MAX_LANES]);
            let ([mut sum, mut product, mut drift], gate) = ([L::of(0.0); 3], gate_lanes(&gate, 1, 0));
            for at in L::starts(x.len()) {
                let distance = L::read(&x[at..]) - centre;
                let head = gated(L::read(&head[at..]), distance, gate);
                let is_inside = L::read(&ones[..L::COUNT.min(x.len() - at)]);
                (sum, product) = (sum + head, head.mul_add(distance, product));
                drift = is_inside.mul_add(distance, drift);
            }
            (sums[0], products[0]) = (T::from_f64(sum.total()), T::from_f64(product.total()));
            drifts[0] = T::from_f64(drift.total());
            return;
        }
        for (head, x) in head.chunks_exact(width).zip(x.chunks_exact(width)) {
            for at in L::starts(width) {
                let distance = L::read(&x[at..]) - L::read(&centre[at..]);
                let head = gated(L::read(&head[at..]), distance, gate_lanes(&gate, width, at));
                head.add_to(&mut sums[at..]);
                (head * distance).add_to(&mut products[at..]);
                distance.add_to(&mut drifts[at..]);
            }
        }
    }
}

/// `(head - offset - (x - centre) * slope) * scale`, with the coefficients in the order centre,
/// slope, offset, scale. They have one shape, which broadcasts to that of the data.
pub fn project(out: View, head: View, x: View, coefficients: [View; 4], gate: Option<Gate<View>>) {
    assert!(out.len() == x.len() && out.dtype() == x.dtype() && out.layout().is_plain());
    let pieces = Pieces::new(x, coefficients[0], 1);
    with_real!(x.dtype(), T => {
        let (out, head, x) = (out.ptr_mut::<T>(), head.as_slice::<T>(), x.as_slice::<T>());
        let coefficients = coefficients.map(|view| view.as_slice::<T>());
        let gate = gate.as_ref().map(|gate| gate.map(|view| view.as_slice::<T>()));
        parallel_ranges(pieces.count(), pieces.cost(), &|range| {
            for [data, own] in range.map(|piece| pieces.locate(piece)) {
                let (head, x) = (&head[data.clone()], &x[data.clone()]);
                // SAFETY: `out` is as long as `x`, and this piece is one job's alone.
                let out = unsafe { out.at(data.start).slice_mut(x.len()) };
                let gate = gate.as_ref().map(|gate| gate.map(|all| &all[own.clone()]));
                project_piece(out, head, x, coefficients.map(|all| &all[own.clone()]), gate);
            }
        })
    })
}

in_lanes! {
    fn project_piece<T, L>(out: &mut [T], head: &[T], x: &[T], coefficients: [&[T]; 4], gate: Option<Gate<&[T]>>) {
        let [centre, slope, offset, scale] = coefficients;
        let width = centre.len();
        if width == 1 {
            let (centre, slope) = (L::splat(centre[0]), L::splat(slope[0]));
            let (offset, scale, gate) = (L::splat(offset[0]), L::splat(scale[0]), gate_lanes(&gate, 1, 0));
            for at in L::starts(out.len()) {
                let distance = L::read(&x[at..]) - centre;
                let head = gated(L::read(&head[at..]), distance, gate);
                ((head - distance.mul_add(slope, offset)) * scale).write(&mut out[at..]);
            }
            return;
        }
        let (slope, offset, scale) = (&slope[..width], &offset[..width], &scale[..width]);
        let rows = head.chunks_exact(width).zip(x.chunks_exact(width));
        for (out, (head, x)) in out.chunks_exact_mut(width).zip(rows) {
            for at in L::starts(width) {
                let distance = L::read(&x[at..]) - L::read(&centre[at..]);
                let head = gated(L::read(&head[at..]), distance, gate_lanes(&gate, width, at));
                let trend = distance.mul_add(L::read(&slope[at..]), L::read(&offset[at..]));
                ((head - trend) * L::read(&scale[at..])).write(&mut out[at..]);
            }
        }
    }
}

/// The number of sets of partial sums that `standardized_rows` makes for so many rows.
pub fn row_pieces(rows: usize) -> usize {
    rows.div_ceil(PIECE_ROWS)
}

/// The gradient of `normalize::standardize_rows`, given each row's mean and deviation. `partials`
/// is `row_pieces x 2 x width`, and adds up to the gradients of gamma and beta.
pub fn standardized_rows(out: View, partials: View, [head, x, gamma, mean, deviation]: [View; 5]) {
    assert!(out.len() == x.len() && out.dtype() == x.dtype() && out.layout().is_plain());
    let width = gamma.len();
    with_real!(x.dtype(), T => partials.with_slice_mut(|partials: &mut [T]| {
        let [head, x, gamma, mean, deviation] =
            [head, x, gamma, mean, deviation].map(|view| view.as_slice::<T>());
        let out = out.ptr_mut::<T>();
        parallel_chunks(partials, 2 * width, 2 * PIECE_ROWS * width, |piece, sums| {
            let rows = piece * PIECE_ROWS..mean.len().min((piece + 1) * PIECE_ROWS);
            let data = rows.start * width..rows.end * width;
            let (head, x) = (&head[data.clone()], &x[data.clone()]);
            // SAFETY: `out` is as long as `x`, and these rows are one job's alone.
            let out = unsafe { out.at(data.start).slice_mut(x.len()) };
            row_piece(out, sums, [head, x, gamma, &mean[rows.clone()], &deviation[rows]]);
        })
    }))
}

in_lanes! {
    fn row_piece<T, L>(out: &mut [T], sums: &mut [T], inputs: [&[T]; 5]) {
        let [head, x, gamma, means, deviations] = inputs;
        let width = gamma.len();
        sums.fill(T::default());
        let (of_gamma, of_beta) = sums.split_at_mut(width);
        for (row, out) in out.chunks_exact_mut(width).enumerate() {
            let (head, x) = (&head[row * width..][..width], &x[row * width..][..width]);
            let (mean, scale) = (L::splat(means[row]), L::of(1.0 / deviations[row].to_f64()));
            let (mut sum, mut product) = (L::of(0.0), L::of(0.0));
            for at in L::starts(width) {
                let (head, standard) = (L::read(&head[at..]), (L::read(&x[at..]) - mean) * scale);
                (head * standard).add_to(&mut of_gamma[at..]);
                head.add_to(&mut of_beta[at..]);
                let scaled = head * L::read(&gamma[at..]);
                (sum, product) = (sum + scaled, scaled.mul_add(standard, product));
            }
            let offset = L::of(sum.total() / width as f64);
            let slope = L::of(product.total() / width as f64) * scale;
            for at in L::starts(width) {
                let trend = (L::read(&x[at..]) - mean).mul_add(slope, offset);
                let scaled = L::read(&head[at..]) * L::read(&gamma[at..]);
                ((scaled - trend) * scale).write(&mut out[at..]);
            }
        }
    }
}
