//! Keeps the sums exact where a word `has_pairs`.
//!
//! Two products fit 16 bits if the two bytes of `A` are not both large, and in a network's maps they
//! seldom are. Where they are, the second byte of each pair is taken out of the word, and is
//! multiplied in a step of its own.

use super::rows::Rows;
use crate::base::{DType, room};
use crate::cpu::View;
use crate::cpu::simd::dot::Word;
use crate::cpu::simd::with_vector_instructions;
use crate::cpu::view::Ptr;

const FIRST_BYTES: u32 = 0x00ff_00ff;

/// The bytes that were taken out of one word.
pub(super) struct Spill {
    pub row: u32,
    pub step: u32,
    pub word: f32,
}

/// In each half, the sum of its bytes. It is 256 too high if they are signed.
#[inline(always)]
fn pair_sums(word: u32, is_signed: bool) -> u32 {
    let word = if is_signed { word ^ 0x8080_8080 } else { word };
    (word & FIRST_BYTES) + (word >> 8 & FIRST_BYTES)
}

/// Sets the top bit of each half whose bytes are too large together.
#[inline(always)]
fn overflows(word: u32, is_signed: bool) -> u32 {
    let above = |limit: u32| pair_sums(word, is_signed) + (0x7fff - limit) * 0x1_0001;
    (if is_signed { above(256 + 128) | !above(256 - 129) } else { above(256) }) & 0x8000_8000
}

/// The fastest word for these bytes, which meet so many weights. They are `[1, lines..., channels]`.
pub fn word_for(data: View, weights: usize) -> Word {
    /// A spill costs as much as what this many words gain.
    const WORDS_PER_SPILL: usize = 8;
    let (any, is_signed) = (Word::for_bytes(), data.dtype() == DType::I8);
    let pairs = if is_signed { Word::SignedPairs } else { Word::BytePairs };
    if any != Word::Shorts || !pairs.is_supported() {
        return any;
    }
    // A pixel can have less than a word, so the samples come from whole lines of an image.
    let rows = Rows::new(data, usize::from(data.shape().len() > 4));
    let words =
        rows.samples().flat_map(|bytes| bytes.as_chunks().0).map(|&word| u32::from_le_bytes(word));
    let (count, spills) = words.fold((0, 0), |(count, spills), word| {
        (count + 1, spills + usize::from(overflows(word, is_signed) != 0))
    });
    // Signed rows must be added up too.
    let is_large = !is_signed || weights >= 3000;
    if is_large && spills * WORDS_PER_SPILL < count { pairs } else { any }
}

/// For `Word::SignedPairs`, whose weights are 128 too high: what undoes that in each row's sums.
///
/// # Safety
/// As for `take_out`, which must come after this.
pub(super) unsafe fn row_corrections(
    start: Ptr<f32>,
    [rows, steps]: [usize; 2],
    stride: usize,
) -> Vec<i32> {
    let mut corrections = vec![0; rows];
    with_vector_instructions(
        #[inline(always)]
        || {
            for (row, correction) in corrections.iter_mut().enumerate() {
                let mut total = 0;
                // SAFETY: by the contract above.
                for word in unsafe { start.at(row * stride).slice(steps) } {
                    let sums = pair_sums(word.to_bits(), true);
                    total += (sums & 0xffff) + (sums >> 16);
                }
                *correction = (512 * steps as i32 - total as i32).wrapping_mul(128);
            }
        },
    );
    corrections
}

/// Takes the spills out of so many packed rows of so many words, and returns them in order.
///
/// # Safety
/// The rows must lie `stride` words apart from `start` on, and be this thread's alone.
pub(super) unsafe fn take_out(
    word: Word,
    start: Ptr<f32>,
    [rows, steps]: [usize; 2],
    stride: usize,
) -> Vec<Spill> {
    const TOGETHER: usize = 32;
    let [runs, len] = if stride == steps { [1, rows * steps] } else { [rows, steps] };
    let (mut spills, is_signed) = (Vec::new(), word == Word::SignedPairs);
    let mut take_from = |words: &mut [u32], first: usize| {
        for (at, word) in (first..).zip(words).filter(|(_, word)| overflows(**word, is_signed) != 0)
        {
            let (row, step) = ((at / stride) as u32, (at % stride) as u32);
            room::push(
                &mut spills,
                Spill { row, step, word: f32::from_bits(*word & !FIRST_BYTES) },
            );
            *word &= FIRST_BYTES;
        }
    };
    with_vector_instructions(
        #[inline(always)]
        || {
            for first in (0..runs).map(|run| run * stride) {
                // SAFETY: by the contract above.
                let words = unsafe { Ptr(start.at(first).get().cast::<u32>()).slice_mut(len) };
                let (lots, rest) = words.as_chunks_mut::<TOGETHER>();
                for (lot, words) in lots.iter_mut().enumerate() {
                    if words.iter().fold(0, |any, &word| any | overflows(word, is_signed)) != 0 {
                        take_from(words, first + lot * TOGETHER);
                    }
                }
                take_from(rest, first + len - len % TOGETHER);
            }
        },
    );
    spills
}

/// Those of these rows.
#[inline(always)]
pub(super) fn of_rows(spills: &[Spill], rows: std::ops::Range<usize>) -> &[Spill] {
    let first_from = |row: usize| spills.partition_point(|spill| (spill.row as usize) < row);
    &spills[first_from(rows.start)..first_from(rows.end)]
}
