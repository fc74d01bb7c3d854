//! Copies between strided views, with a cast if their dtypes differ.

use super::elementwise::{cast, memory_order};
use super::simd::with_vector_instructions;
use super::transpose::Transposition;
use super::view::{Ptr, View};
use crate::base::{DType, Layout};
use crate::engine::parallel_ranges;
use smallvec::SmallVec;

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
        // Float32 holds every value of a byte.
        (false, 4) if to.dtype() == DType::F32 && from.dtype().size() == 1 => cast::<f32>(to, from),
        // Pass through a type that holds every value of the source.
        (false, _) => match from.dtype().compute_type() {
            DType::F32 => cast::<f32>(to, from),
            DType::F64 => cast::<f64>(to, from),
            _ => cast::<i64>(to, from),
        },
    }
}

/// `memmove`, on all threads where that pays.
///
/// # Safety
/// `len` bytes must be valid at both pointers.
pub unsafe fn move_bytes(to: *mut u8, from: *const u8, len: usize) {
    const PART: usize = 1 << 16;
    if len < 6 * PART || to.addr().abs_diff(from.addr()) < len {
        // SAFETY: by the contract above.
        return unsafe { to.copy_from(from, len) };
    }
    let (to, from) = (Ptr(to), Ptr(from.cast_mut()));
    parallel_ranges(len.div_ceil(PART), PART / 4, &|parts| {
        let (start, end) = (parts.start * PART, len.min(parts.end * PART));
        // SAFETY: by the contract above, and the two are apart.
        unsafe { to.at(start).get().copy_from_nonoverlapping(from.at(start).get(), end - start) }
    });
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    to: isize,
    from: isize,
}

type Axes = SmallVec<[Axis; 6]>;

const SINGLE: Axis = Axis { extent: 1, to: 1, from: 1 };

/// The axes in the target's memory order, innermost last, with neighbours merged where possible.
fn merged_axes(to: &Layout, from: &Layout) -> Axes {
    let mut axes = Axes::new();
    for index in memory_order(to).into_iter().filter(|&index| to.shape[index] > 1) {
        let mut axis =
            Axis { extent: to.shape[index], to: to.strides[index], from: from.strides[index] };
        let span = axis.extent as isize;
        if axes
            .last()
            .is_some_and(|outer| [outer.to, outer.from] == [axis.to * span, axis.from * span])
        {
            axis.extent *= axes.pop().map_or(1, |outer| outer.extent);
        }
        axes.push(axis);
    }
    axes
}

/// Copies tile by tile. A tile spans the target's innermost axis and one more: the source's
/// innermost if that differs, so that a transpose uses whole cache lines on both sides.
fn move_elements<T: Copy>(to: View, from: View) {
    const TILE: usize = 4096;
    const SMALLEST_TILE: usize = 32;
    let (mut target, mut source) = (to.ptr_mut::<T>(), from.ptr::<T>());
    let mut outer = merged_axes(to.layout(), from.layout());
    let columns = outer.pop().unwrap_or(SINGLE);
    // The order of the outer axes is free, so the source is read forwards.
    for axis in outer.iter_mut().filter(|axis| axis.from == -1) {
        let last = axis.extent as isize - 1;
        (target, source) = (target.offset(last * axis.to), source.offset(-last));
        (axis.to, axis.from) = (-axis.to, 1);
    }
    let across = outer.iter().position(|axis| axis.from == 1).filter(|_| columns.from.abs() > 1);
    // A tiny tile would be all overhead. A long axis then takes the place of the source's innermost,
    // and the axes that lie inside it in the source are gone through while the tile is in the cache.
    let long = outer.iter().rposition(|axis| axis.extent >= 16).filter(|_| {
        across.is_some_and(|index| outer[index].extent * columns.extent < SMALLEST_TILE)
    });
    let rows =
        long.or(across).map(|index| outer.remove(index)).or_else(|| outer.pop()).unwrap_or(SINGLE);
    let is_near = |axis: &Axis| long.is_some() && axis.from.abs() < rows.from.abs();
    let (near, mut outer): (Axes, Axes) = outer.into_iter().partition(is_near);
    let widest = if across.is_some() { (TILE / rows.extent).max(64) / 16 * 16 } else { 4 * TILE };
    let tile_columns = columns.extent.min(widest);
    let tallest =
        if long.is_some() { 128 } else { (TILE / tile_columns).max(1).next_power_of_two() };
    let tile_rows = rows.extent.min(tallest);
    // The tiles are two more axes, inside all but the near ones.
    let of_tiles = |axis: Axis, len: usize| Axis {
        extent: axis.extent.div_ceil(len),
        to: axis.to * len as isize,
        from: axis.from * len as isize,
    };
    outer.extend([of_tiles(rows, tile_rows), of_tiles(columns, tile_columns)]);
    outer.extend_from_slice(&near);
    outer.reverse();
    let count = outer.iter().map(|axis| axis.extent).product();
    parallel_ranges(count, tile_rows * tile_columns / 2 + 8, &|tiles| {
        let (mut target, mut source, mut rest) = (target, source, tiles.start);
        let mut indices = SmallVec::<[usize; 6]>::new();
        for axis in &outer {
            let index = rest % axis.extent;
            (target, source) = (
                target.offset(index as isize * axis.to),
                source.offset(index as isize * axis.from),
            );
            indices.push(index);
            rest /= axis.extent;
        }
        let (indices, outer) = (&mut indices[..], &outer[..]);
        for _ in tiles {
            let part = |axis: Axis, len: usize, index: usize| Axis {
                extent: len.min(axis.extent - index * len),
                ..axis
            };
            let (column, row) = (indices[near.len()], indices[near.len() + 1]);
            let tile = [part(rows, tile_rows, row), part(columns, tile_columns, column)];
            // SAFETY: the tile lies inside both views, and tiles do not overlap.
            unsafe { move_tile(target, source, tile) };
            for (index, axis) in indices.iter_mut().zip(outer) {
                let step = if *index + 1 < axis.extent { 1 } else { -(*index as isize) };
                (target, source) = (target.offset(step * axis.to), source.offset(step * axis.from));
                *index = index.wrapping_add_signed(step);
                if step == 1 {
                    break;
                }
            }
        }
    });
}

