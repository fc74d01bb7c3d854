//! Convolution that is vectorised along the rows of an image, and gives each filter a plane.
//!
//! It serves filters that are too few to fill a vector. It also serves a convolution that is called
//! by itself, where putting the channels last and back again would cost a good part of the time.
//! A thread copies the inputs of a *band* of outputs, so that each tap of a vector of outputs is one
//! load at a fixed distance. Each sum is taken in one order, however the bands are cut.

mod copying;
mod kernels;

use super::Slide;
use crate::base::room::{self, CollectLarge};
use crate::base::{Layout, Result};
use crate::cpu::gemm::flush_subnormals;
use crate::cpu::memory::Block;
use crate::cpu::view::Ptr;
use crate::cpu::{View, simd};
use crate::engine::{threads_at_hand, try_parallel_for};
use copying::Copying;
use kernels::{Band, TALL};
use std::ops::Range;

/// The most floats that a band should read.
const BAND_LEN: usize = 16 << 10;
/// Fewer multiplications than this are not worth a hand-over.
const MIN_PART_WORK: usize = 1 << 18;

/// It is unsafe as `kernels::one_filter` is.
type Kernel = unsafe fn(&Band);

/// The filters of a group in the sets that a kernel takes at once.
fn sets(filters: usize) -> impl Iterator<Item = (Range<usize>, Kernel)> {
    let mut first = 0;
    std::iter::from_fn(move || {
        let (count, kernel): (_, Kernel) = match filters - first {
            0 => return None,
            1 => (1, kernels::one_filter),
            2 => (2, kernels::two_filters),
            3 => (3, kernels::three_filters),
            4 | 7..=9 => (4, kernels::four_filters),
            5 | 10 => (5, kernels::five_filters),
            _ => (6, kernels::six_filters),
        };
        first += count;
        Some((first - count..first, kernel))
    })
}

/// For each group and set, the weights as `[frames, C / groups, columns, rows, filters of the set]`.
pub struct Filters {
    values: Vec<f32>,
    /// The groups, the filters of each, and the weights of a filter.
    extents: [usize; 3],
}

impl Filters {
    /// The weights are plain float32 `[groups, O / groups, frames, C / groups, columns, rows]`.
    pub fn new(weights: View) -> Self {
        let (shape, all) = (weights.shape(), weights.as_slice::<f32>());
        let (filters, depth) = (shape[1], shape[2..].iter().product::<usize>());
        let mut values = room::with_capacity(all.len());
        for group in all.chunks(filters * depth) {
            for (set, _) in sets(filters) {
                (0..depth).for_each(|step| {
                    values.extend(set.clone().map(|filter| group[filter * depth + step]))
                });
            }
        }
        flush_subnormals(&mut values);
        Self { values, extents: [shape[0], filters, depth] }
    }

    pub fn byte_len(&self) -> usize {
        size_of_val(&self.values[..])
    }
}

/// The share of the lanes that rows of so many outputs keep busy.
pub fn busy_share(width: usize) -> f64 {
    let lanes = simd::isa().lanes();
    if width < lanes { 0.0 } else { width as f64 / width.next_multiple_of(lanes) as f64 }
}

/// The rows in a band, and how many bands lie side by side. `per_output` is what each output adds to
/// the copy, and `images` how many planes of bands there are.
fn cut_into_bands(
    [height, width]: [usize; 2],
    down: Slide,
    per_output: usize,
    images: usize,
) -> [usize; 2] {
    let lanes = simd::isa().lanes();
    // Neighbouring bands both copy the rows that they share.
    let least_rows =
        (2 * (down.reach(1) - 1) / down.stride).next_multiple_of(TALL).clamp(1, height);
    let for_threads = height * width / (4 * threads_at_hand()).div_ceil(images);
    let outputs = (BAND_LEN / per_output).min(for_threads).max(lanes * (12 * least_rows).max(32));
    let across = (width * least_rows / outputs).max(1);
    let rows = (outputs * across / width).max(least_rows);
    [if rows > TALL { rows / TALL * TALL } else { rows }.min(height), across]
}

