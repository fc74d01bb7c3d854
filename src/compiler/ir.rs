//! The program that the passes work on: typed values, each made by one instruction.

use super::tiled::Tiled;
use crate::base::{DType, Error, Layout, Signature};
use crate::graph::Node;
use crate::ops::{OpInstance, Primitive, Site};
use crate::tensor::softmax::Softmax;
use crate::tensor::{Attention, ConvSpec, Formula, MatMulSpec, Matrices, PostOp};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A position in `Program::values`.
pub type ValueId = usize;
pub type Values = SmallVec<[ValueId; 4]>;

#[derive(Clone)]
pub struct Value {
    pub dtype: DType,
    /// Its shape and strides. Those of a view are only what the compiler expects.
    pub layout: Layout,
    pub place: Place,
    pub depends_on: Dependence,
}

/// Where an instruction stores a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// In memory of its own, which goes back to the pool after its last use.
    Own,
    /// At this byte of the block that each run takes once.
    Scratch(usize),
    /// In a concatenation that it is part of, or an output that it becomes, at its layout's offset.
    Inside(ValueId),
}

/// What changes a value, from the least to the most often.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    Nothing,
    Weights,
    Data,
}

impl Value {
    pub fn new(shape: &[usize], dtype: DType) -> Self {
        let (layout, place, depends_on) = (Layout::plain(shape), Place::Own, Dependence::Data);
        Self { dtype, layout, place, depends_on }
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn signature(&self) -> Signature {
        Signature::new(self.shape(), self.dtype)
    }

    pub fn byte_len(&self) -> usize {
        self.layout.len().saturating_mul(self.dtype.size())
    }
}

/// What an instruction computes from its inputs.
#[derive(Clone)]
pub enum Kind {
    /// Any operator, by its own kernel.
    Opaque(OpInstance),
    /// Rearrangements of one input. They copy only where strides cannot express them.
    View(OpInstance),
    /// An elementwise formula of inputs that broadcast, in float32. Quantized numbers can be its
    /// inputs too, and its result.
    Map(Arc<Formula>),
    /// Of the data and the weights.
    Conv(Box<ConvSpec>),
    /// The rows of the data times the transpose of the weights.
    Linear,
    MatMul(Box<MatMulSpec>),
    /// Of the queries, the keys and the values.
    Attention(Box<Attention<ValueId>>),
    /// The mean and the variance of each position of this axis.
    Moments(usize),
    /// `(data - centre) * scale + shift`, where the last three are vectors along this axis.
    Norm(usize),
    /// Along this axis. A second input has the length of each row.
    Softmax(Softmax, usize),
    /// An operator's own kernel, which treats each sample by itself.
    Pool(OpInstance),
    /// Along this axis.
    Concat(usize),
    /// A program that runs on one part of its inputs at a time.
    Tiled(Arc<Tiled>),
    /// A program of weights alone, which runs once for each version of them.
    Prologue(Arc<Prologue>),
}

impl Kind {
    pub fn takes_post_ops(&self) -> bool {
        match self {
            Self::Conv(_) | Self::Linear | Self::Norm(_) => true,
            Self::MatMul(spec) => spec.result == Matrices::PLAIN,
            _ => false,
        }
    }

    /// The axis of an output of this rank that a bias lies along, if it can have one.
    pub fn channel_axis(&self, rank: usize) -> Option<usize> {
        match self {
            Self::Conv(spec) => Some(spec.channel_axis(rank)),
            Self::Linear => Some(rank - 1),
            Self::Norm(axis) => Some(*axis),
            _ => None,
        }
    }
}

pub struct Prologue {
    pub program: Program,
    /// Equal for programs that compute the same.
    pub fingerprint: u64,
}

/// The part of the user's graph that an instruction stands for.
#[derive(Clone)]
pub struct Origin {
    /// The backward pass of an imperative call has none.
    pub node: Option<Arc<Node>>,
    /// The node's position in the graph, which picks its random numbers.
    pub position: usize,
    /// That of its operator, or of a gradient's kernel.
    pub name: &'static str,
    pub is_backward: bool,
}

impl Origin {
    pub fn blame(&self, error: Error) -> Error {
        match &self.node {
            Some(node) => node.blame(error),
            None => error,
        }
    }
}

#[derive(Clone)]
pub struct Instruction {
    pub kind: Kind,
    pub inputs: Values,
    /// What is done to its first output before that is stored.
    pub post: Vec<PostOp<ValueId>>,
    pub outputs: Values,
    pub origin: Origin,
    /// What the profiler calls it.
    pub label: Cow<'static, str>,
    /// The values that no later instruction needs.
    pub last_uses: Values,
}

impl Instruction {
    pub fn new(kind: Kind, inputs: &[ValueId], outputs: &[ValueId], origin: &Origin) -> Self {
        Self {
            kind,
            inputs: Values::from_slice(inputs),
            post: Vec::new(),
            outputs: Values::from_slice(outputs),
            label: origin.name.into(),
            origin: origin.clone(),
            last_uses: Values::new(),
        }
    }

    pub fn labelled(self, label: impl Into<Cow<'static, str>>) -> Self {
        Self { label: label.into(), ..self }
    }

    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        let attention = if let Kind::Attention(all) = &self.kind { Some(all) } else { None };
        let post = self.post.iter().flat_map(PostOp::operands);
        let more = attention.into_iter().flat_map(|attention| attention.operands());
        self.inputs.iter().chain(post).chain(more).copied()
    }

