//! Kernels whose threads share a sum: reductions, and routines that pass over a line several times.

use super::launch::{Axes, BLOCK, Launch, Vector, by_falling_stride, len_of, walk};
use super::routines::Kind;
use super::{Device, Operand, Routine};
use crate::base::{DType, Result};

/// How the terms of a reduction are put together. The first two give NaN if any term is.
#[derive(Clone, Copy, Debug)]
pub enum Join {
    Largest,
    Smallest,
    LargestNumber,
    Total,
    Product,
}

/// A reduction is split until each processor has so many blocks.
const BLOCKS_PER_PROCESSOR: usize = 4;

/// Whether the operand's elements lie closer along `inner` than along `outer`.
fn runs_along(inner: &Axes, outer: &Axes, operand: usize) -> bool {
    let step = |axes: &Axes| axes[axes.len() - 1].1[operand].unsigned_abs().wrapping_sub(1);
    step(inner) < step(outer)
}

impl Device {
    /// The address of the counters of `kernels/reduce.cu`, which are zero between launches.
    fn arrivals(&'static self) -> Result<u64> {
        let zeros = || {
            let bytes = vec![0; BLOCKS_PER_PROCESSOR * self.processors * size_of::<u32>()];
            let room = self.allocate(bytes.len())?;
            self.upload(room.address, &bytes, false).map(|()| room)
        };
        self.arrivals.get_or_try_init(zeros).map(|room| room.address)
    }

    /// Folds the routine's terms, in `total_type`, along the axes where the first operand, which gets
    /// the results, has stride 0. They have one shape, which is not empty. The order is fixed.
    pub fn reduce(
        &'static self,
        routine: Routine,
        (join, total_type): (Join, DType),
        operands: &[Operand],
    ) -> Result<()> {
        let order = by_falling_stride(&operands[1].layout);
        let is_reduced = |axis: &usize| operands[0].layout.strides[*axis] == 0;
        let kept = walk(operands, order.iter().copied().filter(|axis| !is_reduced(axis)));
        let reduced = walk(operands, order.iter().copied().filter(is_reduced));
        // Neighbouring threads read neighbouring memory, be that terms of one result or not.
        let (groups, along) = (&[&kept, &reduced], runs_along(&reduced, &kept, 1));
        let most = if self.is_worth_vectors(len_of(&kept) * len_of(&reduced)) { 4 } else { 1 };
        let vector = Vector::along(along.into(), most, (operands, 1), groups);
        let [results, count] =
            [0, 1].map(|i| len_of(groups[i]) / if i == vector.group { vector.len } else { 1 });
        let most_lanes = match (along, results >= 1024 * self.processors) {
            (true, _) => BLOCK,
            (false, true) => 1,
            (false, false) => BLOCK / results.next_power_of_two().min(32 / vector.len),
        };
        let lanes = (count / 8).next_power_of_two().min(most_lanes);
        let block = (results * lanes).next_power_of_two().clamp(32, BLOCK);
        let blocks = self.blocks_for(results.div_ceil(block / lanes));
        let splits =
            (count / lanes / 8).min(BLOCKS_PER_PROCESSOR * self.processors / blocks).max(1);

        let (terms, finish) = match routine.kind() {
            Kind::Terms(terms) => (terms, format!("{}_finish(e, totals)", routine.name)),
            _ => (1, "SET(0, totals.at[0])".into()),
        };
        let partial_bytes = splits * len_of(&kept) * terms * total_type.size();
        let partials = (splits > 1).then(|| self.allocate(partial_bytes)).transpose()?;
        let [partials_at, arrivals] = match &partials {
            Some(partials) => [partials.address, self.arrivals()?],
            None => [0; 2],
        };
        self.run(Launch {
            routine,
            template: include_str!("kernels/reduce.cu"),
            definitions: &format!(
                "#define JOIN {join:?}\n#define TOTAL {total_type:?}\n#define COUNT {terms}\n\
                 #define STORE {finish}\n"
            ),
            operands,
            groups,
            vector,
            settings: [2 * lanes as u64 + u64::from(along), partials_at, arrivals],
            grid: [blocks, splits],
            block,
        })
    }

    /// Runs the routine for each line along `axis`. The operands have one shape, which is not empty.
    pub fn each_line(&self, routine: Routine, axis: usize, operands: &[Operand]) -> Result<()> {
        let others =
            by_falling_stride(&operands[0].layout).into_iter().filter(|&other| other != axis);
        let (lines, line) = (walk(operands, others), walk(operands, [axis]));
        let (groups, is_block) = (&[&lines, &line], routine.kind() == Kind::Block);
        let has_vectors = !is_block && self.is_worth_vectors(len_of(&lines) * len_of(&line));
        let vector = Vector::along(1, if has_vectors { 8 } else { 1 }, (operands, 0), groups);
        let (count, steps) = (len_of(&lines), len_of(&line) / vector.len);
        let lanes = match steps {
            _ if is_block => BLOCK,
            // With a line each, neighbouring threads read neighbouring memory.
            _ if runs_along(&lines, &line, 0) && count >= 32 * self.processors => 1,
            ..=4 => 4,
            5..=16 => 16,
            17..=256 => 32,
            _ => BLOCK,
        };
        let block = if lanes > 32 { lanes } else { (count * lanes).next_multiple_of(32).min(128) };
        let total_type = if steps / lanes > 256 { DType::F64 } else { routine.compute_type };
        self.run(Launch {
            routine,
            template: include_str!("kernels/line.cu"),
            definitions: &format!("#define LANES {lanes}\n#define TOTAL {total_type:?}\n"),
            operands,
            groups,
            vector,
            settings: [0; 3],
            grid: [self.blocks_for(count.div_ceil(block / lanes)), 1],
            block,
        })
    }
}
