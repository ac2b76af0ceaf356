//! The autoencoder: a row that a narrow network, trained on the usual ones, cannot reproduce is unusual.

use fastrand::Rng;

const HIDDEN: usize = 24;
const NARROWEST: usize = 8;
/// The rows shown in training, whatever their number, so that its cost is fixed.
const STEPS: usize = 24_000;
const LEARNING_RATE: f32 = 0.01;

#[derive(Clone, Debug)]
struct Layer {
    /// For each output, a weight for each input and then its bias.
    weights: Vec<Vec<f32>>,
    squashed: bool,
}

impl Layer {
    fn new(inputs: usize, outputs: usize, squashed: bool, random: &mut Rng) -> Self {
        let reach = (6.0 / (inputs + outputs) as f32).sqrt();
        let mut unit = || (0..=inputs).map(|_| (random.f32() * 2.0 - 1.0) * reach).collect();
        Self { weights: (0..outputs).map(|_| unit()).collect(), squashed }
    }

    fn forward(&self, input: &[f32]) -> Vec<f32> {
        let unit = |weights: &Vec<f32>| {
            let sum =
                weights.iter().zip(input).fold(weights[input.len()], |sum, (w, x)| sum + w * x);
            if self.squashed { sum / (1.0 + sum.abs()) } else { sum }
        };
        self.weights.iter().map(unit).collect()
    }

    /// Takes one step against the errors of its outputs, and returns those of its inputs.
    fn backward(&mut self, input: &[f32], output: &[f32], errors: &[f32], rate: f32) -> Vec<f32> {
        let mut passed = vec![0.0; input.len()];
        for ((weights, output), error) in self.weights.iter_mut().zip(output).zip(errors) {
            let error = if self.squashed { error * (1.0 - output.abs()).powi(2) } else { *error };
            for ((weight, input), passed) in weights.iter_mut().zip(input).zip(&mut passed) {
                *passed += error * *weight;
                *weight -= rate * error * input;
            }
            weights[input.len()] -= rate * error;
        }
        passed
    }
}

/// Four dense layers, narrowest in the middle.
#[derive(Clone, Debug)]
pub struct Autoencoder([Layer; 4]);

impl Autoencoder {
    pub fn train(rows: &[Vec<f32>], random: &mut Rng) -> Self {
        let width = rows[0].len();
        let sizes = [width, HIDDEN, (width / 3).clamp(1, NARROWEST), HIDDEN, width];
        let mut layers: [Layer; 4] =
            std::array::from_fn(|at| Layer::new(sizes[at], sizes[at + 1], at < 3, random));
        for step in 0..STEPS {
            let mut values = vec![rows[random.usize(..rows.len())].clone()];
            for (at, layer) in layers.iter().enumerate() {
                values.push(layer.forward(&values[at]));
            }
            // Clipped, so that a stray row cannot throw the weights off.
            let error = |(made, wanted): (&f32, &f32)| (made - wanted).clamp(-1.0, 1.0);
            let mut errors: Vec<f32> = values[4].iter().zip(&values[0]).map(error).collect();
            let rate = LEARNING_RATE * (1.0 - step as f32 / STEPS as f32);
            for (at, layer) in layers.iter_mut().enumerate().rev() {
                errors = layer.backward(&values[at], &values[at + 1], &errors, rate);
            }
        }
        Self(layers)
    }

    /// The length of the error, in standard deviations. Each column's part in it is added to `blame`.
    pub fn score(&self, row: &[f32], blame: &mut [f32]) -> f32 {
        let made = self.0.iter().fold(row.to_vec(), |values, layer| layer.forward(&values));
        let mut total = 0.0;
        for ((made, wanted), blame) in made.iter().zip(row).zip(blame) {
            *blame += (made - wanted).powi(2);
            total += (made - wanted).powi(2);
        }
        total.sqrt()
    }
}
