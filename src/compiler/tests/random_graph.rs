//! Random networks that hold, among much else, every pattern that a pass looks for.

use crate::base::shape::show;
use crate::base::{DType, Signature};
use crate::graph::{Entry, Graph, Node, Symbol};
use crate::ops::registry;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};
use std::collections::HashMap;
use std::sync::Arc;

/// A value of shape `[samples, channels, height, width]`.
#[derive(Clone)]
struct Map {
    entry: Entry,
    shape: [usize; 4],
}

pub struct RandomGraph {
    rng: ChaCha8Rng,
    /// It has no kink, at which rounding could change a gradient by much.
    is_smooth: bool,
    maps: Vec<Map>,
    shapes: HashMap<String, Vec<usize>>,
}

macro_rules! op {
    ($graph:expr, $name:expr, [$($input:expr),*] $(, $key:ident = $value:expr)*) => {{
        let (inputs, parameters) = (vec![$($input.clone()),*], vec![$((stringify!($key), $value.to_string())),*]);
        $graph.operator($name, inputs, parameters)
    }};
}

impl RandomGraph {
    /// The graph, and the signature of each of its inputs.
    pub fn generate(seed: u64, is_smooth: bool) -> (Graph, Vec<Signature>) {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        let mut graph = Self { rng, is_smooth, maps: Vec::new(), shapes: HashMap::new() };
        let shape = [&[1, 2, 5, 9][..], &[3, 8, 16, 20], &[4, 7, 14], &[4, 7, 14]]
            .map(|all| graph.pick(all));
        let entry = graph.variable("data", &shape);
        graph.maps.push(Map { entry, shape });
        let layers: &[fn(&mut Self, Map) -> Map] = &[
            Self::convolve,
            Self::convolve,
            Self::normalize,
            Self::rectify,
            Self::activate,
            Self::combine,
            Self::block,
            Self::block,
            Self::separable,
            Self::convolve_bordered,
            Self::view,
            Self::shuffle,
            Self::pool,
            Self::connect,
            Self::join,
            Self::gate,
            Self::attend,
            Self::repeat,
            Self::deconvolve,
        ];
        for _ in 0..2 + graph.below(9) {
            let source = if graph.below(4) > 0 {
                graph.maps.len() - 1
            } else {
                graph.below(graph.maps.len())
            };
            let (layer, source) = (graph.pick(layers), graph.maps[source].clone());
            let map = layer(&mut graph, source);
            graph.maps.push(map);
        }
        let maps = graph.maps.clone();
        let more = (0..graph.pick(&[0, 0, 1, 3])).map(|_| graph.pick(&maps)).collect::<Vec<_>>();
        let outputs = maps.last().into_iter().chain(&more).map(|map| map.entry.clone()).collect();
        let indexed = Graph::new(&Symbol { outputs });
        let signature = |name| Signature::new(&graph.shapes[name], DType::F32);
        let signatures = indexed.inputs.iter().map(|input| signature(&input.node.name)).collect();
        (indexed, signatures)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.rng.next_u32() as usize % limit
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    fn variable(&mut self, kind: &str, shape: &[usize]) -> Entry {
        let name = format!("{}_{kind}", self.shapes.len());
        self.shapes.insert(name.clone(), shape.into());
        Entry { node: Arc::new(Node::variable(name, Default::default())), index: 0 }
    }

    fn operator(
        &mut self,
        name: &str,
        inputs: Vec<Entry>,
        mut parameters: Vec<(&str, String)>,
    ) -> Entry {
        parameters.extend((self.below(30) == 0).then(|| ("__force_mirroring__", "True".into())));
        let attributes = parameters.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let mut node =
            Node::operator(registry::find(name).unwrap(), name.into(), attributes).unwrap();
        node.inputs = inputs;
        Entry { node: Arc::new(node), index: 0 }
    }

    /// A variable, or something that is computed from some.
    fn weight(&mut self, shape: &[usize]) -> Entry {
        let first = self.variable("weight", shape);
        match self.below(8) {
            0 => op!(self, "_mul_scalar", [first], scalar = 0.5),
            1 => op!(self, "elemwise_add", [first, self.variable("weight", shape)]),
            2 => op!(self, "reverse", [first], axis = 0),
            3 => {
                let both = op!(
                    self,
                    "Concat",
                    [first, self.variable("weight", shape)],
                    dim = 0,
                    num_args = 2
                );
                op!(self, "slice_axis", [both], axis = 0, begin = 1, end = shape[0] + 1)
            }
            _ => first,
        }
    }

    fn like(&mut self, shape: [usize; 4]) -> Entry {
        let found: Vec<_> = self.maps.iter().filter(|map| map.shape == shape).cloned().collect();
        if found.is_empty() { self.variable("data", &shape) } else { self.pick(&found).entry }
    }

    fn convolution(&mut self, x: Map, [size, stride, groups, filters]: [usize; 4]) -> Map {
        let [samples, channels, height, width] = x.shape;
        let mut inputs = vec![x.entry, self.weight(&[filters, channels / groups, size, size])];
        inputs.extend((self.below(2) == 0).then(|| self.variable("bias", &[filters])));
        let parameters = vec![
            ("kernel", show(&[size; 2])),
            ("stride", show(&[stride; 2])),
            ("pad", show(&[size / 2; 2])),
            ("num_filter", filters.to_string()),
            ("num_group", groups.to_string()),
            ("no_bias", (inputs.len() == 2).to_string()),
        ];
        let shape = [samples, filters, height.div_ceil(stride), width.div_ceil(stride)];
        Map { entry: self.operator("Convolution", inputs, parameters), shape }
    }

    fn convolve(&mut self, x: Map) -> Map {
        let channels = x.shape[1];
        let groups = self.pick(&[1, 1, 1, channels, 2 - channels % 2]);
        let filters = if groups > 1 { channels } else { self.pick(&[channels, 5, 16, 40]) };
        let [size, stride] = [self.pick(&[1, 3, 3, 5]), self.pick(&[1, 1, 1, 2])];
        self.convolution(x, [size, stride, groups, filters])
    }

    fn convolve_bordered(&mut self, Map { entry, shape: [n, c, h, w] }: Map) -> Map {
        let [top, bottom, left, right] = [(); 4].map(|()| self.below(2));
        let widths = show(&[0, 0, 0, 0, top, bottom, left, right]);
        let entry = op!(self, "Pad", [entry], mode = "constant", pad_width = widths);
        self.convolve(Map { entry, shape: [n, c, top + h + bottom, left + w + right] })
    }

    fn deconvolve(&mut self, x: Map) -> Map {
        let weight = self.weight(&[x.shape[1], 6, 3, 3]);
        let entry = op!(
            self,
            "Deconvolution",
            [x.entry, weight],
            kernel = "(3,3)",
            pad = "(1,1)",
            num_filter = 6
        );
        self.activate(Map { entry, shape: [x.shape[0], 6, x.shape[2], x.shape[3]] })
    }

    fn separable(&mut self, x: Map) -> Map {
        let (wide, stride) = (self.convolution(x, [1, 1, 1, 24]), self.pick(&[1, 2]));
        let wide = self.normalize(wide);
        let wide = self.activate(wide);
        let filtered = self.convolution(wide, [3, stride, 24, 24]);
        self.combine(filtered)
    }

    fn normalize(&mut self, x: Map) -> Map {
        let (axis, fix_gamma) = (self.pick(&[1, 1, 1, 3]), self.below(3) == 0);
        // The statistics of very few values magnify rounding.
        let is_global =
            self.below(5) == 0 || x.shape.iter().product::<usize>() < 16 * x.shape[axis];
        let [gamma, beta, mean, variance] =
            ["gamma", "beta", "mean", "var"].map(|kind| self.variable(kind, &[x.shape[axis]]));
        let entry = op!(
            self,
            "BatchNorm",
            [x.entry, gamma, beta, mean, variance],
            axis = axis,
            fix_gamma = fix_gamma,
            use_global_stats = is_global,
            eps = 0.1
        );
        Map { entry, ..x }
    }

    /// New data is the same with and without the passes, so its kinks hardly ever move.
    fn rectify(&mut self, x: Map) -> Map {
        let entry = self.variable("data", &x.shape);
        let standard = self.normalize(Map { entry, ..x }).entry;
        let cut = match self.below(2) {
            0 => op!(self, "relu", [standard]),
            _ => op!(self, "clip", [standard], a_min = -0.5, a_max = 0.6),
        };
        Map { entry: op!(self, "elemwise_add", [x.entry, cut]), ..x }
    }

    fn activate(&mut self, Map { entry: x, shape }: Map) -> Map {
        let choices = if self.is_smooth { 5 } else { 11 };
        let entry = match self.below(choices) {
            0 => op!(self, "tanh", [x]),
            1 => op!(self, "LeakyReLU", [x], act_type = "gelu"),
            2 => op!(self, "elemwise_mul", [x, op!(self, "sigmoid", [x])]),
            3 => op!(self, "softmax", [x], axis = self.pick(&[1, -1])),
            4 => op!(self, "elemwise_sub", [op!(self, "ones_like", [x]), op!(self, "sin", [x])]),
            5 => op!(self, "clip", [x], a_min = 0, a_max = 0.6),
            6 => op!(
                self,
                "LeakyReLU",
                [x, self.variable("gamma", &shape[1..2])],
                act_type = "prelu"
            ),
            7 => {
                let gate = op!(
                    self,
                    "clip",
                    [op!(self, "_plus_scalar", [x], scalar = 3)],
                    a_min = 0,
                    a_max = 6
                );
                op!(self, "elemwise_mul", [x, op!(self, "_div_scalar", [gate], scalar = 6)])
            }
            _ => op!(self, "relu", [x]),
        };
        Map { entry, shape }
    }

    fn combine(&mut self, x: Map) -> Map {
        let mut operands = [x.entry, self.like(x.shape)];
        operands.rotate_left(self.below(2));
        let name = self.pick(&["elemwise_add", "broadcast_add", "elemwise_sub"]);
        Map { entry: self.operator(name, operands.into(), Vec::new()), shape: x.shape }
    }

    /// The usual residual pattern, with some of its values open to a second use.
    fn block(&mut self, x: Map) -> Map {
        let channels = x.shape[1];
        let mut y = self.convolution(x, [3, 1, 1, channels]);
        for layer in [Self::normalize, Self::combine, Self::activate] {
            let is_open = self.below(4) == 0;
            self.maps.extend(is_open.then(|| y.clone()));
            y = layer(self, y);
        }
        y
    }

    fn view(&mut self, Map { entry: x, shape: [n, c, h, w] }: Map) -> Map {
        let half = c.div_ceil(2);
        let (entry, shape) = match self.below(6) {
            0 => (op!(self, "Reshape", [x], shape = show(&[n, c, w, h])), [n, c, w, h]),
            1 => (
                op!(self, "Reshape", [op!(self, "Flatten", [x])], shape = show(&[n, c, h, w])),
                [n, c, h, w],
            ),
            2 => (op!(self, "transpose", [x], axes = "(0,3,1,2)"), [n, w, c, h]),
            3 => {
                (op!(self, "slice_axis", [x], axis = 1, begin = c - half, end = c), [n, half, h, w])
            }
            4 => (op!(self, "reverse", [x], axis = 3), [n, c, h, w]),
            _ => (op!(self, "Dropout", [op!(self, "_copy", [x])], p = 0.2), [n, c, h, w]),
        };
        Map { entry, shape }
    }

    /// Of the channels, or of some channels into pixels, between two convolutions.
    fn shuffle(&mut self, x: Map) -> Map {
        let Map { entry: x, shape: [n, _, h, w] } = self.convolution(x, [1, 1, 1, 24]);
        let (split, axes, shape) = match self.below(2) {
            0 => (vec![n, 3, 8, h, w], "(0,2,1,3,4)", [n, 24, h, w]),
            _ => (vec![n, 6, 2, 2, h, w], "(0,1,4,2,5,3)", [n, 6, 2 * h, 2 * w]),
        };
        let split = op!(self, "Reshape", [x], shape = show(&split));
        let moved = op!(self, "transpose", [split], axes = axes);
        let entry = op!(self, "Reshape", [moved], shape = show(&shape));
        self.convolution(Map { entry, shape }, [3, shape[2] / h, 1, 5])
    }

    fn pool(&mut self, Map { entry: x, shape: [n, c, h, w] }: Map) -> Map {
        let kind = if self.is_smooth { "avg" } else { self.pick(&["avg", "max"]) };
        let entry = op!(
            self,
            "Pooling",
            [x],
            kernel = "(3,3)",
            stride = "(2,2)",
            pad = "(1,1)",
            pool_type = kind
        );
        Map { entry, shape: [n, c, h.div_ceil(2), w.div_ceil(2)] }
    }

    fn connect(&mut self, x: Map) -> Map {
        let width = x.shape[3];
        let (weight, bias) = (self.weight(&[width, width]), self.variable("bias", &[width]));
        let entry = op!(
            self,
            "FullyConnected",
            [x.entry, weight, bias],
            num_hidden = width,
            flatten = false
        );
        let sequels = [Self::activate, Self::combine, Self::normalize];
        self.pick(&sequels)(self, Map { entry, ..x })
    }

    fn join(&mut self, x: Map) -> Map {
        let (axis, mut shape) = (self.pick(&[1, 1, 1, 0, 2]), x.shape);
        let other = if self.below(3) == 0 { self.like(shape) } else { self.block(x.clone()).entry };
        shape[axis] *= 2;
        Map { entry: op!(self, "Concat", [x.entry, other], dim = axis, num_args = 2), shape }
    }

    /// A convolution times something that it broadcasts against.
    fn gate(&mut self, x: Map) -> Map {
        let axes = self.pick(&["(2,3)", "(0,2,3)", "1", "2"]);
        let gate =
            op!(self, "sigmoid", [op!(self, "mean", [x.entry], axis = axes, keepdims = true)]);
        let (channels, size) = (x.shape[1], self.pick(&[1, 3]));
        let groups = self.pick(&[1, channels]);
        let y = self.convolution(x, [size, 1, groups, channels]);
        Map { entry: op!(self, "broadcast_mul", [y.entry, gate]), ..y }
    }

    fn repeat(&mut self, x: Map) -> Map {
        let [a, b] = [(); 2].map(|()| op!(self, "cos", [x.entry]));
        Map { entry: op!(self, "elemwise_add", [a, b]), ..x }
    }

    fn attend(&mut self, Map { entry: x, shape: [n, c, h, w] }: Map) -> Map {
        let restore = |graph: &mut Self, y: Entry| Map {
            entry: op!(graph, "Reshape", [y], shape = show(&[n, c, h, w])),
            shape: [n, c, h, w],
        };
        if self.below(2) == 0 {
            let steps = op!(self, "Reshape", [x], shape = show(&[c, n, h * w]));
            let weight = self.weight(&[3 * h * w, h * w]);
            let all = op!(
                self,
                "FullyConnected",
                [steps, weight],
                num_hidden = 3 * h * w,
                flatten = false,
                no_bias = true
            );
            let scores = op!(self, "_contrib_interleaved_matmul_selfatt_qk", [all], heads = h);
            let lengths = op!(
                self,
                "_full",
                [],
                shape = show(&[n * h, c]),
                value = c.div_ceil(2),
                dtype = "int32"
            );
            let weights = op!(self, "softmax", [scores, lengths], use_length = true);
            let weights = op!(self, "Dropout", [weights], p = 0.1);
            let y =
                op!(self, "_contrib_interleaved_matmul_selfatt_valatt", [all, weights], heads = h);
            return restore(self, y);
        }
        let heads = op!(self, "Reshape", [x], shape = show(&[n * c, h, w]));
        let scores = op!(
            self,
            "batch_dot",
            [op!(self, "_contrib_div_sqrt_dim", [heads]), heads],
            transpose_b = true
        );
        let mask =
            op!(self, "_greater_scalar", [self.variable("mask", &[n * c, h, h])], scalar = -0.8);
        let ignored = op!(self, "_mul_scalar", [op!(self, "ones_like", [scores])], scalar = -1e4);
        let scores = op!(
            self,
            "Reshape",
            [op!(self, "where", [mask, scores, ignored])],
            shape = show(&[n, c, h, h])
        );
        let scores = op!(self, "broadcast_add", [scores, self.variable("offset", &[n, 1, 1, h])]);
        let weights =
            op!(self, "Reshape", [op!(self, "softmax", [scores])], shape = show(&[n * c, h, h]));
        let y = op!(self, "batch_dot", [op!(self, "elemwise_mul", [weights, mask]), heads]);
        let y = op!(self, "tanh", [y]);
        restore(self, y)
    }
}
