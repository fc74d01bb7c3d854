//! The operators of DGL, on graphs whose CSR matrix holds the number of each edge.

use super::SparseCall;
use crate::base::Storage::{self, Csr, Dense};
use crate::base::params::Params;
use crate::base::room::{self, CollectLarge};
use crate::ops::prelude::*;
use crate::tensor::Stored;
use crate::tensor::sparse::Sparse;
use rand_distr::{Distribution, Exp1};
use std::collections::{BTreeMap, HashMap, VecDeque};

params! {
    struct SampleParams {
        /// The number of inputs.
        num_args: i32,
        /// How far from the seeds to go.
        num_hops: i64 = "1",
        /// The most neighbours to take of each vertex.
        num_neighbor: i64 = "2",
        /// The most vertices in a sample.
        max_num_vertices: i64 = "100",
    }
}

params! {
    struct SubgraphParams {
        /// The number of inputs.
        num_args: i32,
        /// Also give each subgraph with the old numbers of its edges.
        return_mapping: bool,
    }
}

params! {
    struct CompactParams {
        /// The number of inputs.
        num_args: i32,
        /// Also give each graph with the old numbers of its edges.
        return_mapping: bool,
        /// The number of vertices of each graph.
        graph_sizes: Vec<i64>,
    }
}

fn graph(stored: &Stored) -> Result<Sparse> {
    ensure!(stored.storage() == Csr, "a graph must be a csr array, not {}", stored.storage());
    let graph = stored.sparse()?;
    graph.check_sizes().map(|()| graph)
}

fn numbers(stored: &Stored) -> Result<Vec<i64>> {
    Ok(room::copy_of(&stored.dense()?.read::<i64>()?))
}

/// Fills a vector from its start, and the rest with zeros.
fn store<T: Element>(out: &Stored, values: impl IntoIterator<Item = T>) -> Result<()> {
    out.write_dense(|out| {
        out.write::<T>(|slots| {
            slots.fill(T::default());
            slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
            Ok(())
        })
    })
}

/// An edge: the vertex that it leads to, and its position in the graph's values.
type Edge = (i64, i64);

fn edges_of(graph: &Sparse, vertex: i64) -> Result<Vec<Edge>> {
    let count = graph.shape[0];
    ensure!((0..count as i64).contains(&vertex), "vertex {vertex} is not in a graph of {count}");
    let targets = graph.index(1);
    Ok(graph.row(vertex as usize)?.map(|at| (targets[at], at as i64)).collect_large())
}

/// Stores a graph with these rows. Its edges keep their numbers from `source`, or are numbered anew.
fn store_graph(out: &Stored, rows: &[Vec<Edge>], source: Option<&Sparse>) -> Result<()> {
    let shape = [out.shape()[0], out.shape()[1]];
    let mut offsets = room::filled(0, shape[0] + 1);
    for row in 0..shape[0] {
        offsets[row + 1] = offsets[row] + rows.get(row).map_or(0, Vec::len) as i64;
    }
    let columns = rows.iter().flatten().map(|&(column, _)| column).collect_large();
    let positions = rows.iter().flatten().map(|&(_, position)| position).collect_large();
    let values = match source {
        Some(source) => source.values.take_rows(&positions)?,
        None => {
            let values = out.scratch(&[columns.len()])?;
            store(&Stored::Dense(values.clone()), 0i64..).map(|()| values)?
        }
    };
    out.set(Sparse::csr(shape, &offsets, &columns, values)?)
}

/// Output `i` gets these rows, with each vertex under its place in `vertices`. If there are more
/// outputs than `count`, another gets them with the old numbers of the edges.
fn store_renumbered(
    call: &SparseCall,
    (i, count): (usize, usize),
    source: &Sparse,
    rows: impl Iterator<Item = i64>,
    vertices: &[i64],
) -> Result<()> {
    let mut places = HashMap::<_, i64>::new();
    room::require(vertices.len(), || places.try_reserve(vertices.len()));
    places.extend(vertices.iter().zip(0..));
    let renumber = |(vertex, at): Edge| Some((*places.get(&vertex)?, at));
    let row =
        |vertex| Ok(edges_of(source, vertex)?.into_iter().filter_map(renumber).collect_large());
    let rows = rows.map(row).try_collect_large()?;
    store_graph(&call.outputs[i], &rows, None)?;
    call.outputs.get(i + count).map_or(Ok(()), |out| store_graph(out, &rows, Some(source)))
}

fn subgraphs(call: &SparseCall) -> Result<()> {
    let (whole, lists) = (graph(&call.inputs[0])?, &call.inputs[1..]);
    for (i, list) in lists.iter().enumerate() {
        let vertices = numbers(list)?;
        ensure!(vertices.is_sorted(), "the list of vertices must be sorted");
        store_renumbered(call, (i, lists.len()), &whole, vertices.iter().copied(), &vertices)?;
    }
    Ok(())
}