    pub fn change_reads(&mut self, mut change: impl FnMut(ValueId) -> ValueId) {
        let post = self.post.iter_mut().flat_map(PostOp::operands_mut);
        self.inputs.iter_mut().chain(post).for_each(|value| *value = change(*value));
        if let Kind::Attention(attention) = &mut self.kind {
            **attention = attention.with_operands(|&value| change(value));
        }
    }

    /// The inputs that it changes.
    pub fn writes(&self) -> impl Iterator<Item = ValueId> + '_ {
        let op = if let Kind::Opaque(op) = &self.kind { Some(op) } else { None };
        op.into_iter().flat_map(|op| op.written_inputs()).map(|input| self.inputs[input])
    }

    pub fn is_random(&self, training: bool) -> bool {
        matches!(&self.kind, Kind::Opaque(op) if op.is_random(training))
    }

    /// Whether its outputs follow from what it reads, and are all that it does.
    pub fn is_pure(&self, training: bool) -> bool {
        !self.outputs.is_empty() && !self.is_random(training) && self.writes().next().is_none()
    }
}

/// The label of an instruction that does the work of these.
pub fn joined_label<'a>(parts: impl IntoIterator<Item = &'a Instruction>) -> String {
    parts.into_iter().map(|part| &*part.label).collect::<SmallVec<[_; 2]>>().join("+")
}

#[derive(Clone, Default)]
pub struct Program {
    pub values: Vec<Value>,
    pub inputs: Vec<ValueId>,
    /// Each comes after those that make what it reads.
    pub instructions: Vec<Instruction>,
    /// Results that go into the caller's tensors.
    pub outputs: Vec<ValueId>,
    /// Results that the caller is handed as they lie.
    pub kept: Vec<ValueId>,
    pub training: bool,
    /// The size of the block for values whose place is `Scratch`.
    pub scratch_bytes: usize,
}

impl Program {
    pub fn add_value(&mut self, shape: &[usize], dtype: DType) -> ValueId {
        self.values.push(Value::new(shape, dtype));
        self.values.len() - 1
    }

    pub fn shape(&self, value: ValueId) -> &[usize] {
        self.values[value].shape()
    }

    pub fn results(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.outputs.iter().chain(&self.kept).copied()
    }

    pub fn has(&self, is_wanted: impl Fn(&Kind) -> bool) -> bool {
        self.instructions.iter().any(|instruction| is_wanted(&instruction.kind))
    }

    /// What an operator's own instruction amounts to, if it says.
    pub fn primitive(&self, instruction: &Instruction) -> Option<Primitive> {
        let Kind::Opaque(op) = &instruction.kind else { return None };
        let inputs: SmallVec<[Signature; 5]> =
            instruction.inputs.iter().map(|&input| self.values[input].signature()).collect();
        op.lower(&Site { inputs: &inputs, training: self.training })
    }

    pub fn multiplies_bytes(&self, instruction: &Instruction) -> bool {
        matches!(instruction.kind, Kind::Conv(_) | Kind::Linear)
            && self.values[instruction.inputs[0]].dtype.is_byte()
    }

    /// Calls `visit` for each read of a value, and for each result.
    pub fn for_each_use(&self, mut visit: impl FnMut(ValueId)) {
        self.instructions.iter().for_each(|instruction| instruction.reads().for_each(&mut visit));
        self.results().for_each(visit);
    }

    pub fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        self.for_each_use(|value| uses[value] += 1);
        uses
    }

    /// What the outputs of an instruction depend on.
    pub fn dependence_of(&self, instruction: &Instruction) -> Dependence {
        let most = instruction.reads().map(|value| self.values[value].depends_on).max();
        if most == Some(Dependence::Data) || !instruction.is_pure(self.training) {
            return Dependence::Data;
        }
        most.unwrap_or(Dependence::Nothing)
    }

    /// Some instructions as a program of their own, with its values numbered anew. Its inputs are
    /// whatever those use and do not make. Their numbers in this program are returned with it.
    pub fn excerpt(
        &self,
        mut instructions: Vec<Instruction>,
        outputs: &[ValueId],
        kept: &[ValueId],
    ) -> (Self, Vec<ValueId>) {
        let values = Vec::with_capacity(2 * instructions.len() + 4);
        let mut part = Self { values, training: self.training, ..Self::default() };
        let (mut numbers, mut sources) = (BTreeMap::new(), Vec::new());
        let mut number = |value: ValueId, is_read: bool| {
            *numbers.entry(value).or_insert_with(|| {
                if is_read {
                    part.inputs.push(part.values.len());
                    sources.push(value);
                }
                part.values.push(self.values[value].clone());
                part.values.len() - 1
            })
        };
        for instruction in &mut instructions {
            instruction.change_reads(|value| number(value, true));
            instruction.outputs.iter_mut().for_each(|value| *value = number(*value, false));
        }
        let [outputs, kept] =
            [outputs, kept].map(|all| all.iter().map(|&value| number(value, true)).collect());
        (Self { instructions, outputs, kept, ..part }, sources)
    }
}
