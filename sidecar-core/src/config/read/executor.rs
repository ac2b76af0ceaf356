//! Reads the `[profile.executor]` table.

use serde::Deserialize;

use super::context::Result;
use super::sink::{has_password, secret_source};
use super::table::{Section, Table};
use super::value::Value;
use crate::config::{Webhook, sink_url};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    url: Option<Value>,
    secret_file: Option<Value>,
    secret_env: Option<Value>,
    ca_file: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "[profile.executor]";
}

pub fn webhook(table: &Table<Keys>) -> Result<Webhook> {
    let url = table.url.as_ref().ok_or_else(|| table.fault("this executor has no URL; add url"))?;
    let url = url.parse(sink_url)?;
    if has_password(&url) {
        return Err(table.fault("the URL holds a password; remove it, and check the signature"));
    }
    let Some(secret) = secret_source("secret", &table.secret_file, &table.secret_env)? else {
        return Err(table.fault(
            "this executor is not signed, so anyone could forge it; add secret_file or secret_env",
        ));
    };
    let ca_file = table.ca_file.as_ref().map(Value::text).transpose()?.map(Into::into);
    Ok(Webhook { url: url.to_string(), secret, ca_file })
}
