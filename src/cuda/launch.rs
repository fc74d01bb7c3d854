//! Runs a routine for each element of some strided operands.
//!
//! A kernel is compiled for its routine, its dtypes and its number of axes. Everything else reaches
//! it as one array of words, which `kernels/operands.cu` reads.

use super::routines::Kind;
use super::{Device, Routine};
use crate::base::{DType, Layout, Result, Scalar, Shape, ensure};
use smallvec::SmallVec;
use std::fmt::Write;

pub(super) const BLOCK: usize = 256;
/// The widest load.
const RUN_BYTES: usize = 16;
/// What a launch can be given on every GPU.
const MAX_PARAMETER_WORDS: usize = 512;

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

/// Axes as a kernel walks them: an extent and a stride for each operand, outermost first.
pub(super) type Axes = Vec<(usize, SmallVec<[isize; 8]>)>;

/// Drops axes of one element, and merges neighbours where every operand allows it. The number of
/// axes is then rounded up, so that few kernels serve all shapes.
pub(super) fn walk(operands: &[Operand], order: impl IntoIterator<Item = usize>) -> Axes {
    let mut axes = Axes::new();
    for axis in order.into_iter().filter(|&axis| operands[0].layout.shape[axis] != 1) {
        let mut extent = operands[0].layout.shape[axis];
        let strides: SmallVec<_> = operands.iter().map(|one| one.layout.strides[axis]).collect();
        let continues = |(_, outer): &mut (usize, SmallVec<[isize; 8]>)| {
            outer.iter().zip(&strides).all(|(&outer, &inner)| outer == inner * extent as isize)
        };
        extent *= axes.pop_if(continues).map_or(1, |outer| outer.0);
        axes.push((extent, strides));
    }
    let padding = axes.len().next_power_of_two() - axes.len();
    axes.splice(..0, std::iter::repeat_n((1, SmallVec::from_elem(0, operands.len())), padding));
    axes
}

pub(super) fn len_of(axes: &Axes) -> usize {
    axes.iter().map(|axis| axis.0).product()
}

pub(super) fn by_falling_stride(layout: &Layout) -> Shape {
    let mut axes: Shape = (0..layout.shape.len()).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis].unsigned_abs()));
    axes
}

/// A thread takes so many neighbours on the last axis of a group at once, which wide loads need.
#[derive(Clone, Copy)]
pub(super) struct Vector {
    pub len: usize,
    pub group: usize,
}

impl Vector {
    pub const NONE: Self = Self { len: 1, group: 0 };

    /// The longest, up to `most`, that is one run in the operand `leader`.
    pub fn along(
        group: usize,
        most: usize,
        (operands, leader): (&[Operand], usize),
        groups: &[&Axes],
    ) -> Self {
        let extent = groups[group][groups[group].len() - 1].0;
        let len = most.min(RUN_BYTES / operands[leader].dtype.size());
        let vector = Self { len, group };
        let fits = extent.is_multiple_of(len) && vector.spacing(operands, leader, groups) == "RUN";
        if fits { vector } else { Self::NONE }
    }

    /// How an operand holds the neighbours.
    fn spacing(self, operands: &[Operand], index: usize, groups: &[&Axes]) -> &'static str {
        let Operand { source, dtype, layout } = &operands[index];
        let last = &groups[self.group][groups[self.group].len() - 1];
        if self.len == 1 || last.1[index] == 0 {
            return "SAME";
        }
        let Source::Memory { address, .. } = *source else { return "APART" };
        let is_aligned =
            |bytes: usize| bytes.is_multiple_of(RUN_BYTES.min(self.len * dtype.size()));
        let mut others = groups.iter().copied().flatten().filter(|axis| !std::ptr::eq(*axis, last));
        let is_run = last.1[index] == 1
            && is_aligned(address as usize + layout.offset * dtype.size())
            && others.all(|axis| is_aligned(axis.1[index].unsigned_abs() * dtype.size()));
        if is_run { "RUN" } else { "APART" }
    }
}

/// One use of one of our kernel templates.
pub(super) struct Launch<'a> {
    pub routine: Routine<'a>,
    pub template: &'static str,
    /// Further lines of the preprocessor.
    pub definitions: &'a str,
    pub operands: &'a [Operand],
    /// The groups of axes that the kernel tells apart.
    pub groups: &'a [&'a Axes],
    pub vector: Vector,
    /// Three words of the template's own.
    pub settings: [u64; 3],
    pub grid: [usize; 2],
    pub block: usize,
}

/// A launch as the text that picks its kernel, and the words that it is given.
pub(super) struct Prepared<'a> {
    routine: Routine<'a>,
    template: &'static str,
    text: String,
    words: Vec<u64>,
    grid: [usize; 2],
    block: usize,
}

