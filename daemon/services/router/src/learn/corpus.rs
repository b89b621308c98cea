//! The training prompts as vectors, indexed so that one pass compares a new prompt with them all.
//!
//! Two prompts' similarity is the cosine of their TF-IDF terms plus that of their embeddings. The kernel adds a
//! constant, their lengths and their make-up.

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, concatenate};
use rustc_hash::FxHashMap;

use crate::Query;

/// The length, its logarithm, and the three shares of the make-up.
const MEASURES: usize = 5;
/// Each measure's weight in the kernel, and how many deviations from the mean it may lie. Cost goes on rising with length.
const REACH: [(f64, f64); MEASURES] = [(1.0, f64::MAX), (1.0, f64::MAX), (0.22, 4.0), (0.22, 4.0), (0.22, 4.0)];
/// A constant, and the measures.
const SHAPE: usize = 1 + MEASURES;

pub struct Corpus {
    /// The characters in its longest prompt.
    pub longest: u32,
    terms: FxHashMap<u32, Range<u32>>,
    /// Term by term, each row that has it.
    postings: Vec<Posting>,
    /// The mean and the deviation of each measure.
    scales: [(f64, f64); MEASURES],
    shapes: Array2<f64>,
    /// Embeddings are measured from their mean, so a prompt with none is taken to be average.
    centre: Array1<f32>,
    embeddings: Array2<f32>,
}

#[derive(Clone, Copy)]
struct Posting {
    row: u32,
    weight: f32,
}

/// The kernel matrix of the training rows, which is never built: it is the product of their features.
pub struct Kernel<'a> {
    /// The postings of each term that several rows have.
    shared: Vec<&'a [Posting]>,
    /// What the other terms add to the diagonal.
    own: Array2<f64>,
    /// The shape and the embedding of each row.
    pub dense: Array2<f64>,
}

impl Corpus {
    /// There is at least one query, and their embeddings are of one size.
    pub fn new(queries: &[&Query]) -> Self {
        let rows = queries.len();
        let counted: Vec<_> = queries.iter().map(|query| query.terms()).collect();
        let mut all: Vec<_> = counted.iter().flatten().map(|(term, _)| *term).collect();
        all.sort_unstable();
        let mut terms = FxHashMap::default();
        let mut start = 0;
        for run in all.chunk_by(u32::eq) {
            terms.insert(run[0], start..start + run.len() as u32);
            start += run.len() as u32;
        }

        let scales = std::array::from_fn(|measure| {
            let known = Array1::from_iter(queries.iter().filter_map(|query| measures(query)[measure]));
            known.mean().map_or((0.0, 0.0), |mean| (mean, known.std(0.0)))
        });
        let given: Vec<_> = queries.iter().filter_map(|query| query.embedding.as_ref()).collect();
        let mut centre = Array1::zeros(given.first().map_or(0, |embedding| embedding.size()));
        given.iter().for_each(|one| centre.scaled_add(1.0 / given.len() as f32, &Array1::from_iter(one.unit())));
        let shapes = Array2::zeros((rows, SHAPE));
        let embeddings = Array2::zeros((rows, centre.len()));
        let postings = vec![Posting { row: 0, weight: 0.0 }; all.len()];
        let longest = queries.iter().map(|query| query.chars).max().unwrap_or(0);
        let mut corpus = Self { longest, terms, postings, scales, shapes, centre, embeddings };

        // How many postings each term has so far, kept at the place of its first.
        let mut filled = vec![0; all.len()];
        for (row, (query, terms)) in queries.iter().zip(&counted).enumerate() {
            for (range, weight) in corpus.weigh(terms) {
                corpus.postings[range.start + filled[range.start]] = Posting { row: row as u32, weight };
                filled[range.start] += 1;
            }
            let shape = corpus.shape(query);
            let embedding = corpus.embed(query);
            corpus.shapes.row_mut(row).assign(&shape);
            embedding.iter().for_each(|embedding| corpus.embeddings.row_mut(row).assign(embedding));
        }
        corpus
    }

    /// The size of the training rows' embeddings, or zero if they had none.
    pub fn embedding_size(&self) -> usize {
        self.centre.len()
    }

    /// The similarity of a prompt to each training row.
    pub fn similarities(&self, query: &Query) -> Vec<f32> {
        let mut sums = match self.embed(query) {
            Some(embedding) => self.embeddings.dot(&embedding).to_vec(),
            None => vec![0.0; self.shapes.nrows()],
        };
        for (range, weight) in self.weigh(&query.terms()) {
            for posting in &self.postings[range] {
                sums[posting.row as usize] += weight * posting.weight;
            }
        }
        sums
    }

