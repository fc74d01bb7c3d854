//! Operators with no name in the registry, made on the spot by a gradient rule.

use super::{Backward, Term};
use crate::base::params::{Pairs, ParamRow, Params};
use crate::base::{Layout, Result, Shape, bail};
use crate::ops::{Call, Op, OpDef, OpInstance, OutputOrder, Primitive};
use crate::tensor::{Binary, Formula};
use once_cell::sync::Lazy;
use std::sync::Arc;

type Compute = Box<dyn Fn(&Call) -> Result<()> + Send + Sync>;
type Rearrange = Box<dyn Fn(&Layout) -> Option<Layout> + Send + Sync>;
type GradientRule = Box<dyn Fn(&Backward) -> Result<()> + Send + Sync>;
type Composition = Box<dyn for<'a> Fn(&[Term<'a>]) -> Vec<Term<'a>> + Send + Sync>;

enum Body {
    Compute(Compute),
    /// Gives `None` if these strides do not allow the view, though plain ones would.
    View(Rearrange),
}

pub struct Kernel {
    name: &'static str,
    body: Body,
    order: OutputOrder,
    /// It writes so many of its first inputs.
    state_count: usize,
    /// Each element of its result follows from the same element of each input alone.
    is_elementwise: bool,
    is_random: bool,
    primitive: Option<Primitive>,
    gradient: Option<GradientRule>,
    pub(super) composition: Option<Composition>,
}

impl Params for Kernel {
    const TABLE: &'static [ParamRow] = &[];

    fn read(_: &Pairs) -> Result<Self> {
        bail!("a kernel is not made from text")
    }
}

fn declare() -> Op<Kernel> {
    Op::<Kernel>::new("_backward", "A step of a backward pass.")
        .mutates_if(|kernel, input| input < kernel.state_count)
        .random_if(|kernel, _| kernel.is_random)
        .lower(|kernel, _| kernel.primitive.clone())
        .gradient(|kernel, backward| match &kernel.gradient {
            Some(rule) => rule(backward),
            None => bail!("{} has no higher-order gradient", kernel.name),
        })
}

static COMPUTE: Lazy<OpDef> = Lazy::new(|| {
    declare().compute(|kernel, call| match &kernel.body {
        Body::Compute(compute) => compute(call),
        Body::View(_) => unreachable!("a view has its own declaration"),
    })
});

static VIEW: Lazy<OpDef> = Lazy::new(|| {
    declare().view(|kernel, input, _, _| match kernel.rearranged(input.layout()) {
        Some(layout) => Ok(input.with_layout(layout)),
        None => {
            let plain = input.copy_as(input.dtype())?;
            Ok(plain.with_layout(
                kernel.rearranged(plain.layout()).expect("plain strides allow every view"),
            ))
        }
    })
});

impl Kernel {
    /// `compute` is called as an operator's is. `name` is for the profiler and for errors.
    pub fn new(
        name: &'static str,
        compute: impl Fn(&Call) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::with_body(name, Body::Compute(Box::new(compute)))
    }

    /// An elementwise function of two inputs, which broadcast.
    pub fn zip(name: &'static str, function: Binary) -> Self {
        let zip =
            move |call: &Call| call.outputs[0].zip(function, &call.inputs[0], &call.inputs[1]);
        Self::new(name, zip).elementwise().lowering_to(Primitive::Map(Formula::binary(function)))
    }

    /// It has no inputs.
    pub fn fill(value: f64) -> Self {
        let fill = Self::new("fill", move |call| call.outputs[0].fill(value));
        fill.lowering_to(Primitive::Map(Formula::constant(value)))
    }

    pub fn reshape(name: &'static str, shape: &[usize]) -> Self {
        let shape = Shape::from(shape);
        Self::view(name, move |layout| layout.reshape(&shape))
    }

    /// A rearrangement of one input, which costs nothing in a plan.
    pub fn view(
        name: &'static str,
        rearrange: impl Fn(&Layout) -> Option<Layout> + Send + Sync + 'static,
    ) -> Self {
        Self::with_body(name, Body::View(Box::new(rearrange)))
    }

    fn with_body(name: &'static str, body: Body) -> Self {
        let order = OutputOrder::Plain;
        Self {
            name,
            body,
            order,
            state_count: 0,
            is_elementwise: false,
            is_random: false,
            primitive: None,
            gradient: None,
            composition: None,
        }
    }

    /// Has it write so many of its first inputs.
    pub fn writing(self, state_count: usize) -> Self {
        Self { state_count, ..self }
    }

    /// One elementwise primitive, which works in any memory order.
    pub fn elementwise(self) -> Self {
        Self { is_elementwise: true, order: OutputOrder::LikeInputs, ..self }
    }

    pub fn random(self) -> Self {
        Self { is_random: true, ..self }
    }

    /// Tells the compiler what it amounts to.
    pub fn lowering_to(self, primitive: Primitive) -> Self {
        Self { primitive: Some(primitive), ..self }
    }

    pub fn output_order(self, order: OutputOrder) -> Self {
        Self { order, ..self }
    }

    pub fn gradient(self, rule: impl Fn(&Backward) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { gradient: Some(Box::new(rule)), ..self }
    }

    /// Its results from its inputs, in `Term`s. That runs in its place in a pass that is to be
    /// differentiated again. A result may have any dtype, and any shape of the right size.
    pub fn composed_as(
        self,
        compose: impl for<'a> Fn(&[Term<'a>]) -> Vec<Term<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self { composition: Some(Box::new(compose)), ..self }
    }

    fn rearranged(&self, layout: &Layout) -> Option<Layout> {
        match &self.body {
            Body::View(rearrange) => rearrange(layout),
            Body::Compute(_) => None,
        }
    }

    pub fn instance(self, input_count: usize, output_count: usize) -> OpInstance {
        OpInstance {
            def: if matches!(self.body, Body::View(_)) { &VIEW } else { &COMPUTE },
            name: self.name,
            output_order: self.order,
            input_count,
            output_count,
            visible_output_count: output_count,
            params: Arc::new(self),
        }
    }
}

impl OpInstance {
    pub fn is_elementwise_kernel(&self) -> bool {
        self.params().is_some_and(|kernel: &Kernel| kernel.is_elementwise)
    }

    /// The output's layout in the input's memory, for a view kernel that needs no copy.
    pub fn rearranged(&self, input: &Layout) -> Option<Layout> {
        self.params::<Kernel>()?.rearranged(input)
    }
}
