//! Random numbers. Each run of an operator is dealt its own stream when it is pushed, and a stream
//! is cut into fixed blocks, so a seed gives the same numbers at any thread count.

use crate::base::sync::{Mutex, MutexGuard};
use crate::base::{Context, lineage};
use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

#[derive(Clone, Copy, Default)]
pub struct RandomStream {
    /// The seed, the device, the number of the call, and the node within the call.
    key: [u64; 4],
}

struct Dealer {
    seed: u64,
    next_by_context: Vec<(Context, RandomStream)>,
}

static DEALER: Mutex<Dealer> = Mutex::new(Dealer { seed: 0, next_by_context: Vec::new() });

/// A forked child leaves its parent's streams for ones that follow from them and from its place
/// among the children since the last seeding.
fn dealer() -> MutexGuard<'static, Dealer> {
    let mut dealer = DEALER.lock();
    if let Some(birth) = lineage::take_birth() {
        let branch = |seed: &mut u64| *seed = seed.rotate_left(17) ^ birth;
        branch(&mut dealer.seed);
        dealer.next_by_context.iter_mut().for_each(|(_, stream)| branch(&mut stream.key[0]));
    }
    dealer
}

/// Seeds every device, each with different numbers.
pub fn seed_all(seed: u64) {
    *dealer() = Dealer { seed, next_by_context: Vec::new() };
    lineage::restart_count();
}

/// Seeds one device. The numbers do not depend on which it is.
pub fn seed_context(seed: u64, context: Context) {
    // Children draw on the CPU, and would repeat earlier ones if only a GPU's seed were new.
    if !context.is_gpu() {
        lineage::restart_count();
    }
    let streams = &mut dealer().next_by_context;
    streams.retain(|(known, _)| *known != context);
    streams.push((context, RandomStream { key: [seed, 0, 0, 0] }));
}

impl RandomStream {
    pub fn next(context: Context) -> Self {
        let mut dealer = dealer();
        let seed = dealer.seed;
        let streams = &mut dealer.next_by_context;
        let index = streams.iter().position(|(known, _)| *known == context).unwrap_or_else(|| {
            let device = (context.kind as u64 - 1) << 32 | u64::from(context.id as u32);
            streams.push((context, Self { key: [seed, device, 0, 0] }));
            streams.len() - 1
        });
        streams[index].1.key[2] += 1;
        streams[index].1
    }

    /// The share of one node of a graph that was dealt this stream.
    pub fn for_node(mut self, node: usize) -> Self {
        self.key[3] = node as u64;
        self
    }

    /// What a GPU needs to draw the same numbers, for blocks of this length.
    pub fn in_blocks_of(self, len: usize) -> ([u64; 4], usize) {
        (self.key, len)
    }

    /// The generator of one block. How elements fall into blocks must not depend on threads.
    pub fn block(self, index: usize) -> ChaCha8Rng {
        let mut generator = ChaCha8Rng::from_seed(bytemuck::cast(self.key));
        generator.set_stream(index as u64);
        generator
    }
}