    /// The kernel between a prompt with these `similarities` and each training row.
    pub fn kernel_row(&self, query: &Query, similarities: &[f32]) -> Array1<f64> {
        let mut row = Array1::from_iter(similarities.iter().map(|similarity| f64::from(*similarity)));
        self.shape(query).iter().zip(self.shapes.columns()).for_each(|(value, column)| row.scaled_add(*value, &column));
        row
    }

    /// A prompt's features, as a row of [`Kernel::dense`].
    pub fn dense(&self, query: &Query) -> Array1<f64> {
        let embedding = self.embed(query).unwrap_or_else(|| Array1::zeros(self.embedding_size()));
        self.shape(query).into_iter().chain(embedding.into_iter().map(f64::from)).collect()
    }

    pub fn kernel(&self) -> Kernel<'_> {
        let mut ranges: Vec<_> = self.terms.values().collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut shared = Vec::new();
        let mut own = Array2::zeros((self.shapes.nrows(), 1));
        for range in ranges {
            match &self.postings[range.start as usize..range.end as usize] {
                [only] => own[[only.row as usize, 0]] += f64::from(only.weight).powi(2),
                several => shared.push(several),
            }
        }
        let dense = concatenate![Axis(1), self.shapes, self.embeddings.mapv(f64::from)];
        Kernel { shared, own, dense }
    }

    /// Where each term's postings are, and its weight in a vector of unit length.
    fn weigh(&self, terms: &[(u32, u32)]) -> Vec<(Range<usize>, f32)> {
        let rows = self.shapes.nrows() as f32;
        let weigh = |(term, count): &(u32, u32)| {
            let range = self.terms.get(term).map_or(0..0, |range| range.start as usize..range.end as usize);
            // A new term is as rare as one that a single training row has.
            let rarity = ((1.0 + rows) / (1 + range.len().max(1)) as f32).ln() + 1.0;
            (range, (1.0 + (*count as f32).ln()) * rarity)
        };
        let mut weighed: Vec<_> = terms.iter().map(weigh).collect();
        let length = weighed.iter().map(|(_, weight)| weight * weight).sum::<f32>().sqrt();
        weighed.iter_mut().for_each(|(_, weight)| *weight /= length);
        weighed
    }

    fn shape(&self, query: &Query) -> Array1<f64> {
        let standard = measures(query).into_iter().zip(self.scales).zip(REACH);
        let standard = standard.map(|((value, (mean, deviation)), (weight, limit))| match value {
            Some(value) if deviation > 1e-6 => weight * ((value - mean) / deviation).clamp(-limit, limit),
            _ => 0.0,
        });
        [1.0].into_iter().chain(standard).collect()
    }

    fn embed(&self, query: &Query) -> Option<Array1<f32>> {
        let embedding = query.embedding.as_ref().filter(|embedding| embedding.size() == self.embedding_size())?;
        let centred = Array1::from_iter(embedding.unit()) - &self.centre;
        let length = centred.dot(&centred).sqrt();
        (length > 1e-3).then(|| centred / length)
    }
}

impl Kernel<'_> {
    pub fn times(&self, columns: &Array2<f64>) -> Array2<f64> {
        let width = columns.ncols();
        let input = columns.as_standard_layout();
        let input = input.as_slice().expect("a standard layout");
        let mut sparse = vec![0.0; columns.len()];
        let mut sum = vec![0.0; width];
        let add = |to: &mut [f64], weight: f32, from: &[f64]| {
            to.iter_mut().zip(from).for_each(|(to, from)| *to += f64::from(weight) * from);
        };
        for postings in &self.shared {
            let row = |posting: &Posting| posting.row as usize * width..(posting.row as usize + 1) * width;
            sum.fill(0.0);
            postings.iter().for_each(|posting| add(&mut sum, posting.weight, &input[row(posting)]));
            postings.iter().for_each(|posting| add(&mut sparse[row(posting)], posting.weight, &sum));
        }
        let sparse = Array2::from_shape_vec(columns.dim(), sparse).expect("as many as the input");
        sparse + columns * &self.own + self.dense.dot(&self.dense.t().dot(columns))
    }
}

fn measures(query: &Query) -> [Option<f64>; MEASURES] {
    let chars = f64::from(query.chars);
    let share = |kind: usize| query.make_up.map(|counts| (f64::from(counts[kind]) / chars).sqrt());
    // An embedding that came alone has no length.
    let length = (query.chars > 0).then_some(chars);
    [length, length.map(f64::ln_1p), share(0), share(1), share(2)]
}
