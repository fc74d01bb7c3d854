//! How an operator is declared: `Op::<Params>::new(name, about)`, some rules, then `compute`.

use super::gradient::{Backward, Kernel, Slot};
use super::sparse::Routine;
use super::{Primitive, Recipe, Site, infer};
use crate::base::params::{Pairs, Params};
use crate::base::{DType, PartialShape, Result, Shape, Storage};
use crate::tensor::Tensor;
use crate::tensor::random::RandomStream;
use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

/// Parsed parameters, of the type that their operator was declared with.
pub type AnyParams = dyn Any + Send + Sync;

/// One run of an operator. Shapes and dtypes have passed its inference rules.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// They may have any strides. They overlap no output, except as `Op::in_place` allows.
    pub inputs: &'a [Tensor],
    /// The visible outputs, and the hidden ones only if someone wants them. They are plain unless
    /// the operator chose another `OutputOrder`. Their content is unspecified.
    pub outputs: &'a [Tensor],
    pub training: bool,
    /// This run's own numbers, for an operator declared `random`.
    pub random: RandomStream,
}

/// The memory order that a plan gives an operator's outputs. Any choice but `Plain` obliges the
/// operator to write outputs of any strides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputOrder {
    Plain,
    /// Channels-last if an input of the output's rank is.
    LikeInputs,
    /// Axis 1 varies fastest, unless the operator's convolution has its channels on the last axis.
    ChannelsLast,
}

/// An argument as the introspection calls report it.
pub struct Argument {
    pub name: &'static str,
    pub type_info: String,
    pub help: &'static str,
}

impl Argument {
    pub fn of<P: Params>() -> impl Iterator<Item = Self> {
        P::TABLE.iter().map(|row| Self {
            name: row.name,
            type_info: row.type_info(),
            help: row.help.trim(),
        })
    }
}

type Rule<T> = Box<dyn Fn(&AnyParams) -> T + Send + Sync>;
type InferRule<T> = Box<dyn Fn(&AnyParams, &mut [T], &mut [T]) -> Result<()> + Send + Sync>;
type Compute = Box<dyn Fn(&AnyParams, &Call) -> Result<()> + Send + Sync>;
type ViewRule = Arc<dyn Fn(&AnyParams, &Tensor, &[usize], usize) -> Result<Tensor> + Send + Sync>;
type GradientRule = Box<dyn Fn(&AnyParams, &Backward) -> Result<()> + Send + Sync>;
type SizeRule = Box<dyn Fn(&AnyParams, &[Tensor]) -> Result<Vec<Shape>> + Send + Sync>;
type StorageRule = Box<dyn Fn(&AnyParams, &[Storage]) -> Result<Vec<Storage>> + Send + Sync>;
type ModeRule = Box<dyn Fn(&AnyParams, bool) -> bool + Send + Sync>;
type LowerRule = Box<dyn Fn(&AnyParams, &Site) -> Option<Primitive> + Send + Sync>;
type RecipeRule = Arc<dyn Fn(&AnyParams, &mut Recipe) -> Result<Vec<Slot>> + Send + Sync>;
type Parser = Box<dyn Fn(&Pairs) -> Result<Arc<AnyParams>> + Send + Sync>;
type CostRule = fn(&[Tensor], &[Tensor]) -> usize;
type InputRule<T> = Box<dyn Fn(&AnyParams, usize) -> T + Send + Sync>;

pub(super) enum Inputs {
    /// The first so many of the advertised names.
    Named(Rule<usize>),
    /// So many, named by a prefix and a number.
    Numbered(&'static str, Rule<usize>),
    Listed(Rule<Vec<String>>),
}

pub(super) enum Outputs {
    /// The first so many of these names are visible.
    Named(&'static [&'static str], Rule<usize>),
    Numbered(Rule<usize>),
    Listed(Rule<Vec<String>>),
}

