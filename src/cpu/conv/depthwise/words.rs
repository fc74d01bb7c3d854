//! Depthwise convolution of bytes, where the processor has a dot product for them.
//!
//! A lane's word holds one channel from three rows of the image, so one instruction does a column
//! of the kernel. A taller kernel has several such *layers*.

use super::filters::Order;
use super::rows::has_thin_margins;
use crate::base::{DType, Result, room};
use crate::cpu::View;
use crate::cpu::conv::Slide;
use crate::cpu::low_precision::{Ending, Output};
use crate::cpu::memory::Block;
use crate::cpu::simd::dot::Word;
use crate::cpu::simd::dot::lanewise::{self, Lanewise, LanewiseKernel};
use crate::cpu::simd::{self, Math, Vector, opaque};
use crate::cpu::view::Ptr;
use crate::engine::parallel_ranges;

const LAYER_ROWS: usize = 3;
const MOST_LAYERS: usize = 2;

/// It is unsafe as `Shaped::run` is.
type Kernel = unsafe fn(&Row);

/// For each block of channels: what undoes the shift of signed data by 128, and then a vector of
/// words for each layer and column.
pub struct Filters {
    words: Block,
    order: Order,
}

impl Filters {
    /// The weights are plain int8 `[channels, 1, 1, kernel...]`.
    pub fn new(weights: View) -> Result<Self> {
        let order = Order::of(weights.shape()).expect("the weights suit the kernels");
        let (lanes, [rows, columns]) = (simd::isa().lanes(), order.kernel);
        let (len, bytes) = (Self::len(order), weights.as_slice::<i8>());
        let filters = Self { words: Block::floats(len)?, order };
        // SAFETY: the block is that long, and nothing else has it yet.
        let all = unsafe { Ptr(filters.words.as_ptr::<i32>()).slice_mut(len) };
        all.fill(0);
        for (block, words) in all.chunks_mut(Self::vectors_in_block(order) * lanes).enumerate() {
            for lane in 0..lanes {
                let own = &bytes[(order.first_channel(block, lanes) + lane) * rows * columns..];
                for (tap, &weight) in own[..rows * columns].iter().enumerate() {
                    let (row, column) = (tap / columns, tap % columns);
                    words[lane] -= 128 * i32::from(weight);
                    words[(1 + row / LAYER_ROWS * columns + column) * lanes + lane] |=
                        i32::from(weight as u8) << (8 * (row % LAYER_ROWS));
                }
            }
        }
        Ok(filters)
    }

    fn vectors_in_block(order: Order) -> usize {
        1 + order.kernel[0].div_ceil(LAYER_ROWS) * order.kernel[1]
    }

    fn len(order: Order) -> usize {
        order.channels.next_multiple_of(simd::isa().lanes()) * Self::vectors_in_block(order)
    }

    pub fn byte_len(&self) -> usize {
        Self::len(self.order) * size_of::<i32>()
    }
}

/// The kernel for one image, if there is one. `weights` is `[groups, O / groups, C / groups, kernel...]`.
#[derive(Clone, Copy)]
pub struct Method(Kernel);

impl Method {
    pub fn of(
        out: &[usize],
        image: View,
        weights: &[usize],
        [down, across]: [Slide; 2],
    ) -> Option<Self> {
        let order = Order::of(weights)?;
        let suits = Word::Bytes.is_supported()
            && order.group == 1
            && order.fills_vectors()
            && (2..=MOST_LAYERS * LAYER_ROWS).contains(&down.kernel)
            && image.shape()[3] == order.channels
            && image.layout().strides[3] == 1
            && image.layout().strides[2] >= 0
            && across.dilation == 1
            && has_thin_margins(across, [image.shape()[2], out[2]]);
        macro_rules! by_pixels {
            ($kernel:literal, $stride:literal: $($pixels:literal)*) => {
                match image.dtype() {
                    DType::I8 => &[$(($pixels, run::<$pixels, $kernel, $stride, true>)),*],
                    _ => &[$(($pixels, run::<$pixels, $kernel, $stride, false>)),*],
                }
            };
        }
        let kernels: &[(usize, Kernel)] = match (across.kernel, across.stride) {
            _ if !suits => &[],
            (3, 1) => by_pixels!(3, 1: 8 7 4),
            (3, 2) => by_pixels!(3, 2: 7 4),
            (5, 1) => by_pixels!(5, 1: 7 4),
            (5, 2) => by_pixels!(5, 2: 7),
            _ => &[],
        };
        super::rows::cheapest(kernels, out[2]).map(Self)
    }