/// Both are float32 `[N, C, frames, rows, columns]`. The rows of `out` are contiguous and have a
/// `busy_share`. Those of the image are contiguous too, or else its channels if the stride across
/// is 1. The bias has a number for each filter.
pub fn convolve(
    out: View,
    image: View,
    filters: &Filters,
    slides: [Slide; 3],
    bias: Option<View>,
) -> Result<()> {
    let ([groups, per_group, depth], lanes) = (filters.extents, simd::isa().lanes());
    let (&[count, out_channels, frames, height, width], strides) =
        (out.shape(), &out.layout().strides)
    else {
        panic!("a clip has five axes")
    };
    let (channels, [deep, down, across]) = (image.shape()[1] / groups, slides);
    assert!(image.shape()[0] == count && out_channels == groups * per_group && width >= lanes);
    assert!(depth == channels * deep.kernel * down.kernel * across.kernel && strides[4] == 1);
    let (target, bias) = (out.ptr_mut::<f32>(), bias.map(|bias| bias.as_slice::<f32>()));

    let per_output = channels * deep.kernel * down.stride * across.stride;
    let [rows, side_by_side] =
        cut_into_bands([height, width], down, per_output, count * groups * frames);
    let edge = |band: usize| width.min(band * width.div_ceil(lanes) / side_by_side * lanes);
    let columns = width.min(width.div_ceil(lanes).div_ceil(side_by_side) * lanes);
    let copying = Copying::new(image, slides, channels, [rows, columns]);
    let (distances, row_len) =
        (copying.distances(), down.stride * copying.layout.strides[2] as usize);
    // The last vector of a row overlaps the one before it.
    let vectors_of = |columns: usize| {
        let in_row = move |y: usize| {
            let xs = (0..columns).step_by(lanes).map(move |x| x.min(columns - lanes));
            xs.map(move |x| (y * row_len + x, y as isize * strides[3] + x as isize))
        };
        (0..rows).flat_map(in_row).collect_large()
    };
    let by_columns: Option<Kernel> = match (down.kernel, down.stride, down.dilation) {
        (3, 1, 1) => Some(kernels::columns_of_3),
        (5, 1, 1) => Some(kernels::columns_of_5),
        (7, 1, 1) => Some(kernels::columns_of_7),
        _ => None,
    };
    let widest = vectors_of(columns);
    let items = Layout::plain(&[count, groups, frames, height.div_ceil(rows), side_by_side]);
    let per_part = (MIN_PART_WORK / (rows * columns * per_group * depth)).max(1);
    try_parallel_for(items.len().div_ceil(per_part), &|part| {
        let room = Block::floats(copying.layout.len())?;
        for item in part * per_part..items.len().min((part + 1) * per_part) {
            let [sample, group, frame, y, x] =
                [0, 1, 2, 3, 4].map(|axis| item / items.strides[axis] as usize % items.shape[axis]);
            let (y, x, own_columns) = (y * rows, edge(x), edge(x + 1) - edge(x));
            // SAFETY: the room is that long, and this thread's alone.
            let copy = unsafe { Ptr(room.as_ptr::<f32>()).slice_mut(copying.layout.len()) };
            copying.fill(copy, [sample, group], [frame, y, x]);
            let (rows, narrower) =
                (rows.min(height - y), (own_columns < columns).then(|| vectors_of(own_columns)));
            let vectors =
                &narrower.as_ref().unwrap_or(&widest)[..rows * own_columns.div_ceil(lanes)];
            let taps = deep.taps_inside(frame, image.shape()[2]);
            let steps = taps.start * depth / deep.kernel..taps.end * depth / deep.kernel;
            for (set, kernel) in sets(per_group) {
                let first = group * per_group + set.start;
                let at = [sample, first, frame, y, x].into_iter().zip(strides);
                let band = Band {
                    copy,
                    distances: &distances[steps.clone()],
                    vectors,
                    weights: &filters.values[first * depth + steps.start * set.len()..],
                    bias: bias.map(|bias| &bias[first..][..set.len()]),
                    out: target.offset(at.map(|(at, stride)| at as isize * stride).sum()),
                    plane_stride: strides[1],
                    rows,
                };
                let kernel =
                    by_columns.filter(|_| set.len() == 1 && rows >= TALL).unwrap_or(kernel);
                // SAFETY: the windows lie in the copy, and these outputs are this item's alone.
                unsafe { kernel(&band) };
            }
        }
        Ok(())
    })
}
