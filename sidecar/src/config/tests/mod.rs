use super::*;

#[test]
fn the_built_in_files_read() {
    assert_eq!(Rule::defaults().len(), 12);
    let d = crate::model::Description {
        engine: crate::model::EngineKind::Docker,
        id: String::new(),
        name: "agent-server-1".into(),
        image: String::new(),
        labels: Default::default(),
        cgroup: None,
    };
    assert_eq!(Selection::default().profile_for(&Config::default(), &d).unwrap().name, "openhands");
}
