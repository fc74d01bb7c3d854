//! Weights, rearranged into words for the micro-kernel.

use crate::base::shape::byte_count;
use crate::base::{DType, Result, room};
use crate::cpu::View;
use crate::cpu::gemm::Packed;
use crate::cpu::memory::Block;
use crate::cpu::simd::dot::Word;
use crate::cpu::simd::{self, MAX_LANES};
use crate::cpu::view::Ptr;
use crate::engine::{parallel_chunks, parallel_ranges};

/// Matrices that are cut as `Packed` ones are, with a word in place of each float.
pub struct Panels {
    words: Block,
    /// For each column, what undoes the shift by 128 that gives bytes the signedness of the word's.
    corrections: Vec<i32>,
    pub(super) word: Word,
    pub(super) groups: usize,
    pub(super) columns: usize,
    pub(super) depth: usize,
}

impl Panels {
    /// `weights` is plain `[groups, columns, depth]`, of int8, or of bfloat16 for `Word::Halves`.
    pub fn new(weights: View, word: Word) -> Result<Self> {
        let extents @ [groups, columns, depth] =
            weights.shape().try_into().expect("it has three axes");
        let at = move |[group, column, k]: [usize; 3]| (group * columns + column) * depth + k;
        if word == Word::Halves {
            let halves = weights.as_slice::<half::bf16>();
            return Self::from_fn(word, extents, |index| halves[at(index)].to_bits().into());
        }
        let bytes = weights.as_slice::<i8>();
        let mut panels = Self::from_fn(word, extents, |index| bytes[at(index)].into())?;
        if let Some(dtype) = word.byte_type() {
            let shift = if dtype == DType::U8 { 128 } else { -128 };
            // With room to read a whole vector from the last column.
            panels.corrections = room::filled(0, groups * columns + MAX_LANES);
            parallel_chunks(
                &mut panels.corrections[..groups * columns],
                1,
                depth,
                |column, out| {
                    out[0] = -shift
                        * bytes[column * depth..][..depth]
                            .iter()
                            .map(|&byte| i32::from(byte))
                            .sum::<i32>();
                },
            );
        }
        Ok(panels)
    }

    /// `number([group, column, k])` gives each weight.
    pub(super) fn from_fn(
        word: Word,
        [groups, columns, depth]: [usize; 3],
        number: impl Fn([usize; 3]) -> i32 + Sync,
    ) -> Result<Self> {
        assert!(word.is_supported());
        let (lanes, full_width, steps) =
            (simd::isa().lanes(), Packed::panel_width(), depth.div_ceil(word.len()));
        let words =
            Block::new(byte_count(&[groups, columns.next_multiple_of(lanes), steps], DType::I32)?)?;
        let panels = Self { words, corrections: Vec::new(), word, groups, columns, depth };
        let (per_group, bits) = (columns.div_ceil(full_width), 32 / word.len());
        parallel_ranges(groups * per_group, 4 * full_width * depth, &|items| {
            for (group, first) in
                items.map(|item| (item / per_group, item % per_group * full_width))
            {
                let count = full_width.min(columns - first);
                let width = count.next_multiple_of(lanes);
                // SAFETY: the block has room for each panel, which is one thread's.
                let panel = unsafe {
                    Ptr(panels.panel(group, first).get().cast::<u32>()).slice_mut(steps * width)
                };
                panel.fill(0);
                for column in 0..count {
                    let (mut at, mut shift) = (column, 0);
                    for k in 0..depth {
                        panel[at] |= (number([group, first + column, k]) as u32
                            & ((1 << bits) - 1))
                            << shift;
                        (at, shift) =
                            if shift + bits == 32 { (at + width, 0) } else { (at, shift + bits) };
                    }
                }
                // Its right side is unsigned.
                if word == Word::SignedPairs {
                    panel.iter_mut().for_each(|bytes| *bytes ^= 0x8080_8080);
                }
            }
        });
        Ok(panels)
    }

    pub(super) fn steps(&self) -> usize {
        self.depth.div_ceil(self.word.len())
    }

    fn group_len(&self) -> usize {
        self.columns.next_multiple_of(simd::isa().lanes()) * self.steps()
    }

    pub fn byte_len(&self) -> usize {
        (self.groups * self.group_len() + self.corrections.len()) * size_of::<u32>()
    }

    /// The start of the panel whose first column is `column`.
    pub(super) fn panel(&self, group: usize, column: usize) -> Ptr<f32> {
        Ptr(self.words.as_ptr::<f32>()).at(group * self.group_len() + column * self.steps())
    }

    /// What each channel's sum starts from, if not zero, where `A` has this dtype.
    pub(super) fn first_sums(&self, dtype: DType) -> Option<&[i32]> {
        self.word.byte_type().is_some_and(|own| own != dtype).then_some(&self.corrections)
    }
}
