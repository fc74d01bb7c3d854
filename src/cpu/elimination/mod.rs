//! Gaussian elimination: triangular solves, and the LU and Cholesky factorisations.
//!
//! Matrices come and go by rows, and are worked on in `Strips`. A *panel* is the few strips whose
//! multipliers stay in the cache while threads apply them to the others. Each element loses its
//! terms one by one in order, so no cut and no thread count changes a result.

mod factoring;
mod kernels;
mod strips;

pub use strips::Entry;

use crate::engine::{parallel_chunks, threads_at_hand};
use factoring::factor_in_place;
use kernels::{Multipliers, substitute};
use smallvec::SmallVec;
use std::ops::Range;
use strips::{Line, Strips};

/// The columns in a panel.
const PANEL: usize = 64;

fn panels(columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    columns.clone().step_by(PANEL).map(move |first| first..columns.end.min(first + PANEL))
}

/// A lower triangle to divide by. An upper one is stored upside down and back to front.
struct Divisor<'a, T: Entry> {
    strips: &'a Strips<T>,
    is_unit: bool,
    is_upper: bool,
}

impl<'a, T: Entry> Divisor<'a, T> {
    fn of(strips: &'a Strips<T>, is_upper: bool) -> Self {
        Self { strips, is_unit: false, is_upper }
    }

    /// With `is_lower`, only the lower triangle of `x` is touched, give or take a panel.
    fn divide(&self, x: &mut Strips<T>, is_lower: bool) {
        let (Strips { lines, pitch, rows, .. }, is_unit) = (self.strips, self.is_unit);
        let n = *rows;
        let from = |step: usize| Multipliers {
            lines: &lines[step / T::WIDTH * pitch..],
            pitch: *pitch,
            is_unit,
        };
        const MOST: usize = 4;
        let together = 1 << (x.columns / T::WIDTH / (4 * threads_at_hand())).clamp(1, MOST).ilog2();
        parallel_chunks(&mut x.lines, together * pitch, together * n * n, |group, lines| {
            // The same rows at any thread count, since a zero that is not skipped can become NaN.
            let skipped = if is_lower { group * together / MOST * MOST * T::WIDTH } else { 0 };
            let turn_over = |lines: &mut [Line<T>]| {
                lines.chunks_mut(*pitch).filter(|_| self.is_upper).for_each(|x| x[..n].reverse())
            };
            let rows = if self.is_upper { 0..n - skipped } else { skipped..n };
            turn_over(lines);
            for steps in panels(rows.clone()) {
                for x in lines.chunks_mut(*pitch) {
                    substitute(x, from(steps.start), steps.clone(), steps.start..rows.end);
                }
            }
            turn_over(lines);
        });
    }
}

/// The upper triangle with these values, as a `Divisor` takes it.
fn turned_over<T: Entry>(n: usize, value: impl Fn(usize, usize) -> T + Sync) -> Strips<T> {
    Strips::lower(n, |row, column| value(n - 1 - row, n - 1 - column))
}

/// Sets `x` to `alpha` times the inverse of a triangle of `a` times `b`. All have `n` rows.
pub fn solve_triangular<T: Entry>([a, b]: [&[T]; 2], n: usize, lower: bool, alpha: T, x: &mut [T]) {
    let value = |row: usize, column: usize| a[row * n + column];
    if x.len() == n && n <= PANEL {
        // One short column is not worth rearranging.
        for step in 0..n {
            let (row, known) = if lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
            let rest = known.fold(b[row] * alpha, |rest, k| rest - value(row, k) * x[k]);
            x[row] = rest / value(row, row);
        }
        return;
    }
    let triangle = if lower { Strips::of_rows(a, n, |row| row) } else { turned_over(n, value) };
    let mut solution = Strips::of_rows(b, n, |row| row);
    Divisor::of(&triangle, !lower).divide(&mut solution, false);
    solution.write(x, |_, row| row.iter_mut().for_each(|value| *value = *value * alpha));
}

