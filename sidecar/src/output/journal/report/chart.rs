//! Places a signal's last seconds and its baseline's band, for `templates/chart.html`.

use sidecar_core::model::text::{bytes, number};
use sidecar_core::model::{AlertRecord, Cause, History, Signal};

use super::incident::{Incident, alert_in};

pub const LEFT: f64 = 78.0;
pub const RIGHT: f64 = 990.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = 200.0;
/// Past this ratio of peak to band, a linear scale would flatten the band into a line.
const STEEP: f64 = 25.0;

/// The vertical axis.
struct Scale {
    ticks: Vec<f64>,
    logarithmic: bool,
}

impl Scale {
    fn new(history: &History, peak: f64, base: f64) -> Self {
        if history.high > 0.0 && peak / history.high > STEEP {
            let power = |value: f64| value.log(base).clamp(-9.0, 30.0);
            let (least, most) =
                (power(history.high / 3.0).floor() as i32, power(peak).ceil() as i32);
            let stride = (most - least) / 7 + 1;
            let powers =
                (0..=(most - least + stride - 1) / stride).map(|step| least + step * stride);
            return Self {
                ticks: powers.map(|power| base.powi(power)).collect(),
                logarithmic: true,
            };
        }
        let most = peak.max(history.high * 1.1).clamp(1e-6, 1e30);
        let unit = base.powf((most / 4.0).log(base).floor());
        let steps: &[f64] =
            if base == 10.0 { &[1.0, 2.0, 5.0, 10.0] } else { &[1.0, 2.0, 4.0, 8.0, 16.0] };
        let step = unit * steps.iter().find(|&step| most / (unit * step) <= 5.0).unwrap_or(&base);
        let ticks =
            (0..=(most / step).ceil() as u32).map(|place| f64::from(place) * step).collect();
        Self { ticks, logarithmic: false }
    }

    fn y(&self, value: f64) -> f64 {
        let (least, most) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let value = value.clamp(least, most);
        let share = if self.logarithmic { (value / least).log(most / least) } else { value / most };
        tenths(BOTTOM - share * (BOTTOM - TOP))
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// A labelled place in the chart.
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub label: String,
}

pub struct Chart {
    pub signal: Signal,
    /// The record that the chart is from, if that is not the trip.
    pub earlier_alert: Option<u64>,
    pub logarithmic: bool,
    pub value_ticks: Vec<Point>,
    pub time_ticks: Vec<Point>,
    /// The baseline's band and its usual value, on the vertical axis.
    pub low: Point,
    pub high: Point,
    pub usual: Point,
    pub points: Vec<Point>,
    pub above_band: Vec<Point>,
    pub peak: Point,
}

impl Chart {
    /// The signal behind the trip. If a rule tripped it, the last signal to have raised an alert before.
    pub fn find(incident: &Incident, trip: Option<&AlertRecord>) -> Option<Self> {
        trip.and_then(Self::new).or_else(|| {
            let records = incident.timeline.records().into_iter().rev();
            records.filter(|record| record.time <= incident.zero()).find_map(|record| {
                Some(Self { earlier_alert: Some(record.seq), ..Self::new(&alert_in(record)?)? })
            })
        })
    }

    fn new(alert: &AlertRecord) -> Option<Self> {
        let Cause::Signal { signal, expected, .. } = alert.cause else { return None };
        let history = alert.history.as_ref()?;
        let values = &history.values;
        let (peak_at, &peak) = values.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let is_size = signal.is_bytes();
        let scale = Scale::new(history, peak, if is_size { 16.0 } else { 10.0 });
        let on_axis = |value: f64| {
            let label = match signal {
                Signal::Cpu => format!("{}%", number(value * 100.0)),
                _ if is_size => bytes(value),
                _ => number(value),
            };
            Point { x: LEFT, y: scale.y(value), label }
        };

        let seconds = (values.len() - 1).max(1);
        let x = |before: usize| tenths(RIGHT - (RIGHT - LEFT) * before as f64 / seconds as f64);
        let point = |index: usize| Point {
            x: x(values.len() - 1 - index),
            y: scale.y(values[index]),
            label: signal.describe(values[index]),
        };
        let time_tick = |before: usize| {
            let label = if before == 0 { "alert".into() } else { format!("−{before} s") };
            Point { x: x(before), y: BOTTOM, label }
        };
        let stride = [1, 2, 5, 10, 15, 30, 60].into_iter().find(|stride| seconds / stride <= 10);
        Some(Self {
            signal,
            earlier_alert: None,
            logarithmic: scale.logarithmic,
            value_ticks: scale.ticks.iter().copied().map(on_axis).collect(),
            time_ticks: (0..=seconds)
                .step_by(stride.unwrap_or(seconds / 10))
                .map(time_tick)
                .collect(),
            low: on_axis(history.low.max(0.0)),
            high: on_axis(history.high),
            usual: on_axis(expected),
            points: (0..values.len()).map(point).collect(),
            above_band: (0..values.len())
                .filter(|&it| values[it] > history.high)
                .map(point)
                .collect(),
            peak: point(peak_at),
        })
    }

    /// At least enough to be seen.
    pub fn band_height(&self) -> f64 {
        tenths((self.low.y - self.high.y).max(1.5))
    }
}
