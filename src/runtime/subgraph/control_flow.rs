//! The declarations of `_foreach`, `_while_loop` and `_cond`: their wiring, and inference through it.

use super::{Wiring, WithGraphs, loops};
use crate::base::params::params;
use crate::base::shape::UNKNOWN;
use crate::base::{DType, PartialShape, Result, ensure, error};
use crate::graph::Graph;
use crate::graph::inference::Fact;
use crate::ops::{Op, OpDef};
use crate::runtime::graph_call::Callable;
use crate::runtime::imperative::Driver;

params! {
    pub struct Foreach {
        /// The number of inputs, the body included.
        num_args: i32,
        /// The number of outputs of the body.
        num_outputs: i32,
        /// How many of them are collected. The others are the states.
        num_out_data: i32,
        /// Where the states are among the body's inputs.
        in_state_locs: Vec<i64>,
        /// Where the rows of the data are among the body's inputs.
        in_data_locs: Vec<i64>,
        /// Where the other arrays are among the body's inputs.
        remain_locs: Vec<i64>,
    }
}

params! {
    pub struct WhileLoop {
        /// The number of inputs, the two graphs included.
        num_args: i32,
        /// The number of outputs of the body.
        num_outputs: i32,
        /// How many of them are collected. The others are the loop variables.
        num_out_data: i32,
        /// The most steps to take, and the number of rows of each collected output.
        max_iterations: i32,
        /// Which arrays the condition takes.
        cond_input_locs: Vec<i64>,
        /// Which arrays the body takes.
        func_input_locs: Vec<i64>,
        /// Where the loop variables are among the body's inputs.
        func_var_locs: Vec<i64>,
    }
}

params! {
    pub struct Cond {
        /// The number of inputs, the three graphs included.
        num_args: i32,
        /// The number of outputs of each branch.
        num_outputs: i32,
        /// Which arrays the condition takes.
        cond_input_locs: Vec<i64>,
        /// Which arrays the first branch takes.
        then_input_locs: Vec<i64>,
        /// Which arrays the second branch takes.
        else_input_locs: Vec<i64>,
    }
}

pub fn gather<T: Clone>(items: &[T], positions: &[i64]) -> Vec<T> {
    positions.iter().map(|&at| items[at as usize].clone()).collect()
}

fn check_positions(positions: &[i64], count: i64) -> Result<()> {
    let stray = positions.iter().find(|at| !(0..count).contains(at));
    stray.map_or(Ok(()), |at| Err(error!("position {at} is out of range for {count} inputs")))
}

/// `graph` takes the arrays at `sources`, out of `array_count`.
fn check_graph(graph: &Graph, sources: &[i64], array_count: i64, outputs: i32) -> Result<()> {
    let (has, expected) =
        ((graph.inputs.len(), graph.outputs.len()), (sources.len(), outputs as usize));
    ensure!(has == expected, "a subgraph has {has:?} inputs and outputs, not {expected:?}");
    check_positions(sources, array_count)
}

fn check_carried(carried: &[i64], body: &Graph, collected: i32) -> Result<()> {
    let fits = usize::try_from(collected).is_ok_and(|n| n + carried.len() == body.outputs.len());
    ensure!(fits, "each output of the body must be either collected or carried to the next step");
    check_positions(carried, body.inputs.len() as i64)
}

impl Foreach {
    /// For each input of the body, the array that it comes from, or -1.
    pub fn sources(&self) -> Vec<i64> {
        let places = [&self.in_data_locs[..], &self.in_state_locs, &self.remain_locs].concat();
        let mut sources = vec![-1; places.len()];
        for (array, &place) in places.iter().enumerate() {
            sources.get_mut(place as usize).into_iter().for_each(|source| *source = array as i64);
        }
        sources
    }
}

impl Wiring for Foreach {
    const GRAPH_COUNT: usize = 1;

    fn check(&self, graphs: &[&Graph]) -> Result<()> {
        ensure!(!self.in_data_locs.is_empty(), "there is no data to loop over");
        check_graph(graphs[0], &self.sources(), i64::from(self.num_args) - 1, self.num_outputs)?;
        check_carried(&self.in_state_locs, graphs[0], self.num_out_data)
    }
}

impl Wiring for WhileLoop {
    const GRAPH_COUNT: usize = 2;

