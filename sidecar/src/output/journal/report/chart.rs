//! A signal's last seconds against its baseline's band, as SVG.

use sidecar_core::model::text::{bytes, number};
use sidecar_core::model::{History, Signal};

use super::html::{Html, html};

const LEFT: f64 = 78.0;
const RIGHT: f64 = 990.0;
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

pub fn render(signal: Signal, expected: f64, history: &History) -> Html {
    use Signal::{BytesIn, BytesOut, Cpu, DiskRead, DiskWritten, Memory};
    let is_size = matches!(signal, BytesIn | BytesOut | DiskRead | DiskWritten | Memory);
    let label = |value: f64| match signal {
        Cpu => format!("{}%", number(value * 100.0)),
        _ if is_size => bytes(value),
        _ => number(value),
    };
    let values = &history.values;
    let Some((peak_at, &peak)) = values.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)) else {
        return Html::default();
    };
    let scale = Scale::new(history, peak, if is_size { 16.0 } else { 10.0 });
    let seconds = (values.len() - 1).max(1);
    let x_before = |before: usize| tenths(RIGHT - (RIGHT - LEFT) * before as f64 / seconds as f64);
    let x = |place: usize| x_before(values.len() - 1 - place);

    let rules = scale.ticks.iter().map(|&tick| {
        let y = scale.y(tick);
        html!(
            r#"<path class="rule" d="M{} {}H{}"/><text x="{}" y="{}" text-anchor="end">{}</text>"#,
            LEFT,
            y,
            RIGHT,
            LEFT - 8.0,
            y + 4.0,
            label(tick)
        )
    });
    let stride = [1, 2, 5, 10, 15, 30, 60]
        .into_iter()
        .find(|stride| seconds / stride <= 10)
        .unwrap_or(seconds / 10);
    let times = (0..=seconds).step_by(stride).map(|before| {
        let text = if before == 0 { "alert".into() } else { format!("−{before} s") };
        html!(
            r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
            x_before(before),
            BOTTOM + 20.0,
            text
        )
    });
    let points: Vec<String> = values
        .iter()
        .enumerate()
        .map(|(place, &value)| format!("{},{}", x(place), scale.y(value)))
        .collect();
    let beyond = values.iter().enumerate().filter(|(_, value)| **value > history.high).map(
        |(place, &value)| {
            html!(
                r#"<circle cx="{}" cy="{}" r="4"><title>{}</title></circle>"#,
                x(place),
                scale.y(value),
                signal.describe(value)
            )
        },
    );
    let (band_top, anchor) =
        (scale.y(history.high), if x(peak_at) > RIGHT / 2.0 { "end" } else { "start" });
    html!(
        r#"<figure><svg viewBox="0 0 1012 228" role="img" aria-label="{} against its baseline">
<rect class="band" x="{}" y="{}" width="{}" height="{}"/>{}{}<path class="usual" d="M{} {}H{}"/>
<polyline points="{}"/>{}<text class="peak" x="{}" y="{}" text-anchor="{}">{}</text></svg>
<figcaption><span class="key line"></span>{}, each second <span class="key band"></span>baseline band, {} to {}
<span class="key usual"></span>usually {}{}</figcaption></figure>"#,
        signal,
        LEFT,
        band_top,
        RIGHT - LEFT,
        tenths((scale.y(history.low) - band_top).max(1.5)),
        rules.collect::<Html>(),
        times.collect::<Html>(),
        LEFT,
        scale.y(expected),
        RIGHT,
        points.join(" "),
        beyond.collect::<Html>(),
        x(peak_at),
        scale.y(peak) - 11.0,
        anchor,
        signal.describe(peak),
        signal.name().replace('_', " "),
        label(history.low.max(0.0)),
        label(history.high),
        label(expected),
        if scale.logarithmic {
            html!(r#"<span class="aside">logarithmic scale</span>"#)
        } else {
            Html::default()
        },
    )
}