pub struct OpDef {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub about: &'static str,
    /// Inputs first, then parameters.
    pub arguments: Vec<Argument>,
    /// The parameter that the library fills with the number of inputs, or "".
    pub count_parameter: &'static str,
    /// How many of the symbols that it is composed with are subgraphs. They come first.
    pub subgraph_count: usize,
    /// It does just what its one subgraph does.
    pub wraps_a_subgraph: bool,
    /// A parameter is an address in this process, so no file may name this operator.
    pub holds_an_address: bool,
    /// Its arrays may be on different devices.
    pub crosses_devices: bool,
    /// It writes one output after another, so a caller may name the same array for several.
    pub writes_in_turn: bool,
    /// Otherwise its one input is `data`, which a monitor calls `input0`.
    pub names_its_inputs: bool,
    pub(super) only_reads_states: bool,
    pub(super) state_update: Option<Rule<Option<Kernel>>>,
    pub(super) mutates: Option<InputRule<bool>>,
    /// Whether the given input may be the very same view as an output.
    pub works_in_place: Box<dyn Fn(usize) -> bool + Send + Sync>,
    pub output_order: OutputOrder,
    pub(super) is_random: Option<ModeRule>,
    pub(super) output_count: Option<Rule<usize>>,
    pub(super) input_names: Vec<&'static str>,
    pub(super) inputs: Inputs,
    pub(super) outputs: Outputs,
    pub(super) parse: Parser,
    pub(super) infer_shapes: InferRule<PartialShape>,
    pub(super) infer_types: InferRule<Option<DType>>,
    pub(super) input_init: Option<InputRule<Option<&'static str>>>,
    pub(super) lower: Option<LowerRule>,
    pub(super) recipe: Option<RecipeRule>,
    /// The declaration that takes this one's place for some parameters.
    pub variant: Option<fn(&Pairs) -> Option<&'static OpDef>>,
    pub(super) cost: Option<CostRule>,
    pub(super) view: Option<ViewRule>,
    pub(super) gradient: Option<GradientRule>,
    pub(super) sizes: Option<SizeRule>,
    pub(super) storage: Option<StorageRule>,
    pub(super) routine: Option<Routine>,
    /// What runs an operator that is declared in `runtime`, in place of `compute`.
    pub driver: Option<Box<dyn Any + Send + Sync>>,
    /// `None` if it has a driver.
    pub(super) compute: Option<Compute>,
}

pub const ARRAY_TYPE: &str = "NDArray-or-Symbol";

impl OpDef {
    fn new(name: &'static str, about: &'static str, parse: Parser) -> Self {
        Self {
            name,
            aliases: Vec::new(),
            about,
            arguments: Vec::new(),
            count_parameter: "",
            subgraph_count: 0,
            wraps_a_subgraph: false,
            holds_an_address: false,
            crosses_devices: false,
            writes_in_turn: false,
            names_its_inputs: false,
            only_reads_states: false,
            state_update: None,
            mutates: None,
            works_in_place: Box::new(|_| false),
            output_order: OutputOrder::Plain,
            is_random: None,
            output_count: None,
            input_names: Vec::new(),
            inputs: Inputs::Named(Box::new(|_| 0)),
            outputs: Outputs::Named(&["output"], Box::new(|_| 1)),
            parse,
            infer_shapes: Box::new(|_, inputs, outputs| infer::same_shape(&(), inputs, outputs)),
            infer_types: Box::new(|_, inputs, outputs| infer::same_type(&(), inputs, outputs)),
            input_init: None,
            lower: None,
            recipe: None,
            variant: None,
            cost: None,
            view: None,
            gradient: None,
            sizes: None,
            storage: None,
            routine: None,
            driver: None,
            compute: None,
        }
    }

    pub(super) fn set_inputs(&mut self, names: &[&'static str]) {
        let advertise = |name: &&'static str| {
            let (name, suffix) = name.strip_suffix("[]").map_or((*name, ""), |name| (name, "[]"));
            Argument { name, type_info: format!("{ARRAY_TYPE}{suffix}"), help: "An input array." }
        };
        self.arguments.splice(..self.input_names.len(), names.iter().map(advertise));
        self.input_names = names.to_vec();
        let count = names.len();
        self.inputs = Inputs::Named(Box::new(move |_| count));
    }
}

