//! Hands a parsed file to serde, with its numbers as text. Otherwise the label `python = 3.10` would become `3.1`.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::context::{Fault, KEY, Result};

/// How deep tables may nest. TOML's parser allows thousands of levels, for which serde would run out of stack.
const MAX_DEPTH: usize = 100;

pub fn deserialize<T: DeserializeOwned>(mut document: Spanned<DeTable<'_>>) -> Result<T> {
    prepare_table(document.get_mut(), 0, false)?;
    Ok(T::deserialize(toml::Deserializer::from(document))?)
}

fn prepare_table(table: &mut DeTable<'_>, depth: usize, keep_numbers: bool) -> Result<()> {
    for (key, value) in table.iter_mut() {
        // These two tables have fields of serde's own number types.
        let is_typed = matches!((depth, key.get_ref().as_ref()), (0, "log") | (1, "baseline"));
        prepare(value, depth + 1, keep_numbers || is_typed)?;
    }
    Ok(())
}

fn prepare(value: &mut Spanned<DeValue<'_>>, depth: usize, keep_numbers: bool) -> Result<()> {
    let text = match value.get_mut() {
        DeValue::Array(items) => {
            return items.iter_mut().try_for_each(|item| prepare(item, depth, keep_numbers));
        }
        DeValue::Table(table) if depth < MAX_DEPTH => {
            return prepare_table(table, depth, keep_numbers);
        }
        DeValue::Table(_) => {
            return Err(Fault::at(value, "tables nest too deeply here; remove some"));
        }
        // No key takes one, and serde would see it as a table.
        DeValue::Datetime(_) => {
            return Err(Fault::at(
                value,
                format!("{KEY} cannot be a date or a time; put it in quotes"),
            ));
        }
        DeValue::Float(number) if !keep_numbers => number.as_str().to_owned(),
        DeValue::Integer(number) if !keep_numbers => {
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string())
        }
        _ => return Ok(()),
    };
    *value.get_mut() = DeValue::String(text.into());
    Ok(())
}
