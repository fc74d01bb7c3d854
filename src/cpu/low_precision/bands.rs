//! Convolves an image with no copy of each window.
//!
//! A piece copies the *band* of lines that it reads, once, with their padding and as words. Its rows
//! of `A` are then runs in that band.

use super::Panels;
use super::ending::{Ending, Output};
use super::micro_kernel::Words;
use super::product::{Product, in_pieces};
use super::rows::{Rows, sign_of};
use crate::base::{Layout, Result};
use crate::cpu::View;
use crate::cpu::conv::Slide;
use crate::cpu::gemm::{BLOCK_LEN, Run};
use crate::cpu::memory::Block;
use crate::cpu::simd::dot::Word;
use crate::cpu::view::Ptr;
use crate::engine::threads_at_hand;
use std::ops::Range;

const WORD_BYTES: usize = size_of::<f32>();
/// The most pixels of the output in one piece.
const MOST_ROWS: usize = 4096;

/// The numbers of a window that lie side by side in a band, where a group has so many channels.
pub fn run_len(across: Slide, channels: usize) -> usize {
    if across.dilation == 1 { across.kernel * channels } else { channels }
}

/// Whether `convolve` takes this, and copies less than packing would. `out` is channels-last.
pub fn suit(word: Word, out: &[usize], [down, across]: [Slide; 2], channels: usize) -> bool {
    // What a word reads past its run meets zero weights, which a NaN would not.
    let can_overrun = word != Word::Halves && across.dilation == 1;
    // A piece copies whole lines, so there must be enough of them for all threads, or short ones.
    let (lines, width) = (out[0] * out[1], out[2]);
    let has_lines = lines * down.kernel >= 24 * threads_at_hand() || width <= 2 * lines;
    !word.has_pairs()
        && (can_overrun || run_len(across, channels).is_multiple_of(word.len()))
        && down.kernel * across.kernel > down.stride * across.stride
        && down.dilation <= 4
        && down.padding.min(across.padding) >= 0
        && has_lines
        && 2 * width <= MOST_ROWS
}

/// How an image lies in a band. The lines are numbered through all the samples, padding included.
struct Geometry {
    slides: [Slide; 2],
    height: usize,
    /// The lines of one sample, padding included.
    padded_height: usize,
    out_extents: [usize; 2],
    /// This and the rest are in bytes. A line's first pixel is aligned, after so much padding.
    margin: usize,
    pixel: usize,
    /// Without padding.
    line_len: usize,
    line_stride: usize,
}

impl Geometry {
    fn new(out: &[usize], image: &[usize], slides: [Slide; 2], pixel: usize) -> Self {
        let ([down, across], left) = (slides, slides[1].padding as usize);
        let margin = (left * pixel).next_multiple_of(WORD_BYTES);
        let columns = image[2].max(across.reach(out[2]).saturating_sub(left));
        Self {
            slides,
            height: image[1],
            padded_height: down.reach(out[1]),
            out_extents: [out[1], out[2]],
            margin,
            pixel,
            line_len: image[2] * pixel,
            line_stride: (margin + columns * pixel).next_multiple_of(WORD_BYTES),
        }
    }

    /// The line at which the windows of this line of the output begin.
    fn top_of(&self, out_line: usize) -> usize {
        let out_height = self.out_extents[0];
        out_line / out_height * self.padded_height + out_line % out_height * self.slides[0].stride
    }

    /// The lines that these pixels of the output read.
    fn lines_of(&self, pixels: &Range<usize>) -> Range<usize> {
        let [first, last] =
            [pixels.start, pixels.end - 1].map(|pixel| self.top_of(pixel / self.out_extents[1]));
        first..last + self.slides[0].reach(1)
    }

    fn runs(&self, words: usize) -> Vec<Run> {
        let [down, across] = self.slides;
        let columns = if across.dilation == 1 { 1 } else { across.kernel };
        let offset = |run: usize| {
            run / columns * down.dilation * self.line_stride
                + run % columns * across.dilation * self.pixel
        };
        (0..down.kernel * columns)
            .map(|run| Run { offset: offset(run) as isize, len: words })
            .collect()
    }

