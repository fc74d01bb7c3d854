//! Rows that terms are added to in any order, and whose sums stay accurate however many one gets.

use crate::base::Element;
use crate::base::math::SUM_STRETCH;
use crate::base::room::{self, CollectLarge};

/// A float32 row that has taken a stretch of terms is set aside, and starts again from zero.
pub struct RowSums<'a, T> {
    rows: &'a mut [T],
    width: usize,
    /// The terms in each row. Empty if no row can need to be set aside.
    counts: Vec<u16>,
    /// The number of each row that was set aside, and one after another their values.
    parts: (Vec<usize>, Vec<T>),
}

impl<'a, T: Element> RowSums<'a, T> {
    /// `rows` hold zeros, and none will get more than `most_terms`.
    pub fn new(rows: &'a mut [T], width: usize, most_terms: usize) -> Self {
        let is_at_risk = T::DTYPE == crate::base::DType::F32 && most_terms > SUM_STRETCH;
        let counts = room::filled(0, if is_at_risk { rows.len() / width } else { 0 });
        Self { rows, width, counts, parts: Default::default() }
    }

    /// The row, for one term to be added to it.
    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        if let Some(count) = self.counts.get_mut(index) {
            *count += 1;
            if usize::from(*count) == SUM_STRETCH {
                self.set_aside(index);
            }
        }
        &mut self.rows[index * self.width..][..self.width]
    }

    #[cold]
    fn set_aside(&mut self, index: usize) {
        let row = &mut self.rows[index * self.width..][..self.width];
        room::push(&mut self.parts.0, index);
        room::extend(&mut self.parts.1, row.iter_mut().map(std::mem::take));
        self.counts[index] = 0;
    }

    /// Adds back what was set aside.
    pub fn finish(self) {
        let (indices, values) = &self.parts;
        let mut parts = indices.iter().zip(values.chunks(self.width)).enumerate().collect_large();
        parts.sort_unstable_by_key(|&(order, (index, _))| (index, order));
        for of_row in parts.chunk_by(|(_, (a, _)), (_, (b, _))| a == b) {
            let (_, (index, _)) = of_row[0];
            for (column, sum) in
                self.rows[index * self.width..][..self.width].iter_mut().enumerate()
            {
                let terms = of_row.iter().map(|(_, (_, part))| part[column].to_f64());
                *sum = T::from_f64(terms.sum::<f64>() + sum.to_f64());
            }
        }
    }
}
