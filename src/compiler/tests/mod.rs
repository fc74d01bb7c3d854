//! Random graphs give the same results with every pass as with none.

mod random_graph;

use super::ir::{Kind, Place, Program};
use super::{Compiler, Mode, Options, Plan, RunOptions};
use crate::base::{Context, Signature};
use crate::graph::quantization::Request;
use crate::graph::{Graph, Input, InputKind};
use crate::tensor::Tensor;
use crate::tensor::backend::Target;
use crate::tensor::random::RandomStream;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};
use random_graph::RandomGraph;
use std::collections::BTreeMap;

/// So small that small graphs are cut into slices and bands.
const TARGET: Target = Target {
    cache_bytes: Some(2048),
    sees_writes: true,
    widest_for_channels_last: 8,
    fewest_for_channels_last: 2,
};
const PLAIN: Options = Options { optimizes: false, merges_repeats: false, recomputes: false };
const OPTIMIZED: Options = Options { optimizes: true, merges_repeats: true, recomputes: false };
const GRAPHS: u64 = 200;

/// For each pass, the number of programs that it has changed.
type Firings = BTreeMap<&'static str, usize>;

fn compile(
    graph: &Graph,
    inputs: &[Signature],
    mode: &Mode,
    options: Options,
    firings: &mut Firings,
) -> Plan {
    let compiler = Compiler::with_options(Graph::new(&graph.symbol), options);
    let mut observe = |pass, changes: usize, program: &Program| {
        program.validate().unwrap_or_else(|error| panic!("after {pass}: {error}\n{program}"));
        *firings.entry(pass).or_default() += usize::from(changes > 0);
    };
    Plan::compile(&compiler, inputs, mode.clone(), &mut observe).unwrap()
}

fn empty(Signature { shape, dtype }: &Signature) -> Tensor {
    Tensor::empty(shape, *dtype, Context::CPU).unwrap()
}

/// Values that keep a network's maps near 1.
fn randomize(tensor: &Tensor, name: &str, seed: u64) {
    let depth = tensor.shape()[1..].iter().product::<usize>() as f32;
    let (middle, spread) = match name.rsplit('_').next() {
        Some("weight") => (0.0, depth.sqrt().recip()),
        Some("var" | "gamma") => (1.0, 0.5),
        _ => (0.0, 1.0),
    };
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let values: Vec<_> =
        (0..tensor.len()).map(|_| rng.next_u32() as f32 / 2f32.powi(31) - 1.0).collect();
    tensor.tabulate(|index| middle + spread * values[index]).unwrap();
}

fn inputs_of(graph: &Graph, signatures: &[Signature]) -> Vec<Tensor> {
    let inputs: Vec<_> = signatures.iter().map(empty).collect();
    (0..)
        .zip(&inputs)
        .zip(&graph.inputs)
        .for_each(|((seed, tensor), input)| randomize(tensor, &input.node.name, seed));
    inputs
}

/// The outputs, the gradients if the plan has any, and the inputs as they are afterwards.
fn results(plan: &Plan, inputs: &[Tensor]) -> Vec<Tensor> {
    let options =
        RunOptions { context: Context::CPU, random: RandomStream::default(), profiled: false };
    let mut results: Vec<_> = plan.output_signatures().map(|signature| empty(&signature)).collect();
    let frame = plan.run(inputs, &results, options).unwrap();
    if let Some(pass) = plan.backward.as_ref().map(|pass| pass.as_ref().unwrap()) {
        let heads: Vec<_> = results.iter().map(|output| empty(&output.signature())).collect();
        (0..).zip(&heads).for_each(|(seed, head)| randomize(head, "head", seed));
        let target = |&output: &usize| Some(empty(&pass.output_signature(output)));
        let targets: Vec<_> = pass.gradients.iter().flatten().map(target).collect();
        pass.run(frame, &heads, &targets, options, &mut |_| {}).unwrap();
        results.extend(targets.into_iter().flatten());
    }
    results.into_iter().chain(inputs.iter().cloned()).collect()
}

fn assert_agree(got: &[Tensor], want: &[Tensor], tolerance: f32, describe: impl Fn() -> String) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        let (got, want) =
            (got.read::<f32>().unwrap().to_vec(), want.read::<f32>().unwrap().to_vec());
        let limit = tolerance * want.iter().fold(1f32, |most, value| most.max(value.abs()));
        let is_close = |(got, want): &(&f32, &f32)| (*got - *want).abs() <= limit;
        let wrong = got.iter().zip(&want).find(|pair| !is_close(pair));
        assert!(wrong.is_none(), "result {index} has {wrong:?} in {}", describe());
    }
}

fn check_inference(seed: u64, firings: &mut Firings) {
    let (graph, signatures) = RandomGraph::generate(seed, false);
    let mode =
        Mode { target: TARGET, training: false, moves_statistics: false, wanted: Vec::new() };
    let plain = compile(&graph, &signatures, &mode, PLAIN, &mut Firings::new());
    let optimized = compile(&graph, &signatures, &mode, OPTIMIZED, firings);
    let inputs = inputs_of(&graph, &signatures);
    for call in 0..3 {
        let describe = || format!("call {call} of graph {seed}\n{}", optimized.forward);
        assert_agree(&results(&optimized, &inputs), &results(&plain, &inputs), 1e-4, describe);
        let changed = (seed as usize + 7 * call) % inputs.len();
        randomize(&inputs[changed], &graph.inputs[changed].node.name, 1000 + call as u64);
    }
}