fn compact(call: &SparseCall) -> Result<()> {
    let (samples, lists) = call.inputs.split_at(call.inputs.len() / 2);
    for (i, (sample, list)) in samples.iter().zip(lists).enumerate() {
        let (vertices, size) = (numbers(list)?, call.outputs[i].shape()[0]);
        let fits = vertices.len() > size && vertices.last() == Some(&(size as i64));
        ensure!(fits, "the list of vertices of graph {i} must end in its size, {size}");
        store_renumbered(
            call,
            (i, samples.len()),
            &graph(sample)?,
            0..size as i64,
            &vertices[..size],
        )?;
    }
    Ok(())
}

/// Goes outwards from the seeds until the sample is full. Gives each vertex's hop and edges.
fn sample(
    p: &SampleParams,
    graph: &Sparse,
    seeds: &[i64],
    mut draw: impl FnMut(i64) -> f64,
) -> Result<BTreeMap<i64, (i64, Vec<Edge>)>> {
    let limit = p.max_num_vertices as usize;
    ensure!(seeds.len() <= limit, "there are more seeds than max_num_vertices");
    let (mut found, mut pending) = (BTreeMap::new(), VecDeque::new());
    for &seed in seeds {
        edges_of(graph, seed)?;
        pending.extend(found.insert(seed, (0, Vec::new())).is_none().then_some((seed, 0)));
    }
    while let Some((vertex, hop)) = pending.pop_front().filter(|_| found.len() < limit) {
        if hop >= p.num_hops {
            break;
        }
        let mut drawn =
            edges_of(graph, vertex)?.into_iter().map(|x| (draw(x.0), x)).collect_large();
        drawn.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.1.cmp(&b.1.1)));
        let mut edges: Vec<_> = drawn.iter().take(p.num_neighbor as usize).map(|x| x.1).collect();
        edges.sort_unstable();
        for &(neighbour, _) in &edges {
            if found.len() < limit && !found.contains_key(&neighbour) {
                found.insert(neighbour, (hop + 1, Vec::new()));
                pending.push_back((neighbour, hop + 1));
            }
        }
        edges.retain(|edge| found.contains_key(&edge.0));
        found.insert(vertex, (hop, edges));
    }
    Ok(found)
}

/// The neighbours with the smallest exponential draws, each divided by its weight, are a sample
/// without replacement.
fn sample_neighbours<const WEIGHTED: bool>(call: &SparseCall) -> Result<()> {
    let (p, whole) = (call.params::<SampleParams>(), graph(&call.inputs[0])?);
    let weights = WEIGHTED.then(|| call.inputs[1].dense()?.read::<f64>()).transpose()?;
    let weight = |vertex: i64| weights.as_ref().map_or(1.0, |all| all[vertex as usize]);
    let seed_lists = &call.inputs[1 + usize::from(WEIGHTED)..];
    for (i, seeds) in seed_lists.iter().enumerate() {
        let mut generator = call.random.block(i);
        let draw = |vertex| Distribution::<f64>::sample(&Exp1, &mut generator) / weight(vertex);
        let found = sample(p, &whole, &numbers(seeds)?, draw)?;
        let outputs: Vec<_> = call.outputs.iter().skip(i).step_by(seed_lists.len()).collect();
        let padded =
            found.keys().copied().chain(std::iter::repeat(0)).take(p.max_num_vertices as usize);
        store(outputs[0], padded.chain([found.len() as i64]))?;
        let rows = found.values().map(|(_, edges)| edges.clone()).collect_large();
        store_graph(outputs[1], &rows, Some(&whole))?;
        if WEIGHTED {
            store(outputs[2], found.keys().map(|&vertex| weight(vertex)))?;
        }
        store(outputs[outputs.len() - 1], found.values().map(|(hop, _)| *hop))?;
    }
    Ok(())
}

fn edge_ids(call: &SparseCall) -> Result<()> {
    let (whole, out) = (graph(&call.inputs[0])?, &call.outputs[0]);
    let find = |(from, to): (i64, i64)| {
        Ok(edges_of(&whole, from)?.into_iter().find(|edge| edge.0 == to).map_or(-1, |edge| edge.1))
    };
    let pairs = numbers(&call.inputs[1])?.into_iter().zip(numbers(&call.inputs[2])?);
    let positions = pairs.map(find).try_collect_large()?;
    let ids = whole.values.take_rows(&positions)?;
    let missing = (0..).zip(&positions).filter(|(_, at)| **at < 0).map(|(i, _)| i).collect_large();
    ids.put_rows(&missing, &ids.constant(-1.0)?.broadcast_to(&[missing.len()])?)?;
    out.assign(&Stored::Dense(ids))
}

fn adjacency(call: &SparseCall) -> Result<()> {
    let whole = graph(&call.inputs[0])?;
    let ones = call.outputs[0].scratch(whole.values.shape())?;
    ones.fill(1.0)?;
    call.outputs[0].set(whole.with_values(ones)?)
}

fn count(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}

fn finish<P: Params>(op: Op<P>, routine: super::Routine) -> OpDef {
    op.routine(routine).compute(|_, _| bail!("a graph must be a csr array"))
}

