//! Gathers samples into Prometheus's text format.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, MetricFamily, MetricType};
use sidecar_core::model::text::{abridged, printable};

use super::catalog::{Kind, Metric};
use super::histogram::Histogram;

/// The most characters in a label's value.
const MAX_VALUE_LENGTH: usize = 200;

type Series = BTreeMap<Vec<String>, proto::Metric>;

/// The samples of one scrape. Prometheus refuses a series that comes twice, so a later sample replaces an earlier.
#[derive(Default)]
pub struct Page(BTreeMap<String, (Metric, Series)>);

impl Page {
    fn series(&mut self, metric: &Metric, values: &[&str]) -> &mut proto::Metric {
        debug_assert_eq!(metric.labels().count(), values.len(), "{}", metric.name);
        let values =
            values.iter().map(|value| abridged(&printable(value), MAX_VALUE_LENGTH).into());
        let family = self.0.entry(metric.name.to_string());
        family
            .or_insert_with(|| (metric.clone(), Series::new()))
            .1
            .entry(values.collect())
            .or_default()
    }

    /// Adds a sample of a counter or a gauge, with a value for each of its labels.
    pub fn put(&mut self, metric: &Metric, labels: &[&str], value: f64) {
        let series = self.series(metric, labels);
        if metric.kind == Kind::Counter {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
    }

    /// Adds a sample, if its value is known.
    pub fn put_known(&mut self, metric: &Metric, labels: &[&str], value: Option<f64>) {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            self.put(metric, labels, value);
        }
    }

    pub fn put_histogram(&mut self, metric: &Metric, labels: &[&str], counts: &Histogram) {
        let bucket = |&(bound, within)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(within);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(counts.buckets.iter().map(bucket).collect());
        histogram.set_sample_count(counts.count);
        histogram.set_sample_sum(counts.sum);
        self.series(metric, labels).set_histogram(histogram);
    }

    pub fn into_text(self) -> prometheus::Result<String> {
        let mut text = String::new();
        for (metric, series) in self.0.into_values() {
            TextEncoder::new().encode_utf8(&[family(&metric, series)], &mut text)?;
        }
        Ok(text)
    }
}

fn family(metric: &Metric, series: Series) -> MetricFamily {
    let pair = |(name, value): (&str, String)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    };
    let labelled = |(values, mut sample): (Vec<String>, proto::Metric)| {
        sample.set_label(metric.labels().zip(values).map(pair).collect());
        sample
    };
    let mut family = MetricFamily::default();
    family.set_name(metric.name.to_string());
    family.set_help(metric.help.into());
    family.set_field_type(match metric.kind {
        Kind::Counter => MetricType::COUNTER,
        Kind::Gauge => MetricType::GAUGE,
        Kind::Histogram => MetricType::HISTOGRAM,
    });
    family.set_metric(series.into_iter().map(labelled).collect());
    family
}
