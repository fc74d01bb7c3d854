//! Finds the connected groups of operators that a partitioner wants, such that each can become one
//! node: no path may leave a group and come back to it.

use super::Graph;
use crate::base::{Result, ensure};
use std::collections::{BTreeSet, HashSet, VecDeque};

/// Decides about the operators of a graph, which it knows by their positions.
pub trait Selector {
    fn starts_region(&self, node: usize) -> Result<bool>;
    fn takes_input(&self, member: usize, input: usize) -> Result<bool>;
    fn takes_reader(&self, member: usize, reader: usize) -> Result<bool>;

    /// Those of a grown region that are to stay in it.
    fn filter(&self, members: Vec<usize>) -> Result<Vec<usize>> {
        Ok(members)
    }

    /// The region is about to be grown again, with fewer nodes on offer.
    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

struct Search<'a> {
    graph: &'a Graph,
    selector: &'a dyn Selector,
    regions: Vec<Vec<usize>>,
    region_of: Vec<Option<usize>>,
    /// The last position in any region. No path leads back from beyond it.
    horizon: usize,
}

impl Graph {
    /// The positions in each region, in ascending order.
    pub fn regions(&self, selector: &dyn Selector) -> Result<Vec<Vec<usize>>> {
        let region_of = vec![None; self.nodes.len()];
        let mut search =
            Search { graph: self, selector, regions: Vec::new(), region_of, horizon: 0 };
        for seed in 0..self.nodes.len() {
            if search.is_free(seed) && selector.starts_region(seed)? {
                search.add_region_around(seed)?;
            }
        }
        Ok(search.regions)
    }
}

impl Search<'_> {
    fn is_free(&self, at: usize) -> bool {
        let node = &self.graph.nodes[at].node;
        node.op.is_some() && node.control_deps.is_empty() && self.region_of[at].is_none()
    }

    fn readers(&self, at: usize) -> impl Iterator<Item = usize> {
        let neighbours =
            self.graph.nodes[at].outputs.clone().flat_map(|value| &self.graph.neighbours[value]);
        neighbours.copied().filter(move |&other| other != at)
    }

    fn grow(&self, seed: usize, barred: &HashSet<usize>) -> Result<BTreeSet<usize>> {
        let (mut members, mut queue) = (BTreeSet::from([seed]), VecDeque::from([seed]));
        while let Some(member) = queue.pop_front() {
            let inputs = self.graph.nodes[member].node.inputs.iter();
            let inputs = inputs.map(|input| self.graph.position(&input.node));
            for other in inputs.chain(self.readers(member)) {
                let is_on_offer =
                    self.is_free(other) && !barred.contains(&other) && !members.contains(&other);
                let takes =
                    if other < member { Selector::takes_input } else { Selector::takes_reader };
                if is_on_offer && takes(self.selector, member, other)? {
                    members.insert(other);
                    queue.push_back(other);
                }
            }
        }
        Ok(members)
    }

    /// The members that a path reaches after it has left them. An earlier region counts as one node.
    fn reentered(&self, members: &BTreeSet<usize>) -> Vec<usize> {
        let Some(&last) = members.last().filter(|_| members.len() > 1) else { return Vec::new() };
        let readers = members.iter().flat_map(|&member| self.readers(member));
        let mut pending: Vec<_> = readers.filter(|reader| !members.contains(reader)).collect();
        let (mut reached, mut regions_reached) = (HashSet::new(), HashSet::new());
        while let Some(at) = pending.pop() {
            if at <= last.max(self.horizon) && reached.insert(at) {
                pending.extend(self.readers(at));
                let region = self.region_of[at].filter(|&region| regions_reached.insert(region));
                pending.extend(region.iter().flat_map(|&region| &self.regions[region]));
            }
        }
        members.iter().copied().filter(|member| reached.contains(member)).collect()
    }

    fn add_region_around(&mut self, seed: usize) -> Result<()> {
        let mut barred = HashSet::new();
        let grown = loop {
            let grown = self.grow(seed, &barred)?;
            match self.reentered(&grown) {
                none if none.is_empty() => break grown,
                // The seed must stay, so the nodes before it give way. If it has none, all do.
                late if late.contains(&seed) && grown.first() < Some(&seed) => {
                    barred.extend(grown.range(..seed))
                }
                late if late.contains(&seed) => barred.extend(grown),
                late => barred.extend(late),
            }
            self.selector.reset()?;
        };
        let mut kept = BTreeSet::from_iter(self.selector.filter(Vec::from_iter(grown.clone()))?);
        ensure!(kept.is_subset(&grown), "its filter kept a node that it was not offered");
        // The filter may have opened a path. What is reached over that one cannot open another.
        for member in self.reentered(&kept) {
            kept.remove(&member);
        }
        if let Some(&last) = kept.last() {
            self.horizon = self.horizon.max(last);
            kept.iter().for_each(|&member| self.region_of[member] = Some(self.regions.len()));
            self.regions.push(kept.into_iter().collect());
        }
        Ok(())
    }
}
