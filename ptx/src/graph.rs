//! Searches of graphs, whether of control flow or of calls. Nodes count from 0, and none of these
//! recurses, since a path may be as long as the graph.

/// The nodes that `roots` reach, each after those that it leads to unless a cycle forbids it.
pub(crate) fn postorder<'g>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> &'g [usize],
) -> Vec<usize> {
    let (mut seen, mut order, mut path) = (vec![false; count], Vec::new(), Vec::new());
    let mut is_new = |&node: &usize| !std::mem::replace(&mut seen[node], true);
    for root in roots {
        path.extend(is_new(&root).then(|| (root, next(root).iter())));
        while let Some((node, rest)) = path.last_mut() {
            match rest.find(|it| is_new(it)) {
                Some(&unseen) => path.push((unseen, next(unseen).iter())),
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order
}

/// For each node in `postorder`, one node of its strongly connected component, which is the same
/// for all of that (Kosaraju's algorithm).
pub(crate) fn components<'g>(
    count: usize,
    postorder: &[usize],
    previous: impl Fn(usize) -> &'g [usize],
) -> Vec<Option<usize>> {
    let (mut components, mut is_left) = (vec![None; count], vec![false; count]);
    postorder.iter().for_each(|&node| is_left[node] = true);
    let mut pending = Vec::new();
    for &root in postorder.iter().rev() {
        pending.push(root);
        while let Some(node) = pending.pop() {
            if std::mem::take(&mut is_left[node]) {
                components[node] = Some(root);
                pending.extend(previous(node));
            }
        }
    }
    components
}

/// For each node, whether it is in `postorder` and lies on a cycle.
pub(crate) fn cyclic<'g>(
    count: usize,
    postorder: &[usize],
    previous: impl Fn(usize) -> &'g [usize],
) -> Vec<bool> {
    let components = components(count, postorder, &previous);
    let is_cyclic = |node: usize| {
        components[node].is_some()
            && previous(node).iter().any(|&it| components[it] == components[node])
    };
    (0..count).map(is_cyclic).collect()
}

/// Finds the least key on paths of a tree, which it shortens as it follows them. Each node has a
/// higher number than its parent.
pub(crate) struct Forest {
    ancestors: Vec<usize>,
    pub keys: Vec<usize>,
    /// The node with the least key, on the way from each up to its ancestor.
    lowest: Vec<usize>,
}

impl Forest {
    pub fn new(parents: Vec<usize>, keys: Vec<usize>) -> Self {
        Self { lowest: (0..parents.len()).collect(), ancestors: parents, keys }
    }

    /// Of `from` and its ancestors that are numbered above `bound`, the one with the least key. The
    /// bound must never rise, nor the keys above it change.
    pub fn lowest(&mut self, from: usize, bound: usize) -> usize {
        let way = std::iter::successors(Some(from), |&it| Some(self.ancestors[it]));
        let way = Vec::from_iter(way.take_while(|&it| self.ancestors[it] > bound));
        for &at in way.iter().rev() {
            let ancestor = self.ancestors[at];
            if self.keys[self.lowest[ancestor]] < self.keys[self.lowest[at]] {
                self.lowest[at] = self.lowest[ancestor];
            }
            self.ancestors[at] = self.ancestors[ancestor];
        }
        self.lowest[from]
    }
}