/// The inverse of the matrix whose Cholesky factor is the lower triangle of `factor`.
pub fn invert_from_cholesky<T: Entry>(factor: &[T], n: usize, inverse: &mut [T]) {
    let mut x = Strips::identity(n);
    Divisor::of(&Strips::of_rows(factor, n, |row| row), false).divide(&mut x, true);
    Divisor::of(&turned_over(n, |row, column| factor[column * n + row]), true).divide(&mut x, true);
    x.write(inverse, |row, values| {
        (row + 1..n).for_each(|column| values[column] = x.get(column, row))
    });
}

/// Writes the lower factor of the symmetric matrix with the lower triangle of `a`. Returns false if
/// that is not positive definite.
pub fn cholesky<T: Entry>(a: &[T], n: usize, lower: &mut [T]) -> bool {
    let mut strips = Strips::new([n, n], |row, first, line| {
        for (to, column) in line.iter_mut().zip(first..).filter(|_| row >= first) {
            *to = a[row.max(column) * n + row.min(column)];
        }
    });
    let is_definite = factor_in_place(&mut strips, &mut []);
    strips.write(lower, |row, values| values[row + 1..].fill(T::ZERO));
    is_definite
}

/// The LU factorisation of a matrix that is not singular.
pub struct Lu<T: Entry> {
    factors: Strips<T>,
    /// For each row of the factors, the row of the matrix.
    rows: SmallVec<[usize; 16]>,
    /// Of the permutation.
    pub sign: f64,
}

impl<T: Entry> Lu<T> {
    /// `None` if the matrix is singular. A NaN anywhere makes every result NaN.
    pub fn of(a: &[T], n: usize) -> Option<Self> {
        let in_order = || (0..n).collect::<SmallVec<[usize; 16]>>();
        let (mut factors, mut swaps) = (Strips::of_rows(a, n, |row| row), in_order());
        if a.iter().fold(false, |found, x| found | x.partial_cmp(x).is_none()) {
            factors.lines.iter_mut().for_each(|line| line.fill(T::from_f64(f64::NAN)));
        }
        factor_in_place(&mut factors, &mut swaps).then_some(())?;
        let mut lu = Self { factors, rows: in_order(), sign: 1.0 };
        for (row, &other) in swaps.iter().enumerate().filter(|(row, other)| row != *other) {
            lu.rows.swap(row, other);
            lu.sign = -lu.sign;
        }
        Some(lu)
    }

    pub fn pivots(&self) -> impl Iterator<Item = f64> {
        (0..self.rows.len()).map(|i| self.factors.get(i, i).to_f64())
    }

    /// Sets `x` to the matrix's inverse times `b`.
    pub fn solve(&self, b: &[T], x: &mut [T]) {
        let permuted = Strips::of_rows(b, self.rows.len(), |row| self.rows[row]);
        self.divided(permuted, false).write(x, |_, _| {});
    }

    pub fn invert(&self, inverse: &mut [T]) {
        // With the columns permuted afterwards, what is divided starts as a lower triangle.
        let x = self.divided(Strips::identity(self.rows.len()), true);
        parallel_chunks(inverse, x.columns, 2 * x.columns, |row, values| {
            let unsorted = x.lines[row..].iter().step_by(x.pitch);
            for (columns, line) in self.rows.chunks(T::WIDTH).zip(unsorted) {
                columns.iter().zip(line.iter()).for_each(|(&column, &x)| values[column] = x);
            }
        });
    }

    fn divided(&self, mut x: Strips<T>, is_lower: bool) -> Strips<T> {
        Divisor { is_unit: true, ..Divisor::of(&self.factors, false) }.divide(&mut x, is_lower);
        let upper = turned_over(x.rows, |row, column| self.factors.get(row, column));
        Divisor::of(&upper, true).divide(&mut x, false);
        x
    }
}
