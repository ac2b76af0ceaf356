use std::process::Command;
use std::sync::Arc;
use std::thread;

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::issuer::{MAX_CACHED, RENEWAL_AGE};
use super::*;
use crate::store::{Access, Lock};

fn openssl(folder: &Path, arguments: &str) -> String {
    let run = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output();
    let output = run.expect("running openssl");
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn racing_openers_and_inner_runs_get_one_authority_that_only_its_owner_reads() {
    let outer = tempfile::tempdir().unwrap();
    let state = outer.path().join("new/state");
    let all: Vec<_> = thread::scope(|scope| {
        let racers = [(); 8].map(|()| scope.spawn(|| Authority::open(&state).unwrap()));
        racers.map(|racer| racer.join().unwrap().certificate).into()
    });
    assert!(all.iter().all(|one| *one == all[0]));
    assert_eq!(fs::read_dir(&state).unwrap().count(), 1);

    let lock = Lock::take(&state).unwrap();
    assert_eq!(lock.restrict(Access::Everyone), None);
    assert_eq!(state.join(FILE).metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(Authority::open(&state.join("runs/3")).unwrap().certificate, all[0]);
}

#[test]
fn a_damaged_file_is_named_and_kept() {
    let state = tempfile::tempdir().unwrap();
    let whole = serde_json::to_value(Authority::open(state.path()).unwrap()).unwrap();
    let with = |field: &str, value: Value| {
        let mut changed = whole.clone();
        changed[field] = value;
        changed.to_string()
    };
    for (text, why) in [
        (String::new(), "EOF"),
        (with("v", json!(2)), "version 2"),
        (with("key", json!("none")), "key is damaged"),
        (with("certificate", json!("none")), "certificate is damaged"),
        (with("key", json!(Authority::generate().unwrap().key)), "does not match"),
    ] {
        fs::write(state.path().join(FILE), &text).unwrap();
        let error = Authority::open(state.path()).err().unwrap().to_string();
        assert!(error.contains(FILE) && error.contains(why), "{error}");
        assert_eq!(fs::read_to_string(state.path().join(FILE)).unwrap(), text);
    }
}

/// The fixture is made here, so that no private key is committed.
#[test]
fn version_1_opens() {
    let state = tempfile::tempdir().unwrap();
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut old = CertificateParams::default();
    old.distinguished_name = rcgen::DistinguishedName::new();
    old.distinguished_name.push(DnType::OrganizationName, "sidecar");
    old.distinguished_name.push(DnType::CommonName, "old");
    old.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let certificate = old.self_signed(&key).unwrap().pem();
    let file =
        json!({"v": 1, "name": "old", "certificate": certificate, "key": key.serialize_pem()});
    fs::write(state.path().join("authority.json"), file.to_string()).unwrap();
    assert_eq!(Authority::open(state.path()).unwrap().certificate(), certificate);
}

#[test]
fn openssl_strictly_accepts_names_and_addresses_under_distinct_serials() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, authority) = (folder.path(), Authority::generate().unwrap());
    fs::write(folder.join("ca"), authority.certificate()).unwrap();
    let issuer = authority.issuer().unwrap();
    let longest = [63, 63, 63, 61].map(|length| "a".repeat(length)).join(".");
    let mut serials = Vec::new();
    for (kind, name) in
        [("hostname", "api.test"), ("hostname", &longest), ("ip", "10.0.0.1"), ("ip", "fd00::1")]
    {
        fs::write(folder.join("leaf"), &issuer.certify(name).unwrap().cert[0]).unwrap();
        let strictly = "verify -x509_strict -purpose sslserver -CAfile ca";
        openssl(folder, &format!("{strictly} -verify_{kind} {name} leaf"));
        let serial = openssl(folder, "x509 -inform der -in leaf -noout -serial");
        assert!(!serials.contains(&serial));
        serials.push(serial);
    }
    for wrong in ["", "a b", "*.test", &format!("{longest}a")] {
        assert!(issuer.certify(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_certificate_is_reused_until_it_is_old_or_crowded_out() {
    let issuer = Authority::generate().unwrap().issuer().unwrap();
    let start = OffsetDateTime::now_utc();
    let at = |name: &str, age| issuer.certify_at(name, start + age).unwrap();
    let first = at("api.test", Duration::ZERO);
    assert!(Arc::ptr_eq(&first, &at("API.test.", Duration::DAY)));
    let renewed = at("api.test", RENEWAL_AGE);
    assert!(!Arc::ptr_eq(&first, &renewed));
    let set_back = at("api.test", Duration::ZERO);
    assert!(!Arc::ptr_eq(&renewed, &set_back));
    (0..MAX_CACHED).for_each(|number| drop(at(&format!("n{number}.test"), Duration::HOUR)));
    assert!(!Arc::ptr_eq(&set_back, &at("api.test", Duration::HOUR)));
}
