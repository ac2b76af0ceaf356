//! The isolation forest: a row that random cuts soon set apart from the rest is unusual.

use fastrand::Rng;

const TREES: usize = 48;
/// The rows that each tree is grown on, and the depth at which an ordinary one of them ends up alone.
const ROWS: usize = 256;
const DEPTH: usize = 8;
/// The noise added to the rows, in standard deviations, so that a column that never varied can be cut too.
const JITTER: f32 = 0.5;

#[derive(Clone, Copy, Debug)]
enum TreeNode {
    /// Holds the expected number of further cuts needed to isolate one of its rows.
    Leaf(f32),
    /// The lower side is the next node.
    Cut { column: usize, at: f32, low: f32, high: f32, upper: usize },
}

/// The trees, in one list.
#[derive(Clone, Debug)]
pub struct Forest {
    nodes: Vec<TreeNode>,
    roots: Vec<usize>,
    /// Each column's lowest and highest value.
    ranges: Vec<(f32, f32)>,
}

impl Forest {
    pub fn train(rows: &[Vec<f32>], random: &mut Rng) -> Self {
        let range = |column: usize| {
            rows.iter().fold((-JITTER, JITTER), |(low, high), row| {
                (row[column].min(low), row[column].max(high))
            })
        };
        let mut forest = Self {
            nodes: Vec::new(),
            roots: Vec::new(),
            ranges: (0..rows[0].len()).map(range).collect(),
        };
        for _ in 0..TREES {
            let mut draw = || {
                let row = &rows[random.usize(..rows.len())];
                row.iter().map(|value| value + (random.f32() - 0.5) * JITTER).collect()
            };
            let mut sample: Vec<Vec<f32>> = (0..ROWS).map(|_| draw()).collect();
            forest.roots.push(forest.nodes.len());
            forest.grow(&mut sample, 0, random);
        }
        forest
    }

    fn grow(&mut self, rows: &mut [Vec<f32>], depth: usize, random: &mut Rng) {
        let own = self.nodes.len();
        self.nodes.push(TreeNode::Leaf(cuts_to_isolate(rows.len())));
        if rows.len() < 2 || depth == DEPTH {
            return;
        }
        let column = random.usize(..rows[0].len());
        rows.sort_by(|left, right| left[column].total_cmp(&right[column]));
        let (low, high) = (rows[0][column], rows[rows.len() - 1][column]);
        let at = low + random.f32() * (high - low);
        let (lower, higher) = rows.split_at_mut(rows.partition_point(|row| row[column] < at));
        self.grow(lower, depth + 1, random);
        self.nodes[own] = TreeNode::Cut { column, at, low, high, upper: self.nodes.len() };
        self.grow(higher, depth + 1, random);
    }

    /// From 0 to 1, with about a half for an ordinary row. Each column's part in it is added to `blame`.
    pub fn score(&self, row: &[f32], blame: &mut [f32]) -> f32 {
        let ordinary = cuts_to_isolate(ROWS);
        let mut total = 0.0;
        for &root in &self.roots {
            let (mut node, mut cuts, mut last) = (root, 0.0, 0);
            let length = loop {
                match self.nodes[node] {
                    TreeNode::Leaf(more) => break cuts + more,
                    TreeNode::Cut { column, at, low, high, upper } => {
                        (cuts, last) = (cuts + 1.0, column);
                        // Had the row been among those cut, this cut would most likely have set it apart.
                        if (row[column] - high).max(low - row[column]) > high - low + JITTER {
                            break cuts;
                        }
                        node = if row[column] < at { node + 1 } else { upper };
                    }
                }
            };
            blame[last] += (ordinary - length).max(0.0).powi(2);
            total += length;
        }
        // Cuts fall only within the training range, so a row's distance outside that range is scored separately.
        let beyond = || {
            row.iter()
                .zip(&self.ranges)
                .map(|(value, (low, high))| (value - high).max(low - value).max(0.0))
        };
        let room =
            beyond().sum::<f32>() + self.ranges.iter().map(|(low, high)| high - low).sum::<f32>();
        for (blame, beyond) in blame.iter_mut().zip(beyond()) {
            *blame += beyond / room * total * ordinary;
        }
        let within = 1.0 - beyond().sum::<f32>() / room;
        (-within * total / TREES as f32 / ordinary).exp2()
    }
}

/// The mean depth of a leaf in a random binary tree of `rows` leaves.
fn cuts_to_isolate(rows: usize) -> f32 {
    (2..=rows).map(|count| 2.0 / count as f32).sum()
}
