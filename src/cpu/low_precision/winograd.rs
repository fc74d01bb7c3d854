//! 3x3 convolutions of bytes by Winograd's F(2, 3), with 16 multiplications in place of 36.
//!
//! Where bytes are widened to 16 bits anyway, the transforms fit too. The filters are taken four
//! times over, so that every number is whole and the result is exact.

use super::ending::{Ending, Output, Sink};
use super::micro_kernel::{MacroTile, Words, evenly_spaced};
use super::product::{in_pieces, most_packed_rows, parts_of, stride_for};
use super::rows::{sign_of, widen};
use super::{MAX_DEPTH, Panels};
use crate::base::Result;
use crate::cpu::View;
use crate::cpu::gemm::Run;
use crate::cpu::memory::Block;
use crate::cpu::simd::dot::{Dot, DotKernel, Word};
use crate::cpu::simd::{Math, Vector, with_vector_instructions};
use crate::cpu::view::Ptr;
use std::ops::Range;

const POSITIONS: usize = 16;
/// The channels that are transformed at once.
const CHANNELS: usize = 16;
/// The columns whose sums at every position are held at once.
const COLUMNS: usize = 64;

/// From so many channels to an output `[N, H, W, O]`.
pub fn pays_off([count, height, width, filters]: [usize; 4], channels: usize) -> bool {
    let tiles = count * height.div_ceil(2) * width.div_ceil(2);
    channels.min(filters) >= 32
        && channels.is_multiple_of(2)
        && 4 * 9 * channels <= MAX_DEPTH
        && tiles >= 12
        && 4 * tiles * POSITIONS <= 3 * count * height * width * 9
}

/// `weights` is plain int8 `[O, 3, 3, C]`.
pub fn transform_filters(weights: View) -> Result<Panels> {
    const G: [[i32; 3]; 4] = [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]];
    let (&[filters, 3, 3, channels], bytes) = (weights.shape(), weights.as_slice::<i8>()) else {
        panic!("these are no 3x3 filters")
    };
    Panels::from_fn(Word::Shorts, [POSITIONS, filters, channels], |[position, filter, channel]| {
        let term = |tap: usize| {
            G[position / 4][tap / 3]
                * G[position % 4][tap % 3]
                * i32::from(bytes[(filter * 9 + tap) * channels + channel])
        };
        (0..9).map(term).sum()
    })
}

/// `patches` is the padded image as `[1, N, tiles down, tiles across, 4, 4, C]`.
pub fn convolve(out: View, patches: View, filters: &Panels, ending: Ending) -> Result<()> {
    let &[count, height, width, columns] = out.shape() else { panic!("an image has four axes") };
    let (channels, [down, across]) =
        (filters.depth, [height, width].map(|extent| extent.div_ceil(2)));
    let (layout, output) = (patches.layout(), Output::new(out, ending));
    assert!(patches.shape() == [1, count, down, across, 4, 4, channels] && layout.strides[6] == 1);
    assert!(patches.dtype().is_byte() && channels >= CHANNELS && channels.is_multiple_of(2));
    assert!((filters.groups, filters.columns, filters.word) == (POSITIONS, columns, Word::Shorts));
    let (corners, image, sign) = (layout.axes(1..4), patches.ptr::<u8>(), sign_of(patches.dtype()));
    let (stride, pixel_steps) =
        (stride_for(filters.steps()), [layout.strides[4], layout.strides[5]]);
    // The sums of a tile take room in the cache too.
    let tile_words = POSITIONS * (stride + COLUMNS);
    in_pieces(
        [1, corners.len(), columns],
        tile_words,
        most_packed_rows(tile_words),
        &|_, tiles, own| {
            let [a_plane, sums_plane] = [stride, COLUMNS].map(|len| tiles.len() * len + 16);
            let room = Block::floats(POSITIONS * (a_plane + sums_plane))?;
            let a = Ptr(room.as_ptr::<f32>());
            let sums = a.at(POSITIONS * a_plane);
            // SAFETY: the shapes were checked, the room is this piece's, and pieces do not overlap.
            unsafe {
                with_vector_instructions(
                    #[inline(always)]
                    || {
                        corners.visit(
                            tiles.clone(),
                            #[inline(always)]
                            |tile, at| {
                                transform_patch(
                                    (a.at(tile * stride), a_plane),
                                    (image.offset(at), pixel_steps),
                                    channels,
                                    sign,
                                )
                            },
                        )
                    },
                );
                for columns in parts_of(own.clone(), COLUMNS) {
                    for position in 0..POSITIONS {
                        let start = Ptr(sums.at(position * sums_plane).get().cast());
                        let output = &Output {
                            start,
                            row_stride: 4 * COLUMNS,
                            element_size: 4,
                            sink: Sink::Exact,
                        };
                        let next = match position + 1 {
                            POSITIONS => filters.panel(0, columns.end),
                            following => filters.panel(following, columns.start),
                        };
                        MacroTile {
                            a: Words::new(
                                &evenly_spaced(a.at(position * a_plane), tiles.len(), stride),
                                &[Run { offset: 0, len: filters.steps() }],
                            ),
                            b: filters,
                            group: position,
                            columns: columns.clone(),
                            first_sums: None,
                            output,
                            rows: 0..tiles.len(),
                            channel: 0,
                        }
                        .compute(next);
                    }
                    Word::Shorts.run(Results {
                        sums,
                        sums_plane,
                        tiles: tiles.clone(),
                        columns,
                        image: [height, width],
                        output: &output,
                    });
                }
                if let Sink::Floats(_) = output.sink {
                    for (first, [rows, count]) in tiles.map(|tile| pixels_of(tile, [height, width]))
                    {
                        for start in (0..rows).map(|row| first + row * width) {
                            output.complete(start..start + count, own.clone());
                        }
                    }
                }
            }
            Ok(())
        },
    )
}