/// The builder of an operator whose parameters are `P`. Unless told otherwise it has one input,
/// `data`, and one output, and all of them have one shape and one dtype.
pub struct Op<P = ()>(OpDef, PhantomData<P>);

fn typed<P: Params>(params: &AnyParams) -> &P {
    params.downcast_ref().expect("parameters are parsed by their own operator")
}

fn rule<P: Params, T>(rule: impl Fn(&P) -> T + Send + Sync + 'static) -> Rule<T> {
    Box::new(move |params| rule(typed(params)))
}

impl<P: Params> Op<P> {
    pub fn new(name: &'static str, about: &'static str) -> Self {
        let mut def = OpDef::new(name, about, Box::new(|pairs| Ok(Arc::new(P::parse(pairs)?))));
        def.arguments.extend(Argument::of::<P>());
        def.set_inputs(&["data"]);
        Self(def, PhantomData)
    }

    fn with(mut self, change: impl FnOnce(&mut OpDef)) -> Self {
        change(&mut self.0);
        self
    }

    /// In place of `P::parse`, for parameters that depend on more than their text.
    pub fn parsed_by(self, parse: impl Fn(&Pairs) -> Result<P> + Send + Sync + 'static) -> Self {
        self.with(|def| def.parse = Box::new(move |pairs| Ok(Arc::new(parse(pairs)?))))
    }

