//! Reads a CSV of metrics, and scores its rows with the live detectors.
