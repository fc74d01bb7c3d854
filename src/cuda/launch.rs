//! Runs a routine for each element of some strided operands, or folds its values along some axes.
//!
//! A kernel is compiled for its routine, its dtypes and its number of axes. Everything else reaches
//! it as one array of words, which `kernels/operands.cu` reads.

use super::Device;
use crate::base::{DType, Layout, Result, Scalar, Shape, ensure};
use std::fmt::Write;

const COMMON: [&str; 5] = [
    include_str!("kernels/operands.cu"),
    include_str!("kernels/math.cu"),
    include_str!("kernels/layers.cu"),
    include_str!("kernels/recurrent.cu"),
    include_str!("kernels/indexing.cu"),
];
const BLOCK: usize = 256;

#[derive(Clone, Copy)]
pub enum Source {
    /// The start of a buffer that holds every element of the layout.
    Memory { device: i32, address: u64 },
    /// One element, in the low bytes, for all positions.
    Number(u64),
    /// Each element is its own position in the layout.
    Positions,
}

#[derive(Clone)]
pub struct Operand {
    pub source: Source,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub struct Routine<'a> {
    /// That of a `ROUTINE` or `TERM` in `kernels/`, unless there is a body.
    pub name: &'a str,
    pub body: Option<&'a str>,
    /// What its inputs are converted to.
    pub compute_type: DType,
    pub numbers: &'a [Scalar],
}

/// How the terms of a reduction are put together. The first two give NaN if any term is.
#[derive(Clone, Copy, Debug)]
pub enum Join {
    Largest,
    Smallest,
    LargestNumber,
    Total,
    Product,
}

/// Axes as a kernel walks them: an extent and a stride for each operand, outermost first.
pub(super) type Axes = Vec<(usize, Vec<isize>)>;

/// Drops axes of one element, and merges neighbours where every operand allows it. The number of
/// axes is then rounded up, so that few kernels serve all shapes.
pub(super) fn walk(operands: &[Operand], order: impl IntoIterator<Item = usize>) -> Axes {
    let mut axes = Axes::new();
    for axis in order.into_iter().filter(|&axis| operands[0].layout.shape[axis] != 1) {
        let mut extent = operands[0].layout.shape[axis];
        let strides: Vec<_> = operands.iter().map(|operand| operand.layout.strides[axis]).collect();
        let continues = |(_, outer): &mut (usize, Vec<isize>)| {
            outer.iter().zip(&strides).all(|(&outer, &inner)| outer == inner * extent as isize)
        };
        extent *= axes.pop_if(continues).map_or(1, |outer| outer.0);
        axes.push((extent, strides));
    }
    let padding = axes.len().next_power_of_two() - axes.len();
    axes.splice(..0, std::iter::repeat_n((1, vec![0; operands.len()]), padding));
    axes
}

pub(super) fn len_of(axes: &Axes) -> usize {
    axes.iter().map(|axis| axis.0).product()
}

fn by_falling_stride(layout: &Layout) -> Shape {
    let mut axes: Shape = (0..layout.shape.len()).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis].unsigned_abs()));
    axes
}

/// One launch of one of our kernels.
pub(super) struct Launch<'a> {
    pub routine: Routine<'a>,
    pub source: &'static str,
    /// Further lines of the preprocessor.
    pub definitions: &'a str,
    pub operands: &'a [Operand],
    /// The groups of axes that the kernel tells apart.
    pub groups: &'a [&'a Axes],
    /// Two words of the kernel's own.
    pub settings: [usize; 2],
    pub grid: [usize; 2],
    pub block: usize,
}

impl Device {
    pub(super) fn run(&self, launch: Launch) -> Result<()> {
        let Launch { routine, operands, groups, .. } = launch;
        let axes = || groups.iter().copied().flatten();
        let mut words: Vec<_> = launch.settings.map(|setting| setting as u64).into();
        words.extend(groups.iter().map(|group| len_of(group) as u64));
        let mut is_small = words.iter().all(|&word| word < 1 << 30);
        let mut text = format!("#define NAME remx_{}\n#define OPERAND_TYPES(each)", routine.name);
        for (index, Operand { source, dtype, layout }) in operands.iter().enumerate() {
            let (kind, base) = match *source {
                Source::Memory { device, address } => {
                    ensure!(
                        device == self.id,
                        "a kernel on gpu({}) was given memory of gpu({device})",
                        self.id
                    );
                    ("Memory", address + (layout.offset * dtype.size()) as u64)
                }
                Source::Number(bits) => ("Number", bits),
                Source::Positions => ("Positions", layout.offset as u64),
            };
            let (low, high) = layout.span();
            is_small &= high - low < 1 << 30;
            words.push(base);
            let _ = write!(text, " each({index}, {kind}<{dtype:?}>)");
        }
        for (extent, strides) in axes() {
            words.push(*extent as u64);
            words.extend(strides.iter().map(|&stride| stride as u64));
        }
        words.extend(routine.numbers.iter().map(|number| match *number {
            Scalar::Int(value) => value as u64,
            Scalar::Float(value) => value.to_bits(),
        }));
        let ranks: Vec<_> = groups.iter().map(|group| group.len()).collect();
        let _ = write!(
            text,
            "\n#define OPERANDS {}\n#define RANKS {}\n#define WORDS {}\n#define INDEX {}\n\
             #define COMPUTE {:?}\n#define BODY {}\n{}",
            operands.len(),
            format!("{ranks:?}").trim_matches(['[', ']']),
            words.len(),
            if is_small { "int" } else { "long long" },
            routine.compute_type,
            routine.body.map_or_else(|| format!("{}(e)", routine.name), String::from),
            launch.definitions,
        );
        self.bind()?;
        let function =
            self.kernel(routine.name, text, &[&COMMON[..], &[launch.source]].concat())?;
        let geometry =
            ([launch.grid[0] as u32, launch.grid[1] as u32, 1], [launch.block as u32, 1, 1], 0);
        // SAFETY: the kernel takes just these words, and the operands lie inside their buffers.
        unsafe { self.launch(function, geometry, &mut [words.as_mut_ptr().cast()]) }
    }

