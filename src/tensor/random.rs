//! Random numbers. Each run of an operator is dealt its own stream when it is pushed, and a stream
//! is cut into fixed blocks, so a seed gives the same numbers at any thread count.

use super::Tensor;
use crate::base::sync::{Mutex, MutexGuard};
use crate::base::{Context, DType, Element, Result, Scalar, lineage};
use crate::cpu::simd::with_vector_instructions;
use crate::engine::parallel_chunks;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

/// So many consecutive elements share a generator. Changing it changes what every seed gives.
const BLOCK_LEN: usize = 4096;
/// In simple element operations.
pub const DRAW_COST: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct RandomStream {
    /// The seed, the device, the number of the call, and the node within the call.
    key: [u64; 4],
}

struct Dealer {
    seed: u64,
    /// How often the numbers have started anew.
    restarts: u64,
    next_by_context: Vec<(Context, RandomStream)>,
}

static DEALER: Mutex<Dealer> =
    Mutex::new(Dealer { seed: 0, restarts: 0, next_by_context: Vec::new() });

/// A forked child leaves its parent's streams for ones that follow from them and from its place
/// among the children since the last seeding.
fn dealer() -> MutexGuard<'static, Dealer> {
    let mut dealer = DEALER.lock();
    if let Some(birth) = lineage::take_birth() {
        let branch = |seed: &mut u64| *seed = seed.rotate_left(17) ^ birth;
        branch(&mut dealer.seed);
        dealer.restarts += 1;
        dealer.next_by_context.iter_mut().for_each(|(_, stream)| branch(&mut stream.key[0]));
    }
    dealer
}

/// Seeds every device, each with different numbers.
pub fn seed_all(seed: u64) {
    let mut dealer = dealer();
    *dealer = Dealer { seed, restarts: dealer.restarts + 1, next_by_context: Vec::new() };
    lineage::restart_count();
}

/// Seeds one device. The numbers do not depend on which it is.
pub fn seed_context(seed: u64, context: Context) {
    // Children draw on the CPU, and would repeat earlier ones if only a GPU's seed were new.
    if !context.is_gpu() {
        lineage::restart_count();
    }
    let mut dealer = dealer();
    dealer.restarts += 1;
    let streams = &mut dealer.next_by_context;
    streams.retain(|(known, _)| *known != context);
    streams.push((context, RandomStream { key: [seed, 0, 0, 0] }));
}

/// Changes with each seeding, and in a forked child.
pub fn restart_count() -> u64 {
    dealer().restarts
}

impl Dealer {
    fn latest(&mut self, context: Context) -> &mut RandomStream {
        let streams = &mut self.next_by_context;
        let index = streams.iter().position(|(known, _)| *known == context).unwrap_or_else(|| {
            let device = (context.kind as u64 - 1) << 32 | u64::from(context.id as u32);
            streams.push((context, RandomStream { key: [self.seed, device, 0, 0] }));
            streams.len() - 1
        });
        &mut streams[index].1
    }
}

impl RandomStream {
    pub fn next(context: Context) -> Self {
        let mut dealer = dealer();
        let stream = dealer.latest(context);
        stream.key[2] += 1;
        *stream
    }

    /// Numbers that follow from the device's seed, and that no run is dealt.
    pub fn aside(context: Context) -> Self {
        let [seed, device, ..] = dealer().latest(context).key;
        Self { key: [seed, device, u64::MAX, 0] }
    }

    /// The share of one node of a graph that was dealt this stream.
    pub fn for_node(mut self, node: usize) -> Self {
        self.key[3] = node as u64;
        self
    }

    /// The generator of one block. How elements fall into blocks must not depend on threads.
    pub fn block(self, index: usize) -> ChaCha8Rng {
        let mut generator = ChaCha8Rng::from_seed(bytemuck::cast(self.key));
        generator.set_stream(index as u64);
        generator
    }
}

#[derive(Clone, Copy)]
pub enum Standard {
    /// From 0 up to, but never, 1.
    Uniform,
    Normal,
}

