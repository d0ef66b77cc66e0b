//! Cuts nodes that share jobs into batches, so that the jobs stop as seldom as possible.
//!
//! A job stops once for each batch that has one of its nodes. Only the first batch is returned, as the jobs will have
//! moved before the next.

/// Up to this many pieces, every way to cut is compared. That takes 3^n steps.
const SOLVED_EXACTLY: usize = 12;
/// Beyond that, batches are grown from as many pieces as this much work allows.
const WORK: usize = 100_000;

/// Nodes that cannot be parted.
pub(super) struct Piece {
    nodes: usize,
    /// Numbered from 0, each once.
    jobs: Vec<usize>,
}

impl Piece {
    pub fn new(nodes: usize, mut jobs: Vec<usize>) -> Self {
        jobs.sort_unstable();
        jobs.dedup();
        Self { nodes, jobs }
    }
}

/// The places of the pieces of the first batch, in order. No piece may exceed the limit by itself.
pub(super) fn first_part(pieces: &[Piece], limit: usize) -> Vec<usize> {
    let jobs = pieces.iter().flat_map(|piece| &piece.jobs).max().map_or(0, |last| last + 1);
    if pieces.len() <= SOLVED_EXACTLY && (2..=u128::BITS as usize).contains(&jobs) {
        return best_part(pieces, limit);
    }
    let mut sizes = vec![0; jobs];
    for piece in pieces {
        piece.jobs.iter().for_each(|job| sizes[*job] += piece.nodes);
    }
    let seeds = if jobs < 2 { 1 } else { (WORK / limit.saturating_mul(pieces.len())).clamp(1, pieces.len()) };
    let parts = (0..seeds).map(|seed| grow(pieces, &sizes, seed, limit));
    let mut part =
        parts.reduce(|best, part| if part.is_better_than(&best) { part } else { best }).expect("seeds").pieces;
    part.sort_unstable();
    part
}

/// Sets of pieces are the bits of a number.
fn best_part(pieces: &[Piece], limit: usize) -> Vec<usize> {
    let all = (1_usize << pieces.len()) - 1;
    let (mut nodes, mut jobs) = (vec![0; all + 1], vec![0_u128; all + 1]);
    // For each set: the fewest stops, the fewest batches with those, and the batch that has its first piece.
    let mut best = vec![(0, 0, 0); all + 1];
    for set in 1..=all {
        let (first, rest) = (set.trailing_zeros() as usize, set & (set - 1));
        nodes[set] = nodes[rest] + pieces[first].nodes;
        jobs[set] = pieces[first].jobs.iter().fold(jobs[rest], |jobs, job| jobs | 1 << job);
        let subsets = std::iter::successors(Some(rest), |subset| subset.checked_sub(1).map(|below| below & rest));
        let batches = subsets.map(|subset| subset | 1 << first).filter(|batch| nodes[*batch] <= limit);
        let options = batches.map(|batch| {
            let (stops, batches, _) = best[set ^ batch];
            (stops + jobs[batch].count_ones(), batches + 1, batch)
        });
        best[set] = options.min().expect("a piece fits by itself");
    }
    (0..pieces.len()).filter(|index| best[all].2 & 1 << index != 0).collect()
}

#[derive(Clone, Default)]
struct Part {
    pieces: Vec<usize>,
    nodes: usize,
    /// The stops that it causes beyond those which the jobs' sizes make unavoidable.
    waste: usize,
}

impl Part {
    fn is_better_than(&self, other: &Self) -> bool {
        (self.waste * other.nodes, other.nodes) < (other.waste * self.nodes, self.nodes)
    }
}

/// Adds the piece that starts the fewest new jobs, again and again. Returns the best stage that is over half full,
/// so that a rollout does not crawl to save a stop.
fn grow(pieces: &[Piece], sizes: &[usize], seed: usize, limit: usize) -> Part {
    let (mut left, mut is_taken) = (sizes.to_vec(), vec![false; pieces.len()]);
    let (mut part, mut best, mut next) = (Part::default(), None::<Part>, Some(seed));
    let waste = |job: usize, left: usize| {
        if left == sizes[job] { 0 } else { 1 + left.div_ceil(limit) - sizes[job].div_ceil(limit) }
    };
    while let Some(index) = next {
        let piece = &pieces[index];
        for job in &piece.jobs {
            part.waste -= waste(*job, left[*job]);
            left[*job] -= piece.nodes;
            part.waste += waste(*job, left[*job]);
        }
        is_taken[index] = true;
        part.nodes += piece.nodes;
        part.pieces.push(index);
        if 2 * part.nodes > limit && best.as_ref().is_none_or(|best| part.is_better_than(best)) {
            best = Some(part.clone());
        }
        let fitting = (0..pieces.len()).filter(|index| !is_taken[*index] && part.nodes + pieces[*index].nodes <= limit);
        next = fitting.min_by_key(|index| {
            let jobs = pieces[*index].jobs.iter();
            let begun = jobs.clone().filter(|job| left[**job] < sizes[**job]);
            let nearest_to_its_end = begun.clone().map(|job| left[*job]).min();
            (jobs.len() - begun.count(), nearest_to_its_end.unwrap_or(usize::MAX))
        });
    }
    best.unwrap_or(part)
}