/// # Safety
/// The tile must be valid in both, and the two must not overlap.
#[inline(always)]
unsafe fn move_tile<T: Copy>(target: Ptr<T>, source: Ptr<T>, [mut rows, mut columns]: [Axis; 2]) {
    // Repeating each element a few times is interleaving so many equal planes.
    let is_transposition = rows.extent > 1 && (columns.from.abs() > 1 || columns.extent <= 4);
    if size_of::<T>() == 4
        && (columns.to, rows.from) == (1, 1)
        && is_transposition
        && columns.extent > 1
    {
        let block = Transposition {
            to: Ptr(target.get().cast()),
            to_stride: rows.to,
            from: Ptr(source.get().cast()),
            from_stride: columns.from,
            rows: rows.extent,
            columns: columns.extent,
        };
        // SAFETY: by the contract above.
        return unsafe { block.run() };
    }
    // The planes of a colour image, into its pixels.
    if size_of::<T>() == 1 && (columns.extent, columns.to, rows.to, rows.from) == (3, 1, 3, 1) {
        // SAFETY: by the contract above.
        let (pixels, [a, b, c]) = unsafe {
            let plane = |index: isize| source.offset(index * columns.from).slice(rows.extent);
            (target.slice_mut(3 * rows.extent).as_chunks_mut().0, [0, 1, 2].map(plane))
        };
        return with_vector_instructions(
            #[inline(always)]
            || {
                pixels
                    .iter_mut()
                    .zip(a)
                    .zip(b)
                    .zip(c)
                    .for_each(|(((to, &a), &b), &c)| *to = [a, b, c])
            },
        );
    }
    // A square of whole cache lines is read, and then written. Its lines may all share one set.
    const SIDE: usize = 8;
    if (columns.to, rows.from) == (1, 1)
        && columns.from.abs() > 1
        && rows.extent.min(columns.extent) >= SIDE
    {
        let starts = |axis: Axis| {
            (0..axis.extent).step_by(SIDE).map(move |at| at.min(axis.extent - SIDE) as isize)
        };
        for (row, column) in
            starts(rows).flat_map(|row| starts(columns).map(move |column| (row, column)))
        {
            let (to, from) =
                (target.offset(row * rows.to + column), source.offset(column * columns.from + row));
            // SAFETY: the square is part of the tile.
            unsafe {
                let square: [[T; SIDE]; SIDE] = std::array::from_fn(|i| {
                    from.offset(i as isize * columns.from).get().cast::<[T; SIDE]>().read()
                });
                for i in 0..SIDE {
                    to.offset(i as isize * rows.to)
                        .get()
                        .cast::<[T; SIDE]>()
                        .write(square.map(|line| line[i]));
                }
            }
        }
        return;
    }
    let is_run = (columns.to, columns.from) == (1, 1) && columns.extent * size_of::<T>() >= 16;
    if columns.extent < rows.extent.min(8) && !is_run {
        std::mem::swap(&mut rows, &mut columns);
    }
    let bytes = columns.extent * size_of::<T>();
    for row in 0..rows.extent as isize {
        let (to, from) = (target.offset(row * rows.to), source.offset(row * rows.from));
        // SAFETY: by the contract above.
        unsafe {
            match (columns.to, columns.from) {
                // A call of `memcpy` would take longer than these few moves. The last may overlap.
                (1, 1) if (16..=128).contains(&bytes) => {
                    for at in (0..bytes).step_by(16).map(|at| at.min(bytes - 16)) {
                        let piece = from.get().byte_add(at).cast::<[u8; 16]>().read();
                        to.get().byte_add(at).cast::<[u8; 16]>().write(piece);
                    }
                }
                (1, 1) => to.get().copy_from_nonoverlapping(from.get(), columns.extent),
                (1, 0) => to.slice_mut(columns.extent).fill(from.get().read()),
                _ => (0..columns.extent as isize).for_each(|i| {
                    to.offset(i * columns.to)
                        .get()
                        .write(from.offset(i * columns.from).get().read())
                }),
            }
        }
    }
}