impl Device {
    pub(super) fn prepare<'a>(
        &self,
        routine: Routine<'a>,
        launch: &Launch,
    ) -> Result<Prepared<'a>> {
        let &Launch { operands, groups, vector, template, grid, block, .. } = launch;
        let mut words = Vec::with_capacity(64);
        words.extend(launch.settings);
        let lengths = groups.iter().map(|group| len_of(group));
        let mut is_small = lengths.clone().all(|len| len < 1 << 30);
        words.extend(lengths.map(|len| len as u64));
        let mut text = String::with_capacity(1024);
        let _ = write!(text, "#define NAME remx_{}\n#define OPERAND_TYPES(each)", routine.name);
        for (index, Operand { source, dtype, layout }) in operands.iter().enumerate() {
            let (kind, base) = match *source {
                Source::Memory { device, address } => {
                    let own = self.id;
                    ensure!(
                        device == own,
                        "a kernel on gpu({own}) was given memory of gpu({device})"
                    );
                    ("Memory", address + (layout.offset * dtype.size()) as u64)
                }
                Source::Number(bits) => ("Number", bits),
                Source::Positions => ("Positions", layout.offset as u64),
            };
            let (low, high) = layout.span();
            is_small &= high - low < 1 << 30;
            words.push(base);
            let spacing = vector.spacing(operands, index, groups);
            let _ = write!(text, " each({index}, {kind}<{dtype:?}>, {spacing})");
        }
        for (extent, strides) in groups.iter().copied().flatten() {
            words.push(*extent as u64);
            words.extend(strides.iter().map(|&stride| stride as u64));
        }
        words.extend(routine.numbers.iter().map(|number| match *number {
            Scalar::Int(value) => value as u64,
            Scalar::Float(value) => value.to_bits(),
        }));
        text += "\n#define RANKS 0";
        groups.iter().for_each(|group| _ = write!(text, ", {}", group.len()));
        let _ = write!(
            text,
            "\n#define OPERANDS {}\n#define WORDS {}\n#define INDEX {}\n#define COMPUTE {:?}\n\
             #define VECTOR {}\n#define VECTOR_GROUP {}\n{}#define BODY {}{}\n",
            operands.len(),
            words.len(),
            if is_small { "int" } else { "long long" },
            routine.compute_type,
            vector.len,
            vector.group,
            launch.definitions,
            routine.body.unwrap_or(routine.name),
            if routine.body.is_some() { "" } else { "(e)" },
        );
        Ok(Prepared { routine, template, text, words, grid, block })
    }

    pub(super) fn run(&self, launch: Launch) -> Result<()> {
        self.start(self.prepare(launch.routine, &launch)?)
    }

    fn start(&self, mut launch: Prepared) -> Result<()> {
        let _bound = self.bind()?;
        let sources = launch.routine.sources().chain([launch.template]);
        let function = self.kernel(launch.routine.name, &launch.text, sources)?;
        let ([across, down], block) =
            (launch.grid.map(|blocks| blocks as u32), launch.block as u32);
        let geometry = ([across, down, 1], [block, 1, 1], 0);
        // SAFETY: the kernel takes just these words, and the operands lie inside their buffers.
        unsafe { self.launch(function, geometry, &mut [launch.words.as_mut_ptr().cast()]) }
    }

    /// Enough blocks to fill the GPU. A kernel loops where there is more to do.
    pub(super) fn blocks_for(&self, wanted: usize) -> usize {
        wanted.min(32 * self.processors)
    }

    /// Whether so many elements are worth a kernel of their own with wide loads.
    pub(super) fn is_worth_vectors(&self, len: usize) -> bool {
        len >= 128 * self.processors
    }

    /// `is_one_of_many` has it use the kernel of larger arrays, to share their launch.
    pub(super) fn prepare_each<'a>(
        &self,
        routine: Routine<'a>,
        operands: &[Operand],
        is_one_of_many: bool,
    ) -> Result<Prepared<'a>> {
        let axes = walk(operands, by_falling_stride(&operands[0].layout));
        let has_vectors = routine.kind() == Kind::Pointwise
            && (is_one_of_many || self.is_worth_vectors(len_of(&axes)));
        let vector = Vector::along(0, if has_vectors { 8 } else { 1 }, (operands, 0), &[&axes]);
        let threads = len_of(&axes) / vector.len;
        let launch = Launch {
            routine,
            template: include_str!("kernels/each.cu"),
            definitions: "",
            operands,
            groups: &[&axes],
            vector,
            settings: [0; 3],
            grid: [self.blocks_for(threads.div_ceil(BLOCK)), 1],
            block: BLOCK.min(threads.next_multiple_of(32)),
        };
        self.prepare(routine, &launch)
    }

    /// The operands have one shape, which is not empty, and are walked in the memory order of the first.
    pub fn each(&self, routine: Routine, operands: &[Operand]) -> Result<()> {
        self.start(self.prepare_each(routine, operands, false)?)
    }

    /// Launches of `prepare_each` that are independent of each other. Those of one kernel become
    /// the rows of one grid.
    pub(super) fn start_together(&self, mut launches: Vec<Prepared>) -> Result<()> {
        launches.sort_by(|a, b| a.text.cmp(&b.text));
        for alike in launches.chunk_by(|a, b| a.text == b.text) {
            let first = &alike[0];
            let most = (MAX_PARAMETER_WORDS / first.words.len()).max(1);
            for rows in alike.chunks(most) {
                let mut words: Vec<_> = rows.iter().flat_map(|row| &row.words).copied().collect();
                words.resize(most * first.words.len(), 0);
                let across = rows.iter().map(|row| row.grid[0]).max().unwrap_or(1);
                let (text, grid) =
                    (format!("{}#define ROWS {most}\n", first.text), [across, rows.len()]);
                self.start(Prepared { text, words, grid, block: BLOCK, ..*first })?;
            }
        }
        Ok(())
    }
}
