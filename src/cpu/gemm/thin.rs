//! Products with so few rows or columns that packing would cost more than they do.

use super::is_contiguous_along;
use crate::base::math::{LONG_SUM, SUM_STRETCH};
use crate::cpu::View;
use crate::cpu::reduce::fold::Fold;
use crate::cpu::simd::{MAX_LANES, prefetch, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{parallel_ranges, threads_at_hand};

/// The product of `[batch, M, K]` and the transpose of `[batch, N, K]`, each contiguous along `K`.
pub fn multiply_rows(out: View, a: View, b: View) {
    let (&[batches, rows, columns], depth) = (out.shape(), a.shape()[2]) else {
        panic!("not a batch of matrices")
    };
    assert!(a.shape() == [batches, rows, depth] && b.shape() == [batches, columns, depth]);
    assert!(is_contiguous_along(a, 2) && is_contiguous_along(b, 2));
    let (c, a_start, b_start) = (out.ptr_mut::<f32>(), a.ptr::<f32>(), b.ptr::<f32>());
    let [out, a, b] = [out, a, b].map(|view| [0, 1, 2].map(|axis| view.layout().strides[axis]));
    let place = |strides: [isize; 3], batch: usize, row: usize| {
        batch as isize * strides[0] + row as isize * strides[1]
    };
    // A few lines of the long side go together, and pass every line of the short side.
    let is_wide = rows < columns;
    let (long_len, short_len) = (rows.max(columns), rows.min(columns));
    if depth <= SHORT_DEPTH && long_len >= MAX_LANES {
        let [out, long, short] = match is_wide {
            true => [[out[0], out[2], out[1]], b, a],
            false => [out, a, b],
        };
        let (long_start, short_start) =
            if is_wide { (b_start, a_start) } else { (a_start, b_start) };
        let parts = long_len.div_ceil(SHORT_LINES);
        return parallel_ranges(
            batches * parts,
            long_len.min(SHORT_LINES) * short_len * (depth / 4 + 1),
            &|items| {
                for (batch, first) in items.map(|item| (item / parts, item % parts * SHORT_LINES)) {
                    for other in 0..short_len {
                        let sums = c.offset(place(out, batch, first) + other as isize * out[2]);
                        let lines = long_start.offset(place(long, batch, first));
                        // SAFETY: the lines lie inside their views, and these sums are the item's alone.
                        unsafe {
                            let one = short_start.offset(place(short, batch, other)).slice(depth);
                            many_dots(
                                (sums, out[1]),
                                one,
                                (lines, long[1]),
                                SHORT_LINES.min(long_len - first),
                            );
                        }
                    }
                }
            },
        );
    }
    let groups = long_len.div_ceil(LINES);
    parallel_ranges(batches * groups, LINES * short_len * (depth / 2 + 8), &|items| {
        let mut next = (items.start / groups, items.start % groups);
        for _ in items {
            let (batch, first) = next;
            next = if first + 1 == groups { (batch + 1, 0) } else { (batch, first + 1) };
            // They lie far apart, so that memory is read in a few long runs. Those past the end repeat
            // the first.
            let line = |i: usize| {
                Some(first + i * groups).filter(|&line| line < long_len).unwrap_or(first)
            };
            let lines: [_; LINES] = std::array::from_fn(line);
            // SAFETY: the lines lie inside their views.
            let (row, column) = unsafe {
                (
                    |at| a_start.offset(place(a, batch, at)).slice(depth),
                    |at| b_start.offset(place(b, batch, at)).slice(depth),
                )
            };
            for other in 0..short_len {
                let sums = if is_wide {
                    dots(row(other), lines.map(column))
                } else {
                    dots(column(other), lines.map(row))
                };
                for (line, sum) in lines.into_iter().zip(sums) {
                    let (row, column) = if is_wide { (other, line) } else { (line, other) };
                    let to = c.offset(place(out, batch, row) + column as isize * out[2]);
                    // SAFETY: it lies inside the output, and its line is this thread's alone.
                    unsafe { to.get().write(sum) };
                }
            }
        }
    });
}

/// Up to this depth, adding up the lanes of each sum would take longer than the products.
const SHORT_DEPTH: usize = 64;
/// So many such lines stay in the cache.
const SHORT_LINES: usize = 128;

vectorized! {
    /// Multiplies so many lines by `one`. Each pointer comes with the distance to the next.
    ///
    /// # Safety
    /// The sums must exist and be this thread's alone, and the lines be as long as `one`.
    unsafe fn many_dots<V>(sums: (Ptr<f32>, isize), one: &[f32], lines: (Ptr<f32>, isize), count: usize) {
        for first in (0..count).step_by(V::LANES) {
            let (mut products, mut totals) = ([V::zero(); MAX_LANES], [0.0; MAX_LANES]);
            for at in (0..one.len()).step_by(V::LANES) {
                let x = V::read(&one[at..]);
                for (i, product) in products.iter_mut().enumerate().take(V::LANES) {
                    let line = lines.0.offset((first + i).min(count - 1) as isize * lines.1);
                    // SAFETY: by the contract above.
                    *product = unsafe { V::load_up_to(line.at(at).get(), one.len() - at) }.mul_add(x, *product);
                }
            }
            // Transposed, the lanes of all the lines are added up at once.
            let lanes = V::transposed(products);
            lanes[1..V::LANES].iter().fold(lanes[0], #[inline(always)] |sum, &lane| sum + lane).write(&mut totals);
            for (line, &total) in (first..count).zip(&totals[..V::LANES]) {
                // SAFETY: by the contract above.
                unsafe { sums.0.offset(line as isize * sums.1).get().write(total) };
            }
        }
    }
}

/// The lines that are multiplied by one other at once.
const LINES: usize = 4;

fn dots(one: &[f32], lines: [&[f32]; LINES]) -> [f32; LINES] {
    if one.len() <= LONG_SUM {
        return short_dots(one, lines);
    }
    // The lanes share the terms, so that each has less than a stretch.
    let mut totals = [0.0; LINES];
    for (start, one) in (0..).step_by(LONG_SUM).zip(one.chunks(LONG_SUM)) {
        let sums = short_dots(one, lines.map(|line| &line[start..start + one.len()]));
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
    }
    totals.map(|total| total as f32)
}

vectorized! {
    fn short_dots<V>(one: &[f32], lines: [&[f32]; LINES]) -> [f32; LINES] {
        assert!(lines.iter().all(|line| line.len() == one.len()));
        let (mut sums, whole) = ([[V::zero(); 2]; LINES], one.len() / (2 * V::LANES) * 2 * V::LANES);
        // SAFETY: all the slices are as long as `one`, and no more than their rest is read.
        unsafe {
            for at in (0..whole).step_by(2 * V::LANES) {
                for line in lines {
                    prefetch(line.as_ptr().wrapping_add(at + 256));
                }
                for half in 0..2 {
                    let x = V::load(one.as_ptr().add(at + half * V::LANES));
                    for (sums, line) in sums.iter_mut().zip(lines) {
                        sums[half] = V::load(line.as_ptr().add(at + half * V::LANES)).mul_add(x, sums[half]);
                    }
                }
            }
            for at in (whole..one.len()).step_by(V::LANES) {
                let x = V::load_up_to(one.as_ptr().add(at), one.len() - at);
                for (sums, line) in sums.iter_mut().zip(lines) {
                    sums[0] = V::load_up_to(line.as_ptr().add(at), one.len() - at).mul_add(x, sums[0]);
                }
            }
        }
        let mut totals = [0.0; LINES];
        for (total, [even, odd]) in totals.iter_mut().zip(sums) {
            *total = Fold::Sum.join_lanes(even + odd);
        }
        totals
    }
}

/// The product of `[batch, M, K]`, of any strides, and `[batch, K, N]`. That and the output are
/// contiguous along `N`, so each row of the result is a weighted sum of rows that are read in order.
pub fn combine_rows(out: View, a: View, b: View) {
    const COLUMNS: usize = 1024;
    let (&[batches, rows, columns], depth) = (out.shape(), a.shape()[2]) else {
        panic!("not a batch of matrices")
    };
    assert!(a.shape() == [batches, rows, depth] && b.shape() == [batches, depth, columns]);
    assert!(is_contiguous_along(out, 2) && is_contiguous_along(b, 2));
    let (c, a_start, b_start) = (out.ptr_mut::<f32>(), a.ptr::<f32>(), b.ptr::<f32>());
    let place = |view: View, at: [usize; 3]| {
        at.iter().zip(&view.layout().strides).map(|(&at, stride)| at as isize * stride).sum()
    };
    let width = columns
        .div_ceil(columns.div_ceil(COLUMNS).max(threads_at_hand().div_ceil(batches)))
        .next_multiple_of(64)
        .min(COLUMNS);
    let parts = columns.div_ceil(width);
    parallel_ranges(batches * parts * rows, width * depth / 2, &|items| {
        let mut totals = [0.0; COLUMNS];
        for item in items {
            let (batch, column, row) =
                (item / rows / parts, item / rows % parts * width, item % rows);
            // SAFETY: these columns of this row are the item's alone, and the rest lies in the views.
            unsafe {
                let sums = c
                    .offset(place(out, [batch, row, column]))
                    .slice_mut(width.min(columns - column));
                let totals = &mut totals[..sums.len()];
                totals.fill(0.0);
                for first in (0..depth).step_by(SUM_STRETCH) {
                    let weights =
                        (a_start.offset(place(a, [batch, row, first])), a.layout().strides[2]);
                    let lines =
                        (b_start.offset(place(b, [batch, first, column])), b.layout().strides[1]);
                    add_lines(sums, weights, lines, SUM_STRETCH.min(depth - first));
                    totals
                        .iter_mut()
                        .zip(&*sums)
                        .for_each(|(total, &sum)| *total += f64::from(sum));
                }
                sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = *total as f32);
            }
        }
    });
}

vectorized! {
    /// Writes the weighted sum of so many lines. Each pointer comes with the distance to the next.
    ///
    /// # Safety
    /// The weights must exist, and the lines be as long as `sums`.
    unsafe fn add_lines<V>(sums: &mut [f32], weights: (Ptr<f32>, isize), lines: (Ptr<f32>, isize), count: usize) {
        let (len, to) = (sums.len(), sums.as_mut_ptr());
        for first in (0..count).step_by(LINES) {
            let (mut factors, mut starts, used) = ([V::zero(); LINES], [lines.0; LINES], LINES.min(count - first));
            // SAFETY: by the contract above.
            unsafe {
                for (i, (factor, start)) in (first as isize..).zip(factors.iter_mut().zip(&mut starts)).take(used) {
                    (*factor, *start) = (V::splat(*weights.0.offset(i * weights.1).get()), lines.0.offset(i * lines.1));
                }
                for at in (0..len).step_by(V::LANES) {
                    let mut sum = if first == 0 { V::zero() } else { V::load_up_to(to.add(at), len - at) };
                    for (i, (factor, start)) in factors.into_iter().zip(starts).enumerate() {
                        if i < used {
                            sum = V::load_up_to(start.at(at).get(), len - at).mul_add(factor, sum);
                        }
                    }
                    sum.store_up_to(to.add(at), len - at);
                }
            }
        }
    }
}