    pub fn aliases(self, aliases: &[&'static str]) -> Self {
        self.with(|def| def.aliases = aliases.to_vec())
    }

    /// The advertised inputs. A name that ends in `[]` takes any number of arrays.
    pub fn inputs(self, names: &[&'static str]) -> Self {
        self.with(|def| {
            def.set_inputs(names);
            def.names_its_inputs = true;
        })
    }

    /// After `inputs`: only the first so many are used.
    pub fn input_count(self, count: impl Fn(&P) -> usize + Send + Sync + 'static) -> Self {
        self.with(|def| def.inputs = Inputs::Named(rule(count)))
    }

    /// After `inputs`: there are so many, which a symbol names `prefix0`, `prefix1` and so on.
    pub fn numbered_inputs(
        self,
        prefix: &'static str,
        count: impl Fn(&P) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.inputs = Inputs::Numbered(prefix, rule(count)))
    }

    /// After `inputs`: the inputs in use, where neither rule above describes them.
    pub fn listed_inputs(self, names: impl Fn(&P) -> Vec<String> + Send + Sync + 'static) -> Self {
        self.with(|def| def.inputs = Inputs::Listed(rule(names)))
    }

    /// Callers may leave out `num_args`, which is then the number of inputs.
    pub fn counts_its_inputs(self) -> Self {
        self.with(|def| def.count_parameter = "num_args")
    }

    pub fn takes_subgraphs(self, count: usize) -> Self {
        self.with(|def| def.subgraph_count = count)
    }

    pub fn holds_an_address(self) -> Self {
        self.with(|def| def.holds_an_address = true)
    }

    pub fn crosses_devices(self) -> Self {
        self.with(|def| def.crosses_devices = true)
    }

    pub fn writes_in_turn(self) -> Self {
        self.with(|def| def.writes_in_turn = true)
    }

    /// All outputs, of which the first `visible` are handed to callers.
    pub fn outputs(
        self,
        names: &'static [&'static str],
        visible: impl Fn(&P) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.outputs = Outputs::Named(names, rule(visible)))
    }

    /// After `outputs`: only the first so many exist.
    pub fn output_count(self, count: impl Fn(&P) -> usize + Send + Sync + 'static) -> Self {
        self.with(|def| def.output_count = Some(rule(count)))
    }

    /// So many outputs, named `output0`, `output1` and so on.
    pub fn numbered_outputs(self, count: impl Fn(&P) -> usize + Send + Sync + 'static) -> Self {
        self.with(|def| def.outputs = Outputs::Numbered(rule(count)))
    }

    pub fn listed_outputs(self, names: impl Fn(&P) -> Vec<String> + Send + Sync + 'static) -> Self {
        self.with(|def| def.outputs = Outputs::Listed(rule(names)))
    }

    /// For an operator that only changes its inputs.
    pub fn no_outputs(self) -> Self {
        self.outputs(&[], |_| 0)
    }

    /// The inputs that it may write: its auxiliary states.
    pub fn mutates(self, inputs: &'static [usize]) -> Self {
        self.mutates_if(|_, input| inputs.contains(&input))
    }

    /// Its states, which only its gradient rule writes.
    pub fn updates_in_backward(self, inputs: &'static [usize]) -> Self {
        self.mutates(inputs).only_reads_its_states()
    }

    pub fn only_reads_its_states(self) -> Self {
        self.with(|def| def.only_reads_states = true)
    }

    /// Its running statistics, which `compute` only reads, so that threads that serve one model need
    /// not take turns. A pass that learns runs `update` afterwards, on them and then on the outputs
    /// after the first.
    pub fn keeps_statistics(
        self,
        inputs: &'static [usize],
        update: impl Fn(&P) -> Option<Kernel> + Send + Sync + 'static,
    ) -> Self {
        self.mutates(inputs).with(|def| {
            (def.only_reads_states, def.state_update) = (true, Some(rule(update)));
        })
    }

    pub fn mutates_if(self, mutates: impl Fn(&P, usize) -> bool + Send + Sync + 'static) -> Self {
        self.with(|def| def.mutates = Some(Box::new(move |p, input| mutates(typed(p), input))))
    }

    /// These inputs may be the very same view as an output. Any other overlap is copied away first.
    pub fn in_place(self, inputs: &'static [usize]) -> Self {
        self.in_place_if(|input| inputs.contains(&input))
    }

    pub fn in_place_if(self, allowed: impl Fn(usize) -> bool + Send + Sync + 'static) -> Self {
        self.with(|def| def.works_in_place = Box::new(allowed))
    }

    pub fn output_order(self, order: OutputOrder) -> Self {
        self.with(|def| def.output_order = order)
    }

    /// One elementwise primitive: it works in place and in any memory order.
    pub fn elementwise(self) -> Self {
        self.in_place(&[0, 1, 2]).output_order(OutputOrder::LikeInputs)
    }

    pub fn random(self) -> Self {
        self.random_if(|_, _| true)
    }

    /// `is_random(params, training)`. A run that draws nothing must leave the stream where it is.
    pub fn random_if(self, is_random: impl Fn(&P, bool) -> bool + Send + Sync + 'static) -> Self {
        let rule: ModeRule = Box::new(move |p, training| is_random(typed(p), training));
        self.with(|def| def.is_random = Some(rule))
    }

    /// Reports an argument with the original's irregular type string, or with `None` not at all.
    pub fn advertise(self, name: &str, type_info: Option<&str>) -> Self {
        self.with(|def| {
            let index = def.arguments.iter().position(|argument| argument.name == name);
            let index = index.expect("only a declared argument can be advertised");
            match type_info {
                Some(type_info) => def.arguments[index].type_info = type_info.into(),
                None => drop(def.arguments.remove(index)),
            }
        })
    }

    /// Merges what the shapes on either side imply into the others, and checks the parameters.
    /// Any shape may be partly or wholly unknown; that is no error. Hidden outputs are included.
    pub fn shapes(
        self,
        infer: impl Fn(&P, &mut [PartialShape], &mut [PartialShape]) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.with(|def| {
            def.infer_shapes = Box::new(move |p, inputs, outputs| infer(typed(p), inputs, outputs))
        })
    }

    /// Like `shapes`, for dtypes.
    pub fn types(
        self,
        infer: impl Fn(&P, &mut [Option<DType>], &mut [Option<DType>]) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.with(|def| {
            def.infer_types = Box::new(move |p, inputs, outputs| infer(typed(p), inputs, outputs))
        })
    }

    /// The `__init__` that a variable gets when it is composed as the given input and has none.
    pub fn input_init(
        self,
        init: impl Fn(&P, usize) -> Option<&'static str> + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.input_init = Some(Box::new(move |p, input| init(typed(p), input))))
    }

    /// Says what `compute` amounts to, where the rule gives an answer, so that it can be fused.
    pub fn lower(
        self,
        rule: impl Fn(&P, &Site) -> Option<Primitive> + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.lower = Some(Box::new(move |p, site| rule(typed(p), site))))
    }

    pub fn wraps_a_subgraph(self) -> Self {
        self.with(|def| def.wraps_a_subgraph = true)
    }

    /// Sets the gradients of the inputs. With no rule, asking for one is an error.
    pub fn gradient(
        self,
        rule: impl Fn(&P, &Backward) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.gradient = Some(Box::new(move |p, backward| rule(typed(p), backward))))
    }

    pub fn zero_gradient(self) -> Self {
        self.gradient(|_, _| Ok(()))
    }

    /// For output shapes that depend on the data: the call waits for the inputs, and asks this.
    pub fn sized_by_data(
        self,
        sizes: impl Fn(&P, &[Tensor]) -> Result<Vec<Shape>> + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.sizes = Some(Box::new(move |p, inputs| sizes(typed(p), inputs))))
    }

    /// The storage types of the outputs from those of the inputs, where `sparse::route` has no say.
    pub fn storage(
        self,
        infer: impl Fn(&P, &[Storage]) -> Result<Vec<Storage>> + Send + Sync + 'static,
    ) -> Self {
        self.with(|def| def.storage = Some(Box::new(move |p, inputs| infer(typed(p), inputs))))
    }

    /// How an operator that exists only for sparse arrays runs.
    pub fn routine(self, routine: Routine) -> Self {
        self.with(|def| def.routine = Some(routine))
    }

    /// The work beyond touching each element once, from the inputs and outputs.
    pub fn cost(self, cost: CostRule) -> Self {
        self.with(|def| def.cost = Some(cost))
    }

    pub fn compute(
        mut self,
        compute: impl Fn(&P, &Call) -> Result<()> + Send + Sync + 'static,
    ) -> OpDef {
        self.0.compute = Some(Box::new(move |params, call| compute(typed(params), call)));
        self.0
    }

    /// In place of `compute`, for an operator whose outputs are rearrangements of its first input:
    /// `view(params, input, output_shape, output_index)`. A plan passes the view on with no copy.
    pub fn view(
        self,
        view: impl Fn(&P, &Tensor, &[usize], usize) -> Result<Tensor> + Send + Sync + 'static,
    ) -> OpDef {
        let mut def = self.0;
        let view: ViewRule =
            Arc::new(move |p, input, shape, index| view(typed(p), input, shape, index));
        def.view = Some(view.clone());
        def.compute = Some(copy_of_views(view));
        def
    }

    /// In place of `compute`, for an operator that calls back or runs a subgraph.
    pub fn driven_by(mut self, driver: impl Any + Send + Sync) -> OpDef {
        self.0.driver = Some(Box::new(driver));
        self.0
    }

    /// In place of `compute`, for an operator that is made of simpler ones. The rule returns the slot
    /// of each output. Such an operator has a gradient of zero.
    pub fn made_of(
        self,
        rule: impl Fn(&P, &mut Recipe) -> Result<Vec<Slot>> + Send + Sync + 'static,
    ) -> OpDef {
        let (mut def, rule) = (self.zero_gradient().0, Arc::new(rule));
        let (name, own) = (def.name, rule.clone());
        def.recipe = Some(Arc::new(move |p, recipe| own(typed(p), recipe)));
        def.compute = Some(Box::new(move |p, call| {
            let signatures =
                [call.inputs, call.outputs].map(|all| all.iter().map(Tensor::signature).collect());
            Recipe::new(name, signatures, call.training, |recipe| rule(typed(p), recipe))?.run(call)
        }));
        def
    }
}

fn copy_of_views(view: ViewRule) -> Compute {
    Box::new(move |params, call| {
        let mut outputs = call.outputs.iter().enumerate();
        outputs.try_for_each(|(i, out)| out.assign(&view(params, &call.inputs[0], out.shape(), i)?))
    })
}