    fn check(&self, graphs: &[&Graph]) -> Result<()> {
        ensure!(self.max_iterations > 0, "max_iterations must be positive");
        let arrays = i64::from(self.num_args) - 2;
        check_graph(graphs[0], &self.cond_input_locs, arrays, 1)?;
        check_graph(graphs[1], &self.func_input_locs, arrays, self.num_outputs)?;
        check_carried(&self.func_var_locs, graphs[1], self.num_out_data)
    }
}

impl Wiring for Cond {
    const GRAPH_COUNT: usize = 3;

    fn check(&self, graphs: &[&Graph]) -> Result<()> {
        let arrays = i64::from(self.num_args) - 3;
        check_graph(graphs[0], &self.cond_input_locs, arrays, 1)?;
        check_graph(graphs[1], &self.then_input_locs, arrays, self.num_outputs)?;
        check_graph(graphs[2], &self.else_input_locs, arrays, self.num_outputs)
    }
}

/// Infers through a graph that takes the `arrays` at `sources`.
fn refine<T: Fact>(
    graph: &Callable,
    arrays: &mut [T],
    sources: &[i64],
    outputs: &mut [T],
) -> Result<()> {
    let mut inputs = gather(arrays, sources);
    graph.graph().refine(&mut inputs, outputs)?;
    sources.iter().zip(&inputs).try_for_each(|(&at, fact)| arrays[at as usize].learn(fact))
}

fn equate<T: Fact>(a: &mut T, b: &mut T) -> Result<()> {
    a.learn(b)?;
    b.learn(a)
}

/// Infers through the body, with rows in place of the data and of the collected outputs.
fn refine_foreach<T: Fact>(
    with_graphs: &WithGraphs<Foreach>,
    arrays: &mut [T],
    outputs: &mut [T],
) -> Result<()> {
    let (p, [body]) = (&with_graphs.own, with_graphs.graphs()?);
    refine(body, arrays, &p.sources(), outputs)?;
    let states = arrays[p.in_data_locs.len()..].iter_mut();
    states.zip(&mut outputs[p.num_out_data as usize..]).try_for_each(|(a, b)| equate(a, b))
}

/// A row of a vector has shape `(1,)`.
fn row_of(shape: &PartialShape) -> PartialShape {
    match shape.dims().as_deref() {
        None | Some([]) => PartialShape::default(),
        Some([_]) => PartialShape::new(&[1]),
        Some([_, rest @ ..]) => PartialShape::new(rest),
    }
}

fn merge_rows(whole: &mut PartialShape, length: i64, row: &PartialShape) -> Result<()> {
    row.dims().map_or(Ok(()), |row| whole.merge(&[&[length], &row[..]].concat()))
}

fn foreach_shapes(
    with_graphs: &WithGraphs<Foreach>,
    arrays: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let _: &[_; 1] = with_graphs.graphs()?;
    let (data, collected) = (with_graphs.own.in_data_locs.len(), with_graphs.own.num_out_data);
    let (mut step_inputs, mut step_outputs) = (arrays.to_vec(), outputs.to_vec());
    step_inputs[..data].iter_mut().for_each(|shape| *shape = row_of(shape));
    step_outputs[..collected as usize].fill(PartialShape::default());
    refine_foreach(with_graphs, &mut step_inputs, &mut step_outputs)?;
    let lengths = arrays[..data].iter().filter_map(|shape| shape.dims()?.first().copied());
    let length = lengths.max().unwrap_or(UNKNOWN);
    for (i, (whole, step)) in arrays.iter_mut().zip(&step_inputs).enumerate() {
        match whole.rank() {
            _ if i >= data => whole.merge_from(step)?,
            Some(1) => whole.merge(&[length])?,
            // Until its rank is known, data with rows of one element may be a vector.
            None if step.dims().as_deref() == Some(&[1]) => {}
            _ => merge_rows(whole, length, step)?,
        }
    }
    let mut outputs = outputs.iter_mut().zip(&step_outputs).enumerate();
    outputs.try_for_each(|(i, (whole, step))| match i < collected as usize {
        true => merge_rows(whole, length, step),
        false => whole.merge_from(step),
    })
}

