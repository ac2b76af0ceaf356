//! The detectors that every sandbox gets. To add one, put its file in this folder and its line in the list.

pub use credentials::EXFILTRATION;

use super::detector::Detector;

/// Declares each `module::Type` as a module, and as a detector.
macro_rules! detectors {
    ($($module:ident::$detector:ident,)+) => {
        $(mod $module;)+

        /// A new instance of each detector.
        pub fn all_detectors() -> Vec<Box<dyn Detector>> {
            vec![$(Box::<$module::$detector>::default()),+]
        }
    };
}

// The findings of one input are raised in this order.
detectors! {
    rules::RuleHits,
    credentials::CredentialFlow,
    gateway::GatewayFaults,
    io_uring::IoUringBlindSpot,
    loops::Loops,
    request_loops::RequestLoops,
    snapshots::SnapshotFaults,
    limits::LimitsAndGuards,
    anomalies::Anomalies,
}