/// A tile's first pixel, counted over all images, and how many rows and columns it has.
#[inline(always)]
fn pixels_of(tile: usize, [height, width]: [usize; 2]) -> (usize, [usize; 2]) {
    let (line, x) = (tile / width.div_ceil(2), tile % width.div_ceil(2) * 2);
    let (image, y) = (line / height.div_ceil(2), line % height.div_ceil(2) * 2);
    ((image * height + y) * width + x, [(height - y).min(2), (width - x).min(2)])
}

/// # Safety
/// The patch must lie in the image. `to` must have room for its channels in each of the planes.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Each index serves several arrays.
unsafe fn transform_patch(
    (to, plane): (Ptr<f32>, usize),
    (corner, [down, across]): (Ptr<u8>, [isize; 2]),
    channels: usize,
    sign: u8,
) {
    type Shorts = [i16; CHANNELS];
    #[inline(always)]
    fn line([a, b, c, d]: [Shorts; 4]) -> [Shorts; 4] {
        let mut out = [[0; CHANNELS]; 4];
        for i in 0..CHANNELS {
            (out[0][i], out[1][i], out[2][i], out[3][i]) =
                (a[i] - c[i], b[i] + c[i], c[i] - b[i], b[i] - d[i]);
        }
        out
    }
    for channel in (0..channels).step_by(CHANNELS) {
        // The last lot overlaps the one before it.
        let (channel, mut patch) = (channel.min(channels - CHANNELS), [[[0; CHANNELS]; 4]; 4]);
        for y in 0..4 {
            for x in 0..4 {
                let pixel = corner.offset(y as isize * down + x as isize * across).at(channel);
                // SAFETY: by the contract above.
                let bytes = unsafe { pixel.get().cast::<[u8; CHANNELS]>().read() };
                for i in 0..CHANNELS {
                    patch[y][x][i] = widen(bytes[i], sign);
                }
            }
            patch[y] = line(patch[y]);
        }
        for x in 0..4 {
            let column = line([patch[0][x], patch[1][x], patch[2][x], patch[3][x]]);
            for y in 0..4 {
                // SAFETY: by the contract above.
                unsafe {
                    to.at((4 * y + x) * plane + channel / 2).get().cast::<Shorts>().write(column[y])
                };
            }
        }
    }
}

/// Turns the sums at the positions into pixels, and stores those.
struct Results<'a> {
    sums: Ptr<f32>,
    sums_plane: usize,
    tiles: Range<usize>,
    columns: Range<usize>,
    image: [usize; 2],
    output: &'a Output<'a>,
}

#[inline(always)]
fn two_of_four<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a.add_as_integers(b).add_as_integers(c), b.sub_as_integers(c).sub_as_integers(d)]
}

impl DotKernel for Results<'_> {
    /// # Safety
    /// The sums must have been stored, and these tiles of the output be this thread's alone.
    #[inline(always)]
    unsafe fn run<D: Dot>(self) {
        let (lanes, output) = (D::V::LANES, *self.output);
        for (index, tile) in self.tiles.enumerate() {
            let (first, [rows, count]) = pixels_of(tile, self.image);
            // A pixel outside the image repeats its neighbour.
            let [below, beside] = [(rows - 1) * self.image[1], count - 1];
            let places = [
                output.row(first),
                output.row(first + beside),
                output.row(first + below),
                output.row(first + below + beside),
            ];
            for column in (0..self.columns.len()).step_by(lanes) {
                let (from, left) =
                    (self.sums.at(index * COLUMNS + column), self.columns.len() - column);
                let (mut top, mut bottom) = ([D::V::zero(); 4], [D::V::zero(); 4]);
                // SAFETY: by the contract above.
                unsafe {
                    for x in 0..4 {
                        let mut sums = [D::V::zero(); 4];
                        for (y, sum) in sums.iter_mut().enumerate() {
                            *sum = D::V::load_up_to(
                                from.at((4 * y + x) * self.sums_plane).get(),
                                left,
                            );
                        }
                        [top[x], bottom[x]] = two_of_four(sums);
                    }
                    let ([a, b], [c, d]) = (two_of_four(top), two_of_four(bottom));
                    let mut results = [a, b, c, d];
                    for result in &mut results {
                        *result = result.quarter_as_integers();
                    }
                    if count == 1 {
                        (results[1], results[3]) = (results[0], results[2]);
                    }
                    if rows == 1 {
                        (results[2], results[3]) = (results[0], results[1]);
                    }
                    output.store::<D, 4>(results, places, self.columns.start + column, left);
                }
            }
        }
    }
}