    pub fn convolve(
        self,
        out: View,
        image: View,
        filters: &Filters,
        [down, across]: [Slide; 2],
        ending: Ending,
    ) {
        let (&[count, out_height, out_width, channels], &[_, height, width, _]) =
            (out.shape(), image.shape())
        else {
            panic!("an image has four axes")
        };
        let order = filters.order;
        assert!(image.dtype().is_byte() && image.shape()[0] == count);
        assert!(order.channels == channels && order.kernel == [down.kernel, across.kernel]);
        let (output, start, strides) =
            (Output::new(out, ending), image.ptr::<u8>(), &image.layout().strides);
        let zeros = room::filled(0_u8, width * strides[2] as usize + channels);
        let cost = out_width * channels * (down.kernel * across.kernel + 16) / 12;
        parallel_ranges(count * out_height, cost, &|rows| {
            for row in rows {
                let (sample, top) = (row / out_height, down.origin(row % out_height));
                let lines = std::array::from_fn(|tap| {
                    let y = top + (tap * down.dilation) as isize;
                    match tap < down.kernel && (0..height as isize).contains(&y) {
                        true => start.offset(sample as isize * strides[0] + y * strides[1]),
                        false => Ptr(zeros.as_ptr().cast_mut()),
                    }
                });
                let pixels = row * out_width..(row + 1) * out_width;
                let (first_pixel, pixel_stride, output) = (pixels.start, strides[2], &output);
                // SAFETY: the row lies inside the views that were checked, and is this thread's alone.
                unsafe {
                    self.0(&Row {
                        lines,
                        width,
                        pixel_stride,
                        across,
                        filters,
                        output,
                        first_pixel,
                        out_width,
                    });
                    output.complete(pixels, 0..channels);
                }
            }
        });
    }
}

/// One row of the output.
struct Row<'a> {
    /// Column 0 of each row that the kernel reads. Those outside the image are zeros.
    lines: [Ptr<u8>; MOST_LAYERS * LAYER_ROWS],
    width: usize,
    pixel_stride: isize,
    across: Slide,
    filters: &'a Filters,
    output: &'a Output<'a>,
    first_pixel: usize,
    out_width: usize,
}

/// # Safety
/// As for `Shaped::run`.
unsafe fn run<const N: usize, const KERNEL: usize, const STRIDE: usize, const SIGNED: bool>(
    row: &Row,
) {
    // SAFETY: by the contract above, and a method is made only where the word is supported.
    unsafe { lanewise::run(Shaped::<N, KERNEL, STRIDE, SIGNED>(row)) }
}

/// Takes `N` pixels at a time through all the channels.
struct Shaped<'a, const N: usize, const KERNEL: usize, const STRIDE: usize, const SIGNED: bool>(
    &'a Row<'a>,
);

impl<const N: usize, const KERNEL: usize, const STRIDE: usize, const SIGNED: bool> LanewiseKernel
    for Shaped<'_, N, KERNEL, STRIDE, SIGNED>
{
    /// # Safety
    /// The row must lie inside its views, meet the terms of `Method::of`, and be this thread's alone.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
    unsafe fn run<D: Lanewise>(self) {
        let (row, lanes) = (self.0, D::V::LANES);
        let (order, output, step) = (row.filters.order, *row.output, row.pixel_stride);
        let last = ((N - 1) * STRIDE + KERNEL) as isize - 1;
        let is_inside = |from_edge: isize, margin: isize| {
            from_edge >= (KERNEL / 2) as isize || from_edge >= margin
        };
        for x in (0..row.out_width).step_by(N) {
            // The last group overlaps the one before it.
            let x = x.min(row.out_width - N);
            let first = row.across.origin(x);
            let overhang = first + last + 1 - row.width as isize;
            let (mut words, mut pixels) =
                (row.filters.words.as_ptr::<f32>(), [std::ptr::null_mut(); N]);
            for i in 0..N {
                pixels[i] = output.row(row.first_pixel + x + i);
            }
            for block in 0..order.channels.div_ceil(lanes) {
                let channel = order.first_channel(block, lanes);
                // SAFETY: by the contract above, and only columns inside the image are read.
                unsafe {
                    let mut sums = [if SIGNED { D::V::load(words) } else { D::V::zero() }; N];
                    words = words.add(lanes);
                    for lines in row
                        .lines
                        .chunks_exact(LAYER_ROWS)
                        .take(order.kernel[0].div_ceil(LAYER_ROWS))
                    {
                        let mut weights = [D::V::zero(); KERNEL];
                        for weight in &mut weights {
                            (*weight, words) = (D::V::load(words), words.add(lanes));
                        }
                        // One pointer moves, and the others are at a distance from it.
                        let mut at = lines[0].offset(first * step).at(channel);
                        let distance = |line: Ptr<u8>| {
                            line.get().expose_provenance().wrapping_sub(lines[0].get().addr())
                        };
                        let (second, third) = (distance(lines[1]), distance(lines[2]));
                        macro_rules! columns {
                            ($($column:literal)*) => {$(
                                if last >= $column {
                                    let mut value = D::V::zero();
                                    if is_inside($column, -first) && is_inside(last - $column, overhang) {
                                        let below = |distance| std::ptr::with_exposed_provenance(at.get().addr().wrapping_add(distance));
                                        value = D::words_of([at.get(), below(second), below(third)]);
                                    }
                                    if SIGNED {
                                        value = D::without_signs(value);
                                    }
                                    for i in 0..N {
                                        if let Some(&weight) = weights.get(usize::wrapping_sub($column, i * STRIDE)) {
                                            sums[i] = D::add_lanewise(sums[i], value, weight);
                                        }
                                    }
                                    at = opaque(at.offset(step));
                                }
                            )*};
                        }
                        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                        let _ = at;
                    }
                    output.store::<D, N>(sums, pixels, channel, lanes);
                }
            }
        }
    }
}
