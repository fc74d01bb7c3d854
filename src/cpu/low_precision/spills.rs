//! Keeps the sums of `Word::BytePairs` exact.
//!
//! Two products fit 16 bits if their unsigned bytes add up to 256 at most. After a ReLU nearly all
//! neighbours do. Where they do not, the second byte of each pair is taken out of the word, and is
//! multiplied in a step of its own.

use super::rows::Rows;
use crate::base::DType;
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

/// Sets the top bit of each half whose bytes add up to more than 256.
#[inline(always)]
fn overflows(word: u32) -> u32 {
    ((word & FIRST_BYTES) + (word >> 8 & FIRST_BYTES) + 0x7eff_7eff) & 0x8000_8000
}

/// The fastest word for these windows of bytes, which are as `multiply` takes them.
pub fn word_for(windows: View, tap_axes: usize) -> Word {
    /// A spill costs as much as what this many words gain.
    const WORDS_PER_SPILL: usize = 8;
    let any = Word::for_bytes();
    if any != Word::Shorts || windows.dtype() != DType::U8 || !Word::BytePairs.is_supported() {
        return any;
    }
    let rows = Rows::new(windows, tap_axes);
    let words =
        rows.samples().flat_map(|bytes| bytes.as_chunks().0).map(|&word| u32::from_le_bytes(word));
    let (count, spills) = words.fold((0, 0), |(count, spills), word| {
        (count + 1, spills + usize::from(overflows(word) != 0))
    });
    if spills * WORDS_PER_SPILL < count { Word::BytePairs } else { any }
}

/// Takes the spills out of so many packed rows of so many words, and returns them in order.
///
/// # Safety
/// The rows must lie `stride` words apart from `start` on, and be this thread's alone.
pub(super) unsafe fn take_out(
    start: Ptr<f32>,
    [rows, steps]: [usize; 2],
    stride: usize,
) -> Vec<Spill> {
    const TOGETHER: usize = 32;
    let [runs, len] = if stride == steps { [1, rows * steps] } else { [rows, steps] };
    let mut spills = Vec::new();
    let mut take_from = |words: &mut [u32], first: usize| {
        for (at, word) in (first..).zip(words).filter(|(_, word)| overflows(**word) != 0) {
            let (row, step) = ((at / stride) as u32, (at % stride) as u32);
            spills.push(Spill { row, step, word: f32::from_bits(*word & !FIRST_BYTES) });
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
                    if words.iter().fold(0, |any, &word| any | overflows(word)) != 0 {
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
