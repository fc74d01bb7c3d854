//! The gradient of pooling. Windows overlap, so one job spreads the heads of a whole image.

use super::{Geometry, Pool};
use crate::base::room::CollectLarge;
use crate::base::{DType, Result};
use crate::cpu::View;
use crate::cpu::memory::Block;
use crate::cpu::simd::lanes::{Real, in_lanes, with_real};
use crate::cpu::transpose::Transposition;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_chunks, try_parallel_each};
use std::ops::Range;

/// One image of each array. Only a maximum has `x` and its result `y`.
#[derive(Clone, Copy)]
struct Image<'a, T> {
    head: &'a [T],
    x: &'a [T],
    y: &'a [T],
}

/// The views are plain, not empty, and of one compute type. A maximum needs `forward`, its input
/// and its result, and gives each head to the first element of the window that has that value.
pub fn spread(
    geometry: &Geometry,
    out: View,
    head: View,
    forward: Option<[View; 2]>,
) -> Result<()> {
    assert_eq!(forward.is_some(), geometry.pool == Pool::Max);
    let image_len =
        geometry.axes.iter().map(|axis| axis.extent).product::<usize>() * geometry.channels;
    let head_len = head.len() / (out.len() / image_len);
    let width = &geometry.axes[2];
    let columns = (0..width.out_extent).map(|index| width.window(index)).collect_large();
    let planes = out.len() / image_len;
    if geometry.channels == 1
        && out.dtype() == DType::F32
        && planes >= 8
        && image_len.max(head_len) <= LARGEST_TURNED_PLANE
    {
        let [x, y] = forward.map_or([&[][..]; 2], |views| views.map(|view| view.as_slice()));
        let all = Image { head: head.as_slice(), x, y };
        return out.with_slice_mut(|out| {
            spread_turned(geometry, &columns, out, all, [image_len, head_len])
        });
    }
    with_real!(out.dtype(), T => out.with_slice_mut(|out: &mut [T]| {
        let head = head.as_slice::<T>();
        let [x, y] = forward.map_or([&[][..]; 2], |views| views.map(|view| view.as_slice::<T>()));
        parallel_chunks(out, image_len, 2 * image_len, |index, out| {
            let image = Image {
                head: &head[index * head_len..][..head_len],
                x: x.get(index * image_len..).unwrap_or_default(),
                y: y.get(index * head_len..).unwrap_or_default(),
            };
            spread_image(geometry, &columns, out, image)
        })
    }));
    Ok(())
}

/// Limits the memory that `spread_turned` takes for each thread.
const LARGEST_TURNED_PLANE: usize = 1 << 18;

/// `from` has rows of this length.
fn transpose(to: &mut [f32], from: &[f32], row_len: usize) {
    assert_eq!(to.len(), from.len());
    let (rows, columns) = (row_len, from.len() / row_len);
    let (to, from) = (Ptr(to.as_mut_ptr()), Ptr(from.as_ptr().cast_mut()));
    let block = Transposition {
        to,
        to_stride: columns as isize,
        from,
        from_stride: rows as isize,
        rows,
        columns,
    };
    // SAFETY: the two blocks are the two slices.
    unsafe { block.run() }
}

/// Makes several planes the channels of one image, so that a vector has the same pixel of each.
fn spread_turned(
    geometry: &Geometry,
    columns: &[(Range<usize>, usize)],
    out: &mut [f32],
    all: Image<f32>,
    [image_len, head_len]: [usize; 2],
) -> Result<()> {
    // Fewer of the large ones stay in the cache.
    let group = if image_len <= 1 << 12 { 16 } else { 8 };
    let groups_in_a_job = (out.len() / 8).max(1 << 13).div_ceil(group * image_len);
    let job_len = groups_in_a_job * group * image_len;
    try_parallel_each(out.chunks_mut(job_len).enumerate(), |(job, out)| {
        let len = 2 * group * (image_len + head_len);
        let room = Block::floats(len)?;
        for (index, out) in (*job * groups_in_a_job..).zip(out.chunks_mut(group * image_len)) {
            // SAFETY: the room is that long, and this job's alone.
            let mut rest = unsafe { Ptr(room.as_ptr::<f32>()).slice_mut(len) };
            let channels = out.len() / image_len;
            let mut turned = |planes: &[f32], len: usize| -> &[f32] {
                let Some(planes) = planes.get(index * group * len..).filter(|all| !all.is_empty())
                else {
                    return &[];
                };
                let turned = rest.split_off_mut(..channels * len).expect("the room holds them all");
                transpose(turned, &planes[..channels * len], len);
                turned
            };
            let image = Image {
                head: turned(all.head, head_len),
                x: turned(all.x, image_len),
                y: turned(all.y, head_len),
            };
            let sums = &mut rest[..out.len()];
            spread_image(&Geometry { channels, ..*geometry }, columns, sums, image);
            transpose(out, sums, channels);
        }
        Ok(())
    })
}

