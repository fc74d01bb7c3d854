//! Attention: a product, a softmax and a second product, a block of queries at a time, so that the
//! scores never leave one core's cache.

use super::backend::Target;
use super::softmax::Softmax;
use super::{MatMulSpec, PostOp, PostOps, Tensor};
use crate::base::{DType, Result, Shape};
use crate::engine::{thread_count, try_parallel_for};

/// Each block packs the keys and the values again, which costs as much as about 20 queries.
const MIN_QUERIES: usize = 128;

/// Elementwise work on the scores or on the weights, which it sees in this shape.
#[derive(Clone, Debug)]
pub struct Stage<T> {
    pub shape: Shape,
    pub op: PostOp<T>,
}

/// Its operands are of type `T`: tensors when it runs, and values in a program.
#[derive(Clone, Debug)]
pub struct Attention<T> {
    /// The queries times the keys.
    pub scores: MatMulSpec,
    pub before_softmax: Vec<Stage<T>>,
    /// It runs along the keys.
    pub softmax: Softmax,
    /// For each query, the number of keys that count.
    pub lengths: Option<T>,
    pub after_softmax: Vec<Stage<T>>,
    /// The weights times the values.
    pub sums: MatMulSpec,
}

impl<T> Attention<T> {
    pub fn operands(&self) -> impl Iterator<Item = &T> {
        let stages = self.before_softmax.iter().chain(&self.after_softmax);
        stages.flat_map(|stage| stage.op.operands()).chain(&self.lengths)
    }

    pub fn with_operands<U>(&self, mut change: impl FnMut(&T) -> U) -> Attention<U> {
        let [before_softmax, after_softmax] =
            [&self.before_softmax, &self.after_softmax].map(|all| {
                let stage = |Stage { shape, op }: &Stage<T>| Stage {
                    shape: shape.clone(),
                    op: op.with_operands(&mut change),
                };
                all.iter().map(stage).collect()
            });
        let Self { scores, softmax, sums, .. } = *self;
        let lengths = self.lengths.as_ref().map(change);
        Attention { scores, before_softmax, softmax, lengths, after_softmax, sums }
    }
}

/// The stages, for scores of this shape.
fn steps_of(stages: &[Stage<Tensor>], shape: &[usize]) -> Result<PostOps> {
    let mut steps = PostOps::new();
    for Stage { shape: own, op } in stages {
        steps.extend(PostOp::rearrange(std::slice::from_ref(op), own, |all| all.reshape(shape))?);
    }
    Ok(steps)
}

impl Tensor {
    /// Everything but the lengths is float32, and nothing is empty.
    pub fn attend(
        &self,
        spec: &Attention<Self>,
        [queries, keys, values]: [&Self; 3],
    ) -> Result<()> {
        let (queries, keys) = (spec.scores.left.of(queries)?, spec.scores.right.of(keys)?);
        let (values, out) = (spec.sums.right.of(values)?, spec.sums.result.of(self)?);
        let shape @ [heads, query_count, key_count] =
            [queries.shape()[0], queries.shape()[1], keys.shape()[2]];
        let stages =
            [steps_of(&spec.before_softmax, &shape)?, steps_of(&spec.after_softmax, &shape)?];
        let lengths = spec.lengths.as_ref().map(|all| all.reshape(&[heads, query_count, 1]));
        let lengths = lengths.transpose()?;

        let room = Target::of(self.context()).cache_bytes.map_or(usize::MAX, |bytes| bytes / 16);
        let row_blocks = query_count.div_ceil((room / key_count).max(MIN_QUERIES));
        let head_blocks = match room {
            usize::MAX => 1,
            _ => heads.div_ceil((room / (query_count * key_count)).max(1)),
        };
        // Heads are independent, so cutting them to suit the threads changes no result.
        let is_shared = head_blocks > 1 && row_blocks == 1;
        let head_blocks = if is_shared {
            head_blocks.next_multiple_of(thread_count()).min(heads)
        } else {
            head_blocks
        };
        try_parallel_for(head_blocks * row_blocks, &|block| {
            let part = |all: &Self, axis, index: usize, count: usize| {
                let [start, end] = [index, index + 1].map(|i| i * shape[axis] / count);
                all.narrow(axis, start, end - start)
            };
            let own_heads = |all: &Self| part(all, 0, block / row_blocks, head_blocks);
            let own_rows = |all: &Self| part(&own_heads(all), 1, block % row_blocks, row_blocks);
            let own_steps = |all| PostOp::rearrange(all, &shape, |all| Ok(own_rows(&all)));
            let queries = own_rows(&queries);
            let own_shape = [queries.shape()[0], queries.shape()[1], key_count];
            let both = self.scratch(&[&[2], &own_shape[..]].concat(), DType::F32)?;
            let (scores, weights) = (both.select(0, 0), both.select(0, 1));
            scores.matmul_as(
                &spec.scores,
                [&queries, &own_heads(&keys)],
                &own_steps(&stages[0])?,
            )?;
            weights.softmax(spec.softmax, &scores, 2, lengths.as_ref().map(own_rows).as_ref())?;
            weights.apply(&own_steps(&stages[1])?, 2)?;
            own_rows(&out).matmul(&weights, &own_heads(&values))
        })
    }
}