impl Tensor {
    /// Sets each element to `draw(generator, its number)`.
    pub fn draw<T: Element>(
        &self,
        stream: RandomStream,
        draw: impl Fn(&mut ChaCha8Rng, usize) -> T + Sync,
    ) -> Result<()> {
        self.write(|out| {
            parallel_chunks(out, BLOCK_LEN, BLOCK_LEN * DRAW_COST, |block, out| {
                let mut generator = stream.block(block);
                for (i, value) in out.iter_mut().enumerate() {
                    *value = draw(&mut generator, block * BLOCK_LEN + i);
                }
            });
            Ok(())
        })
    }

    /// Float32 numbers from `low` up to, but never, `high`.
    pub fn draw_uniform(&self, stream: RandomStream, low: f64, high: f64) -> Result<()> {
        if self.is_on_gpu() {
            return self.draw_on_gpu(
                ("uniform", 1),
                (stream.key, BLOCK_LEN),
                &[low.into(), high.into()],
            );
        }
        self.draw_from_words(
            stream,
            #[inline(always)]
            move |word| uniform_of(word, low, high, DType::F32),
        )
    }

    /// A draw for each element of this tensor, at least as precise as its dtype.
    /// Gives `None` if the draws are left to the operator's own loop on the host.
    pub fn draw_standard(&self, stream: RandomStream, law: Standard) -> Option<Result<Self>> {
        let (routine, dtype) = match law {
            Standard::Uniform if self.dtype == DType::F64 => (("wide_units", 2), DType::F64),
            Standard::Uniform => (("narrow_units", 1), DType::F64),
            Standard::Normal => (("normal", 4), self.dtype.compute_type()),
        };
        (self.is_on_gpu() && self.dtype.is_float()).then(|| {
            let draws = self.scratch(self.shape(), dtype)?;
            draws.draw_on_gpu(routine, (stream.key, BLOCK_LEN), &[]).map(|()| draws)
        })
    }

    /// The second value with the given probability, and else the first.
    pub fn draw_choices(
        &self,
        stream: RandomStream,
        probability: f32,
        values: [f32; 2],
    ) -> Result<()> {
        let limit = (f64::from(probability) * 2f64.powi(32)) as u64;
        if self.is_on_gpu() {
            let numbers = [Scalar::Int(limit as i64), values[0].into(), values[1].into()];
            return self.draw_on_gpu(("bernoulli", 1), (stream.key, BLOCK_LEN), &numbers);
        }
        let [otherwise, chosen] = values;
        self.draw_from_words(
            stream,
            move |word| if u64::from(word) < limit { chosen } else { otherwise },
        )
    }

    /// Like `draw` for floats that each take 32 random bits. A block's are made at once, in vectors.
    fn draw_from_words(
        &self,
        stream: RandomStream,
        of_word: impl Fn(u32) -> f32 + Copy + Sync,
    ) -> Result<()> {
        self.write(|out: &mut [f32]| {
            parallel_chunks(out, BLOCK_LEN, BLOCK_LEN * DRAW_COST, |block, out| {
                stream.block(block).fill_bytes(bytemuck::cast_slice_mut(out));
                with_vector_instructions(
                    #[inline(always)]
                    move || out.iter_mut().for_each(|value| *value = of_word(value.to_bits())),
                );
            });
            Ok(())
        })
    }
}

/// A number of a dtype no wider than float32, from `low` up to, but never, `high`.
#[inline(always)]
pub fn narrow_uniform(generator: &mut ChaCha8Rng, low: f64, high: f64, dtype: DType) -> f32 {
    uniform_of(generator.next_u32(), low, high, dtype)
}

#[inline(always)]
fn uniform_of(word: u32, low: f64, high: f64, dtype: DType) -> f32 {
    #[inline(always)]
    fn rounded(value: f64, dtype: DType) -> f32 {
        match dtype {
            DType::F16 => half::f16::from_f64(value).to_f32(),
            DType::BF16 => half::bf16::from_f64(value).to_f32(),
            _ => value as f32,
        }
    }
    let unit = f64::from(word) / (1u64 << 32) as f64;
    let value = rounded(low + unit * (high - low), dtype);
    // Rounding to the output's precision can reach the bound that is excluded.
    if value == rounded(high, dtype) { low as f32 } else { value }
}
