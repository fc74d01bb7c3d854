//! Transposes a block of 32-bit elements. Every bit is kept.

use super::simd::{Vector, load_columns, vectorized};
use super::view::Ptr;

/// Row `r` of the target is column `r` of the source. The rows of each are contiguous.
#[derive(Clone, Copy)]
pub struct Transposition {
    pub to: Ptr<f32>,
    pub to_stride: isize,
    pub from: Ptr<f32>,
    pub from_stride: isize,
    /// Those of the target.
    pub rows: usize,
    pub columns: usize,
}

impl Transposition {
    /// # Safety
    /// Both blocks must be valid and apart, and the target this thread's alone.
    pub unsafe fn run(self) {
        // SAFETY: by the contract above.
        unsafe {
            match (self.rows, self.columns) {
                (_, 2..=4) if self.to_stride == self.columns as isize => interleave(self),
                (2..=4, _) if self.from_stride == self.rows as isize => deinterleave(self),
                _ => in_squares(self),
            }
        }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn square<V: Vector>(self, [row, column]: [usize; 2], [rows, columns]: [usize; 2]) {
        let to = self.to.offset(row as isize * self.to_stride).at(column);
        let from = self.from.offset(column as isize * self.from_stride).at(row);
        // SAFETY: the square is part of the block.
        unsafe {
            let lines = load_columns::<V>(from.get(), self.from_stride, columns, rows);
            for (i, line) in lines.iter().enumerate().take(V::LANES) {
                if i < rows {
                    line.store_up_to(to.offset(i as isize * self.to_stride).get(), columns);
                }
            }
        }
    }
}

vectorized! {
    /// # Safety
    /// As for `Transposition::run`.
    unsafe fn in_squares<V>(block: Transposition) {
        let (height, width) = (block.rows.min(V::LANES), block.columns.min(V::LANES));
        // A cache line of source rows at a time, so that the target's lines are written whole.
        for first_column in (0..block.columns).step_by(16) {
            for row in (0..block.rows).step_by(V::LANES) {
                for column in (first_column..block.columns.min(first_column + 16)).step_by(V::LANES) {
                    // The last square on each axis overlaps the one before it.
                    let corner = [row.min(block.rows - height), column.min(block.columns - width)];
                    // SAFETY: by the contract above.
                    unsafe {
                        if height.min(width) == V::LANES {
                            block.square::<V>(corner, [V::LANES; 2]);
                        } else {
                            block.square::<V>(corner, [height, width]);
                        }
                    }
                }
            }
        }
    }
}

vectorized! {
    /// For planes that become pixels. With their number a constant, the compiler finds the shuffles.
    ///
    /// # Safety
    /// As for `Transposition::run`.
    unsafe fn interleave<V>(block: Transposition) {
        #[inline(always)]
        fn planes<const N: usize>(pixels: &mut [f32], planes: [&[f32]; N]) {
            for (at, pixel) in pixels.as_chunks_mut::<N>().0.iter_mut().enumerate() {
                // SAFETY: each plane has an element for each pixel.
                *pixel = std::array::from_fn(|plane| unsafe { *planes[plane].get_unchecked(at) });
            }
        }
        // SAFETY: by the contract above.
        unsafe {
            let pixels = block.to.slice_mut(block.rows * block.columns);
            let plane = |index: usize| block.from.offset(index as isize * block.from_stride).slice(block.rows);
            match block.columns {
                2 => planes::<2>(pixels, std::array::from_fn(plane)),
                3 => planes::<3>(pixels, std::array::from_fn(plane)),
                _ => planes::<4>(pixels, std::array::from_fn(plane)),
            }
        }
    }
}

vectorized! {
    /// # Safety
    /// As for `Transposition::run`.
    unsafe fn deinterleave<V>(block: Transposition) {
        #[inline(always)]
        fn plane<const N: usize, const INDEX: usize>(plane: &mut [f32], pixels: &[f32]) {
            for (value, pixel) in plane.iter_mut().zip(pixels.as_chunks::<N>().0) {
                *value = pixel[INDEX];
            }
        }
        // SAFETY: by the contract above.
        unsafe {
            let pixels = block.from.slice(block.rows * block.columns);
            macro_rules! planes {
                ($count:literal: $($index:literal)*) => {{$(
                    plane::<$count, $index>(block.to.offset($index * block.to_stride).slice_mut(block.columns), pixels);
                )*}};
            }
            match block.rows {
                2 => planes!(2: 0 1),
                3 => planes!(3: 0 1 2),
                _ => planes!(4: 0 1 2 3),
            }
        }
    }
}
