//! Finds a model's price, and works out what a call cost.

use crate::config::Price;
use crate::model::ModelUsage;

const TOKENS_PER_PRICE: f64 = 1e6;

/// Sets the cost, if there are prices. An answer may name a dated version of the model that was `asked_for`.
///
/// A model with no price is charged the highest, since a budget that it could spend for nothing would be none.
pub fn charge(usage: &mut ModelUsage, asked_for: Option<&str>, prices: &[Price]) {
    let listed = find(prices, &usage.model).or_else(|| find(prices, asked_for?));
    usage.cost = match listed {
        Some(price) => Some(cost(price, usage)),
        None => prices.iter().map(|price| cost(price, usage)).reduce(f64::max),
    };
    usage.estimated |= listed.is_none() && usage.cost.is_some();
}

fn cost(price: &Price, usage: &ModelUsage) -> f64 {
    let cached = usage.tokens_cached.unwrap_or(0);
    let sent = (usage.tokens_in - cached) as f64 * price.input + cached as f64 * price.cached_input;
    (sent + usage.tokens_out as f64 * price.output) / TOKENS_PER_PRICE
}

/// An exact name beats a pattern, and a longer pattern a shorter.
fn find<'a>(prices: &'a [Price], model: &str) -> Option<&'a Price> {
    let matching = prices.iter().filter(|price| matches(&price.model, model));
    matching.max_by_key(|price| {
        let stars = price.model.matches('*').count();
        (stars == 0, price.model.len() - stars)
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    between
        .and_then(|name| {
            middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}
