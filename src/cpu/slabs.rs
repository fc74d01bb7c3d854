//! How the passes of normalisation layers cut their data. The cuts follow from the shapes alone, so
//! the number of threads changes no sum.

use super::View;
use crate::base::{Layout, Shape};
use std::ops::Range;

/// The least number of elements in a piece of a slab.
pub const PIECE: usize = 4096;
/// The least number of rows in a piece that is summed, which keeps the partial sums few.
pub const PIECE_ROWS: usize = 64;

/// The data as slabs of `rows x width`. All rows of a slab use the same `width` coefficients.
pub struct Slabs {
    /// Where each slab's coefficients start.
    pub starts: Layout,
    pub rows: usize,
    pub width: usize,
}

impl Slabs {
    pub fn new(shape: &[usize], coefficients: &[usize]) -> Self {
        let mut starts =
            Layout::plain(coefficients).broadcast_to(shape).expect("checked by caller");
        let mut take_inner_axes = |shared: bool| {
            let mut len = 1;
            while let (Some(&extent), Some(&stride)) = (starts.shape.last(), starts.strides.last())
                && (extent == 1 || (stride == 0) == shared)
            {
                len *= extent;
                starts.shape.pop();
                starts.strides.pop();
            }
            len
        };
        let (width, rows) = (take_inner_axes(false), take_inner_axes(true));
        Self { starts, rows, width }
    }
}

/// The shape to lay coefficients out in, which is theirs unless they would serve only a few
/// consecutive elements, as on the small planes of a large batch. Axes are in memory order.
pub fn resolution(shape: &[usize], coefficients: &[usize]) -> Shape {
    const SHORT: usize = 64;
    let inner = coefficients.iter().rposition(|&extent| extent > 1).map_or(0, |last| last + 1);
    let widened = Shape::from_iter(coefficients[..inner].iter().chain(&shape[inner..]).copied());
    let len = |shape: &[usize]| shape.iter().product::<usize>();
    if len(&shape[inner..]) < SHORT && len(shape) >= 8 * len(&widened) {
        widened
    } else {
        coefficients.into()
    }
}

/// Slabs, each cut into `pieces` runs of whole rows.
pub struct Pieces {
    pub slabs: Slabs,
    rows: usize,
    pieces: usize,
}

impl Pieces {
    pub fn new(data: View, coefficients: View, least_rows: usize) -> Self {
        let slabs = Slabs::new(data.shape(), coefficients.shape());
        let rows = PIECE.div_ceil(slabs.width).max(least_rows).min(slabs.rows);
        Self { pieces: slabs.rows.div_ceil(rows), rows, slabs }
    }

    pub fn count(&self) -> usize {
        self.slabs.starts.len() * self.pieces
    }

    pub fn cost(&self) -> usize {
        self.rows * self.slabs.width
    }

    /// Where a piece lies in the data, and where its coefficients do.
    pub fn locate(&self, piece: usize) -> [Range<usize>; 2] {
        let Slabs { starts, rows, width } = &self.slabs;
        let (slab, row) = (piece / self.pieces, piece % self.pieces * self.rows);
        let (at, start) = ((slab * rows + row) * width, starts.position(slab));
        [at..at + self.rows.min(rows - row) * width, start..start + width]
    }
}