/// Infers through the first step. Returns whether the loop variables come out as they went in.
fn refine_while<T: Fact>(
    with_graphs: &WithGraphs<WhileLoop>,
    arrays: &mut [T],
    outputs: &mut [T],
) -> Result<bool> {
    let (p, [condition, body]) = (&with_graphs.own, with_graphs.graphs()?);
    refine(condition, arrays, &p.cond_input_locs, &mut [T::default()])?;
    refine(body, arrays, &p.func_input_locs, outputs)?;
    let variables = gather(arrays, &gather(&p.func_input_locs, &p.func_var_locs));
    Ok(variables[..] == outputs[p.num_out_data as usize..])
}

/// A loop variable may change its shape at each step. The outputs are then known only by running.
fn while_shapes(
    with_graphs: &WithGraphs<WhileLoop>,
    arrays: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (p, mut steps) = (&with_graphs.own, vec![PartialShape::default(); outputs.len()]);
    let is_steady = refine_while(with_graphs, arrays, &mut steps)?;
    if !is_steady || !steps[p.num_out_data as usize..].iter().all(PartialShape::is_known) {
        return Ok(());
    }
    let mut outputs = outputs.iter_mut().zip(&steps).enumerate();
    outputs.try_for_each(|(i, (whole, step))| match i < p.num_out_data as usize {
        true => merge_rows(whole, p.max_iterations.into(), step),
        false => whole.merge_from(step),
    })
}

fn while_types(
    with_graphs: &WithGraphs<WhileLoop>,
    arrays: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    refine_while(with_graphs, arrays, outputs)?;
    let p = &with_graphs.own;
    let variables = gather(&p.func_input_locs, &p.func_var_locs).into_iter();
    let mut pairs = variables.zip(&mut outputs[p.num_out_data as usize..]);
    pairs.try_for_each(|(at, output)| equate(&mut arrays[at as usize], output))
}

/// What the outputs are known to be is what both branches agree on.
fn refine_cond<T: Fact>(
    with_graphs: &WithGraphs<Cond>,
    arrays: &mut [T],
    outputs: &mut [T],
) -> Result<()> {
    let (p, [condition, then, otherwise]) = (&with_graphs.own, with_graphs.graphs()?);
    refine(condition, arrays, &p.cond_input_locs, &mut [T::default()])?;
    let (mut first, mut second) = (outputs.to_vec(), outputs.to_vec());
    refine(then, arrays, &p.then_input_locs, &mut first)?;
    refine(otherwise, arrays, &p.else_input_locs, &mut second)?;
    let agreed = outputs.iter_mut().zip(first.iter().zip(&second)).filter(|(_, (a, b))| a == b);
    agreed.into_iter().try_for_each(|(output, (fact, _))| output.learn(fact))
}

fn declare<P: Wiring>(
    name: &'static str,
    about: &'static str,
    graph_names: &[&'static str],
    counts: fn(&P) -> (i32, i32),
) -> Op<WithGraphs<P>> {
    let count = |number: i32| usize::try_from(number).unwrap_or(0);
    let op = Op::<WithGraphs<P>>::new(name, about)
        .inputs(&[graph_names, &["data[]"]].concat())
        .counts_its_inputs()
        .takes_subgraphs(P::GRAPH_COUNT)
        .listed_inputs(move |p| {
            let arrays = count(counts(&p.own).0).saturating_sub(P::GRAPH_COUNT);
            (0..arrays.min(crate::ops::MAX_ARITY + 1)).map(|i| format!("data{i}")).collect()
        })
        .numbered_outputs(move |p| count(counts(&p.own).1));
    graph_names.iter().fold(op, |op, name| op.advertise(name, Some("Symbol")))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        declare::<Foreach>("_foreach", "Runs a graph on each row of the data.", &["fn"], |p| {
            (p.num_args, p.num_outputs)
        })
        .shapes(foreach_shapes)
        .types(refine_foreach)
        .driven_by(loops::foreach as Driver),
        declare::<WhileLoop>(
            "_while_loop",
            "Runs a graph for as long as a condition holds.",
            &["cond", "func"],
            |p| (p.num_args, p.num_outputs),
        )
        .shapes(while_shapes)
        .types(while_types)
        .driven_by(loops::while_loop as Driver),
        declare::<Cond>(
            "_cond",
            "Runs one of two graphs, as a condition decides.",
            &["cond", "then_branch", "else_branch"],
            |p| (p.num_args, p.num_outputs),
        )
        .shapes(refine_cond)
        .types(refine_cond)
        .driven_by(loops::cond as Driver),
    ]
}
