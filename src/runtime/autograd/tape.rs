//! The tape. Each recorded array points at the record of the call that made it, and each record at
//! those of its inputs, so a history lives exactly as long as something can still reach it.

use crate::base::sync::Mutex;
use crate::base::{Context, Result, Signature, Storage, bail};
use crate::graph::Symbol;
use crate::graph::attributes::Attributes;
use crate::ops::OpDef;
use crate::runtime::Array;
use crate::runtime::imperative::{self, Env};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// What to do with a gradient.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GradRequest {
    #[default]
    Null,
    Write,
    Add,
}

impl GradRequest {
    pub fn from_code(code: u32) -> Result<Self> {
        match code {
            0 => Ok(Self::Null),
            1 | 2 => Ok(Self::Write),
            3 => Ok(Self::Add),
            _ => bail!("unknown gradient request {code}"),
        }
    }

    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "null" => Ok(Self::Null),
            "write" => Ok(Self::Write),
            "add" => Ok(Self::Add),
            _ => bail!("unknown gradient request '{name}': expected null, write or add"),
        }
    }
}

/// The mark of an array whose gradient is wanted.
pub struct Variable {
    pub gradient: Option<Array>,
    pub request: GradRequest,
    /// The gradient has been written, and the frontend has not used it yet.
    pub fresh: AtomicBool,
    /// It asks for no gradient, and a pass that freed its graph has ended the attachment.
    pub released: AtomicBool,
}

#[derive(Clone)]
pub enum Origin {
    Variable(Arc<Variable>),
    Output(Arc<Record>, usize),
}

impl Origin {
    pub fn variable(gradient: Option<Array>, request: GradRequest) -> Self {
        let (fresh, released) = Default::default();
        Self::Variable(Arc::new(Variable { gradient, request, fresh, released }))
    }

    /// An array whose history a backward pass has freed is a constant again.
    pub fn is_live(&self) -> bool {
        match self {
            Self::Variable(_) => true,
            Self::Output(record, _) => record.body.lock().is_some(),
        }
    }

    /// Whether it depends on a variable.
    pub fn needs_gradient(&self) -> bool {
        !matches!(self, Self::Output(record, _) if !record.needs_gradient) && self.is_live()
    }
}

/// An array, and where it came from.
#[derive(Clone)]
pub struct Tracked {
    pub array: Array,
    pub origin: Option<Origin>,
}

impl From<Array> for Tracked {
    fn from(array: Array) -> Self {
        Self { array, origin: None }
    }
}

impl Tracked {
    /// Whether it depends on a variable.
    pub fn needs_gradient(&self) -> bool {
        self.origin.as_ref().is_some_and(Origin::needs_gradient)
    }
}

/// What a record is asked during a backward pass.
pub struct Pull<'a> {
    pub record: &'a Arc<Record>,
    pub inputs: &'a [Option<Origin>],
    /// The gradient of each output. `None` is zero.
    pub heads: &'a [Option<Tracked>],
    pub wanted: &'a [bool],
    /// For each input, an array that its gradient may be written straight into.
    pub destinations: &'a [Option<&'a Array>],
    /// There may be another pass, so what was saved must stay.
    pub retains: bool,
    /// It is recording if the pass is to be differentiated in turn.
    pub env: Env,
}

impl Pull<'_> {
    /// All the heads, as dense arrays.
    pub fn head_arrays(&self) -> Result<Vec<Array>> {
        let dense =
            |output| imperative::stored_as(Storage::Dense, self.head_or_zeros(output)?.array);
        (0..self.heads.len()).map(dense).collect()
    }

    /// The answer of a pullback that has made every input's gradient.
    pub fn keep_wanted(&self, gradients: Vec<Array>) -> Vec<Option<Tracked>> {
        let gradients = gradients.into_iter().zip(self.wanted);
        gradients.map(|(gradient, wanted)| wanted.then(|| gradient.into())).collect()
    }

    /// The answer of a pullback whose outputs are its inputs.
    pub fn pass_heads_on(&self) -> Vec<Option<Tracked>> {
        self.heads
            .iter()
            .zip(self.wanted)
            .map(|(head, &wanted)| head.clone().filter(|_| wanted))
            .collect()
    }

    pub fn head_or_zeros(&self, output: usize) -> Result<Tracked> {
        let Signature { shape, dtype } = &self.record.outputs[output];
        self.heads[output]
            .clone()
            .map_or_else(|| Ok(Array::zeros(shape, *dtype, self.env.context)?.into()), Ok)
    }
}

/// The backward pass of a recorded call. It holds arrays, but never origins: a record must not
/// keep itself alive, and long chains must be freed without recursion.
pub trait Pullback: Send + Sync {
    /// The gradient of each wanted input. `None` is zero.
    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>>;

    /// A loss layer or a count makes no use of its head.
    fn reads_head(&self, _output: usize) -> bool {
        true
    }

    /// Whether it has an effect even if every head is zero, as that of a loss layer has.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        false
    }
}

/// What was called, for turning a history into a symbol.
#[derive(Clone)]
pub enum Source {
    Operator(&'static OpDef, Attributes),
    Graph(Symbol),
    Opaque,
}

pub struct Body {
    pub inputs: Vec<Option<Origin>>,
    /// `None` if no input needs a gradient.
    pub pullback: Option<Box<dyn Pullback>>,
    pub source: Source,
}

pub struct Record {
    /// Larger than that of every record that it depends on.
    pub sequence: u64,
    pub outputs: Vec<Signature>,
    pub context: Context,
    needs_gradient: bool,
    /// `None` once a backward pass has freed it.
    pub body: Mutex<Option<Arc<Body>>>,
}

/// Records a call, and gives its outputs their origin. `pullback` is told which inputs need a
/// gradient, and is not asked if none does.
pub fn record(
    inputs: &[Tracked],
    outputs: impl IntoIterator<Item = Array>,
    source: Source,
    pullback: impl FnOnce(&[bool], &[Array]) -> Box<dyn Pullback>,
) -> Vec<Tracked> {
    static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(0);
    let outputs: Vec<_> = outputs.into_iter().collect();
    let wanted: Vec<_> = inputs.iter().map(Tracked::needs_gradient).collect();
    let pullback = wanted.contains(&true).then(|| pullback(&wanted, &outputs));
    // The history of a constant is of no use. It would grow without end, or be freed by another pass.
    let origin = |(input, &wanted): (&Tracked, &bool)| input.origin.clone().filter(|_| wanted);
    let origins = inputs.iter().zip(&wanted).map(origin).collect();
    let record = Arc::new(Record {
        sequence: NEXT_SEQUENCE.fetch_add(1, Relaxed),
        outputs: outputs.iter().map(Array::signature).collect(),
        context: outputs.first().map_or(Context::CPU, Array::context),
        needs_gradient: pullback.is_some(),
        body: Mutex::new(Some(Arc::new(Body { inputs: origins, pullback, source }))),
    });
    let tracked =
        |(index, array)| Tracked { array, origin: Some(Origin::Output(record.clone(), index)) };
    outputs.into_iter().enumerate().map(tracked).collect()
}

impl Drop for Body {
    /// Without recursion, since a chain may be a million records long.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(orphan) = orphans.pop() {
            if let Some(Origin::Output(record, _)) = orphan
                && let Some(record) = Arc::into_inner(record)
                && let Some(mut body) = record.body.lock().take().and_then(Arc::into_inner)
            {
                orphans.append(&mut body.inputs);
            }
        }
    }
}