/// The graph in one of the ways of quantizing it, and the signatures of its inputs.
fn quantized(seed: u64) -> (Graph, Vec<Signature>) {
    let (graph, signatures) = RandomGraph::generate(seed, false);
    let (excluded_nodes, excluded_operators, stored) = Default::default();
    let granularity = ["tensor-wise", "channel-wise"][seed as usize / 4 % 2];
    let request = Request {
        excluded_nodes,
        excluded_operators,
        stored,
        dtype: "auto",
        mode: "smart",
        granularity,
    };
    let fused = if seed.is_multiple_of(3) {
        graph.symbol.clone()
    } else {
        graph.symbol.fuse_layers().unwrap()
    };
    let (symbol, names) = fused.quantized(&request).unwrap();
    let ranges =
        names.iter().filter(|_| !seed.is_multiple_of(4)).map(|name| (&**name, [-3.0, 4.0]));
    let quantized =
        Graph::new(&symbol.calibrated(&ranges.collect()).unwrap().fold_conversions().unwrap());
    let signature =
        |input: &Input| signatures[graph.input_named(&input.node.name).unwrap()].clone();
    let signatures = quantized.inputs.iter().map(signature).collect();
    (quantized, signatures)
}

/// Rounding can move a code by one, so only the distance between whole results is small.
fn check_quantized(seed: u64, firings: &mut Firings) {
    let (graph, signatures) = quantized(seed);
    let mode =
        Mode { target: TARGET, training: false, moves_statistics: false, wanted: Vec::new() };
    let plain = compile(&graph, &signatures, &mode, PLAIN, &mut Firings::new());
    let optimized = compile(&graph, &signatures, &mode, OPTIMIZED, firings);
    let inputs = inputs_of(&graph, &signatures);
    for (got, want) in results(&optimized, &inputs).iter().zip(results(&plain, &inputs)) {
        let (got, want) = (got.read::<f32>().unwrap(), want.read::<f32>().unwrap());
        let error: f32 = got.iter().zip(&*want).map(|(got, want)| (got - want).powi(2)).sum();
        let size: f32 = want.iter().map(|want| want * want + 1.0).sum();
        assert!(error <= 1e-3 * size, "{error} of {size} in graph {seed}\n{}", optimized.forward);
    }
}

fn check_gradients(seed: u64, firings: &mut Firings) {
    let (graph, signatures) = RandomGraph::generate(seed, true);
    let wanted = graph.inputs.iter().map(|input| input.kind == InputKind::Argument).collect();
    let training = !seed.is_multiple_of(5);
    let mode = Mode { target: TARGET, training, moves_statistics: training, wanted };
    let options = Options { recomputes: seed.is_multiple_of(2), ..OPTIMIZED };
    let plain = compile(&graph, &signatures, &mode, PLAIN, &mut Firings::new());
    let optimized = compile(&graph, &signatures, &mode, options, firings);
    let [got, want] =
        [&optimized, &plain].map(|plan| results(plan, &inputs_of(&graph, &signatures)));
    let backward = &optimized.backward.as_ref().unwrap().as_ref().unwrap().program;
    assert_agree(&got, &want, 2e-3, || format!("graph {seed}\n{}\n{backward}", optimized.forward));
}

#[test]
fn random_graphs_agree_with_the_plain_program_and_every_pass_takes_part() {
    let mut firings = Firings::new();
    for seed in 0..GRAPHS {
        check_inference(seed, &mut firings);
        check_gradients(seed, &mut firings);
        check_quantized(seed, &mut firings);
    }
    let passes = include_str!("../passes/mod.rs").split("self.run(\"").skip(1);
    for pass in passes.filter_map(|rest| rest.split('"').next()) {
        assert!(firings.get(pass) >= Some(&5), "{pass} has hardly fired: {firings:?}");
    }
    println!("{firings:?}");
}

#[test]
fn the_validator_finds_what_a_faulty_pass_would_leave() {
    let mode = Mode {
        target: Target::of(Context::CPU),
        training: false,
        moves_statistics: false,
        wanted: Vec::new(),
    };
    let program_of = |seed| {
        let (graph, signatures) = RandomGraph::generate(seed, false);
        compile(&graph, &signatures, &mode, OPTIMIZED, &mut Firings::new()).forward
    };
    let has_post_ops = |program: &Program| {
        program
            .instructions
            .iter()
            .any(|one| matches!(one.kind, Kind::Conv(_)) && one.post.len() > 1)
    };
    let program = (0..)
        .map(program_of)
        .find(|program| program.instructions.len() > 10 && has_post_ops(program))
        .unwrap();
    type Damage = fn(&mut Program);
    let faults: [(&str, Damage); 5] = [
        ("does not exist", |program| program.instructions.reverse()),
        ("does not exist", |program| program.instructions[0].last_uses = program.inputs[..].into()),
        ("made twice", |program| program.inputs.push(program.instructions[0].outputs[0])),
        ("do not suit", |program| {
            let post = program
                .instructions
                .iter_mut()
                .map(|one| &mut one.post)
                .find(|post| !post.is_empty())
                .unwrap();
            post.resize(20, post[0].clone());
        }),
        ("not free", |program| {
            let placed =
                program.values.iter_mut().filter(|value| matches!(value.place, Place::Scratch(_)));
            placed.for_each(|value| value.place = Place::Scratch(0));
        }),
    ];
    for (message, damage) in faults {
        let mut damaged = program.clone();
        damage(&mut damaged);
        let error = damaged.validate().expect_err(message).to_string();
        assert!(error.contains(message), "{error}");
    }
}
