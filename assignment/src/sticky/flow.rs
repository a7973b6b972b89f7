//! The greatest flow at the least cost, by the primal-dual method.
//!
//! Each round raises the nodes' potentials by their distance from the source (Dijkstra), and then
//! fills all the cheapest paths at once (Dinic). So there are as many rounds as paths have
//! different costs, which are few here, however much flows.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Nodes are numbered from 0, and the source and the sink come after the others.
pub(super) struct Network {
    /// Each edge is followed by its reverse, whose residual capacity is the flow that could be sent
    /// back.
    edges: Vec<Edge>,
    leaving: Vec<Vec<usize>>,
    /// Kept so that no edge with residual capacity has a negative reduced cost.
    potentials: Vec<i64>,
}

#[derive(Clone, Copy)]
pub(super) struct EdgeId(usize);

struct Edge {
    to: usize,
    residual: usize,
    cost: i64,
}

impl Network {
    pub(super) fn new(inner_nodes: usize) -> Self {
        let nodes = inner_nodes + 2;
        Self { edges: Vec::new(), leaving: vec![Vec::new(); nodes], potentials: vec![0; nodes] }
    }

    pub(super) fn source(&self) -> usize {
        self.leaving.len() - 2
    }

    pub(super) fn sink(&self) -> usize {
        self.leaving.len() - 1
    }

    /// `cost` is for each unit, and must not be negative.
    pub(super) fn add(&mut self, from: usize, to: usize, capacity: usize, cost: i64) -> EdgeId {
        let id = self.edges.len();
        self.edges.push(Edge { to, residual: capacity, cost });
        self.edges.push(Edge { to: from, residual: 0, cost: -cost });
        self.leaving[from].push(id);
        self.leaving[to].push(id ^ 1);
        EdgeId(id)
    }

    pub(super) fn flow(&self, edge: EdgeId) -> usize {
        self.edges[edge.0 ^ 1].residual
    }

    pub(super) fn is_full(&self, edge: EdgeId) -> bool {
        self.edges[edge.0].residual == 0
    }

    /// Marks the inner nodes to which flow could be moved from `starts`, through inner nodes alone.
    pub(super) fn reachable_from(&self, mut starts: Vec<usize>) -> Vec<bool> {
        let mut reached = vec![false; self.source()];
        while let Some(node) = starts.pop() {
            if reached.get(node) == Some(&false) {
                reached[node] = true;
                starts.extend(self.open_edges(node).map(|edge| edge.to));
            }
        }
        reached
    }

    /// Sends as much as can be sent from the source to the sink, as cheaply as it can be.
    pub(super) fn send_cheapest(&mut self) {
        while self.update_potentials() {
            while let Some(depths) = self.depths() {
                self.fill_shortest_paths(&depths);
            }
        }
    }

    fn open_edges(&self, node: usize) -> impl Iterator<Item = &Edge> {
        self.leaving[node].iter().map(|&id| &self.edges[id]).filter(|edge| edge.residual > 0)
    }

    /// What an edge costs beyond the difference in potential between its ends. The cheapest paths
    /// are those where it is 0 throughout.
    fn reduced_cost(&self, from: usize, edge: &Edge) -> i64 {
        edge.cost + self.potentials[from] - self.potentials[edge.to]
    }

    /// Adds to each potential the node's distance from the source. False if the sink is out of
    /// reach.
    fn update_potentials(&mut self) -> bool {
        let mut distances = vec![i64::MAX; self.potentials.len()];
        distances[self.source()] = 0;
        let mut nearest = BinaryHeap::from([(Reverse(0), self.source())]);
        while let Some((Reverse(distance), node)) = nearest.pop() {
            if distance > distances[node] {
                continue;
            }
            for edge in self.open_edges(node) {
                let through = distance + self.reduced_cost(node, edge);
                if through < distances[edge.to] {
                    distances[edge.to] = through;
                    nearest.push((Reverse(through), edge.to));
                }
            }
        }
        // A node that is out of reach stays so, and its potential no longer matters.
        for (potential, &distance) in self.potentials.iter_mut().zip(&distances) {
            if distance < i64::MAX {
                *potential += distance;
            }
        }
        distances[self.sink()] < i64::MAX
    }

    /// How many edges of reduced cost 0 lie between the source and each node, as far as the sink.
    /// `None` if they do not lead there.
    fn depths(&self) -> Option<Vec<usize>> {
        let mut depths = vec![usize::MAX; self.potentials.len()];
        depths[self.source()] = 0;
        let mut queue = VecDeque::from([self.source()]);
        while depths[self.sink()] == usize::MAX {
            let node = queue.pop_front()?;
            for edge in self.open_edges(node) {
                if depths[edge.to] == usize::MAX && self.reduced_cost(node, edge) == 0 {
                    depths[edge.to] = depths[node] + 1;
                    queue.push_back(edge.to);
                }
            }
        }
        Some(depths)
    }

    /// Fills an edge of every path that goes one deeper at each step. A path can pass through all
    /// the members, so this keeps its own stack.
    fn fill_shortest_paths(&mut self, depths: &[usize]) {
        let mut tried = vec![0; depths.len()];
        let mut path: Vec<usize> = Vec::new();
        loop {
            let node = path.last().map_or(self.source(), |&id| self.edges[id].to);
            if node == self.sink() {
                self.fill(&path);
                path.clear();
            } else if let Some(&id) = self.leaving[node].get(tried[node]) {
                let edge = &self.edges[id];
                let leads_on = depths[edge.to] == depths[node] + 1;
                if leads_on && edge.residual > 0 && self.reduced_cost(node, edge) == 0 {
                    path.push(id);
                } else {
                    tried[node] += 1;
                }
            } else if let Some(dead_end) = path.pop() {
                tried[self.edges[dead_end ^ 1].to] += 1;
            } else {
                return;
            }
        }
    }

    fn fill(&mut self, path: &[usize]) {
        let amount = path.iter().map(|&id| self.edges[id].residual).min().unwrap_or(0);
        for &id in path {
            self.edges[id].residual -= amount;
            self.edges[id ^ 1].residual += amount;
        }
    }
}
