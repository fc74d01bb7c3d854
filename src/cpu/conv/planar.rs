//! Convolution of images whose channels are planes, vectorised along their rows.
//!
//! It serves a convolution that is called by itself, where putting the channels last and back again
//! would cost a good part of the time. A thread copies the inputs of a band of output rows, padded,
//! and with each row sorted into the phases of the stride. Each tap of a vector of outputs is then
//! one load at a fixed distance.

use super::Slide;
use crate::base::room::CollectLarge;
use crate::base::{Layout, Result};
use crate::cpu::View;
use crate::cpu::gemm::flush_subnormals;
use crate::cpu::memory::Block;
use crate::cpu::simd::{self, Vector, prefetch, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{threads_at_hand, try_parallel_for};
use std::ops::Range;

/// The most floats that a band should read.
const BAND_LEN: usize = 16 << 10;

/// It is unsafe as `convolve_band` is.
type Kernel = unsafe fn(&Band);

/// The filters of a group in the sets that a kernel takes at once.
fn sets(filters: usize) -> impl Iterator<Item = (Range<usize>, Kernel)> {
    let mut first = 0;
    std::iter::from_fn(move || {
        let (count, kernel): (_, Kernel) = match filters - first {
            0 => return None,
            1 | 2 => (1, one_filter),
            3 => (3, three_filters),
            4 | 7..=9 => (4, four_filters),
            5 | 10 => (5, five_filters),
            _ => (6, six_filters),
        };
        first += count;
        Some((first - count..first, kernel))
    })
}

/// For each group and set, the weights as `[frames, C / groups, rows, columns, filters of the set]`.
pub struct Filters {
    values: Vec<f32>,
    /// The groups, the filters of each, and the weights of a filter.
    extents: [usize; 3],
}

impl Filters {
    /// The weights are plain float32 `[groups, O / groups, frames, C / groups, rows, columns]`.
    pub fn new(weights: View) -> Self {
        let (shape, all) = (weights.shape(), weights.as_slice::<f32>());
        let (filters, depth) = (shape[1], shape[2..].iter().product::<usize>());
        let mut values = crate::base::room::with_capacity(all.len());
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

/// How the inputs of a band lie in its copy.
struct Copying<'a> {
    image: View<'a>,
    slides: [Slide; 3],
    /// `[taps along the first axis, channels of a group, rows, phases, columns]`.
    layout: Layout,
}

impl Copying<'_> {
    /// Where each weight of a filter finds its input, from the corner of the window.
    fn distances(&self) -> Vec<usize> {
        let ([_, down, across], strides) = (self.slides, &self.layout.strides);
        let (planes, taps) =
            (self.layout.shape[0] * self.layout.shape[1], down.kernel * across.kernel);
        let distance = |step: usize| {
            let (y, x) = (step % taps / across.kernel, step % across.kernel * across.dilation);
            let at = [step / taps, y * down.dilation, x % across.stride, x / across.stride];
            at.iter().zip(&strides[1..]).map(|(at, &stride)| at * stride as usize).sum()
        };
        (0..planes * taps).map(distance).collect_large()
    }

    /// For the band whose first output is at `corner`. Frames outside the image are left out.
    fn fill(&self, copy: &mut [f32], [sample, group]: [usize; 2], corner: [usize; 3]) {
        let (shape, strides) = (self.image.shape(), &self.image.layout().strides);
        let [_, channels, rows, phases, columns] = self.layout.shape[..] else {
            unreachable!("a copy has five axes")
        };
        let [z, y, x] = [0, 1, 2].map(|axis| self.slides[axis].origin(corner[axis]));
        let first = self.image.ptr::<f32>().offset(sample as isize * strides[0]);
        let (frames, plane_len) =
            (self.slides[0].taps_inside(corner[0], shape[2]), rows * phases * columns);
        let mut planes = copy[frames.start * channels * plane_len..].chunks_exact_mut(plane_len);
        for z in frames.map(|tap| z + (tap * self.slides[0].dilation) as isize) {
            for (channel, copy) in (group * channels..(group + 1) * channels).zip(&mut planes) {
                let plane = Plane {
                    start: first.offset(channel as isize * strides[1] + z * strides[2]),
                    row_stride: strides[3],
                    extents: [shape[3], shape[4]],
                };
                // SAFETY: it is a plane of the image.
                unsafe { copy_rows(copy, plane, [y, x], [phases, columns]) };
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Plane {
    start: Ptr<f32>,
    row_stride: isize,
    extents: [usize; 2],
}

vectorized! {
    /// Fills `out` with padded rows from a `corner` on. Each is so many `phases` of some length.
    ///
    /// # Safety
    /// The plane must be readable.
    unsafe fn copy_rows<V>(out: &mut [f32], plane: Plane, corner: [isize; 2], phases: [usize; 2]) {
        // SAFETY: by the contract above.
        unsafe {
            match phases {
                [1, len] => copy_phases::<V>(out, plane, corner, [1, len]),
                [2, len] => copy_phases::<V>(out, plane, corner, [2, len]),
                [4, len] => copy_phases::<V>(out, plane, corner, [4, len]),
                _ => copy_phases::<V>(out, plane, corner, phases),
            }
        }
    }
}

/// # Safety
/// As for `copy_rows`.
#[inline(always)]
unsafe fn copy_phases<V: Vector>(
    out: &mut [f32],
    plane: Plane,
    [y, x]: [isize; 2],
    [stride, len]: [usize; 2],
) {
    let [height, width] = plane.extents;
    for (phase, x) in (x..).take(stride).enumerate() {
        let before = |column: isize| ((column - x).max(0) as usize).div_ceil(stride).min(len);
        let (first, end) = (before(0), before(width as isize));
        for (y, out) in (y..).zip(out.chunks_exact_mut(stride * len)) {
            let out = &mut out[phase * len..][..len];
            if y as usize >= height {
                out.fill(0.0);
                continue;
            }
            // Thin margins take a store each, most of which the row then overwrites.
            if first.max(len - end) <= V::LANES {
                V::zero().write(out);
                V::zero().write(&mut out[len.saturating_sub(V::LANES)..]);
            } else {
                out.fill(0.0);
            }
            let from = plane.start.offset(y * plane.row_stride + x + (first * stride) as isize);
            let out = &mut out[first..end];
            // SAFETY: these are the columns that lie inside the row.
            unsafe {
                if stride == 1 && out.len() >= V::LANES {
                    for at in (0..out.len()).step_by(V::LANES) {
                        let at = at.min(out.len() - V::LANES);
                        V::load(from.at(at).get()).store(out.as_mut_ptr().add(at));
                    }
                } else {
                    for (index, value) in out.iter_mut().enumerate() {
                        *value = *from.at(index * stride).get();
                    }
                }
            }
        }
    }
}

/// Both are float32 `[N, C, frames, rows, columns]` with contiguous rows, and those of `out` have a
/// `busy_share`. The bias has a number for each filter.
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
    assert!(depth == channels * deep.kernel * down.kernel * across.kernel);
    assert!(strides[4] == 1 && (image.layout().strides[4] == 1 || image.shape()[4] == 1));
    let bias = bias.map(|bias| bias.as_slice::<f32>());

    // A band is whole rows, or a part of one long row.
    let per_output = channels * deep.kernel * down.stride * across.stride;
    let for_threads = (4 * threads_at_hand()).div_ceil(count * groups * frames);
    let outputs = (BAND_LEN / per_output).min(height * width / for_threads).max(32 * lanes);
    let (bands_down, bands_across) =
        (height.div_ceil((outputs / width).max(1)), (width / outputs).max(1));
    let (rows, columns) = (height.div_ceil(bands_down), width.div_ceil(bands_across));
    let phase_len = across.reach(columns).div_ceil(across.stride);
    let shape = [deep.kernel, channels, down.reach(rows), across.stride, phase_len];
    let copying = Copying { image, slides, layout: Layout::plain(&shape) };
    let (distances, row_len) = (copying.distances(), down.stride * across.stride * phase_len);
    // The last vector of a row overlaps the one before it.
    let vectors_of = |rows: usize, columns: usize| {
        let in_row = move |y: usize| {
            let xs = (0..columns).step_by(lanes).map(move |x| x.min(columns - lanes));
            xs.map(move |x| (y * row_len + x, y as isize * strides[3] + x as isize))
        };
        (0..rows).flat_map(in_row).collect_large()
    };
    let (target, vectors) = (out.ptr_mut::<f32>(), vectors_of(rows, columns));
    let items = Layout::plain(&[count, groups, frames, height.div_ceil(rows), bands_across]);
    let per_part = ((1 << 18) / (rows * columns * per_group * depth)).max(1);
    try_parallel_for(items.len().div_ceil(per_part), &|part| {
        let room = Block::floats(copying.layout.len())?;
        for item in part * per_part..items.len().min((part + 1) * per_part) {
            let [sample, group, frame, y, x] =
                [0, 1, 2, 3, 4].map(|axis| item / items.strides[axis] as usize % items.shape[axis]);
            let (y, x) = (y * rows, [x, x + 1].map(|x| x * width / bands_across));
            // SAFETY: the room is that long, and this thread's alone.
            let copy = unsafe { Ptr(room.as_ptr::<f32>()).slice_mut(copying.layout.len()) };
            copying.fill(copy, [sample, group], [frame, y, x[0]]);
            let own = (rows.min(height - y), x[1] - x[0]);
            let others = (own.1 < columns).then(|| vectors_of(own.0, own.1));
            let vectors = others.as_deref().unwrap_or(&vectors[..own.0 * columns.div_ceil(lanes)]);
            let taps = deep.taps_inside(frame, image.shape()[2]);
            let steps = taps.start * depth / deep.kernel..taps.end * depth / deep.kernel;
            for (set, kernel) in sets(per_group) {
                let first = group * per_group + set.start;
                let at = [sample, first, frame, y, x[0]].into_iter().zip(strides);
                let band = Band {
                    copy,
                    distances: &distances[steps.clone()],
                    vectors,
                    weights: &filters.values[first * depth + steps.start * set.len()..],
                    bias: bias.map(|bias| &bias[first..][..set.len()]),
                    out: target.offset(at.map(|(at, stride)| at as isize * stride).sum()),
                    plane_stride: strides[1],
                };
                // SAFETY: the windows lie in the copy, and these outputs are this item's alone.
                unsafe { kernel(&band) };
            }
        }
        Ok(())
    })
}

/// What one set of filters makes of one band.
struct Band<'a> {
    copy: &'a [f32],
    distances: &'a [usize],
    /// For each vector of outputs, the corner of its window in the copy, and its place in `out`.
    vectors: &'a [(usize, isize)],
    weights: &'a [f32],
    bias: Option<&'a [f32]>,
    out: Ptr<f32>,
    plane_stride: isize,
}

/// # Safety
/// The windows must lie in the copy, and the outputs be valid and this thread's alone.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn convolve_band<V: Vector, const FILTERS: usize, const VECTORS: usize>(band: &Band) {
    let weights = &band.weights.as_chunks::<FILTERS>().0[..band.distances.len()];
    for tile in band.vectors.chunks(VECTORS) {
        let (mut windows, mut places) = ([band.copy.as_ptr(); VECTORS], [band.out; VECTORS]);
        for v in 0..VECTORS {
            // Vectors past the end repeat the last, and store its results again.
            let (window, place) = tile[v.min(tile.len() - 1)];
            (windows[v], places[v]) = (windows[v].wrapping_add(window), band.out.offset(place));
        }
        let mut sums = [[V::zero(); VECTORS]; FILTERS];
        for f in 0..FILTERS {
            let plane = places[0].offset(f as isize * band.plane_stride);
            for line in 0..(VECTORS * V::LANES).div_ceil(16) {
                prefetch(plane.at(16 * line + 64).get());
            }
        }
        macro_rules! step {
            ($weights:expr, $distance:expr) => {{
                let mut inputs = [V::zero(); VECTORS];
                for v in 0..VECTORS {
                    // SAFETY: by the contract above.
                    inputs[v] = unsafe { V::load(windows[v].add($distance)) };
                }
                for f in 0..FILTERS {
                    for v in 0..VECTORS {
                        sums[f][v] = sums[f][v].add_multiple(inputs[v], $weights[f]);
                    }
                }
            }};
        }
        let unrolled = if V::IS_NATIVE { weights.len() / 4 * 4 } else { 0 };
        let in_fours =
            weights[..unrolled].as_chunks::<4>().0.iter().zip(band.distances.as_chunks::<4>().0);
        for (weights, distances) in in_fours {
            step!(weights[0], distances[0]);
            step!(weights[1], distances[1]);
            step!(weights[2], distances[2]);
            step!(weights[3], distances[3]);
        }
        for (weights, &distance) in weights[unrolled..].iter().zip(&band.distances[unrolled..]) {
            step!(weights, distance);
        }
        for f in 0..FILTERS {
            let bias = V::splat(band.bias.map_or(0.0, |bias| bias[f]));
            for v in 0..VECTORS {
                let place = places[v].offset(f as isize * band.plane_stride);
                // SAFETY: by the contract above.
                unsafe { (sums[f][v] + bias).store(place.get()) };
            }
        }
    }
}

macro_rules! kernels {
    ($($name:ident: $filters:literal x $vectors:expr),*) => {$(
        vectorized! {
            /// # Safety
            /// As for `convolve_band`.
            unsafe fn $name<V>(band: &Band) {
                // SAFETY: by the contract above.
                unsafe { convolve_band::<V, $filters, $vectors>(band) }
            }
        }
    )*};
}

kernels!(one_filter: 1 x 8, three_filters: 3 x 3, four_filters: 4 x 2, five_filters: 5 x 2, six_filters: 6 x 2);
