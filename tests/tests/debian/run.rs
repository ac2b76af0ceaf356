//! `sidecar run` under sudo, on a tree of cgroups that systemd manages.

use serde_json::json;
use sidecar_tests::*;

use crate::engines::{IMAGE, SystemEngine};
use crate::machine::user;
use crate::unit::Unit;

#[test]
fn beside_the_unit_a_run_is_stopped_at_its_limit_on_the_host_and_in_a_container() {
    let _docker = SystemEngine::docker();
    let _unit = Unit::with_profiles("[[profile]]\nname = 'small'\nlimits = { memory = '64MiB' }");
    let run = "sudo sidecar run --config /etc/sidecar/sidecar.toml --profile small --json";
    for place in ["", &format!("--image {IMAGE}")] {
        let steps = "print began + allocate 100000000 + sleep 900";
        let ended = user(&format!("{run} {place} -- workload {steps}")).expect_code(125).json();
        assert!(
            contains(&ended, &json!({"stopped": "limit.memory", "stdout": "began\n"})),
            "{ended}"
        );
    }
}
