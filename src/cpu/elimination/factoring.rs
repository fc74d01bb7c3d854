//! The order in which a square matrix is factored, panel by panel.

use super::kernels::{Multipliers, factor, substitute};
use super::strips::{Entry, Line, Strips};
use super::{PANEL, panels};
use crate::base::room::CollectLarge;
use crate::base::sync::Mutex;
use crate::engine::{parallel_chunks, parallel_for};
use std::ops::Range;

/// Some columns that have been factored.
struct Steps<'a, T: Entry> {
    columns: Range<usize>,
    lines: &'a [Line<T>],
    /// For each, the row that its pivot came from. Cholesky's way has none.
    swaps: &'a [usize],
}

fn swap_rows<T: Entry>(x: &mut [Line<T>], first: usize, swaps: &[usize]) {
    (first..).zip(swaps).for_each(|(row, &other)| x.swap(row, other))
}

#[derive(Clone, Copy)]
struct Square {
    n: usize,
    pitch: usize,
}

impl Square {
    fn lines_in<T: Entry>(self, columns: usize) -> usize {
        columns.div_ceil(T::WIDTH) * self.pitch
    }

    /// Takes the strip that begins at this column through some earlier steps.
    fn update<T: Entry>(self, x: &mut [Line<T>], column: usize, steps: &Steps<T>) {
        let by = Multipliers { lines: steps.lines, pitch: self.pitch, is_unit: true };
        let mut first_row = steps.columns.start;
        swap_rows(x, first_row, steps.swaps);
        if steps.swaps.is_empty() {
            // The rows above the diagonal mirror columns that are already known.
            for (step, line) in x[steps.columns.clone()].iter_mut().enumerate() {
                let mirror = &steps.lines[step / T::WIDTH * self.pitch..][column..self.n];
                line.iter_mut().zip(mirror).for_each(|(to, from)| *to = from[step % T::WIDTH]);
            }
            first_row = column;
        }
        if !steps.columns.is_empty() {
            substitute(x, by, steps.columns.clone(), first_row..self.n)
        }
    }

    /// `lines` and `swaps` begin at the panel's first column.
    fn factor_panel<T: Entry>(
        self,
        lines: &mut [Line<T>],
        swaps: &mut [usize],
        first: usize,
    ) -> bool {
        (first..self.n.min(first + PANEL)).step_by(T::WIDTH).all(|column| {
            let (done, x) = lines.split_at_mut(self.lines_in::<T>(column - first));
            let (earlier, own) = swaps.split_at_mut(swaps.len().min(column - first));
            self.update(x, column, &Steps { columns: first..column, lines: done, swaps: earlier });
            let count = T::WIDTH.min(self.n - column);
            let is_regular = factor(&mut x[column..self.n], count, own.get_mut(..count));
            if let Some(own) = own.get_mut(..count).filter(|_| is_regular) {
                own.iter_mut().for_each(|row| *row += column);
                done.chunks_mut(self.pitch).for_each(|x| swap_rows(x, column, own));
            }
            is_regular
        })
    }
}

/// It is Cholesky's way if there is no room for `swaps`: for each row, the one that took its place.
/// Returns false at a pivot that will not do.
pub(super) fn factor_in_place<T: Entry>(a: &mut Strips<T>, swaps: &mut [usize]) -> bool {
    let square @ Square { n, pitch } = Square { n: a.rows, pitch: a.pitch };
    let (mut is_regular, panel_len) =
        (square.factor_panel(&mut a.lines, swaps, 0), square.lines_in::<T>(PANEL));
    for columns in panels(0..n).take_while(|columns| columns.end < n) {
        if !is_regular {
            return false;
        }
        let (lines, later) = a.lines[square.lines_in::<T>(columns.start)..].split_at_mut(panel_len);
        let (earlier, later_swaps) = swaps.split_at_mut(swaps.len().min(columns.end));
        let (first, swaps) = (columns.end, earlier.get(columns.start..).unwrap_or_default());
        let steps = Steps { columns, lines, swaps };
        // One thread goes on to factor the next panel, while the others bring the rest up to date.
        let (next, rest) = later.split_at_mut(panel_len.min(later.len()));
        let next = Mutex::new((next, later_swaps, &mut is_regular));
        let rest = rest.chunks_mut(pitch).map(Mutex::new).collect_large();
        parallel_for(1 + rest.len(), &|item| {
            if let Some(strip) = item.checked_sub(1) {
                return square.update(
                    &mut rest[strip].lock(),
                    first + PANEL + strip * T::WIDTH,
                    &steps,
                );
            }
            let (lines, swaps, is_regular) = &mut *next.lock();
            for (column, x) in (first..).step_by(T::WIDTH).zip(lines.chunks_mut(pitch)) {
                square.update(x, column, &steps);
            }
            **is_regular = square.factor_panel(lines, swaps, first);
        });
    }
    // A finished panel needs the later swaps only now.
    if is_regular && swaps.len() > PANEL {
        parallel_chunks(&mut a.lines, pitch, 4 * n, |strip, x| {
            let first = n.min((strip * T::WIDTH + 1).next_multiple_of(PANEL));
            swap_rows(x, first, &swaps[first..])
        });
    }
    is_regular
}