    /// Enough blocks to fill the GPU. A kernel loops where there is more to do.
    pub(super) fn blocks_for(&self, wanted: usize) -> usize {
        wanted.min(32 * self.processors)
    }

    /// The operands have one shape, and are walked in the memory order of the first.
    pub fn each(&self, routine: Routine, operands: &[Operand]) -> Result<()> {
        let axes = walk(operands, by_falling_stride(&operands[0].layout));
        let len = len_of(&axes);
        if len == 0 {
            return Ok(());
        }
        self.run(Launch {
            routine,
            source: include_str!("kernels/each.cu"),
            definitions: "",
            operands,
            groups: &[&axes],
            settings: [0; 2],
            grid: [self.blocks_for(len.div_ceil(BLOCK)), 1],
            block: BLOCK.min(len.next_multiple_of(32)),
        })
    }

    /// Folds the routine's terms, in `total_type`, along the axes where the first operand, which gets
    /// the results, has stride 0. They have one shape, which is not empty. The order is fixed.
    pub fn reduce(
        &'static self,
        routine: Routine,
        (join, total_type): (Join, DType),
        operands: &[Operand],
    ) -> Result<()> {
        let (out, order) = (&operands[0], by_falling_stride(&operands[1].layout));
        let is_reduced = |axis: &usize| out.layout.strides[*axis] == 0;
        let kept = walk(
            operands,
            by_falling_stride(&out.layout).into_iter().filter(|axis| !is_reduced(axis)),
        );
        let reduced = walk(operands, order.iter().copied().filter(is_reduced));
        let (results, count) = (len_of(&kept), len_of(&reduced));
        // Neighbouring threads read neighbouring memory, be that terms of one result or not.
        let step = |axes: &Axes| axes[axes.len() - 1].1[1].unsigned_abs().wrapping_sub(1);
        let along = step(&reduced) < step(&kept);
        let is_plenty = results >= 1024 * self.processors;
        let most_lanes = match (along, is_plenty) {
            (true, _) => BLOCK,
            (false, true) => 1,
            (false, false) => BLOCK / results.next_power_of_two().min(32),
        };
        let lanes = (count / 8).next_power_of_two().min(most_lanes);
        let block = (results * lanes).next_power_of_two().clamp(32, BLOCK);
        let blocks = self.blocks_for(results.div_ceil(block / lanes));
        let splits = (count / lanes / 32).clamp(1, (8 * self.processors).div_ceil(blocks));
        self.in_splits(
            splits,
            (join, total_type),
            (operands, &[&kept]),
            |operands, kept, split_stride| {
                self.run(Launch {
                    routine,
                    source: include_str!("kernels/reduce.cu"),
                    definitions: &format!("#define JOIN {join:?}\n#define TOTAL {total_type:?}\n"),
                    operands,
                    groups: &[&kept[0], &reduced],
                    settings: [split_stride, 2 * lanes + usize::from(along)],
                    grid: [blocks, splits],
                    block,
                })
            },
        )
    }

    /// Has `launch(operands, kept axes, stride between splits)` write the first operand, or with
    /// several splits a partial result for each, which are then joined into it.
    pub(super) fn in_splits(
        &'static self,
        splits: usize,
        (join, total_type): (Join, DType),
        (operands, kept): (&[Operand], &[&Axes]),
        launch: impl FnOnce(&[Operand], &[Axes], usize) -> Result<()>,
    ) -> Result<()> {
        let mut own: Vec<_> = kept.iter().map(|&axes| axes.clone()).collect();
        if splits == 1 {
            return launch(operands, &own, 0);
        }
        let axes = || kept.iter().copied().flatten();
        let shape: Shape = [splits].into_iter().chain(axes().map(|axis| axis.0)).collect();
        let layout = Layout::plain(&shape);
        let room = self.allocate(layout.len() * total_type.size())?;
        own.iter_mut()
            .flatten()
            .zip(&layout.strides[1..])
            .for_each(|(axis, &stride)| axis.1[0] = stride);
        let source = Source::Memory { device: self.id, address: room.address() };
        let partials = Operand { source, dtype: total_type, layout };
        launch(
            &[std::slice::from_ref(&partials), &operands[1..]].concat(),
            &own,
            partials.layout.len() / splits,
        )?;

        let strides = [0].into_iter().chain(axes().map(|axis| axis.1[0])).collect();
        let layout = Layout { offset: operands[0].layout.offset, shape, strides };
        let routine = Routine { name: "value", body: None, compute_type: total_type, numbers: &[] };
        self.reduce(
            routine,
            (join, total_type),
            &[Operand { layout, ..operands[0].clone() }, partials],
        )
    }
}
