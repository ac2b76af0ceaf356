//! Reads the `[[profile.secret]]` tables, and the keys that say where a secret is kept.

use super::patterns::PatternReader;
use super::value::{Table, Value, at_most};
use super::{Result, Section};
use crate::config::error::quoted;
use crate::config::pattern::endpoint;
use crate::config::{EndpointPattern, GatewaySettings, HeldSecret, SecretSource, bounds};

pub const SECRET: Section =
    Section { header: "[[profile.secret]]", keys: &["placeholder", "file", "env", "hosts"] };
/// Keys that people try, and whose values must not be in a config.
const INLINE: [&str; 5] = ["value", "key", "token", "secret", "password"];

pub fn secrets(list: Value<'_>, gateway: Option<&GatewaySettings>) -> Result<Vec<HeldSecret>> {
    let mut secrets: Vec<(HeldSecret, usize)> = Vec::new();
    for value in at_most(bounds::SECRETS, list, list.tables("profile.secret")?)? {
        let gateway = gateway.ok_or_else(|| {
            value.problem("only the gateway can hold a secret; add [profile.gateway], with the secret's hosts under inspect")
        })?;
        let secret = secret(value, &gateway.inspect)?;
        let own = &secret.placeholder;
        let clashes = |other: &String| other.contains(own) || own.contains(other);
        if let Some((_, line)) = secrets.iter().find(|(other, _)| clashes(&other.placeholder)) {
            return Err(value.problem(format!(
                "this placeholder and that of the secret on line {line} are equal, or one is inside the other; change one of them"
            )));
        }
        secrets.push((secret, value.line()));
    }
    Ok(secrets.into_iter().map(|(secret, _)| secret).collect())
}

fn secret(value: Value<'_>, inspect: &[EndpointPattern]) -> Result<HeldSecret> {
    if let Some(inline) = value.entries().into_iter().flatten().find(|it| INLINE.contains(&it.key))
    {
        return Err(inline.problem(format!(
            "{} would put a secret in the config; name a file with file, or a variable with env",
            inline.key
        )));
    }
    let table = value.table(&SECRET)?;
    let missing = |what, fix| value.problem(format!("this secret has no {what}; add {fix}"));
    let placeholder = table
        .read("placeholder", placeholder)?
        .ok_or_else(|| missing("placeholder", "placeholder = \"sidecar-my-key\""))?;
    let source = either(&table, "file", "env", "KEY")?
        .ok_or_else(|| missing("source", "file or env, to say where its value is kept"))?;
    let hosts = table.read("hosts", |list| hosts(list, inspect))?.filter(|hosts| !hosts.is_empty());
    let hosts = hosts.ok_or_else(|| missing("hosts", "hosts = [\"api.example.com\"]"))?;
    Ok(HeldSecret { placeholder, source, hosts })
}

/// The errors do not quote it, since it may be the real value by mistake.
fn placeholder(value: Value<'_>) -> Result<String> {
    let text = value.text()?;
    let (least, most) = bounds::PLACEHOLDER_BYTES.into_inner();
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err(value.problem("this placeholder cannot be sent in a header; use ASCII letters, digits and punctuation, with no space"))
    } else if !bounds::PLACEHOLDER_BYTES.contains(&text.len()) {
        Err(value.problem(format!(
            "a placeholder takes {least} to {most} characters, so that no header holds it by chance; write it like \"sidecar-my-key\""
        )))
    } else {
        Ok(text)
    }
}

fn hosts(list: Value<'_>, inspect: &[EndpointPattern]) -> Result<Vec<EndpointPattern>> {
    let (mut reader, mut all) = (PatternReader::default(), Vec::new());
    for item in list.items() {
        let hosts = reader.list(Some(item), endpoint::destinations)?;
        let written = quoted(&item.text()?);
        if hosts.iter().any(|pattern| pattern.host.is_everyone()) {
            return Err(item.problem(format!(
                "{written} would hand the secret to any host; name those that need it"
            )));
        }
        if !hosts.iter().any(|pattern| pattern.overlaps_any(inspect)) {
            return Err(item.problem(format!(
                "{written} is never inspected, so it would get only the placeholder; add it to inspect under [profile.gateway]"
            )));
        }
        all.extend(hosts);
    }
    Ok(all)
}

/// Reads `STEM_file` or `STEM_env`.
pub fn source(table: &Table<'_>, stem: &str) -> Result<Option<SecretSource>> {
    either(table, &format!("{stem}_file"), &format!("{stem}_env"), &stem.to_uppercase())
}

fn either(table: &Table<'_>, file: &str, env: &str, example: &str) -> Result<Option<SecretSource>> {
    match (table.get(file), table.get(env)) {
        (None, None) => Ok(None),
        (Some(file), None) => Ok(Some(SecretSource::File(file.text()?.into()))),
        (None, Some(variable)) => {
            let text = variable.text()?;
            let name = text.trim_start_matches(['$', '{']).trim_end_matches('}');
            if !super::is_identifier(name) {
                // It may be the secret itself, so it is not quoted.
                return Err(variable.problem(format!(
                    "{env} takes a variable's name; write it like \"SIDECAR_{example}\""
                )));
            }
            Ok(Some(SecretSource::Variable(name.into())))
        }
        (Some(_), Some(second)) => {
            Err(second.problem(format!("this table has both {file} and {env}; keep one of them")))
        }
    }
}
