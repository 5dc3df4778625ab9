//! Taking samples in turns, so that all contenders meet the same noise.

use std::{thread::sleep, time::Duration};

use crate::Result;

type Measure<'a> = Box<dyn FnMut() -> Result<f64> + 'a>;

pub struct Turns<'a> {
    rounds: usize,
    pause: Duration,
    contenders: Vec<Contender<'a>>,
}

struct Contender<'a> {
    measure: Option<Measure<'a>>,
    every: usize,
    samples: Samples,
}

/// One contender's results, sorted. None, if it is not installed.
pub struct Samples {
    pub name: String,
    pub values: Vec<f64>,
}

impl<'a> Turns<'a> {
    /// The pause keeps what a server does after one sample out of the next.
    pub fn new(rounds: usize, pause: Duration) -> Self {
        Self { rounds, pause, contenders: Vec::new() }
    }

    pub fn add(&mut self, name: &str, measure: impl FnMut() -> Result<f64> + 'a) {
        self.add_seldom(name, 1, measure);
    }

    /// It takes part only in `every` so many rounds.
    pub fn add_seldom(&mut self, name: &str, every: usize, measure: impl FnMut() -> Result<f64> + 'a) {
        self.push(name, every, Some(Box::new(measure)));
    }

    /// For a peer that may be missing.
    pub fn add_peer<P>(
        &mut self,
        name: &str,
        every: usize,
        peer: &'a Option<P>,
        mut measure: impl FnMut(&P) -> Result<f64> + 'a,
    ) {
        self.push(name, every, peer.as_ref().map(|peer| Box::new(move || measure(peer)) as Measure<'a>));
    }

    /// A tenth as many rounds come first, to warm up. Each round has an order of its own, so that
    /// nobody always follows the same neighbour.
    pub fn run(mut self) -> Result<Vec<Samples>> {
        let warm_up = self.rounds.div_ceil(10);
        let mut shuffler = fastrand::Rng::with_seed(0);
        let mut order: Vec<&mut Contender> = self.contenders.iter_mut().collect();
        for (rounds, is_kept) in [(warm_up, false), (self.rounds, true)] {
            for round in 0..rounds {
                shuffler.shuffle(&mut order);
                for Contender { measure, every, samples } in &mut order {
                    let Some(measure) = measure.as_mut().filter(|_| round % *every == 0) else { continue };
                    sleep(self.pause);
                    let value = measure().map_err(|error| format!("{}: {error}", samples.name))?;
                    samples.values.extend(is_kept.then_some(value));
                }
            }
        }
        let mut all: Vec<Samples> = self.contenders.into_iter().map(|contender| contender.samples).collect();
        all.iter_mut().for_each(|samples| samples.values.sort_by(f64::total_cmp));
        Ok(all)
    }

    fn push(&mut self, name: &str, every: usize, measure: Option<Measure<'a>>) {
        let samples = Samples { name: name.to_owned(), values: Vec::new() };
        self.contenders.push(Contender { measure, every, samples });
    }
}

impl Samples {
    /// Interpolates between the two nearest samples.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let place = self.values.len().checked_sub(1)? as f64 * share;
        let (below, above) = (self.values[place.floor() as usize], self.values[place.ceil() as usize]);
        Some(below + (above - below) * place.fract())
    }
}

/// The ratio of two contenders' medians, if both ran.
pub fn ratio(all: &[Samples], of: &str, to: &str) -> Option<f64> {
    Some(median(all, of)? / median(all, to)?)
}

pub fn median(all: &[Samples], name: &str) -> Option<f64> {
    all.iter().find(|samples| samples.name == name)?.quantile(0.5)
}