    /// Where the window of each of these pixels starts, in the band of their lines.
    fn starts(&self, band: Ptr<u8>, pixels: Range<usize>) -> Vec<*const u8> {
        let (across, width) = (self.slides[1], self.out_extents[1]);
        let (mut starts, top) =
            (Vec::with_capacity(pixels.len()), self.top_of(pixels.start / width));
        let corner = band.at(self.margin - across.padding as usize * self.pixel);
        for out_line in pixels.start / width..pixels.end.div_ceil(width) {
            let line = corner.at((self.top_of(out_line) - top) * self.line_stride);
            let [from, to] = [pixels.start, pixels.end]
                .map(|end| end.saturating_sub(out_line * width).min(width));
            starts.extend(
                (from..to).map(|x| line.at(x * across.stride * self.pixel).get().cast_const()),
            );
        }
        starts
    }

    /// `source` has a row for each line of the image, and `zero` is each byte of the padding.
    ///
    /// # Safety
    /// The group and the lines must exist. The band must have room for those and `Rows::SLACK` words.
    unsafe fn fill(
        &self,
        band: Ptr<u8>,
        lines: Range<usize>,
        (source, word, group): (&Rows, Word, usize),
        zero: u8,
    ) {
        let start_of = |line: usize| (line - lines.start) * self.line_stride + self.margin;
        let mut written = 0;
        // SAFETY: by the contract above. The padding goes over what `pack` writes past a line.
        unsafe {
            for sample in lines.start / self.padded_height..lines.end.div_ceil(self.padded_height) {
                let first = sample * self.padded_height + self.slides[0].padding as usize;
                let end = (first + self.height).min((sample + 1) * self.padded_height);
                let inside = first.max(lines.start)..end.min(lines.end);
                if inside.is_empty() {
                    continue;
                }
                let row = sample * self.height + inside.start - first;
                let to = band.at(start_of(inside.start)).cast();
                source.pack(
                    word,
                    group,
                    row..row + inside.len(),
                    to,
                    self.line_stride / WORD_BYTES,
                );
                for start in inside.map(start_of) {
                    band.at(written).get().write_bytes(zero, start - written);
                    written = start + self.line_len;
                }
            }
            let end = lines.len() * self.line_stride + WORD_BYTES;
            band.at(written).get().write_bytes(zero, end - written);
        }
    }
}

/// Both images are channels-last, and `suit` it. The weights are in runs of `run_len`.
pub fn convolve(
    out: View,
    image: View,
    slides: [Slide; 2],
    weights: &Panels,
    ending: Ending,
) -> Result<()> {
    let (&[count, height, width, all_channels], word, groups) =
        (image.shape(), weights.word, weights.groups)
    else {
        panic!("an image has four axes")
    };
    let (channels, strides) = (all_channels / groups, &image.layout().strides);
    let geometry =
        Geometry::new(out.shape(), image.shape(), slides, channels * WORD_BYTES / word.len());
    let run_words = run_len(slides[1], channels).div_ceil(word.len());
    let (runs, rows) = (geometry.runs(run_words), out.shape()[..3].iter().product::<usize>());
    assert!(
        slides.iter().all(|slide| slide.padding >= 0) && runs.len() * run_words == weights.steps()
    );
    assert!(out.shape()[0] == count && out.shape()[3..] == [groups * weights.columns]);
    let by_groups = Layout {
        offset: image.layout().offset,
        shape: [groups, count, height, width, channels].into_iter().collect(),
        strides: [channels as isize * strides[3]].iter().chain(strides).copied().collect(),
    };
    let source = Rows::new(View::new(image.buffer(), image.dtype(), &by_groups), 1);
    let zero = word.byte_type().map_or(0, |own| sign_of(own) ^ sign_of(image.dtype()));
    let product = Product {
        weights,
        output: Output::new(out, ending),
        first_sums: weights.first_sums(image.dtype()),
    };
    // A band takes up to a quarter of the second-level cache, but has some lines to pay for its edges.
    let out_lines = (*BLOCK_LEN * WORD_BYTES / geometry.line_stride / slides[0].stride).max(4);
    let most_rows = (out_lines * out.shape()[2]).min(MOST_ROWS);
    in_pieces(
        [groups, rows, weights.columns],
        weights.steps(),
        most_rows,
        &|group, rows, columns| {
            let lines = geometry.lines_of(&rows);
            let room =
                Block::floats(lines.len() * geometry.line_stride / WORD_BYTES + Rows::SLACK)?;
            let band = Ptr(room.as_ptr());
            // SAFETY: the shapes were checked, the room is this piece's, and pieces do not overlap.
            unsafe {
                geometry.fill(band, lines, (&source, word, group), zero);
                product.compute(
                    Words::new(&geometry.starts(band, rows.clone()), &runs),
                    group,
                    rows,
                    columns,
                );
            }
            Ok(())
        },
    )
}
