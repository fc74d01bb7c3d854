//! Operators with no name in the registry, made on the spot by a gradient rule.

use super::Backward;
use crate::base::params::{Pairs, ParamRow, Params};
use crate::base::{Layout, Result, bail};
use crate::ops::{Call, Op, OpDef, OpInstance, OutputOrder};
use once_cell::sync::Lazy;
use std::sync::Arc;

type Compute = Box<dyn Fn(&Call) -> Result<()> + Send + Sync>;
type Rearrange = Box<dyn Fn(&Layout) -> Option<Layout> + Send + Sync>;
type GradientRule = Box<dyn Fn(&Backward) -> Result<()> + Send + Sync>;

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
    pub(super) state_count: usize,
    gradient: Option<GradientRule>,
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
        Self {
            name,
            body: Body::Compute(Box::new(compute)),
            order: OutputOrder::Plain,
            state_count: 0,
            gradient: None,
        }
    }

    /// A rearrangement of one input, which costs nothing in a plan.
    pub fn view(
        name: &'static str,
        rearrange: impl Fn(&Layout) -> Option<Layout> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            body: Body::View(Box::new(rearrange)),
            order: OutputOrder::Plain,
            state_count: 0,
            gradient: None,
        }
    }

    pub fn output_order(self, order: OutputOrder) -> Self {
        Self { order, ..self }
    }

    pub fn gradient(self, rule: impl Fn(&Backward) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { gradient: Some(Box::new(rule)), ..self }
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
    /// The output's layout in the input's memory, for a view kernel that needs no copy.
    pub fn rearranged(&self, input: &Layout) -> Option<Layout> {
        self.params::<Kernel>()?.rearranged(input)
    }
}
