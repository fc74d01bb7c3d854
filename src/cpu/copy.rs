//! Copies between strided views, with a cast if their dtypes differ.

use super::elementwise::{self, memory_order};
use super::simd::{Vector, load_columns, vectorized};
use super::view::{Ptr, View};
use crate::base::{DType, Element, Layout};
use crate::engine::parallel_ranges;

/// Both views have one shape. `from` may be broadcast.
pub fn copy(to: View, from: View) {
    assert_eq!(to.shape(), from.shape());
    if to.len() == 0 {
        return;
    }
    let is_one_short_run = to.len() <= 4096 && to.layout().is_plain() && from.layout().is_plain();
    match (to.dtype() == from.dtype(), to.dtype().size()) {
        (true, _) if is_one_short_run => {
            to.with_bytes_mut(|bytes| bytes.copy_from_slice(from.as_bytes()))
        }
        (true, 1) => move_elements::<u8>(to, from),
        (true, 2) => move_elements::<u16>(to, from),
        (true, 4) => move_elements::<u32>(to, from),
        (true, _) => move_elements::<u64>(to, from),
        // Pass through a type that holds every value of the source.
        (false, _) => match from.dtype().compute_type() {
            DType::F32 => cast::<f32>(to, from),
            DType::F64 => cast::<f64>(to, from),
            _ => cast::<i64>(to, from),
        },
    }
}

fn cast<T: Element>(to: View, from: View) {
    elementwise::run::<T>(to, &[from], 1, &|inputs, out| out.copy_from_slice(inputs[0]));
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    to: isize,
    from: isize,
}

const SINGLE: Axis = Axis { extent: 1, to: 1, from: 1 };

/// The axes in the target's memory order, innermost last, with neighbours merged where possible.
fn merged_axes(to: &Layout, from: &Layout) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::with_capacity(to.shape.len());
    for index in memory_order(to).into_iter().filter(|&index| to.shape[index] > 1) {
        let mut axis =
            Axis { extent: to.shape[index], to: to.strides[index], from: from.strides[index] };
        let span = axis.extent as isize;
        if let Some(outer) =
            axes.pop_if(|outer| outer.to == axis.to * span && outer.from == axis.from * span)
        {
            axis.extent *= outer.extent;
        }
        axes.push(axis);
    }
    axes
}

/// Copies tile by tile. A tile spans the target's innermost axis and one more: the source's
/// innermost if that differs, so that a transpose uses whole cache lines on both sides.
fn move_elements<T: Copy>(to: View, from: View) {
    let mut outer = merged_axes(to.layout(), from.layout());
    let columns = outer.pop().unwrap_or(SINGLE);
    let across = outer.iter().position(|axis| axis.from == 1).filter(|_| columns.from.abs() > 1);
    let rows = across.map(|index| outer.remove(index)).or_else(|| outer.pop()).unwrap_or(SINGLE);
    let tile_columns = columns.extent.min(if across.is_some() { 64 } else { 1 << 14 });
    let tile_rows = rows.extent.min(1 << (4096 / tile_columns).max(1).ilog2());
    let (column_tiles, row_tiles) =
        (columns.extent.div_ceil(tile_columns), rows.extent.div_ceil(tile_rows));
    let tiles = outer.iter().map(|axis| axis.extent).product::<usize>() * row_tiles * column_tiles;
    let (target, source) = (to.ptr_mut::<T>(), from.ptr::<T>());
    parallel_ranges(tiles, tile_rows * tile_columns / 2, &|tiles| {
        for tile in tiles {
            let (column, row) =
                (tile % column_tiles * tile_columns, tile / column_tiles % row_tiles * tile_rows);
            let (mut target, mut source) = (target, source);
            let mut advance = |axis: &Axis, index: usize| {
                (target, source) = (
                    target.offset(index as isize * axis.to),
                    source.offset(index as isize * axis.from),
                );
            };
            advance(&columns, column);
            advance(&rows, row);
            outer.iter().rev().fold(tile / column_tiles / row_tiles, |rest, axis| {
                advance(axis, rest % axis.extent);
                rest / axis.extent
            });
            let rows = Axis { extent: tile_rows.min(rows.extent - row), ..rows };
            let columns = Axis { extent: tile_columns.min(columns.extent - column), ..columns };
            // SAFETY: the tile lies inside both views, and tiles do not overlap.
            unsafe { move_tile(target, source, rows, columns) };
        }
    });
}

/// # Safety
/// The tile must be valid in both, and the two must not overlap.
unsafe fn move_tile<T: Copy>(target: Ptr<T>, source: Ptr<T>, rows: Axis, columns: Axis) {
    let at = |row: usize, column: usize| {
        let (row, column) = (row as isize, column as isize);
        (
            target.offset(row * rows.to + column * columns.to),
            source.offset(row * rows.from + column * columns.from),
        )
    };
    if size_of::<T>() == 4 && columns.to == 1 && rows.from == 1 && rows.extent * columns.extent > 32
    {
        // SAFETY: by the contract above.
        return unsafe { transpose(target.get().cast(), source.get().cast(), rows, columns) };
    }
    // SAFETY: by the contract above.
    unsafe {
        for row in 0..rows.extent {
            let (to, from) = at(row, 0);
            match (columns.to, columns.from) {
                (1, 1) if columns.extent > 8 => {
                    to.get().copy_from_nonoverlapping(from.get(), columns.extent)
                }
                (1, 0) => to.slice_mut(columns.extent).fill(from.get().read()),
                _ => (0..columns.extent)
                    .map(|column| at(row, column))
                    .for_each(|(to, from)| to.get().write(from.get().read())),
            }
        }
    }
}

vectorized! {
    /// # Safety
    /// As for `move_tile`. The target must run along its columns, and the source along its rows.
    unsafe fn transpose<V>(target: *mut f32, source: *const f32, rows: Axis, columns: Axis) {
        #[inline(always)]
        unsafe fn square<V: Vector>(to: *mut f32, from: *const f32, rows: Axis, columns: Axis) {
            // SAFETY: the square is part of the tile.
            unsafe {
                let lines = load_columns::<V>(from, columns.from, columns.extent, rows.extent);
                for (row, line) in lines.iter().enumerate().take(V::LANES) {
                    if row < rows.extent {
                        line.store_up_to(to.offset(row as isize * rows.to), columns.extent);
                    }
                }
            }
        }
        for row in (0..rows.extent).step_by(V::LANES) {
            for column in (0..columns.extent).step_by(V::LANES) {
                let (height, width) = (rows.extent - row, columns.extent - column);
                let (row, column) = (row as isize, column as isize);
                // SAFETY: by the contract of `move_tile`.
                unsafe {
                    let (to, from) = (target.offset(row * rows.to + column), source.offset(row + column * columns.from));
                    if height.min(width) >= V::LANES {
                        square::<V>(to, from, Axis { extent: V::LANES, ..rows }, Axis { extent: V::LANES, ..columns });
                    } else {
                        square::<V>(to, from, Axis { extent: height, ..rows }, Axis { extent: width, ..columns });
                    }
                }
            }
        }
    }
}
