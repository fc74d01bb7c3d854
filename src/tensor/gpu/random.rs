//! Random numbers on a GPU.

use super::Argument::Position;
use super::launch::whole;
use crate::base::{Layout, Result, Scalar};
use crate::tensor::Tensor;

/// The words of one block of ChaCha.
const WORDS: usize = 16;

impl Tensor {
    /// Runs a routine of `kernels/random.cu` that takes so many words for each element. Each
    /// `stream_len` elements have the next stream of the ChaCha8 generator with this key.
    pub(in crate::tensor) fn draw_on_gpu(
        &self,
        (name, words): (&str, usize),
        (key, stream_len): ([u64; 4], usize),
        own_numbers: &[Scalar],
    ) -> Result<()> {
        let per_block = WORDS / words;
        let numbers = key.map(|word| Scalar::Int(word as i64)).into_iter();
        let numbers = numbers.chain([stream_len / per_block, self.len()].map(whole));
        let numbers: Vec<_> = numbers.chain(own_numbers.iter().copied()).collect();
        self.write_through_plain(self.dtype, |out| {
            let all = Layout { offset: out.layout.offset, ..Layout::plain(&[out.len()]) };
            let firsts = all.slice(0, 0, out.len().div_ceil(per_block), per_block as isize);
            out.with_layout(firsts).launch(name, out.dtype.compute_type(), &[Position(0)], &numbers)
        })
    }
}