/// The windows of one row of the output.
struct Row<'a> {
    /// The first pixel of each input row under them.
    starts: &'a [usize],
    /// The columns of each, and their share of a mean's divisor.
    columns: &'a [(Range<usize>, usize)],
    divisor: f64,
}

impl Row<'_> {
    #[inline(always)]
    fn factor(&self, pool: Pool, wide: usize) -> f64 {
        if pool == Pool::Mean { 1.0 / (self.divisor * wide as f64) } else { 1.0 }
    }
}

fn spread_image<T: Real>(
    geometry: &Geometry,
    columns: &[(Range<usize>, usize)],
    out: &mut [T],
    image: Image<T>,
) {
    let ([_, height, width], channels) = (&geometry.axes, geometry.channels);
    let (row_len, mut starts, mut cleared) = (columns.len() * channels, Vec::new(), 0);
    for (out_row, head) in image.head.chunks_exact(row_len).enumerate() {
        let rows = geometry.row_window(out_row);
        starts.clear();
        for z in rows.depths {
            starts.extend(rows.heights.clone().map(|y| (z * height.extent + y) * width.extent));
        }
        // Rows are cleared just before they are added to, while they can stay in the cache.
        let end = starts.last().map_or(0, |last| (last + width.extent) * channels).max(cleared);
        out[std::mem::replace(&mut cleared, end)..end].fill(T::default());
        let row = Row { starts: &starts, columns, divisor: rows.divisor };
        let y = image.y.get(out_row * row_len..).unwrap_or_default();
        match channels {
            1 => spread_in_plane(geometry.pool, &row, out, Image { head, y, ..image }),
            _ => spread_across_channels(geometry, &row, out, Image { head, y, ..image }),
        }
    }
    out[cleared..].fill(T::default());
}

fn spread_in_plane<T: Real>(pool: Pool, row: &Row, out: &mut [T], image: Image<T>) {
    for (index, ((columns, wide), &head)) in row.columns.iter().zip(image.head).enumerate() {
        if pool == Pool::Max {
            let (peak, mut first) = (image.y[index], usize::MAX);
            for start in row.starts.iter().rev() {
                for at in (start + columns.start..start + columns.end).rev() {
                    first = std::hint::select_unpredictable(image.x[at] == peak, at, first);
                }
            }
            if let Some(out) = out.get_mut(first) {
                *out = *out + head;
            }
            continue;
        }
        let share = head * T::from_f64(row.factor(pool, *wide));
        for &start in row.starts {
            out[start..][columns.clone()].iter_mut().for_each(|out| *out = *out + share);
        }
    }
}

in_lanes! {
    fn spread_across_channels<T, L>(geometry: &Geometry, row: &Row<'_>, out: &mut [T], image: Image<'_, T>) {
        let (channels, zero, lowest) = (geometry.channels, L::of(0.0), L::of(f64::NEG_INFINITY));
        for (index, (columns, wide)) in row.columns.iter().enumerate() {
            let factor = L::of(row.factor(geometry.pool, *wide));
            for channel in L::starts(channels) {
                let lanes = |pixel: usize| pixel * channels + channel..(pixel + 1) * channels;
                let mut head = L::read(&image.head[lanes(index)]) * factor;
                let is_max = geometry.pool == Pool::Max;
                let peak = if is_max { L::read(&image.y[lanes(index)]) } else { zero };
                for start in row.starts {
                    for pixel in start + columns.start..start + columns.end {
                        let mut share = head;
                        if is_max {
                            // The maximum passed over NaN.
                            let x = L::read(&image.x[lanes(pixel)]).max(lowest);
                            (share, head) = (x.if_less(peak, zero, head), x.if_less(peak, head, zero));
                        }
                        share.add_to(&mut out[lanes(pixel)]);
                    }
                }
            }
        }
    }
}
