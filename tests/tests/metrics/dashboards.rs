//! The dashboards' files. Grafana itself cannot be installed from the tests' sources, so its types stand in for it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::{Output, Run, Scratch};

use crate::support::{DASHBOARDS, dashboard, file, list};

fn check_types(paths: impl IntoIterator<Item = PathBuf>) -> Output {
    Command::new("python3").arg(file("tests/tests/metrics/grafana_types.py")).args(paths).run()
}

#[test]
fn dashboards_have_grafanas_own_types() {
    check_types(DASHBOARDS.map(|name| file(&format!("dashboards/{name}.json")))).success();
}

#[test]
fn the_check_of_types_finds_faults_at_any_depth() {
    let mut board = dashboard("fleet");
    board["graphTooltip"] = json!(7);
    board["panels"][0]["gridPos"]["w"] = json!("wide");
    board["panels"][1]["options"]["colorMode"] = json!("rainbow");
    board["panels"][2]["targets"][0]["exp"] = json!("up");
    let scratch = Scratch::new();
    let output = check_types([scratch.write("bad.json", board.to_string()).into()]).expect_code(1);
    let places: Vec<_> = output.stdout.lines().filter_map(|line| line.split(':').next()).collect();
    let expected = [
        "graphTooltip",
        "panels[0].gridPos.w",
        "panels[1].options.colorMode",
        "panels[2].targets[0].exp",
    ];
    assert_eq!(BTreeSet::from_iter(places.iter().map(|place| &place[9..])), expected.into());
}

#[test]
fn dashboards_link_to_each_other_and_take_their_data_source_from_a_variable() {
    for name in DASHBOARDS {
        let board = dashboard(name);
        assert_eq!(board["uid"], format!("sidecar-{name}"));
        let links = list(&board["links"]).iter().filter_map(|link| link["url"].as_str());
        let linked: Vec<_> =
            links.filter_map(|url| url.strip_prefix("/d/sidecar-")?.split('?').next()).collect();
        assert_eq!(linked, Vec::from_iter(DASHBOARDS.into_iter().filter(|&other| other != name)));

        let (source, variables) = list(&board["templating"]["list"]).split_first().unwrap();
        assert_eq!([&source["name"], &source["type"]], ["datasource"; 2]);
        let panels = list(&board["panels"]).iter().filter(|panel| panel["type"] != "row");
        for user in panels.chain(variables).chain(list(&board["annotations"]["list"])) {
            assert_eq!(user["datasource"]["uid"], "${datasource}", "{user}");
        }
    }
}

#[test]
fn panels_have_their_own_id_and_place_and_a_description() {
    for name in DASHBOARDS {
        let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
        for panel in list(&dashboard(name)["panels"]) {
            let what = format!("{name}: {}", panel["title"]);
            assert!(ids.insert(panel["id"].as_u64().unwrap()), "{what}");
            assert!(panel["type"] == "row" || panel["description"] != Value::Null, "{what}");
            let [x, y, w, h] =
                ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
            let mut own = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
            assert!(x + w <= 24 && own.all(|cell| cells.insert(cell)), "{what}");
        }
    }
}