/// The outputs are the vertices, the graphs, the weights if any, and the hops: of each seed list.
fn sampler<const WEIGHTED: bool>(name: &'static str, inputs: &[&'static str]) -> OpDef {
    let (first_list, kinds) = (1 + usize::from(WEIGHTED), 3 + usize::from(WEIGHTED));
    let lists = move |p: &SampleParams| count(p.num_args).saturating_sub(first_list);
    let op = Op::<SampleParams>::new(name, "Samples the neighbourhood of each list of seeds.")
        .inputs(inputs)
        .counts_its_inputs()
        .numbered_inputs("arg", |p| count(p.num_args))
        .numbered_outputs(move |p| kinds * lists(p))
        .random()
        .shapes(move |p, inputs, outputs| {
            let (size, dims) = (p.max_num_vertices, infer::with_rank(&inputs[0], 2, "the graph")?);
            ensure!(
                size > 0 && p.num_neighbor >= 0,
                "max_num_vertices or num_neighbor is too small"
            );
            inputs[0].merge(&[dims[1], dims[0]]).map_err(|error| error.within("the graph"))?;
            inputs[1..first_list].iter_mut().try_for_each(|weights| weights.merge(&dims[..1]))?;
            let shapes =
                [vec![size.saturating_add(1)], vec![size, dims[1]], vec![size], vec![size]];
            outputs.iter_mut().enumerate().try_for_each(|(i, out)| out.merge(&shapes[i / lists(p)]))
        })
        .types(move |p, inputs, outputs| {
            for (i, out) in outputs.iter_mut().enumerate() {
                let like = match i / lists(p) {
                    1 => 0,
                    2 if WEIGHTED => 1,
                    _ => first_list,
                };
                *out = out.or(inputs[like]);
            }
            Ok(())
        })
        .storage(move |p, _| {
            Ok((0..kinds * lists(p)).map(|i| if i / lists(p) == 1 { Csr } else { Dense }).collect())
        });
    finish(op, sample_neighbours::<WEIGHTED>)
}

/// An operator that gives `graphs` square graphs, and with `mapping` each of them twice.
fn of_squares<P: Params>(
    op: Op<P>,
    counts: fn(&P) -> (usize, usize, bool),
    size: fn(&P, &[PartialShape], usize) -> Result<i64>,
) -> Op<P> {
    let outputs = move |p: &P| counts(p).1 * (1 + usize::from(counts(p).2));
    op.counts_its_inputs()
        .numbered_inputs("arg", move |p| counts(p).0)
        .numbered_outputs(outputs)
        .shapes(move |p, inputs, outputs| {
            let mut outputs = outputs.iter_mut().enumerate();
            outputs.try_for_each(|(i, out)| out.merge(&[size(p, inputs, i % counts(p).1)?; 2]))
        })
        .types(|_, inputs, outputs| infer::unify_types(&mut inputs[..1], outputs))
        .storage(move |p, _| Ok(vec![Storage::Csr; outputs(p)]))
}

pub fn ops() -> Vec<OpDef> {
    let subgraph = of_squares::<SubgraphParams>(
        Op::new("_contrib_dgl_subgraph", "The subgraph of each sorted list of vertices.")
            .inputs(&["graph", "data[]"]),
        |p| (count(p.num_args), count(p.num_args).saturating_sub(1), p.return_mapping),
        |_, inputs, i| Ok(infer::with_rank(&inputs[i + 1], 1, "a list of vertices")?[0]),
    );
    let compaction = of_squares::<CompactParams>(
        Op::new("_contrib_dgl_graph_compact", "Drops the unused rows and columns of samples.")
            .inputs(&["graph_data[]"]),
        |p| (count(p.num_args) / 2 * 2, count(p.num_args) / 2, p.return_mapping),
        |p, _, i| {
            let size = p.graph_sizes.get(i).copied().filter(|&size| size >= 0);
            size.ok_or_else(|| error!("graph_sizes has no size for graph {i}"))
        },
    );
    let edge_id = Op::<()>::new("_contrib_edge_id", "The number of each edge from u to v, or -1.")
        .inputs(&["data", "u", "v"])
        .shapes(|_, inputs, outputs| {
            outputs[0].merge(&[UNKNOWN])?;
            infer::unify(&mut inputs[1..], outputs)
        })
        .types(crate::ops::shape::type_of_first);
    let ones = Op::<()>::new("_contrib_dgl_adjacency", "The graph with a float32 1 for each edge.")
        .types(|_, _, outputs| infer::set_type(&mut outputs[0], DType::F32))
        .storage(|_, _| Ok(vec![Csr]));
    vec![
        sampler::<false>(
            "_contrib_dgl_csr_neighbor_uniform_sample",
            &["csr_matrix", "seed_arrays[]"],
        ),
        sampler::<true>(
            "_contrib_dgl_csr_neighbor_non_uniform_sample",
            &["csr_matrix", "probability", "seed_arrays[]"],
        ),
        finish(subgraph, subgraphs),
        finish(compaction, compact),
        finish(edge_id, edge_ids),
        finish(ones, adjacency),
    ]
}
